"""A prefork Celery worker for one queue."""

from dataclasses import replace
from functools import cache
from importlib import import_module

from celery import Celery

from db.site import Site
from workers.app import task_name
from workers.execution import execute
from workers.kinds import QUEUES


def serve(app: Celery, site: Site, queue: str, name: str, slots: int, quiet: bool) -> int:
    """Work until stopped. This process must hold no database connection, since its children are forked."""

    @cache
    def own_site() -> Site:
        return replace(site)

    def work(job_id: int) -> str:
        return execute(own_site(), job_id, name)

    for kind in (kind for kind, its_queue in QUEUES.items() if its_queue == queue):
        import_module(f"workers.kinds.{kind}")
        app.task(work, name=task_name(kind), shared=False, lazy=False)
    # Loaded before the fork, so that the children share the kernels.
    import_module("workers.radiomics.engine").preload()

    worker = app.Worker(
        hostname=name,
        queues=[queue],
        pool="prefork",
        concurrency=slots,
        loglevel="ERROR" if quiet else "INFO",
        quiet=quiet,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=quiet,
    )
    worker.start()
    return int(worker.exitcode or 0)
