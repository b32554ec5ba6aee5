"""Checking where a command is told to write, before it does the work."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from hepaflow.db.enums import SourceKind
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.intake.sources import remembered


def check_output(path: Path, endings: Collection[str], inputs: Iterable[Path]) -> None:
    """With no `endings`, any will do."""
    if endings and path.suffix.lower() not in endings:
        raise SetupError(f"{path.name} names no known format. End it in {' or '.join(endings)}.")
    if not path.parent.is_dir():
        raise SetupError(f"The folder {path.parent} does not exist. Make it first.")
    if not os.access(path.parent, os.W_OK):
        raise SetupError(f"The folder {path.parent} cannot be written to. Choose another.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise SetupError(f"{path.name} is a file that hepaflow reads, so it is not replaced. Choose another name.")


def inputs_of(site: Installation) -> list[Path]:
    """The sheets and manifests that a workspace remembers, and its database."""
    with site.engine.connect() as connection:
        found = [site.local(source.path) for source in remembered(connection, *SourceKind)]
    return [*found, Path(site.engine.url.database or "")] if site.engine.dialect.name == "sqlite" else found
