"""The Celery application. A message holds a job's id and nothing else."""

from collections.abc import Iterable
from typing import Any

from celery import Celery

MEMORY = "memory://"

_TIMEOUTS = {"socket_timeout": 30, "socket_connect_timeout": 10, "socket_keepalive": True}


def make_app(broker_url: str) -> Celery:
    app = Celery("hepaflow", set_as_current=False, fixups=[])
    # Early acknowledgement and no result backend: leases in the database decide what runs again.
    app.conf.update(
        task_ignore_result=True,
        task_default_queue="cpu",
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        worker_proc_alive_timeout=60,
        worker_lost_wait=0.5,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    if broker_url == MEMORY:
        app.conf.update(
            broker_url=MEMORY,
            broker_transport_options={"polling_interval": 0.01},
            worker_prefetch_multiplier=0,
            worker_enable_remote_control=False,
        )
    else:
        from hepaflow.workers.runtime.broker import address

        url, tls = address(broker_url)
        app.conf.update(
            broker_url=url,
            broker_use_ssl=tls,
            # Celery's own record of messages in flight would cost two more round trips a job, and leases do its work.
            broker_transport_options=_TIMEOUTS | {"ack_emulation": False},
            worker_prefetch_multiplier=1,
            worker_disable_prefetch=True,
            worker_send_task_events=True,
        )
    return app


def task_name(kind: str) -> str:
    return f"hepaflow.{kind}"


def publish(app: Celery, queue: str, priority: int, announced: Iterable[Any]) -> None:
    """Announce each (job id, kind)."""
    with app.producer_or_acquire() as producer:
        for job_id, kind in announced:
            app.send_task(
                task_name(kind), (job_id,), queue=queue, priority=priority, producer=producer, ignore_result=True
            )
