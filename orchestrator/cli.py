"""The command line. Each command imports what it needs when called, which keeps `--help` and `extract` quick."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from db.errors import SetupError
from orchestrator.progress import counted, say
from workers.errors import InputError
from workers.threads import ONE_THREAD

if TYPE_CHECKING:
    from orchestrator.settings import Settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
jobs_app = typer.Typer(no_args_is_help=True, help="Look at jobs, or try them again.")
app.add_typer(jobs_app, name="jobs")

Workspace = Annotated[Path | None, typer.Option(help="The workspace's folder. [default: hepaflow-workspace]")]
Params = Annotated[Path | None, typer.Option(help="A pyradiomics parameter file, YAML or JSON.")]
EngineName = Annotated[Literal["native", "pyradiomics"] | None, typer.Option(help="What computes the features.")]
Slots = Annotated[int | None, typer.Option(help="Jobs to run at once. [default: one per core]")]
What = Literal["predictions", "features", "problems", "lesions", "stacks", "models", "jobs"]


@app.callback()
def options(context: typer.Context, workspace: Workspace = None) -> None:
    """Radiomics and sparse logistic regression over a liver CT archive. Research software, not a medical device."""
    context.obj = workspace


def _settings(context: typer.Context, workspace: Path | None, **given: Any) -> "Settings":
    from orchestrator.settings import load_settings

    return load_settings(workspace or context.obj, **given)


@app.command()
def demo(
    context: typer.Context,
    workspace: Annotated[Path | None, typer.Option(help="An empty folder. [default: hepaflow-demo]")] = None,
    patients: Annotated[int, typer.Option(min=1, max=100_000, help="How many phantoms to make.")] = 120,
) -> None:
    """Make a synthetic archive and run everything on it, in a workspace of its own."""
    from orchestrator.demo import run_demo

    run_demo(workspace or context.obj or Path(os.environ.get("HEPAFLOW_WORKSPACE") or "hepaflow-demo"), patients)


@app.command()
def run(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(help="A manifest of images and masks.")],
    params: Params = None,
    engine: EngineName = None,
    slots: Slots = None,
    workspace: Workspace = None,
) -> None:
    """Extract features, train what has no champion, and predict."""
    from orchestrator import commands

    commands.run(_settings(context, workspace, params=params, engine=engine, slots=slots), source)


@app.command()
def train(
    context: typer.Context, model: Annotated[Literal["lsr"], typer.Argument()], workspace: Workspace = None
) -> None:
    """Train a challenger on today's labels. It replaces the champion if the validation patients allow."""
    from orchestrator import commands

    commands.train(_settings(context, workspace))


@app.command()
def predict(context: typer.Context, workspace: Workspace = None) -> None:
    """Give each lesion that lacks one a prediction from its champion."""
    from orchestrator import commands

    commands.predict(_settings(context, workspace))


@app.command()
def status(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
    workspace: Workspace = None,
) -> None:
    """Counts by stage, queues, workers, problems and time left."""
    from orchestrator.status import status, status_lines
    from orchestrator.workspace import open_site

    with open_site(_settings(context, workspace)).engine.connect() as connection:
        facts = status(connection)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(status_lines(facts)))


@app.command()
def export(
    context: typer.Context,
    what: What,
    out: Annotated[Path | None, typer.Option(help="A .csv, .xlsx or .parquet file. [default: CSV on output]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also earlier predictions and vanished stacks.")] = False,
    workspace: Workspace = None,
) -> None:
    """Write a table of results."""
    from orchestrator.exports import EXPORTS
    from orchestrator.workspace import open_site
    from orchestrator.writers import write_csv, write_file

    with open_site(_settings(context, workspace)).engine.connect() as connection:
        table = EXPORTS[what](connection, everything)
        write_csv(table, sys.stdout) if out is None else write_file(table, out)


@app.command()
def extract(
    image: Annotated[Path, typer.Argument(help="NIfTI, NRRD, MHA, or a folder that holds one DICOM series.")],
    mask: Path,
    params: Params = None,
    segment: Annotated[str | None, typer.Option(help="The lesion's value or name in the mask.")] = None,
    engine: EngineName = None,
) -> None:
    """Print one lesion's features as JSON. Needs no workspace."""
    from workers.radiomics.api import extract

    print(json.dumps(extract(image, mask, params, segment, engine or "native"), indent=1))


@app.command()
def worker(
    context: typer.Context,
    queue: Annotated[Literal["cpu"], typer.Argument()],
    slots: Slots = None,
    workspace: Workspace = None,
) -> None:
    """Work on the jobs that HEPAFLOW_BROKER_URL announces, until stopped."""
    os.environ.update(ONE_THREAD)
    from orchestrator import commands

    raise typer.Exit(commands.work(_settings(context, workspace, slots=slots), queue))


@jobs_app.command("list")
def list_jobs(context: typer.Context, workspace: Workspace = None) -> None:
    """Every job, as CSV."""
    export(context, "jobs", workspace=workspace)


@jobs_app.command()
def retry(context: typer.Context, workspace: Workspace = None) -> None:
    """Queue the rejected, failed and quarantined jobs for the next run."""
    from db import jobs
    from orchestrator.workspace import open_site

    with open_site(_settings(context, workspace)).engine.begin() as connection:
        say(f"Queued {counted(jobs.retry(connection), 'job')} for the next run.")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except Exception as error:
        if (text := _explanation(error)) is None:
            raise
        sys.exit(f"hepaflow: {text}")


def _explanation(error: Exception) -> str | None:
    """None for what is our fault, which keeps its traceback."""
    if isinstance(error, InputError | SetupError | OSError):
        return str(error)
    from redis import RedisError
    from sqlalchemy.exc import DatabaseError, OperationalError

    if isinstance(error, OperationalError) or type(error) is DatabaseError:
        return f"The database cannot be used: {str(error.orig).splitlines()[0]}. Nothing stored is lost."
    return f"The broker cannot be used: {error} Nothing stored is lost." if isinstance(error, RedisError) else None
