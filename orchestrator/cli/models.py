"""`hepaflow models`."""

from pathlib import Path

import click

from hepaflow.orchestrator.cli.common import FILE, cli, database, settings, workspace_option, write

VERSION = click.IntRange(1, 2**63 - 1)


@cli.group()
def models() -> None:
    """List the model versions, choose those in service, or move one to another hospital."""


@models.command("list")
@workspace_option
def list_models() -> None:
    """Print every version as CSV. `export decisions` has their history, and `export training` their patients."""
    from hepaflow.orchestrator.export.tables import TABLES

    with database().connect() as connection:
        write(TABLES["models"](connection, False), None)


@models.command()
@click.argument("version", type=VERSION)
@click.option("--force", is_flag=True, help="Even if it was declined or rolled back.")
@workspace_option
def promote(version: int, force: bool) -> None:
    """Put a version into service, as when it awaits approval, and predict with it."""
    from hepaflow.orchestrator.runs import commands

    commands.promote(settings(), version, force)


@models.command()
@click.argument("version", type=VERSION, required=False)
@workspace_option
def rollback(version: int | None) -> None:
    """Undo the last change in what serves, which restores the earlier predictions.

    VERSION is one champion to withdraw, or a retired version to go back to.
    """
    from hepaflow.orchestrator.runs import commands

    commands.roll_back(settings(), version)


@models.command("export")
@click.argument("version", type=VERSION, required=False)
@click.option("--out", type=FILE, help="[default: KIND-VERSION.hepaflow, or TARGET.hepaflow]")
@click.option("--target", help="[default: the first that has a champion]")
@workspace_option
def export_model(version: int | None, out: Path | None, target: str | None) -> None:
    """Write a version, or all of a target's champions, as one file with no patient data."""
    from hepaflow.orchestrator.export.outputs import check_output, inputs_of
    from hepaflow.orchestrator.models.transfer import export_models
    from hepaflow.orchestrator.workspace import open_site

    site = open_site(settings())
    if out:
        check_output(out, (), inputs_of(site))
    print(export_models(site, version, target, out))


@models.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@workspace_option
def import_model(file: Path) -> None:
    """Take in another hospital's models, apply them, and measure them on the labels here."""
    from hepaflow.orchestrator.runs import commands

    commands.adopt(settings(), file)
