// Usage: reader STREAM_URL STREAM COUNT
// Prints that many messages from the start of a stream as JSON lines, as RabbitMQ's own client decodes them. With
// --super after the count, it reads a super stream, and adds where each message is and where the client would put it.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func describe(received *amqp.Message) map[string]any {
	return map[string]any{
		"id":           received.Properties.MessageID,
		"content_type": received.Properties.ContentType,
		"time":         received.Properties.CreationTime.UTC(),
		"type":         fmt.Sprint(received.Annotations["x-basic-type"]),
		"routing_key":  fmt.Sprint(received.Annotations["x-routing-key"]),
		"headers":      received.ApplicationProperties,
		"body":         string(received.GetData()),
	}
}

func readSuperStream(environment *stream.Environment, name string, lines chan<- map[string]any) {
	partitions, err := environment.QueryPartitions(name)
	check(err)
	hashing := stream.NewHashRoutingStrategy(func(event message.StreamMessage) string {
		return fmt.Sprint(event.GetApplicationProperties()["aggregate_id"])
	})
	_, err = environment.NewSuperStreamConsumer(name,
		func(context stream.ConsumerContext, received *amqp.Message) {
			copied := amqp.NewMessage(nil)
			copied.ApplicationProperties = received.ApplicationProperties
			chosen, err := hashing.Route(copied, partitions)
			check(err)
			line := describe(received)
			line["partition"], line["chosen"] = context.Consumer.GetStreamName(), chosen[0]
			lines <- line
		},
		stream.NewSuperStreamConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
	check(err)
}

func main() {
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	environment, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(os.Args[1]))
	check(err)
	lines := make(chan map[string]any, count)
	if slices.Contains(os.Args, "--super") {
		readSuperStream(environment, os.Args[2], lines)
	} else {
		_, err = environment.NewConsumer(os.Args[2],
			func(_ stream.ConsumerContext, received *amqp.Message) { lines <- describe(received) },
			stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
		check(err)
	}
	for range count {
		check(json.NewEncoder(os.Stdout).Encode(<-lines))
	}
}
