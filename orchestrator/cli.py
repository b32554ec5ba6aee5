"""The command line. Each command imports what it needs when called, which keeps `--help` and `extract` quick."""

import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from db.errors import SetupError
from orchestrator.progress import counted, say
from workers.errors import InputError
from workers.threads import ONE_THREAD

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from orchestrator.settings import Settings

EXPORTS = (
    "predictions",
    "features",
    "problems",
    "protocols",
    "lesions",
    "outlines",
    "stacks",
    "files",
    "models",
    "jobs",
)

PATH = click.Path(path_type=Path)


def _note_workspace(context: click.Context, _: click.Parameter, folder: Path | None) -> None:
    context.meta["workspace"] = folder or context.meta.get("workspace")


workspace_option = click.option(
    "--workspace", type=PATH, expose_value=False, callback=_note_workspace, help="The workspace's folder."
)
params_option = click.option("--params", type=PATH, help="A pyradiomics parameter file, YAML or JSON.")
engine_option = click.option("--engine", type=click.Choice(["native", "pyradiomics"]), help="What computes features.")
slots_option = click.option("--slots", type=click.IntRange(1), help="Jobs to run at once. [default: one per core]")


def _settings(**given: Any) -> "Settings":
    from orchestrator.settings import load_settings

    return load_settings(click.get_current_context().meta["workspace"], **given)


def _database() -> "Engine":
    from orchestrator.workspace import open_site

    return open_site(_settings()).engine


@click.group(context_settings={"max_content_width": 120})
@workspace_option
@click.version_option(package_name="hepaflow")
def cli() -> None:
    """Radiomics and sparse logistic regression over a liver CT archive. Research software, not a medical device."""


@cli.command()
@click.option("--patients", type=click.IntRange(1, 9999), default=120, show_default=True, help="Phantoms to make.")
@workspace_option
def demo(patients: int) -> None:
    """Make a synthetic archive and run everything on it, in a workspace of its own."""
    from orchestrator.demo import run_demo

    given = click.get_current_context().meta["workspace"] or os.environ.get("HEPAFLOW_WORKSPACE")
    run_demo(Path(given or "hepaflow-demo"), patients)


@cli.command()
@click.argument("source", type=PATH)
@click.option("--labels", type=PATH, help="A sheet of diagnoses, CSV or Excel.")
@click.option("--masks", type=PATH, help="A folder of lesion masks, or a table that names each mask's series.")
@click.option("--phases", type=PATH, help="The sheet from `export protocols`, filled in.")
@click.option("--dry-run", is_flag=True, help="Count, and say what would be done.")
@click.option("--allow-missing", is_flag=True, help="Go on although a source lacks over 5% of its files.")
@params_option
@engine_option
@slots_option
@workspace_option
def run(dry_run: bool, params: Path | None, engine: str | None, slots: int | None, **given: Any) -> None:
    """Index, extract features, train what has no champion, and predict.

    SOURCE is a folder of DICOM files, or a manifest. The workspace remembers its sheets and masks for later runs.
    """
    from orchestrator import commands, preview
    from orchestrator.intake.request import Request

    settings, request = _settings(params=params, engine=engine, slots=slots), Request.of(**given)
    if dry_run:
        print("\n".join(preview.preview(settings, request)))
    else:
        commands.run(settings, request)


@cli.command()
@click.argument("model", type=click.Choice(["lsr"]), expose_value=False)
@workspace_option
def train() -> None:
    """Train a challenger, which replaces the champion if the validation patients allow."""
    from orchestrator import commands

    commands.train(_settings())


@cli.command()
@workspace_option
def predict() -> None:
    """Give each lesion that lacks one a prediction from its champion."""
    from orchestrator import commands

    commands.predict(_settings())


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@workspace_option
def status(as_json: bool) -> None:
    """Show counts by stage, queues, workers, problems and time left."""
    from orchestrator.status import status, status_lines

    with _database().connect() as connection:
        facts = status(connection)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(status_lines(facts)))


@cli.command()
@click.argument("what", type=click.Choice(EXPORTS))
@click.option("--out", type=PATH, help="A .csv, .xlsx or .parquet file. [default: CSV on standard output]")
@click.option(
    "--all", "everything", is_flag=True, help="Also earlier predictions, named protocols, and what has vanished."
)
@workspace_option
def export(what: str, out: Path | None, everything: bool) -> None:
    """Write a table of results."""
    from orchestrator.exports import TABLES
    from orchestrator.writers import write_csv, write_file

    with _database().connect() as connection:
        table = TABLES[what](connection, everything)
        if out is None:
            write_csv(table, sys.stdout)
        else:
            write_file(table, out)


@cli.command()
@click.argument("image", type=PATH)
@click.argument("mask", type=PATH)
@params_option
@click.option("--segment", metavar="NAME|NUMBER", help="The lesion in the mask. [default: its sole lesion]")
@engine_option
def extract(image: Path, mask: Path, params: Path | None, segment: str | None, engine: str | None) -> None:
    """Print one lesion's features as JSON.

    IMAGE and MASK are each NIfTI, NRRD, MHA, or a folder that holds one DICOM series. MASK may also be a DICOM SEG or
    RTSTRUCT. No workspace is needed.
    """
    gc.disable()  # The process is short, and collecting during its imports would take a fifth of it.
    from workers.radiomics.api import extract

    print(json.dumps(extract(image, mask, params, segment, engine or "native"), indent=1))


@cli.command()
@click.argument("queue", type=click.Choice(["cpu"]))
@slots_option
@workspace_option
def worker(queue: str, slots: int | None) -> None:
    """Work on the jobs that HEPAFLOW_BROKER_URL announces, until stopped."""
    os.environ.update(ONE_THREAD)
    from orchestrator import commands

    sys.exit(commands.work(_settings(slots=slots), queue))


@cli.group()
def jobs() -> None:
    """Look at jobs, or try them again."""


@jobs.command("list")
@workspace_option
@click.pass_context
def list_jobs(context: click.Context) -> None:
    """Print every job as CSV."""
    context.invoke(export, what="jobs")


@jobs.command()
@workspace_option
def retry() -> None:
    """Queue the rejected, failed and quarantined jobs for the next run."""
    from db.jobs import retry

    with _database().begin() as connection:
        say(f"Queued {counted(retry(connection), 'job')} for the next run.")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli()
    except Exception as error:
        if (text := _explanation(error)) is None:
            raise
        sys.exit(f"hepaflow: {text}")
    finally:
        gc.freeze()  # Spares the interpreter's exit a walk over every module's objects.


def _explanation(error: Exception) -> str | None:
    """None for what is our fault, which keeps its traceback."""
    if isinstance(error, InputError | SetupError | OSError):
        return str(error)
    from redis import RedisError
    from sqlalchemy.exc import DatabaseError, OperationalError

    if isinstance(error, DatabaseError) and type(error) in (DatabaseError, OperationalError):
        return f"The database cannot be used: {str(error.orig).splitlines()[0]}."
    return f"The broker cannot be used: {error} Nothing stored is lost." if isinstance(error, RedisError) else None
