"""A prefork Celery worker for one queue."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from functools import cache
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any

from billiard.process import current_process
from celery import Celery
from celery.signals import worker_process_init, worker_shutting_down
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from hepaflow.db.installation import Installation
from hepaflow.db.nodes import Node
from hepaflow.workers.errors import JobFailed
from hepaflow.workers.runtime import slots
from hepaflow.workers.runtime.app import task_name
from hepaflow.workers.runtime.execution import execute
from hepaflow.workers.runtime.gpus import visible_gpus
from hepaflow.workers.runtime.heap import keep_freed_memory
from hepaflow.workers.runtime.registry import tasks
from hepaflow.workers.runtime.watchdog import Watchdog

_EVENTS_EVERY = 0.1


class _Discreet(Request):  # type: ignore[misc]
    def send_event(self, type: str, **fields: Any) -> None:
        """Without a traceback, which would put this node's paths into Redis and Flower."""
        super().send_event(type, **fields | ({"traceback": ""} if "traceback" in fields else {}))


class _Batching(Consumer):  # type: ignore[misc]
    """Sends Flower its events a few times a second, rather than three messages for each job."""

    _due = 0.0

    def on_send_event_buffered(self) -> None:
        if self.hub and (now := time.monotonic()) >= self._due:
            self._due = now + _EVENTS_EVERY
            self.hub.call_later(2 * _EVENTS_EVERY, self._flush_events)


def serve(app: Celery, site: Installation, node: Node, quiet: bool) -> int:
    """Work until stopped. This process must hold no database connection, since its children are forked.

    The node's slots are for the CPU queue. The other has one for each GPU.
    """
    gpus = visible_gpus() if node.role == "gpu" else []
    if node.role == "gpu":
        node = replace(node, slots=len(gpus) or 1, standby=node.standby and not gpus)
        if not gpus and not node.standby:
            print("No GPU is visible, so the networks run on the CPU.", file=sys.stderr, flush=True)
    board = slots.Board(node.slots)
    watchdog = multiprocessing.get_context("fork").Process(
        target=Watchdog(replace(site, for_worker=True), node, board).run
    )
    watchdog.start()
    threading.Thread(target=_die_with, args=(watchdog.sentinel, board), daemon=True).start()

    def begin(**_: object) -> None:
        slots.occupy(board, index := current_process().index)
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[index]
        if node.role == "cpu":
            keep_freed_memory()

    worker_process_init.connect(begin, weak=False)
    worker_shutting_down.connect(lambda **_: setattr(board.draining, "value", True), weak=False)
    try:
        _register(app, site, node)
        worker = app.Worker(
            hostname=node.name,
            queues=[node.role],
            pool="prefork",
            concurrency=node.slots,
            loglevel="CRITICAL" if quiet else "INFO",
            quiet=True,
            consumer_cls=_Batching,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=quiet,
        )
        for chatty in "celery.worker.strategy", "celery.app.trace":  # Two lines for each job, which Flower shows.
            logging.getLogger(chatty).setLevel(logging.CRITICAL if quiet else logging.WARNING)
        worker.start()
    finally:
        board.draining.value = board.stopped.value = True
        watchdog.join()
    return int(worker.exitcode or board.refused.value)


def _register(app: Celery, site: Installation, node: Node) -> None:
    @cache
    def own_site() -> Installation:
        return replace(site, for_worker=True)

    def work(job_id: int) -> str:
        return execute(own_site(), job_id, node.name)

    own = [task for task in tasks().values() if task.queue == node.role]
    for task in own:
        app.task(work, name=task_name(task.name), shared=False, lazy=False, throws=(JobFailed,), Request=_Discreet)
    if node.role == "cpu":
        # Loaded before the fork, so that the children share the kernels.
        for task in own:
            task.load()
        import_module("hepaflow.workers.radiomics.engine").preload()


def _die_with(watchdog: int, board: slots.Board) -> None:
    wait([watchdog])
    if not board.stopped.value:
        print("hepaflow: The worker's watchdog died, so the worker stops.", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
