"""Bringing a database to this release's schema and method version."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, inspect, text

from hepaflow.db.connection import exclusive
from hepaflow.db.errors import SetupError
from hepaflow.db.rows import set_setting, setting

if TYPE_CHECKING:
    from alembic.config import Config

REVISION = "0007"
"""The newest migration. Knowing it spares every command the import of Alembic."""


def revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return found


def check(connection: Connection, methods: int) -> None:
    """Raise unless the database has this node's schema and method version."""
    _compare("schema", revision(connection) or "none", REVISION)
    _compare("method version", setting(connection, "methods") or 0, methods)


def _compare(what: str, theirs: Any, ours: Any) -> None:
    if theirs != ours:
        later = theirs != "none" and theirs > ours
        remedy = "That is from a later hepaflow: upgrade this node." if later else "Start the scheduler or a run first."
        raise SetupError(f"The database has {what} {theirs}, and this node {ours}. {remedy}")


def upgrade(engine: Engine, methods: int) -> None:
    """Bring an empty or older database to this node's versions. From then on, older workers take no job."""
    with engine.connect() as connection:
        found = revision(connection)
    if found is None or found < REVISION:
        from alembic import command

        with exclusive(engine) as connection:
            command.upgrade(alembic_config(connection), "head")
            _adopt(connection, methods)
    with engine.begin() as connection:
        if found == REVISION:
            _adopt(connection, methods)
        check(connection, methods)


def _adopt(connection: Connection, methods: int) -> None:
    if (setting(connection, "methods") or 0) < methods:
        set_setting(connection, "methods", methods)


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
