"""Holding a run for as long as this process works on it."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import psutil
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from hepaflow.db import runs, tables
from hepaflow.db.enums import State
from hepaflow.db.errors import SetupError
from hepaflow.db.nodes import BEAT_SECONDS
from hepaflow.workers.errors import InputError
from hepaflow.workers.runtime.execution import safe_text


def free_the_dead(connection: Connection) -> None:
    """A run whose process on this host is gone need not wait for its lease."""
    for run in connection.execute(tables.runs.select().where(runs.LIVE)).all():
        name, _, host = run.owner.partition("@")
        if host == socket.gethostname() and not psutil.pid_exists(int(name.rpartition("-")[2])):
            runs.let_go(connection, run.id)


@contextlib.contextmanager
def held(engine: Engine, run_id: int) -> Iterator[None]:
    """An error ends the run. An interruption leaves it to a scheduler."""
    over = threading.Event()

    def keep() -> None:
        while not over.wait(BEAT_SECONDS):
            with contextlib.suppress(DBAPIError):
                runs.renew(engine, run_id)

    threading.Thread(target=keep, daemon=True).start()
    ending: tuple[State, str] | None = None
    try:
        yield
        ending = State.DONE, ""
    except Exception as error:
        ending = State.FAILED, str(error) if isinstance(error, SetupError | InputError) else safe_text(error)
        raise
    finally:
        over.set()
        with contextlib.suppress(DBAPIError), engine.begin() as connection:  # Otherwise its lease runs out.
            runs.let_go(connection, run_id)
            if ending:
                runs.end(connection, run_id, *ending)
