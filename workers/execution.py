"""One attempt at a job: claim it, keep its lease, and end it one way or another."""

import logging
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from sqlalchemy.exc import OperationalError

from db import jobs
from db.errors import SetupError
from db.site import Site
from workers.errors import GivingWay, InputError, PassingError

logger = logging.getLogger("hepaflow")


def execute(site: Site, job_id: int, worker: str) -> str:
    """Returns how it went, in a word. No exception's text leaves here, since it may name a patient."""
    try:
        job = jobs.claim(site.engine, job_id, worker)
        if job is None:
            return "skipped"
        with _lease_kept(site, job):
            return _attempt(site, job)
    except OperationalError:
        logger.warning("Job %d: the database is out of reach. The job will be announced again.", job_id)
        return "postponed"


def _attempt(site: Site, job: jobs.Job) -> str:
    try:
        store = import_module(f"workers.kinds.{job.kind}").run(site, job)
        return "done" if jobs.finish(site.engine, job, store) else "superseded"
    except GivingWay:
        jobs.give_way(site.engine, job)
        return "gave way"
    except InputError as error:
        jobs.reject(site.engine, job, error)
        return "rejected"
    except Exception as error:
        reason = _safe_text(error)
        logger.warning("Job %d (%s), attempt %d: %s", job.id, job.kind, job.attempt, reason)
        jobs.fail(site.engine, job, reason)
        return "failed"


def _safe_text(error: Exception) -> str:
    if isinstance(error, PassingError | SetupError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Check that the worker can reach the source and the store."
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{type(error).__name__} at {', '.join(f'{Path(frame.filename).name}:{frame.lineno}' for frame in frames)}."


@contextmanager
def _lease_kept(site: Site, job: jobs.Job) -> Iterator[None]:
    ended = threading.Event()

    def keep() -> None:
        while not ended.wait(jobs.LEASE_SECONDS / 5):
            try:
                jobs.renew(site.engine, job)
            except OperationalError:
                logger.warning("Job %d: its lease could not be renewed.", job.id)

    threading.Thread(target=keep, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
