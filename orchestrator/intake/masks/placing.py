"""From surveyed mask files to lesions' regions on stacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from hepaflow.db.enums import USED
from hepaflow.db.problems import Problem
from hepaflow.orchestrator.intake.archive.catalogue import Stack
from hepaflow.orchestrator.intake.masks.files import MaskFile
from hepaflow.orchestrator.intake.masks.matching import Matcher
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.roles import Role, role_of
from hepaflow.workers.imaging.segments import References, lesions_among, named, unclear


@dataclass(frozen=True, slots=True)
class Surveyed:
    """A segment as its survey found it. An organ's region is stored only if a table names it.

    If it holds several separate tumours, `parts` has the stored region of each. A `part` counts from 1.
    """

    number: int
    name: str
    role: Role
    artifact: str = ""
    bounds: list[list[float]] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)
    part: int = 0


@dataclass(frozen=True, eq=False, slots=True)
class Drawn:
    """A lesion's region on the stack that it was drawn on. `lesion_id` is the user's, and no `mask` means automatic."""

    stack: Stack
    segment: Surveyed
    mask: MaskFile | None = None
    lesion_id: str = ""


@dataclass
class Placing:
    drawn: list[Drawn] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    outcomes: dict[MaskFile, str] = field(default_factory=dict)


def place(surveyed: Iterable[tuple[MaskFile, Any]], matcher: Matcher, label: int | None) -> Placing:
    """`label` is the parameter file's choice among the values of a label map."""
    result, organs = Placing(), list[Problem]()
    for mask, survey in surveyed:
        result.outcomes[mask] = "mask-unread"
        if survey and survey.get("is_own") and not mask.rows:  # Or an automatic mask would pass for a person's.
            result.outcomes[mask] = "own-result"
            continue
        rows: list[Row | None] = [*mask.rows] or [None]
        for row in rows if survey else ():
            stack, segments = None, []
            try:
                if fault := survey.get("fault"):
                    raise InputError(*fault)
                segments = _segments(survey, None if row else matcher.without_ids(mask.path))
                stack = _stack(mask, row, survey, segments, matcher)
                for segment in _lesions(segments, row, label):
                    lesion_id = row["lesion_id"] if row else ""  # With one, the user says that it is one lesion.
                    parts = [replace(segment, **own, part=n) for n, own in enumerate(segment.parts, 1) if not lesion_id]
                    result.drawn += (Drawn(stack, each, mask, lesion_id) for each in parts or [segment])
                    result.outcomes[mask] = USED
            except InputError as error:
                organ = stack and not row and all(each.role is Role.OTHER for each in segments)
                (organs if organ else result.problems).append(
                    mask.problem(error, row, stack.study.id if stack else None)
                )
                if result.outcomes[mask] != USED:
                    result.outcomes[mask] = "organ" if organ else error.code
    # Organ masks beside a study's lesions are no fault.
    outlined = {each.stack.study.id for each in result.drawn}
    result.problems += [problem for problem in organs if problem.study_id not in outlined]
    return result


def _segments(survey: dict[str, Any], path: str | None) -> list[Surveyed]:
    """A mask's only segment, if nothing else tells what it is, is what its file or its nearest folder is called."""
    segments = [Surveyed(**fields | {"role": Role(fields["role"])}) for fields in survey["segments"]]
    if path is None or len(segments) > 1 or segments[0].role is not Role.UNNAMED:
        return segments
    roles = (role for part in reversed(path.split("/")) if (role := role_of(part)) is not Role.UNNAMED)
    return [replace(segments[0], role=next(roles, Role.UNNAMED))]


def _stack(
    mask: MaskFile, row: Row | None, survey: dict[str, Any], segments: list[Surveyed], matcher: Matcher
) -> Stack:
    if row:
        return matcher.by_series(row["series_uid"], cells.whole_number(row, "acquisition"))
    references = References(**survey["references"])
    if not (corners := [corner for each in segments for corner in each.bounds]) and not references.series_uids:
        raise unclear(segments)
    grid = Grid.from_json(survey["grid"]) if survey["grid"] else None
    return matcher.match(mask.path, PurePosixPath(mask.full_path), references, grid, np.array(corners))


def _lesions(segments: list[Surveyed], row: Row | None, label: int | None) -> Iterator[Surveyed]:
    """Raises, after those that are sure, if another segment may be a lesion too."""
    if row and (wanted := cells.segment(row)) is not None:
        yield named(segments, wanted)
    elif label and not any(each.name or each.role is Role.OTHER for each in segments):
        yield named(segments, label)
    else:
        lesions = lesions_among(segments)
        if row and row["lesion_id"] and len(lesions) > 1:
            raise unclear(segments)
        yield from lesions
        if not lesions or any(each.role is not Role.OTHER for each in segments if each not in lesions):
            raise unclear(segments)
