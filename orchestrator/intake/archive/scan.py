"""Comparing a folder tree with what is stored about it, and planning the jobs that read what differs."""

import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from hepaflow.db import jobs, tables
from hepaflow.db.enums import FileKind, SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name, joined
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import batches, digest, sync, update_by_id
from hepaflow.db.tables import files, folders, headers
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.corrected_ids import STALE, follow_corrected_ids
from hepaflow.orchestrator.intake.archive.walk import Folder, entries, walk
from hepaflow.orchestrator.intake.sources import Source
from hepaflow.workers.fingerprints import present_stamp
from hepaflow.workers.tasks import ASSEMBLE, INDEX, Assemble, Index

MOST_MISSING = 0.05

_FILES_PER_JOB = 1000
_STUDIES_PER_JOB = 8
_SOURCE = tables.jobs.c.payload["source"].as_integer()


@dataclass
class FolderScan:
    """`stored` and `found` count files. `vanished` has the ids of folders."""

    source: Source
    stored: int = 0
    found: int = 0
    changed: list[Folder] = field(default_factory=list)
    vanished: list[int] = field(default_factory=list)

    @property
    def lacks_too_many(self) -> bool:
        return self.stored - self.found > MOST_MISSING * self.stored


def compare(connection: Connection, source: Source, root: Path | None, without: Collection[Path]) -> FolderScan:
    """Changes nothing. The folders in `without` belong to something else, and so does all with no `root`."""
    scan, seen = FolderScan(source), set()
    known = select(*folders.c["path", "id", "signature", "files"]).where(folders.c.source_id == source.id)
    for batch in batches(walk(root, without) if root and root.is_dir() else ()):
        rows = connection.execute(known.where(folders.c.path.in_([folder.path for folder in batch])))
        stored = {path: rest for path, *rest in rows}
        for folder in batch:
            folder_id, signature, count = stored.get(folder.path, (0, "0:0", 0))
            seen.add(folder_id)
            scan.stored += count
            scan.found += folder.files
            if folder.signature != signature:
                scan.changed.append(folder)
    for path, folder_id, _, count in connection.execute(known.where(folders.c.files > 0)):
        if folder_id not in seen:
            scan.vanished.append(folder_id)
            if root and not any((root / disk_name(path)).is_relative_to(other) for other in without):
                scan.stored += count
    return scan


def unread(connection: Connection, folder_id: int, folder: Path) -> Iterator[tuple[str, str, bool]]:
    """Each file's name and stamp, and whether it is new or changed."""
    live = select(files.c.name, files.c.stamp).where(files.c.folder_id == folder_id, ~files.c.missing)
    any_known = connection.execute(live.limit(1)).first() is not None
    for batch in batches(entries(folder, [])):
        known = dict(connection.execute(live.where(files.c.name.in_(dict(batch)))).all()) if any_known else {}
        yield from ((name, stamp, known.get(name) != stamp) for name, stamp in batch)


def plan_indexing(connection: Connection, site: Installation, dispatcher: Dispatcher, scan: FolderScan) -> list[int]:
    source_id, root, ids = scan.source.id, site.root(scan.source.id), []
    masks = scan.source.kind is SourceKind.MASKS
    jobs.supersede(connection, INDEX.name, (), source_id == _SOURCE)
    for batch in batches(scan.vanished):
        _mark_gone(connection, files.c.folder_id.in_(batch))
    update_by_id(connection, folders, {key: {"files": 0, "signature": None} for key in scan.vanished})
    # A folder has no signature until all its files are read, so that an interrupted scan is taken up again.
    rows = [{"source_id": source_id, "path": f.path, "files": f.files, "signature": None} for f in scan.changed]
    pairs = zip(sync(connection, folders, ["path", "source_id"], rows), scan.changed, strict=True)
    for work in batches(_to_read(connection, root, pairs), _FILES_PER_JOB):
        groups: dict[tuple[int, str], list[Any]] = {}
        for folder, entry in work:
            groups.setdefault(folder, []).append(entry)
        payload = Index(source=source_id, masks=masks, folders=[(*folder, own) for folder, own in groups.items()])
        # The files' own rows say what is done, so the key needs only to be new.
        ids += dispatcher.plan(connection, INDEX, [jobs.Plan(uuid.uuid4().hex, payload)])
    return ids


def _to_read(connection: Connection, root: Path, changed: Iterable[tuple[int, Folder]]) -> Iterator[tuple[Any, Any]]:
    for folder_id, folder in changed:
        path, unchanged = root / disk_name(folder.path), 0
        live = (files.c.folder_id == folder_id) & ~files.c.missing
        for name, stamp, differs in () if folder.fault or not path.is_dir() else unread(connection, folder_id, path):
            unchanged += not differs
            if differs:
                yield (folder_id, folder.path), (name, stamp)
        if unchanged < connection.execute(select(func.count()).where(live)).scalar_one():
            # Changed files are marked too, until they are read again: what they held may have left its study.
            rows = connection.execute(select(*files.c["id", "name", "stamp"]).where(live))
            for batch in batches([key for key, name, stamp in rows if present_stamp(path / disk_name(name)) != stamp]):
                _mark_gone(connection, files.c.id.in_(batch))


def _mark_gone(connection: Connection, which: ColumnElement[bool]) -> None:
    which &= ~files.c.missing
    touched = headers.c.id.in_(select(files.c.header_id).where(which))
    connection.execute(headers.update().where(touched).values(changes=headers.c.changes + 1))
    connection.execute(files.update().where(which).values(missing=True))


def settle(connection: Connection, scan: FolderScan) -> None:
    """After indexing: sign the folders that are wholly read, and list the files that could not be."""
    source_id = scan.source.id
    rows = []
    for batch in batches(scan.changed):
        read = (
            select(folders.c.path, func.count())
            .join_from(files, folders)
            .where(folders.c.source_id == source_id, folders.c.path.in_([folder.path for folder in batch]))
            .where(~files.c.missing, files.c.stamp != "")
        )
        counts = dict(connection.execute(read.group_by(folders.c.path)).all())
        whole = (folder for folder in batch if not folder.fault and counts.get(folder.path, 0) == folder.files)
        rows += [{"path": folder.path, "source_id": source_id, "signature": folder.signature} for folder in whole]
    sync(connection, folders, ["path", "source_id"], rows)

    faults = (
        select(*files.c["id", "name", "outcome", "record"], folders.c.path, tables.studies.c.id.label("study"))
        .select_from(files.join(folders).outerjoin(headers, headers.c.id == files.c.header_id))
        .outerjoin(tables.studies, tables.studies.c.key == headers.c.study_key)
        .where(folders.c.source_id == source_id, files.c.kind == FileKind.FAULT, ~files.c.missing)
    )
    problems = [
        Problem(f"file {row.id}", row.outcome, row.record[0], row.record[1], row.study, file=joined(row.path, row.name))
        for row in connection.execute(faults)
    ]
    problems += (
        Problem(
            "a folder",
            "folder-inaccessible",
            f"It cannot be listed: {fault}.",
            "Check its name and permissions.",
            file=path,
        )
        for path, _, _, fault in scan.changed
        if fault
    )
    replace_problems(connection, f"files of {source_id}", problems)


def plan_assembly(connection: Connection, dispatcher: Dispatcher, source_ids: Collection[int]) -> list[int]:
    """For each study of those sources whose files have changed, in any source, since it was last sorted."""
    follow_corrected_ids(connection)
    key = headers.c.study_key
    stale = select(key).where(STALE)
    source = func.min(case((headers.c.source_id.in_(source_ids), headers.c.source_id)))
    query = select(source.label("source"), key, func.sum(headers.c.changes)).where(key.in_(stale))
    query = query.group_by(key).having(source.is_not(None)).order_by("source", key)
    plans = []
    for source_id, rows in groupby(connection.execute(query), itemgetter(0)):
        for batch in batches(((key, int(changes)) for _, key, changes in rows), _STUDIES_PER_JOB):
            payload = Assemble(source=source_id, studies=[key for key, _ in batch])
            plans.append(jobs.Plan(digest("assemble", source_id, batch), payload))
    jobs.supersede(
        connection, ASSEMBLE.name, ids := dispatcher.plan(connection, ASSEMBLE, plans), _SOURCE.in_(source_ids)
    )
    return ids
