"""Turning the indexed files of a few studies into patients, studies and stacks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import tables
from hepaflow.db.enums import USED, Split
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.paths import joined
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import digest, mark_missing, sync, update_by_id, upsert
from hepaflow.db.tables import files, headers
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.headers import Header
from hepaflow.workers.imaging.passes import Pass, passes_of
from hepaflow.workers.imaging.series import describe
from hepaflow.workers.imaging.stacks import Stack
from hepaflow.workers.imaging.studies import Sorted, sort_study
from hepaflow.workers.tasks import Assemble
from hepaflow.workers.tasks.study_files import StudyFiles


@dataclass(frozen=True)
class Study:
    key: str
    header: Header
    files: StudyFiles
    sorted: Sorted
    passes: list[Pass]

    def stored_path(self, path: str) -> str:
        """Relative to the file's source."""
        row = self.files.readable[path]
        return joined(row.path, row.name)


def run(site: Installation, job: Job[Assemble]) -> ResultWriter[None]:
    studies = [_read(site, key) for key in job.payload["studies"]]
    stacks = [list(_stack_rows(study)) for study in studies]

    def store(connection: Connection) -> None:
        for study, rows in zip(studies, stacks, strict=True):
            _store(connection, study, rows)

    return store


def _read(site: Installation, key: str) -> Study:
    found = StudyFiles.of(site, key)
    result = sort_study(found.slices(without=(gone := found.gone_copies())), found.damaged())
    result.left_out |= dict.fromkeys(gone, "duplicate")
    # A stack that cannot be used still counts as a pass, so that the others keep their numbers and their protocol.
    passes = passes_of([stack for stack, _ in result.stacks])
    header = passes[0].stacks[0].header if passes else next(iter(found.headers.values()))
    return Study(key, header, found, result, passes)


def _stack_rows(study: Study) -> Iterator[dict[str, Any]]:
    grids = {id(stack): grid for stack, grid in study.sorted.stacks}
    acquisitions = _acquisitions([stack for scan in study.passes for stack in scan.stacks])
    whole = all(isinstance(grid, Grid) for grid in grids.values())
    for number, scan in enumerate(study.passes, 1):
        for rank, stack in enumerate(scan.stacks):
            if not isinstance(grid := grids[id(stack)], Grid):
                continue
            location, header = describe(stack, grid), stack.header
            copies = [study.files.readable[each.path] for each in stack.slices]
            for each in location["slices"]:
                each[0] = study.stored_path(each[0])
            if len(set(source_ids := [each.source_id for each in copies])) > 1:
                location["sources"] = source_ids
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
                "source_id": source_ids[0],
                "location": location,
                "content": digest(source_ids[0], location, [each.stamp for each in copies]),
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
    update_by_id(connection, headers, {key: {"changes_sorted": count} for key, count in study.files.changes.items()})
    former_patient = connection.scalar(select(tables.studies.c.patient_id).filter_by(key=study.key))
    if not (former_patient or study.files.readable or study.files.faulty):
        return
    header = study.header
    # A patient without an id is never merged with another.
    patient_key = digest("id", header.patient_id) if header.patient_id else digest("study", study.key)
    (patient_id,) = sync(connection, tables.patients, ["key"], [{"key": patient_key, "code": header.patient_id}])
    if former_patient and former_patient != patient_id:
        _carry_split(connection, former_patient, patient_id)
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
    mark_missing(connection, stacks, (stacks.c.study_id == study_id) & stacks.c.source_id.in_(study.files.sources), ids)

    outcomes = ((row, study.sorted.left_out.get(path, USED)) for path, row in study.files.readable.items())
    update_by_id(connection, files, {row.id: {"outcome": new} for row, new in outcomes if new != row.outcome})
    for number, source_id in enumerate(sorted(study.files.sources)):
        replace_problems(connection, f"study {study_id} in {source_id}", () if number else _problems(study, study_id))


def _carry_split(connection: Connection, former_patient: int, patient_id: int) -> None:
    """A study has changed its patient. If their splits differ, the one that is less held out wins.

    Otherwise a model could be tested on what it has learned from.
    """
    splits = tables.splits
    found = connection.scalars(select(splits.c.split).where(splits.c.patient_id.in_([former_patient, patient_id])))
    if split := min(found, key=[Split.TRAIN, Split.VALIDATION, Split.TEST].index, default=None):
        upsert(connection, splits, ["patient_id"], [{"patient_id": patient_id, "split": split}])


def _problems(study: Study, study_id: int) -> Iterator[Problem]:
    for stack, fault in study.sorted.stacks:
        if isinstance(fault, InputError):
            subject = f"study {study_id}, series {stack.header.series_number}"
            yield Problem.of(subject, fault, study_id=study_id, file=study.stored_path(stack.slices[0].path))
    if study.files.readable and not study.sorted.stacks:
        counts = Counter(study.sorted.left_out.values()).most_common()
        reason = f"No axial CT volume is among its files: {', '.join(f'{n} × {why}' for why, n in counts)}."
        remedy, file = "Export its axial series, if it has any.", study.stored_path(min(study.files.readable))
        yield Problem(f"study {study_id}", "no-stack", reason, remedy, study_id, file=file)
