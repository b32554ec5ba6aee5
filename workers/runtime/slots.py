"""What each of a worker's processes is doing, in memory that they share with its watchdog."""

import ctypes
import multiprocessing
import os
import time
from typing import Any

from hepaflow.db.jobs import Job


class Slot(ctypes.Structure):
    """`job` is 0 while it is idle. `since` is when the job began, or last showed progress."""

    _fields_ = (
        ("job", ctypes.c_int64),
        ("attempt", ctypes.c_int64),
        ("pid", ctypes.c_int64),
        ("since", ctypes.c_double),
    )


class Board:
    def __init__(self, size: int) -> None:
        self.slots = multiprocessing.RawArray(Slot, size)
        self.draining, self.stopped, self.refused = (multiprocessing.RawValue(ctypes.c_bool) for _ in range(3))


_own, _draining = Slot(), ctypes.c_bool()


def occupy(board: Board, index: int) -> None:
    """Make that slot this process's."""
    global _own, _draining
    _own, _draining = board.slots[index], board.draining


def hold(job: Job[Any]) -> None:
    _own.job = 0
    _own.attempt, _own.pid, _own.since = job.attempt, os.getpid(), time.monotonic()
    _own.job = job.id


def clear() -> None:
    _own.job = 0


def progressed() -> None:
    """Starts the time limit afresh."""
    _own.since = time.monotonic()


def is_draining() -> bool:
    return _draining.value
