"""Bringing a database to this release's schema."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, inspect, text

from db.connection import exclusive
from db.errors import SetupError

if TYPE_CHECKING:
    from alembic.config import Config

REVISION = "0001"
"""The newest migration. Knowing it spares every command the import of Alembic."""


def revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return found


def upgrade(engine: Engine) -> None:
    with engine.connect() as connection:
        found = revision(connection)
    if found == REVISION:
        return
    if found is not None and found > REVISION:
        raise SetupError(f"The database has schema {found}, from a later hepaflow. Upgrade this node.")
    from alembic import command

    with exclusive(engine) as connection:
        command.upgrade(alembic_config(connection), "head")


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
