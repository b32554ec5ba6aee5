"""A prefork Celery worker for one queue."""

import os
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module

from billiard.process import current_process
from celery import Celery
from celery.signals import worker_process_init

from db.site import Site
from workers.app import task_name
from workers.execution import execute
from workers.gpus import visible_gpus
from workers.kinds import QUEUES


def serve(app: Celery, site: Site, queue: str, name: str, slots: int, quiet: bool) -> int:
    """Work until stopped. This process must hold no database connection, since its children are forked.

    `slots` is for the CPU queue. The other has one for each GPU.
    """

    @cache
    def own_site() -> Site:
        return replace(site)

    def work(job_id: int) -> str:
        return execute(own_site(), job_id, name)

    kinds = [kind for kind, its_queue in QUEUES.items() if its_queue == queue]
    for kind in kinds:
        app.task(work, name=task_name(kind), shared=False, lazy=False)
    if queue == "cpu":
        # Loaded before the fork, so that the children share the kernels.
        for kind in kinds:
            import_module(f"workers.kinds.{kind}")
        import_module("workers.radiomics.engine").preload()
    elif gpus := visible_gpus():
        slots = len(gpus)
        worker_process_init.connect(
            lambda **_: os.environ.update(CUDA_VISIBLE_DEVICES=gpus[current_process().index]), weak=False
        )
    else:
        print("No GPU is visible, so the networks run on the CPU.", file=sys.stderr, flush=True)
        slots = 1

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
