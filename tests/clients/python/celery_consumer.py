"""Usage: celery_consumer.py AMQP_URL

Prints the id and the total of each order that is placed.
"""

import sys

from celery import Celery, current_task

app = Celery(broker=sys.argv[1])
app.conf.worker_redirect_stdouts = False


@app.task(name="order.placed")
def placed(order: dict[str, int]) -> None:
    print("handled", current_task.request.id, order["total"], flush=True)


app.worker_main(["worker", "--pool=solo", "--without-mingle", "--without-gossip"])
