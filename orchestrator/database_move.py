"""Moving a workspace's database from SQLite to PostgreSQL."""

import json

from sqlalchemy import Connection, text
from sqlalchemy.exc import OperationalError

from hepaflow.db.connection import connect, exclusive
from hepaflow.db.copying import copy_database
from hepaflow.db.errors import SetupError
from hepaflow.db.store import write_atomically
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import DATABASE, open_site


def move_database(settings: Settings, url: str) -> str:
    """The workspace's settings change last, so an interruption leaves it working on SQLite. Returns what to say."""
    if settings.database_url:
        raise SetupError("This workspace already has a database_url. Only a workspace's own SQLite file can be moved.")
    if (target := connect(url)).dialect.name != "postgresql":
        raise SetupError("Give a PostgreSQL database, as postgresql://user:password@host/name.")
    (engine := open_site(settings).engine).dispose()
    old, toml = settings.workspace / DATABASE, settings.workspace / "hepaflow.toml"
    with engine.connect() as source:
        _lock_out_others(source)
        with exclusive(target) as connection:
            rows = copy_database(source, connection)
        written = toml.read_text("utf-8-sig") if toml.exists() else ""
        write_atomically(toml, f"database_url = {json.dumps(url, ensure_ascii=False)}\n{written}".encode())
    engine.dispose()
    backup = old.rename(old.with_name(f"{DATABASE}.moved"))
    return (
        f"Moved {rows:,} rows. {toml} now names the new database.\n"
        f"{backup} is no longer used. It holds patient ids, so delete it when you are satisfied."
    )


def _lock_out_others(source: Connection) -> None:
    """Until the connection closes. It fails while another process has the file open, whose writes would be lost."""
    try:
        for statement in "PRAGMA busy_timeout=2000", "PRAGMA locking_mode=EXCLUSIVE", "BEGIN EXCLUSIVE":
            source.execute(text(statement))
    except OperationalError:
        raise SetupError("The workspace is in use. Stop `hepaflow up`, `web` and any run, and try again.") from None
