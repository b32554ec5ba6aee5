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
from db.words import ModelKind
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
    "detections",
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
    """Radiomics and neural networks over a liver CT archive. Research software, not a medical device."""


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
@click.option("--boxes", type=PATH, help="Dilated ducts: a table, COCO JSON, or a folder of VOC files or masks.")
@click.option("--dry-run", is_flag=True, help="Count, and say what would be done.")
@click.option("--allow-missing", is_flag=True, help="Go on although a source lacks over 5% of its files.")
@click.option(
    "--models", metavar="lsr,cnn,detector", help="[default: lsr, and all where a GPU or a GPU worker is present]"
)
@params_option
@engine_option
@slots_option
@workspace_option
def run(
    dry_run: bool, models: str | None, params: Path | None, engine: str | None, slots: int | None, **given: Any
) -> None:
    """Index, extract features, train what has no champion, and predict.

    SOURCE is a folder of DICOM files, a manifest, or a table of pictures. The workspace remembers its sheets.
    """
    from orchestrator import commands, preview
    from orchestrator.intake.request import Request

    settings, request = _settings(models=models, params=params, engine=engine, slots=slots), Request.of(**given)
    if dry_run:
        print("\n".join(preview.preview(settings, request)))
    else:
        commands.run(settings, request)


@cli.command()
@click.argument("model", type=click.Choice([kind.value for kind in ModelKind]))
@workspace_option
def train(model: str) -> None:
    """Train a challenger, which replaces the champion if the validation patients allow."""
    from orchestrator import commands

    commands.train(_settings(), ModelKind(model))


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
@click.argument("queue", type=click.Choice(["cpu", "gpu"]))
@slots_option
@workspace_option
def worker(queue: str, slots: int | None) -> None:
    """Work on the jobs that HEPAFLOW_BROKER_URL announces, until stopped."""
    os.environ.update(ONE_THREAD if queue == "cpu" else {})
    from orchestrator import commands

    sys.exit(commands.work(_settings(slots=slots), queue))


@cli.command()
@click.argument("folder", type=PATH)
@click.argument("backbones", nargs=-1)
def weights(folder: Path, backbones: tuple[str, ...]) -> None:
    """Download ImageNet weights into FOLDER, for a site with no network. The default backbone is resnet50."""
    from workers.vision.catalogue import WITH_WEIGHTS, check_torch

    if unknown := set(backbones) - set(WITH_WEIGHTS):
        raise SetupError(f"{min(unknown)} is not among the backbones with weights: {', '.join(WITH_WEIGHTS)}.")
    check_torch()
    from workers.vision.weights import weights_of

    folder.mkdir(parents=True, exist_ok=True)
    for name in backbones or ["resnet50"]:
        (path := folder / f"{name}.safetensors").write_bytes(weights_of(name, None))
        print(path)


@cli.command()
@click.argument("patient_id")
@click.option("--out", type=PATH, default=".", help="The folder for the pictures.")
@workspace_option
def explain(patient_id: str, out: Path) -> None:
    """Draw where the CNN looked, for each of a patient's lesions."""
    from workers.vision.catalogue import check_torch

    check_torch()
    from orchestrator import explaining
    from orchestrator.pipeline import open_pipeline

    with open_pipeline(_settings()) as pipeline:
        print(*explaining.explain(pipeline, patient_id, out), sep="\n")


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
