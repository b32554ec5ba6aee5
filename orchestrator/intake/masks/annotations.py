"""Storing the user's boxes: on the archive's slices, on exported pictures, or as duct masks."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from hepaflow.db import jobs, tables
from hepaflow.db.connection import exclusive
from hepaflow.db.installation import Installation
from hepaflow.db.paths import stored_name
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import digest, mark_missing, sync
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.catalogue import load_catalogue
from hepaflow.orchestrator.intake.labels.labelling import Statement, store_statements
from hepaflow.orchestrator.intake.masks.box_files import EDGES
from hepaflow.orchestrator.intake.masks.matching import Matcher
from hepaflow.orchestrator.intake.sources import Source, absolute
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.orchestrator.targets import BDTT
from hepaflow.workers import fingerprints
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging import SUFFIXES
from hepaflow.workers.imaging.boxes import Marks
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.imaging.segments import References
from hepaflow.workers.imaging.slices import picture_size
from hepaflow.workers.tasks import SURVEY, Survey

_DUCT = re.compile(r"duct|bil(e|iary)|dbd", re.IGNORECASE)
_BESIDE = ".", "images", "JPEGImages", "../images", "../JPEGImages"
"""Where COCO's and VOC's layouts keep their pictures."""


@dataclass
class _Marking:
    study_id: int
    stack_id: int | None = None
    pictures: dict[Path, int] = field(default_factory=dict)
    marks: Marks = field(default_factory=lambda: Marks(slices={}, regions=[], complete=False))


class _Marker:
    """Gathers one source's markings, by study."""

    def __init__(self, connection: Connection, site: Installation, root: Path, rows: list[Row]) -> None:
        self._connection, self._site, self._root = connection, site, root
        self.found: dict[int, _Marking] = {}
        self._by_ids: dict[tuple[str, str], _Marking] = {}
        self._slices: dict[str, tuple[Any, int, tuple[int, int]]] = {}
        wanted, stacks = {row["sop_uid"] for row in rows} - {""}, tables.stacks
        query = select(*stacks.c["id", "study_id", "phase", "location"]).where(~stacks.c.missing)
        for stack in connection.execute(query.execution_options(yield_per=100)) if wanted else ():
            if not wanted.isdisjoint(uids := stack.location.get("sop_uids", ())) and len(set(uids)) > 1:
                _, height, width = stack.location["grid"]["shape"]
                self._slices |= {uid: (stack[:3], z, (width, height)) for z, uid in enumerate(uids) if uid in wanted}

    def on_stack(self, stack_id: int, study_id: int, phase: str) -> _Marking:
        marking = self.found.get(study_id) or _Marking(study_id, stack_id)
        if phase not in (Phase.VENOUS, Phase.UNKNOWN) or marking.stack_id != stack_id:
            reason = f"The detector reads one venous stack of a study, and stack {stack_id} ({phase}) is not it."
            raise InputError("box-unmatched", reason, "Mark the ducts on the venous phase.")
        return self.found.setdefault(study_id, marking)

    def add(self, row: Row) -> Statement | None:
        if row["sop_uid"]:
            if row["sop_uid"] not in self._slices:
                raise InputError("box-unmatched", "No single-frame slice of a stack has that sop_uid.", "Check it.")
            stack, z, size = self._slices[row["sop_uid"]]
            marking = self.on_stack(*stack)
        else:
            path = self._picture(row)
            size, marking = picture_size(self._site.local(path)), self._of_pictures(row)
            z = marking.pictures.setdefault(path, len(marking.pictures))
        try:
            box = _box(row, size)
        except InputError:
            marking.marks.setdefault("doubtful", []).append(z)
            raise
        own = marking.marks["slices"].setdefault(str(z), [])
        own += [box] if box and box not in own else []
        marking.marks["complete"] |= bool(cells.yes_or_no(row, "complete"))
        if not row["bdtt"] and not row["split"]:
            return None
        owner = select(tables.studies.c.patient_id).where(tables.studies.c.id == marking.study_id)
        return Statement(row, self._connection.execute(owner).scalar_one(), marking.study_id, "", "boxes")

    def _picture(self, row: Row) -> Path:
        if not row["image"] or not row["patient_id"]:
            reason = "A picture needs its image and its patient_id: one patient's slices must stay in one split."
            raise InputError("value-missing", reason, "Add them. In COCO and VOC, give each image a patient_id field.")
        places = [absolute(self._root / folder / cells.relative_path(row["image"])) for folder in _BESIDE]
        return next((path for path in places if self._site.local(path).is_file()), places[0])

    def _of_pictures(self, row: Row) -> _Marking:
        if (ids := (row["patient_id"], row["study_id"] or "pictures")) not in self._by_ids:
            patient = {"key": digest("id", ids[0]), "code": ids[0]}
            (patient_id,) = sync(self._connection, tables.patients, ["key"], [patient])
            study = {"key": digest("pictures", *ids), "patient_id": patient_id, "code": ids[1]}
            (study_id,) = sync(self._connection, tables.studies, ["key"], [study])
            self._by_ids[ids] = self.found[study_id] = _Marking(study_id)
        return self._by_ids[ids]


def _box(row: Row, size: tuple[int, int]) -> list[float] | None:
    if not any(row[edge] for edge in EDGES):
        return None
    if any(cells.MAYBE_THOUSANDS.fullmatch(row[edge]) for edge in EDGES):
        raise InputError("value-unknown", "An edge has a comma that may mark decimals or thousands.", "Use a point.")
    try:
        x0, y0, x1, y1 = box = [float(cells.digits(row[edge]).replace(",", ".")) for edge in EDGES]
    except ValueError:
        raise InputError("value-unknown", "x0, y0, x1 and y1 are not all numbers.", "Correct them.") from None
    if not (x1 - x0 >= 1 and y1 - y0 >= 1 and math.isfinite(sum(box))):
        raise InputError("box-empty", "The box is under one pixel wide or high.", "Give its edges in pixels.")
    if min(x0, y0) < 0 or x1 > size[0] or y1 > size[1]:
        raise InputError("box-outside", f"The box leaves its image of {size[0]} × {size[1]} pixels.", "Correct it.")
    return box


def take_boxes(site: Installation, dispatcher: Dispatcher, sources: dict[Source, list[Row]]) -> None:
    """Of two sources that mark one study, the later speaks for it."""
    masks = {source: _survey_ducts(site, dispatcher, source) for source in sources}
    with exclusive(site.engine) as connection:
        markings: dict[int, _Marking] = {}
        problems: list[Problem] = []
        for source, rows in sources.items():
            root = source.path if site.local(source.path).is_dir() else source.path.parent
            marker, statements = _Marker(connection, site, root, rows), []
            for row in rows:
                try:
                    statements.append(marker.add(row))
                except InputError as error:
                    problems.append(Problem.of(row.place, error, file=row["image"] or None))
            problems += _add_ducts(connection, marker, masks[source])
            problems += store_statements(connection, [each for each in statements if each], [BDTT]).problems
            markings |= marker.found
        ids = sync(connection, tables.markings, ["study_id"], [_row(site, each) for each in markings.values()])
        mark_missing(connection, tables.markings, tables.markings.c.id > 0, ids)
        replace_problems(connection, "boxes", problems)


def _row(site: Installation, marking: _Marking) -> dict[str, Any]:
    return {
        "study_id": marking.study_id,
        "stack_id": marking.stack_id,
        "pictures": [[stored_name(str(path)), fingerprints.stamp(site.local(path))] for path in marking.pictures],
        "marks": marking.marks,
        "has_ducts": bool(marking.marks["regions"] or any(marking.marks["slices"].values())),
        "missing": False,
    }


def _survey_ducts(site: Installation, dispatcher: Dispatcher, source: Source) -> dict[str, Any]:
    """The surveys of a folder's mask files, by their paths."""
    folder = site.local(source.path)
    files = sorted(file for file in folder.rglob("*") if file.name.lower().endswith((*SUFFIXES, ".dcm")))
    names = [stored_name(str(file.relative_to(folder))) for file in files]
    payloads = [Survey(source=source.id, path=name, segments=[], organs=True) for name in names]
    plans = [
        jobs.Plan(digest("survey", p, fingerprints.stamp(file)), p) for p, file in zip(payloads, files, strict=True)
    ]
    own = tables.jobs.c.payload["organs"].as_boolean() & (tables.jobs.c.payload["source"].as_integer() == source.id)
    return dict(zip(names, dispatcher.work(SURVEY, plans, own).values(), strict=True))


def _add_ducts(connection: Connection, marker: _Marker, surveys: dict[str, Any]) -> list[Problem]:
    catalogue, problems = load_catalogue(connection) if surveys else [], []
    for stack in (stack for study in catalogue for stack in study.stacks):
        stack.phase = stack.stored[0]
    matcher = Matcher(connection, catalogue)
    for path, survey in ((path, survey) for path, survey in surveys.items() if survey):
        try:
            if "fault" in survey:
                raise InputError(*survey["fault"])
            segments = survey["segments"]
            is_alone = len(segments) == 1
            ducts = [each for each in segments if _DUCT.search(each["name"]) or (is_alone and not each["name"])]
            if not ducts:
                raise InputError("segment-unclear", "No segment is named as a duct.", "Name it so, or give it alone.")
            references, bounds = References(**survey["references"]), np.concatenate([each["bounds"] for each in ducts])
            grid = Grid.from_json(survey["grid"]) if survey["grid"] else None
            stack = matcher.match(path, PurePosixPath(path), references, grid, bounds)
            marks = marker.on_stack(stack.id, stack.study.id, stack.phase).marks
            marks["regions"], marks["complete"] = marks["regions"] + [each["artifact"] for each in ducts], True
        except InputError as error:
            problems.append(Problem.of("a duct mask", error, file=path))
    return problems
