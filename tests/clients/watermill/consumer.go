// Usage: consumer AMQP_URL
// Prints the id and the total of each order that is placed.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
)

func main() {
	subscriber, err := amqp.NewSubscriber(amqp.NewDurableQueueConfig(os.Args[1]), watermill.NewStdLogger(false, false))
	if err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(context.Background(), "orders")
	if err != nil {
		log.Fatal(err)
	}
	for message := range messages {
		var order struct{ Total int }
		if err := json.Unmarshal(message.Payload, &order); err != nil {
			log.Fatal(err)
		}
		fmt.Println("handled", message.UUID, order.Total)
		message.Ack()
	}
}
