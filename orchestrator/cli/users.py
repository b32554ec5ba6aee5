"""`hepaflow users`."""

import re
import secrets

import click

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli.common import cli, database, workspace_option


@cli.group()
def users() -> None:
    """Say who may log in to the web pages. With the first user, the shared login ends."""


@users.command()
@click.argument("name")
@workspace_option
def add(name: str) -> None:
    """Make a user, or give one a new password, and print the password."""
    from hepaflow.db import accounts

    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise SetupError("A name has up to 64 letters, digits, full stops, hyphens or @.")
    with database().begin() as connection:
        accounts.set_password(connection, name, password := secrets.token_urlsafe(12))
    print(password)


@users.command()
@click.argument("name")
@workspace_option
def remove(name: str) -> None:
    """End a user's access at once. Their changes stay in the log."""
    from hepaflow.db import accounts

    with database().begin() as connection:
        if not accounts.remove(connection, name):
            raise SetupError(f"There is no user {name}. See `hepaflow users list`.")


@users.command("list")
@workspace_option
def list_users() -> None:
    """Print their names."""
    from hepaflow.db import accounts

    with database().connect() as connection:
        for name in accounts.secrets_by_name(connection):
            print(name)
