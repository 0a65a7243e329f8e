"""Usage: faststream_consumer.py AMQP_URL [--no-declare]

Prints the id and the total of each order that is placed.
"""

import asyncio
import sys

from faststream import FastStream
from faststream.rabbit import RabbitBroker, RabbitMessage, RabbitQueue
from pydantic import BaseModel

broker = RabbitBroker(sys.argv[1])


class Order(BaseModel):
    total: int


@broker.subscriber(RabbitQueue("orders", declare="--no-declare" not in sys.argv))
async def placed(order: Order, message: RabbitMessage) -> None:
    print("handled", message.message_id, order.total, flush=True)


asyncio.run(FastStream(broker).run())
