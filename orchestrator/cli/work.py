"""The commands that take data in and give results out."""

import gc
import json
import os
from pathlib import Path
from typing import Any

import click

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli.common import (
    FILE,
    FOLDER,
    PATH,
    cli,
    database,
    out_option,
    settings,
    slots_option,
    workspace_option,
    write,
)

EXPORTS = (
    *("predictions", "features", "problems", "protocols", "lesions", "outlines", "stacks", "files", "detections"),
    *("models", "decisions", "training", "reviews", "jobs"),
)
COMPARISONS = "selectors", "features", "phases", "wavelets", "networks", "volume"

DAY = click.DateTime(["%Y-%m-%d", "%Y%m%d"])
params_option = click.option("--params", type=PATH, help="A pyradiomics parameter file, YAML or JSON.")
engine_option = click.option("--engine", type=click.Choice(["native", "pyradiomics"]), help="What computes features.")


@cli.command()
@click.option("--patients", type=click.IntRange(1, 9999), default=120, show_default=True, help="Phantoms to make.")
@workspace_option
def demo(patients: int) -> None:
    """Make a synthetic archive and run everything on it, in a workspace of its own."""
    from hepaflow.orchestrator.demo.archive import run_demo

    given = click.get_current_context().meta["workspace"] or os.environ.get("HEPAFLOW_WORKSPACE")
    run_demo(Path(given or "hepaflow-demo"), patients)


@cli.command()
@click.argument("source")
@click.option("--labels", type=PATH, help="A sheet of diagnoses, CSV or Excel.")
@click.option("--masks", type=PATH, help="A folder of lesion masks, or a table that names each mask's series.")
@click.option("--phases", type=PATH, help="The sheet from `export protocols`, filled in.")
@click.option("--boxes", type=PATH, help="Dilated ducts: a table, COCO JSON, or a folder of VOC files or masks.")
@click.option("--since", type=DAY, help="From a PACS: studies of this day or later.")
@click.option("--until", type=DAY, help="From a PACS: studies of this day or earlier.")
@click.option("--description", help="From a PACS: studies whose description holds this text.")
@click.option("--accessions", type=PATH, help="From a PACS: the studies in this table's column `accession`.")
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
    source: str,
    dry_run: bool,
    models: str | None,
    params: Path | None,
    engine: str | None,
    slots: int | None,
    **given: Any,
) -> None:
    """Index, extract features, train what has no champion, predict, and write the report.

    SOURCE is a folder of DICOM files, a manifest, a table of pictures, or a PACS: https://host/dicom-web or
    dicom://TITLE@host:port. The workspace remembers its sheets.
    """
    from hepaflow.orchestrator.intake.archive.pacs import source_of
    from hepaflow.orchestrator.intake.request import Request
    from hepaflow.orchestrator.runs import preview, running

    chosen = settings(models=models, params=params, engine=engine, slots=slots)
    filters = {name: given.pop(name) for name in ("since", "until", "description", "accessions")}
    request = Request.of(source_of(source, **filters), chosen.all_targets, **given)
    if dry_run:
        print("\n".join(preview.preview(chosen, request)))
    else:
        running.run(chosen, request)


@cli.command()
@click.option("--allow-missing", is_flag=True, help="Go on although a source is gone, and forget it.")
@slots_option
@workspace_option
def nightly(allow_missing: bool, slots: int | None) -> None:
    """Do tonight's run now: rescan every source, retrain where the data changed, decide, predict and report."""
    from hepaflow.orchestrator.runs import running

    running.nightly(settings(slots=slots), allow_missing)


@cli.command()
@click.option("--out", type=FILE, help="[default: report.html in the workspace]")
@workspace_option
def report(out: Path | None) -> None:
    """Write the report: one HTML file, with no patient identifiers."""
    from hepaflow.orchestrator.datasets.cohort import Cohort
    from hepaflow.orchestrator.export.outputs import check_output
    from hepaflow.orchestrator.report import write_report
    from hepaflow.orchestrator.workspace import open_site

    if out:
        check_output(out, (".html", ".htm"), ())
    site = open_site(chosen := settings())
    with site.engine.connect() as connection:
        cohort = Cohort(connection)
    print(write_report(site, cohort, out or chosen.report_file))


@cli.command()
@click.option("--table", type=FILE, help="Any feature table, in place of the workspace's train split.")
@click.option("--target", metavar="COLUMN", help="The table's column to predict.")
@click.option("--positive", metavar="VALUE", help="The target's positive value. [default: 1, yes, true or HCC]")
@click.option("--patient", metavar="COLUMN", help="Keeps a patient's rows in one fold. [default: patient_id, or id]")
@click.option("--only", multiple=True, type=click.Choice(COMPARISONS), help="[default: all; for a table, selectors]")
@click.option("--backbone", "backbones", multiple=True, help="A CNN to compare. [default: those in use, with a GPU]")
@out_option
@slots_option
@workspace_option
def compare(
    table: Path | None,
    only: tuple[str, ...],
    backbones: tuple[str, ...],
    out: Path | None,
    slots: int | None,
    **columns: Any,
) -> None:
    """Compare selectors, classifiers, features, phases, wavelets and CNNs, in five folds by patient."""
    from hepaflow.orchestrator.compare.comparison import compare_table, compare_workspace
    from hepaflow.orchestrator.export.outputs import check_output, inputs_of
    from hepaflow.orchestrator.export.writers import FORMATS
    from hepaflow.orchestrator.workspace import open_site

    if bool(table) != bool(columns["target"]) or (not table and any(columns.values())):
        raise click.UsageError("--table and --target go together, and --positive and --patient go with them.")
    if out:
        check_output(out, FORMATS, [table] if table else inputs_of(open_site(settings())))
    if table:
        write(compare_table(table, only or COMPARISONS[:1], settings(slots=slots).slot_count, **columns), out)
    else:
        write(compare_workspace(settings(slots=slots), only or COMPARISONS, backbones), out)


@cli.command()
@click.argument("model", metavar="lsr|cnn|detector")
@workspace_option
def train(model: str) -> None:
    """Train a challenger, which replaces the champion if the validation patients allow."""
    from hepaflow.orchestrator.runs import commands

    commands.train(settings(), model)


@cli.command()
@workspace_option
def predict() -> None:
    """Give each lesion that lacks one a prediction from its champion."""
    from hepaflow.orchestrator.runs import commands

    commands.predict(settings())


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@workspace_option
def status(as_json: bool) -> None:
    """Show counts by stage, queues, workers, problems and time left."""
    gc.disable()
    from hepaflow.orchestrator.export.status import status, status_lines

    with database().connect() as connection:
        facts = status(connection)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(status_lines(facts)))


@cli.command()
@click.argument("what", type=click.Choice((*EXPORTS, "masks")))
@click.option(
    "--out", type=PATH, help="A .csv, .xlsx or .parquet file, or a folder for masks. [default: standard output]"
)
@click.option(
    "--all", "everything", is_flag=True, help="Also earlier predictions, named protocols, and what has vanished."
)
@workspace_option
def export(what: str, out: Path | None, everything: bool) -> None:
    """Write a table of results, or every mask for 3D Slicer."""
    from hepaflow.orchestrator.export.outputs import check_output, inputs_of
    from hepaflow.orchestrator.export.tables import TABLES
    from hepaflow.orchestrator.export.writers import FORMATS
    from hepaflow.orchestrator.workspace import open_site

    site = open_site(settings())
    if what == "masks":
        from hepaflow.orchestrator.export.masks import export_masks

        if out is None:
            raise click.UsageError("Give a folder with --out.")
        return export_masks(site, out)
    if out:
        check_output(out, FORMATS, inputs_of(site))
    with site.engine.connect() as connection:
        return write(TABLES[what](connection, everything), out)


@cli.command()
@click.argument("patient_ids", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="Every patient's.")
@click.option("--to", metavar="PACS", help="https://host/dicom-web or dicom://TITLE@host:port. [default: send_to]")
@click.option("--out", type=FOLDER, help="Write the files into this folder, and send nothing.")
@click.option("--again", is_flag=True, help="Also what has been sent before.")
@workspace_option
def send(patient_ids: tuple[str, ...], everyone: bool, to: str | None, out: Path | None, again: bool) -> None:
    """Send those patients' results to a PACS, as a structured report and a SEG that are marked as research."""
    from hepaflow.orchestrator.export.sending import send
    from hepaflow.orchestrator.runs.pipeline import open_pipeline

    if everyone == bool(patient_ids) or (to and out):
        raise click.UsageError("Give patient ids or else --all, and at most one of --to and --out.")
    if not (destination := out or to or settings().send_to):
        raise SetupError("Nothing says where to. Give --to or --out, or set send_to.")
    with open_pipeline(settings()) as pipeline:
        send(pipeline, patient_ids, destination, again)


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
    from hepaflow.workers.radiomics.api import extract

    print(json.dumps(extract(image, mask, params, segment, engine or "native"), indent=1))


@cli.command()
@click.argument("patient_id")
@click.option("--out", type=FOLDER, default=".", help="The folder for the pictures.")
@workspace_option
def explain(patient_id: str, out: Path) -> None:
    """Draw where the CNN looked, for each of a patient's lesions."""
    from hepaflow.workers.vision.catalogue import check_torch

    check_torch()
    from hepaflow.db.tables import patients
    from hepaflow.orchestrator.models.explaining import explanations
    from hepaflow.orchestrator.workspace import open_site

    if not (found := list(explanations(open_site(settings()), patients.c.code == patient_id))):
        raise SetupError("That patient has no prediction from a CNN. `hepaflow export predictions` lists who has.")
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in found:
        picture.save(path := out / f"{name}.png")
        print(path)
