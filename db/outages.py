"""Waiting for a database that is away for a while."""

import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import DBAPIError, OperationalError

Result = TypeVar("Result")

# PostgreSQL's classes: the connection, a transaction that it undid, its resources, and its operator's doing.
_PASSING = "08", "40", "53", "57"


def outage(error: BaseException) -> str | None:
    """What is wrong, if it is the database's state and not the statement."""
    if not isinstance(error, DBAPIError):
        return None
    if isinstance(error.orig, sqlite3.Error):
        code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
        passing = code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    else:
        state = getattr(error.orig, "sqlstate", None) or _PASSING[0]
        passing = error.connection_invalidated or (isinstance(error, OperationalError) and state.startswith(_PASSING))
    return unusable(error) if passing else None


def unusable(error: DBAPIError) -> str:
    first_line = str(error.orig).partition("\n")[0]  # Later ones may quote a row.
    return f"The database cannot be used: {first_line.rstrip('.')}."


def with_retry(
    action: Callable[[], Result],
    say: Callable[[str], object],
    cause: Callable[[BaseException], str | None] = outage,
) -> Result:
    """Try again each second, for as long as a failure has a `cause`. Each cause is said once."""
    said = set()
    while True:
        try:
            return action()
        except Exception as error:
            if (text := cause(error)) is None:
                raise
            if text not in said:
                said.add(text)
                say(f"{text} Waiting for it; nothing is lost.")
        time.sleep(1)
