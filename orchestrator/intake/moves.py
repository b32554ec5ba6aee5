"""Knowing an archive or a masks folder again after it was moved, or when it is given through a link."""

from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection, select

from hepaflow.db.enums import SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name, joined, stored_name
from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import files, folders, sources
from hepaflow.orchestrator.intake.sources import Source, remembered
from hepaflow.workers.fingerprints import present_stamp

_SAMPLE = 200
_MOST = 0.9


def recognise(connection: Connection, site: Installation, given: Source) -> Source:
    if given.kind not in (SourceKind.ARCHIVE, SourceKind.MASKS):
        return given
    known = remembered(connection, given.kind)
    is_mapped = site.local(given.path) != given.path  # Such as the store's copy of a PACS.
    if is_mapped or any(each.holds(given) for each in known):
        return given
    real = given.path.resolve()
    for each in known:
        if real.is_relative_to(theirs := site.local(each.path).resolve()):
            return replace(given, path=each.path / real.relative_to(theirs))
    for each in known:
        sample = _sample(connection, each)
        if _holds(real, sample) and not _holds(site.local(each.path), sample):
            _move(connection, each.path, given.path)
            break
    return given


def _sample(connection: Connection, source: Source) -> list[tuple[str, str]]:
    """The path and stamp of some files, each from another folder where there are enough."""
    own = select(folders.c.id, folders.c.path).where(folders.c.source_id == source.id, folders.c.files > 0)
    found = connection.execute(own.order_by(folders.c.id)).all()
    chosen, sample = found[:: len(found) // _SAMPLE + 1], []
    for folder_id, folder in chosen:
        query = select(files.c.name, files.c.stamp).filter_by(folder_id=folder_id, missing=False)
        rows = connection.execute(query.limit(_SAMPLE // len(chosen)))
        sample += [(disk_name(joined(folder, name)), stamp) for name, stamp in rows]
    return sample


def _holds(root: Path, sample: list[tuple[str, str]]) -> bool:
    """Times must agree too. Two archives may well have the same layout and file sizes."""
    return sum(present_stamp(root / path) == stamp for path, stamp in sample) > _MOST * len(sample)


def _move(connection: Connection, old: Path, new: Path) -> None:
    """The sheets and masks within the folder have moved with it."""
    rows = connection.execute(sources.select()).all()
    taken = {(row.kind, row.path) for row in rows}

    def moved(path: str) -> str:
        return stored_name(str(new / Path(disk_name(path)).relative_to(old)))

    within = (row for row in rows if Path(disk_name(row.root)).is_relative_to(old))
    free = (row for row in within if (row.kind, moved(row.path)) not in taken)
    update_by_id(connection, sources, {row.id: {"path": moved(row.path), "root": moved(row.root)} for row in free})
