"""Running a training so that it survives its worker, shows its progress, and lets inference pass."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from hepaflow.db import jobs
from hepaflow.db.installation import Installation
from hepaflow.workers.errors import GivingWay
from hepaflow.workers.runtime import slots
from hepaflow.workers.runtime.registry import named_with

_LEAST_SECONDS = 2.0
"""Between checkpoints. The heads of a small cohort pass an epoch sooner than they are saved."""


class Resumable(Protocol):
    @property
    def epochs_left(self) -> int: ...
    def epochs(self) -> Iterator[dict[str, float]]: ...
    def checkpoint(self) -> bytes: ...
    def resume(self, data: bytes) -> None: ...


@contextmanager
def trained(site: Installation, job: jobs.Job[Any], training: Resumable) -> Iterator[list[dict[str, float]]]:
    """Trains to the end, and yields each epoch's progress. The checkpoint stays until the block has ended."""
    checkpoint, curve = site.store.checkpoint(job.id), list[dict[str, float]]()
    log = checkpoint.with_suffix(".json")
    if checkpoint.exists():
        training.resume(checkpoint.read_bytes())
        curve = json.loads(log.read_bytes()) if log.exists() else []
        logging.getLogger("hepaflow").info("Job %d goes on with about %d epochs left.", job.id, training.epochs_left)
    began = saved = time.monotonic()
    for count, progress in enumerate(training.epochs(), 1):
        slots.progressed()
        curve.append(progress)
        if (now := time.monotonic()) - saved >= _LEAST_SECONDS:
            site.store.write(log, json.dumps(curve).encode())
            site.store.write(checkpoint, training.checkpoint())
            shown = progress | {"seconds_left": round(training.epochs_left * (now - began) / count)}
            wanted = jobs.report(site.engine, job, shown) and not slots.is_draining()
            if not wanted or jobs.any_waiting(site.engine, named_with("inference"), _LEAST_SECONDS):
                raise GivingWay
            saved = time.monotonic()
    yield list({(each.get("fold"), each["epoch"]): each for each in curve}.values())  # An epoch may have run twice.
    for file in checkpoint, log:
        file.unlink(missing_ok=True)
