"""Running a training so that it survives its worker, shows its progress, and lets inference pass."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from db import jobs
from db.site import Site
from workers import slots
from workers.errors import GivingWay
from workers.kinds import INFERENCE

_LEAST_SECONDS = 2.0
"""Between checkpoints. The heads of a small cohort pass an epoch sooner than they are saved."""


class Resumable(Protocol):
    @property
    def epochs_left(self) -> int: ...
    def epochs(self) -> Iterator[dict[str, float]]: ...
    def checkpoint(self) -> bytes: ...
    def resume(self, data: bytes) -> None: ...


@contextmanager
def trained(site: Site, job: jobs.Job, training: Resumable) -> Iterator[None]:
    """Trains to the end. The checkpoint stays until the block has stored what it needs."""
    if (checkpoint := site.store.checkpoint(job.id)).exists():
        training.resume(checkpoint.read_bytes())
        logging.getLogger("hepaflow").info("Job %d goes on with about %d epochs left.", job.id, training.epochs_left)
    began = saved = time.monotonic()
    for count, progress in enumerate(training.epochs(), 1):
        slots.progressed()
        if (now := time.monotonic()) - saved >= _LEAST_SECONDS:
            site.store.write(checkpoint, training.checkpoint())
            shown = progress | {"seconds_left": round(training.epochs_left * (now - began) / count)}
            wanted = jobs.report(site.engine, job, shown) and not slots.is_draining()
            if not wanted or jobs.any_waiting(site.engine, INFERENCE, _LEAST_SECONDS):
                raise GivingWay
            saved = time.monotonic()
    yield
    checkpoint.unlink(missing_ok=True)
