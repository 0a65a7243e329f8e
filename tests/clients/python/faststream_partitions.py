"""Usage: faststream_partitions.py AMQP_URL JOURNAL

Appends each step of an order to the file JOURNAL.
"""

import asyncio
import sys

from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitMessage, RabbitQueue
from pydantic import BaseModel, Field

broker = RabbitBroker(sys.argv[1], default_channel=Channel(prefetch_count=1))
tried: set[str] = set()


class Step(BaseModel):
    number: int
    milliseconds: int
    fails_once: bool = Field(alias="failsOnce")


def record(line: str) -> None:
    with open(sys.argv[2], "a") as journal:
        print(line, file=journal)


async def changed(step: Step, message: RabbitMessage) -> None:
    line = f"{message.headers['aggregate_id']} {step.number}"
    print("began", line, flush=True)
    if step.fails_once and line not in tried:
        tried.add(line)
        raise OSError("a passing fault")
    await asyncio.sleep(step.milliseconds / 1000)
    record(line)


for partition in ["billing.0", "billing.1"]:
    queue = RabbitQueue(partition, declare=False)
    broker.subscriber(queue, ack_policy=AckPolicy.NACK_ON_ERROR)(changed)


async def main() -> None:
    await broker.start()
    await asyncio.Event().wait()


asyncio.run(main())
