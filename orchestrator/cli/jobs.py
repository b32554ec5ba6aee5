"""`hepaflow jobs`."""

from typing import Any

import click

from hepaflow.db.enums import State
from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli.common import cli, database, workspace_option, write
from hepaflow.orchestrator.progress import counted, say

ids_argument = click.argument("ids", nargs=-1, type=click.IntRange(1, 2**63 - 1))
kind_option = click.option("--kind", help="Such as extract.")


@cli.group()
def jobs() -> None:
    """Look at jobs, try them again, or stop them."""


def _among(ids: tuple[int, ...], **columns: str | None) -> list[Any]:
    from hepaflow.db.tables import jobs
    from hepaflow.workers.runtime.registry import tasks

    if columns["kind"] not in (None, *tasks()):
        raise click.BadParameter(f"choose from {', '.join(tasks())}", param_hint="--kind")
    return [jobs.c[name] == value for name, value in columns.items() if value] + ([jobs.c.id.in_(ids)] if ids else [])


@jobs.command("list")
@ids_argument
@kind_option
@click.option("--state", type=click.Choice([state.value for state in State]))
@workspace_option
def list_jobs(ids: tuple[int, ...], kind: str | None, state: str | None) -> None:
    """Print jobs as CSV, each with the reason why it last failed."""
    from hepaflow.orchestrator.export.tables import listed_jobs

    with database().connect() as connection:
        write(listed_jobs(connection, *_among(ids, kind=kind, state=state)), None)


@jobs.command()
@ids_argument
@kind_option
@workspace_option
def retry(ids: tuple[int, ...], kind: str | None) -> None:
    """Queue the rejected, failed, quarantined and cancelled jobs again: all, or those named."""
    from hepaflow.db.jobs import retry

    with database().begin() as connection:
        count = retry(connection, *_among(ids, kind=kind))
    if ids and not count:
        raise SetupError("None of those jobs has ended without a result. See `hepaflow jobs list`.")
    say(f"Queued {counted(count, 'job')}. The next run, or night, goes on from there.")


@jobs.command()
@ids_argument
@kind_option
@click.option("--all", "everything", is_flag=True, help="Every open job, and the runs that would plan more.")
@workspace_option
def cancel(ids: tuple[int, ...], kind: str | None, everything: bool) -> None:
    """Stop jobs, also running ones, until they are retried."""
    from hepaflow.db import runs
    from hepaflow.db.jobs import cancel

    if everything == bool(ids or kind):
        raise click.UsageError("Give job ids or --kind, or else --all.")
    with database().begin() as connection:
        if everything:
            runs.cancel_all(connection)
        count = cancel(connection, *_among(ids, kind=kind))
    if ids and not count:
        raise SetupError("None of those jobs is queued or running. See `hepaflow jobs list`.")
    say(f"Cancelled {counted(count, 'job')}.")
