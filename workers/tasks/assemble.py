"""Turning the indexed files of a few studies into patients, studies and stacks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import tables
from hepaflow.db.enums import USED, FileKind
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.paths import disk_name, joined, stored_name
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import digest, mark_missing, sync, update_by_id
from hepaflow.db.tables import files, folders, headers
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.headers import Frame, Header
from hepaflow.workers.imaging.passes import Pass, passes_of
from hepaflow.workers.imaging.series import describe
from hepaflow.workers.imaging.stacks import Slice, Stack, series_of
from hepaflow.workers.imaging.studies import Sorted, sort_study
from hepaflow.workers.tasks import Assemble

_FILES = (
    select(*files.c["id", "name", "stamp", "header_id", "record", "outcome", "kind"], folders.c.path)
    .join_from(files, folders)
    .where(~files.c.missing)
)


@dataclass(frozen=True)
class Study:
    """`changes` has, for each of its headers, the count of changes that this reading has seen."""

    source_id: int
    key: str
    changes: dict[int, int]
    header: Header
    files: dict[str, Any]
    sorted: Sorted
    passes: list[Pass]


def run(site: Installation, job: Job[Assemble]) -> ResultWriter[None]:
    studies = [_read(site, job.payload["source"], key) for key in job.payload["studies"]]
    stacks = [list(_stack_rows(study)) for study in studies]

    def store(connection: Connection) -> None:
        for study, rows in zip(studies, stacks, strict=True):
            _store(connection, study, rows)

    return store


def _read(site: Installation, source_id: int, key: str) -> Study:
    with site.engine.connect() as connection:
        found = connection.execute(headers.select().filter_by(source_id=source_id, study_key=key)).all()
        shared = {row.id: Header.from_json(row.fields) for row in found}
        rows: Sequence[Any] = connection.execute(_FILES.where(files.c.header_id.in_(shared))).all()
    slices, damaged, by_path = [], {}, dict[str, Any]()
    for row in rows:
        _, name, _, header_id, record, outcome, kind, folder = row
        if kind == FileKind.FAULT:
            damaged[series_of(shared[header_id])] = InputError(outcome, *record)
            continue
        by_path[path := disk_name(joined(folder, name))] = row
        slices += [Slice(path, shared[header_id], Frame(a, b, tuple(c), *rest)) for a, b, c, *rest in record]
    result = sort_study(slices, site.root(source_id), damaged)
    # A stack that cannot be used still counts as a pass, so that the others keep their numbers and their protocol.
    passes = passes_of([stack for stack, _ in result.stacks])
    header = passes[0].stacks[0].header if passes else shared[min(shared)]
    return Study(source_id, key, {row.id: row.changes for row in found}, header, by_path, result, passes)


def _stack_rows(study: Study) -> Iterator[dict[str, Any]]:
    grids = {id(stack): grid for stack, grid in study.sorted.stacks}
    acquisitions = _acquisitions([stack for scan in study.passes for stack in scan.stacks])
    whole = all(isinstance(grid, Grid) for grid in grids.values())
    for number, scan in enumerate(study.passes, 1):
        for rank, stack in enumerate(scan.stacks):
            if not isinstance(grid := grids[id(stack)], Grid):
                continue
            location, header = describe(stack, grid), stack.header
            for each in location["slices"]:
                each[0] = stored_name(each[0])
            location["sop_uids"] = [each.frame.sop_uid for each in stack.slices]
            facts = {
                "grid": asdict(grid),
                "phase": scan.phase,
                "evidence": scan.evidence,
                "rank": rank,
                "time": stack.time,
                "shares_series": scan.shares_series,
                "study_is_whole": whole,
                "frame_of_reference": header.frame_of_reference,
                "folder": str(PurePosixPath(location["slices"][0][0]).parent),
            }
            yield {
                "key": digest(stack.reconstruction, acquisitions[id(stack)]),
                "source_id": study.source_id,
                "location": location,
                "content": digest(study.source_id, location, [study.files[each.path].stamp for each in stack.slices]),
                "phase": scan.phase,
                "series_uid": header.series_uid,
                "acquisition": acquisitions[id(stack)],
                "description": header.description,
                "slices": len(stack.slices),
                "thickness": header.thickness,
                "pass_number": number,
                "facts": facts,
                "missing": False,
            }


def _acquisitions(stacks: list[Stack]) -> dict[int, int | None]:
    """Where acquisition numbers do not tell a series' passes apart, count the passes from 1 instead."""
    taken = Counter((stack.reconstruction, stack.acquisition) for stack in stacks)
    unclear = {series for (series, _), count in taken.items() if count > 1}
    seen: Counter[object] = Counter()
    numbers = {}
    for stack in stacks:
        seen[stack.reconstruction] += 1
        numbers[id(stack)] = seen[stack.reconstruction] if stack.reconstruction in unclear else stack.acquisition
    return numbers


def _store(connection: Connection, study: Study, stack_rows: list[dict[str, Any]]) -> None:
    header = study.header
    # A patient without an id is never merged with another.
    patient_key = digest("id", header.patient_id) if header.patient_id else digest("study", study.key)
    (patient_id,) = sync(connection, tables.patients, ["key"], [{"key": patient_key, "code": header.patient_id}])
    date = re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", header.date)
    row = {
        "key": study.key,
        "patient_id": patient_id,
        "code": header.study_uid or study.key,
        "accession": header.accession,
        "date": date and "-".join(date.groups()),
        "sex": header.sex,
        "scanner": header.scanner,
        "protocol": "P-" + digest(header.scanner, [scan.signature for scan in study.passes])[:10],
    }
    (study_id,) = sync(connection, tables.studies, ["key"], [row])
    stacks = tables.stacks
    ids = sync(connection, stacks, ["study_id", "key"], [row | {"study_id": study_id} for row in stack_rows])
    mark_missing(connection, stacks, (stacks.c.study_id == study_id) & (stacks.c.source_id == study.source_id), ids)

    outcomes = ((row, study.sorted.left_out.get(path, USED)) for path, row in study.files.items())
    update_by_id(connection, files, {row.id: {"outcome": new} for row, new in outcomes if new != row.outcome})
    update_by_id(connection, headers, {key: {"changes_sorted": count} for key, count in study.changes.items()})
    replace_problems(connection, f"study {study_id} in {study.source_id}", _problems(study, study_id))


def _problems(study: Study, study_id: int) -> Iterator[Problem]:
    for stack, fault in study.sorted.stacks:
        if isinstance(fault, InputError):
            subject = f"study {study_id}, series {stack.header.series_number}"
            yield Problem.of(subject, fault, study_id=study_id, file=stored_name(stack.slices[0].path))
    if study.files and not study.sorted.stacks:
        counts = Counter(study.sorted.left_out.values()).most_common()
        reason = f"No axial CT volume is among its files: {', '.join(f'{n} × {why}' for why, n in counts)}."
        remedy, file = "Export its axial series, if it has any.", stored_name(min(study.files))
        yield Problem(f"study {study_id}", "no-stack", reason, remedy, study_id, file=file)
