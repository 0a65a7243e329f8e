// Usage: reader STREAM_URL STREAM COUNT
// Prints that many messages from the start of a stream as JSON lines, as RabbitMQ's own client decodes them.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	environment, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(os.Args[1]))
	check(err)
	messages := make(chan *amqp.Message)
	_, err = environment.NewConsumer(os.Args[2],
		func(_ stream.ConsumerContext, message *amqp.Message) { messages <- message },
		stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
	check(err)
	for range count {
		message := <-messages
		check(json.NewEncoder(os.Stdout).Encode(map[string]any{
			"id":           message.Properties.MessageID,
			"content_type": message.Properties.ContentType,
			"time":         message.Properties.CreationTime.UTC(),
			"type":         fmt.Sprint(message.Annotations["x-basic-type"]),
			"routing_key":  fmt.Sprint(message.Annotations["x-routing-key"]),
			"headers":      message.ApplicationProperties,
			"body":         string(message.GetData()),
		}))
	}
}
