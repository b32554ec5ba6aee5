"""The group that all commands belong to, and the options that they share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from hepaflow.orchestrator.export.writers import Export
    from hepaflow.orchestrator.settings import Settings

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)


def _note_workspace(context: click.Context, _: click.Parameter, folder: Path | None) -> None:
    context.meta["workspace"] = folder or context.meta.get("workspace")


workspace_option = click.option(
    "--workspace", type=FOLDER, expose_value=False, callback=_note_workspace, help="The workspace's folder."
)
slots_option = click.option("--slots", type=click.IntRange(1), help="Jobs to run at once. [default: one per core]")
out_option = click.option("--out", type=FILE, help="A .csv, .xlsx or .parquet file. [default: CSV on standard output]")


@click.group(context_settings={"max_content_width": 120})
@workspace_option
@click.version_option(package_name="hepaflow")
def cli() -> None:
    """Radiomics and neural networks over a liver CT archive. Research software, not a medical device."""


def settings(**given: Any) -> "Settings":
    from hepaflow.orchestrator.settings import load_settings

    return load_settings(click.get_current_context().meta["workspace"], **given)


def database() -> "Engine":
    from hepaflow.orchestrator.workspace import open_site

    return open_site(settings()).engine


def write(table: "Export", out: Path | None) -> None:
    from hepaflow.orchestrator.export.writers import write_csv, write_file

    if out is None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        write_csv(table, sys.stdout)
    else:
        write_file(table, out)
