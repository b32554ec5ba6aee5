"""The commands that look after the workspace itself."""

import click

from hepaflow.orchestrator.cli.common import cli, settings, workspace_option, write


@cli.command()
@workspace_option
def sources() -> None:
    """List the archives, folders and sheets that the workspace remembers, in the order that they were last given."""
    from hepaflow.orchestrator.export.sources import list_sources
    from hepaflow.orchestrator.workspace import open_site

    write(list_sources(open_site(settings())), None)


@cli.command("move-database")
@click.argument("url")
@workspace_option
def move_database(url: str) -> None:
    """Move the workspace's database from SQLite into an empty PostgreSQL one, with everything in it."""
    from hepaflow.orchestrator.database_move import move_database

    print(move_database(settings(), url))
