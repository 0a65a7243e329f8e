"""Usage: cloudevents_consumer.py AMQP_URL

Prints the id, the total, the type and the source of each CloudEvent, in either mode.
"""

import asyncio
import sys

import aio_pika
from cloudevents.core.bindings.rabbitmq import RabbitMQMessage, from_rabbitmq_event


async def main() -> None:
    connection = await aio_pika.connect(sys.argv[1])
    channel = await connection.channel()
    queue = await channel.get_queue("orders")
    async for message in queue.iterator():
        headers = {name: str(value) for name, value in message.headers.items()}
        event = from_rabbitmq_event(
            RabbitMQMessage(headers, message.content_type, message.body)
        )
        order = event.get_data()
        assert isinstance(order, dict)
        attributes = event.get_type(), event.get_source()
        print("handled", event.get_id(), order["total"], *attributes, flush=True)
        await message.ack()


asyncio.run(main())
