"""One attempt at a job: claim it, and end it one way or another."""

import logging
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hepaflow.db import jobs, nodes
from hepaflow.db.errors import NodeError, SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.outages import outage, with_retry
from hepaflow.workers import versions
from hepaflow.workers.errors import GivingWay, InputError, JobFailed, TransientError
from hepaflow.workers.runtime import slots
from hepaflow.workers.runtime.registry import tasks

logger = logging.getLogger("hepaflow")

_REST_SECONDS = 5
"""A node that cannot work keeps its slot this long after handing a job back, so that it does not drain the queue."""


def execute(site: Installation, job_id: int, worker: str) -> str:
    """Says how it went, or raises JobFailed. No other exception's text leaves here, since it may name a patient."""
    try:
        job = _with_retry(jobs.claim, site.engine, job_id, worker, versions.METHODS)
        if job is None:
            return "skipped"
        slots.hold(job)
        return _attempt(site, job, worker)
    except JobFailed:
        raise
    except Exception as error:  # The lease will run out.
        raise JobFailed(safe_text(error)) from None
    finally:
        slots.clear()


def _attempt(site: Installation, job: jobs.Job[Any], worker: str) -> str:
    site.opened.clear()
    try:
        return _carry_out(site, job)
    except GivingWay:
        _with_retry(jobs.give_way, site.engine, job)
        return "gave way"
    except InputError as error:
        _with_retry(jobs.reject, site.engine, job, error)
        reason = f"Its input is refused: {error.code}."
    except NodeError as error:
        _with_retry(nodes.complain, site.engine, worker, reason := str(error))
        _with_retry(jobs.hand_back, site.engine, job, reason)
        slots.clear()
        time.sleep(_REST_SECONDS)
    except Exception as error:
        reason = outage(error) or safe_text(error)
        _with_retry(jobs.hand_back if outage(error) else jobs.fail, site.engine, job, reason)
    logger.warning("Job %d (%s), attempt %d: %s", job.id, job.kind, job.attempt, reason)
    raise JobFailed(reason) from None


def _carry_out(site: Installation, job: jobs.Job[Any]) -> str:
    try:
        store = tasks()[job.kind].load()(site, job)
    except Exception:
        # Neither the job nor its input is to blame if this node is blind.
        site.store.check()
        for source_id in sorted(site.opened):
            site.check_source(source_id)
        raise
    if _with_retry(jobs.finish, site.engine, job, store):
        return "done"
    logger.warning("Job %d (%s), attempt %d was superseded, so its result is dropped.", job.id, job.kind, job.attempt)
    return "superseded"


def _with_retry(action: Callable[..., Any], *arguments: Any) -> Any:
    def cause(error: BaseException) -> str | None:
        slots.progressed()  # An outage does not count towards the time limit.
        return outage(error)

    return with_retry(partial(action, *arguments), logger.warning, cause)


def safe_text(error: Exception) -> str:
    if isinstance(error, TransientError | SetupError):
        return str(error)
    if isinstance(error, MemoryError):
        return "It needs more memory than its process can have."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}. Check that the node can reach the source and the store."
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return f"{type(error).__name__} at {', '.join(f'{Path(frame.filename).name}:{frame.lineno}' for frame in frames)}."
