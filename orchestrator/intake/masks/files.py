"""The mask files that the sources hold or list, and the jobs that read them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import jobs, tables
from hepaflow.db.enums import FileKind, SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name, joined, stored_name
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, digest, update_by_id
from hepaflow.db.tables import files, folders
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.phase_rules import SERIES_COLUMNS
from hepaflow.orchestrator.intake.sources import Source, absolute, remembered
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row
from hepaflow.workers import fingerprints, versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.tasks import SURVEY, Survey

COLUMNS = Columns(
    {"mask": ("mask_path", "mask_file"), **SERIES_COLUMNS, "segment": ("label",), "lesion_id": ("lesion",)},
    needed=(("mask",), ("series_uid",)),
)


@dataclass(eq=False, slots=True)
class MaskFile:
    """A file, or a folder that holds a mask series. With `rows`, a table says what it is.

    `precedence` is higher for a source that was given later. `outcomes` has those of its indexed files, by their ids.
    """

    source: Source
    path: str
    stamp: str
    precedence: int
    rows: list[Row] = field(default_factory=list)
    outcomes: dict[int, str] = field(default_factory=dict)
    job_id: int = 0

    @property
    def full_path(self) -> Path:
        root = self.source.path.parent if self.source.kind is SourceKind.MASK_TABLE else self.source.path
        return absolute(root / disk_name(self.path))

    def problem(self, error: InputError, row: Row | None = None, study_id: int | None = None) -> Problem:
        subject = row.place if row else f"mask {self.job_id}"
        return Problem.of(subject, error, study_id=study_id, file=self.path)


def list_masks(
    connection: Connection, site: Installation, sheets: dict[Source, list[Row]], problems: list[Problem]
) -> list[MaskFile]:
    sources = remembered(connection, SourceKind.ARCHIVE, SourceKind.MASKS, SourceKind.MASK_TABLE)
    masks = {mask.full_path: mask for mask in _indexed(connection, sources)}
    for source, rows in sheets.items():
        listed: dict[Path, MaskFile] = {}
        for row in rows:
            mask = MaskFile(source, stored_name(cells.relative_path(row["mask"])), "", sources.index(source))
            try:
                mask = listed.setdefault(mask.full_path, mask)
                mask.stamp = mask.stamp or _stamp(site.local(mask.full_path), row)
                cells.segment(row)
                mask.rows.append(row)
            except InputError as error:
                problems.append(mask.problem(error, row))
        for path, mask in listed.items():
            if mask.rows:
                mask.outcomes = masks[path].outcomes if path in masks else {}
                masks[path] = mask
    return list(masks.values())


def _stamp(path: Path, row: Row) -> str:
    if not row["mask"]:
        raise InputError("value-missing", "The mask cell is empty.", "Fill it in, or remove the row.")
    try:
        return fingerprints.stamp(path)
    except (OSError, ValueError):
        remedy = "Correct its path, which is relative to the table."
        raise InputError("mask-missing", "The mask file does not exist, or cannot be opened.", remedy) from None


def _indexed(connection: Connection, sources: list[Source]) -> Iterator[MaskFile]:
    """A SEG or an RTSTRUCT counts anywhere. Other images are masks only within a folder that was given as masks."""
    by_id, mask_folders = {source.id: source for source in sources}, [s for s in sources if s.kind is SourceKind.MASKS]
    query = (
        select(*files.c["id", "name", "stamp", "kind", "outcome"], *folders.c["source_id", "path"])
        .join_from(files, folders)
        .where(files.c.kind.is_not(None), files.c.kind != FileKind.FAULT, ~files.c.missing)
    )
    found: dict[tuple[int, str], list[tuple[int, str, str, str]]] = defaultdict(list)
    for file_id, name, stamp, kind, outcome, source_id, folder in connection.execute(query):
        found[source_id, folder if kind == FileKind.MASK_SLICE else joined(folder, name)].append(
            (file_id, stamp, kind, outcome)
        )
    for (source_id, path), members in sorted(found.items()):
        mask = MaskFile(by_id[source_id], path, digest(sorted(member[:2] for member in members)), -1)
        mask.outcomes = {file_id: outcome for file_id, _, _, outcome in members}
        within = [sources.index(folder) for folder in mask_folders if mask.full_path.is_relative_to(folder.path)]
        mask.precedence = max(within, default=-1)
        if within or members[0][2] == FileKind.DICOM_MASK:
            yield mask


def plan_surveys(connection: Connection, dispatcher: Dispatcher, masks: list[MaskFile]) -> None:
    plans = []
    for mask in masks:
        wanted = sorted({str(cells.segment(row)) for row in mask.rows if row["segment"]})
        payload = Survey(source=mask.source.id, path=mask.path, segments=wanted, organs=False)
        plans.append(jobs.Plan(digest("survey", versions.SURVEY, payload, mask.stamp), payload))
    ids = dispatcher.plan(connection, SURVEY, plans)
    jobs.supersede(connection, SURVEY.name, ids, ~tables.jobs.c.payload["organs"].as_boolean())
    for mask, job_id in zip(masks, ids, strict=True):
        mask.job_id = job_id


def with_surveys(connection: Connection, masks: list[MaskFile]) -> Iterator[tuple[MaskFile, Any]]:
    """Each with what its job has found, or None."""
    for batch in batches(masks):
        surveys = jobs.results(connection, (mask.job_id for mask in batch))
        yield from ((mask, surveys.get(mask.job_id)) for mask in batch)


def store_outcomes(connection: Connection, outcomes: dict[MaskFile, str]) -> None:
    changes = {
        key: {"outcome": new} for mask, new in outcomes.items() for key, old in mask.outcomes.items() if old != new
    }
    update_by_id(connection, files, changes)
