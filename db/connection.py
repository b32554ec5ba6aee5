"""Engines, the database's clock, and the lock that planners share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Double, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from hepaflow.db.errors import SetupError

_LOCK = 0x68657061

# A server that vanishes without a word is given up on after half a minute, rather than the system's hours.
_WATCHFUL = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}


def connect(url: str, for_worker: bool = False) -> Engine:
    """Make an engine. It must not be used across a fork.

    A worker repeats what a broken connection has spoilt, so it does without a test before each use. One that freezes
    within a transaction loses it, and with it the locks that others wait for.
    """
    try:
        parsed = make_url(url.replace("postgres://", "postgresql://", 1))
    except (ArgumentError, ValueError):
        raise SetupError("The database URL is malformed. Write it as postgresql://user:password@host/name.") from None
    # Parameters hold patient identifiers, which must not reach a log through an exception's text.
    if parsed.get_backend_name() == "postgresql":
        parsed = parsed.set(drivername="postgresql+psycopg")
        own = {"options": "-c idle_in_transaction_session_timeout=15s"} if for_worker else {}
        return create_engine(parsed, hide_parameters=True, pool_pre_ping=not for_worker, connect_args=_WATCHFUL | own)
    if parsed.get_backend_name() != "sqlite":
        raise SetupError(f"The database must be SQLite or PostgreSQL, not {parsed.get_backend_name()}.")
    engine = create_engine(parsed, hide_parameters=True, connect_args={"timeout": 120})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in "journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON":
            connection.execute(f"PRAGMA {pragma}")

    return engine


@contextmanager
def exclusive(engine: Engine) -> Iterator[Connection]:
    """A transaction that no other planner or migration runs beside."""
    with engine.begin() as connection:
        sqlite = engine.dialect.name == "sqlite"
        connection.execute(text("BEGIN IMMEDIATE" if sqlite else f"SELECT pg_advisory_xact_lock({_LOCK})"))
        yield connection


def at_once(engine: Engine) -> Connection:
    """Each statement is its own transaction, which spares it two round trips."""
    return engine.connect().execution_options(isolation_level="AUTOCOMMIT")


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, which all nodes share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: object, **__: object) -> str:
    return "((julianday('now') - 2440587.5) * 86400)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: object, **__: object) -> str:
    return "date_part('epoch', clock_timestamp())"
