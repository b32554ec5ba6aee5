"""A Celery task that does nothing, under Celery's defaults. With SAME set, it is fetched and shown as ours are."""

import os

from celery import Celery

app = Celery(broker=os.environ.get("BROKER"))
app.conf.update(task_ignore_result=True)
if os.environ.get("SAME"):
    app.conf.update(worker_disable_prefetch=True, worker_prefetch_multiplier=1, worker_send_task_events=True)


@app.task(name="nothing")
def nothing(number):
    return number
