"""Which stack a mask was drawn on. In doubt none: a mask on the wrong phase would give wrong numbers in silence."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePosixPath

import numpy as np
from sqlalchemy import Connection, select

from hepaflow.db import tables
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid, extent_of
from hepaflow.workers.imaging.phases import Phase, phase_in
from hepaflow.workers.imaging.segments import References

_NAME_IT = "Name its series_uid and acquisition, from `hepaflow export stacks`, in a --masks table."
_SAME_GRID, _SAME_LATTICE, _SAME_EXTENT = 3, 2, 1


class Matcher:
    def __init__(self, connection: Connection, catalogue: list[Study]) -> None:
        self._connection = connection
        self._series: dict[str, list[Stack]] = defaultdict(list)
        self._ids: dict[str, list[Stack]] = defaultdict(list)
        self._folders: dict[str, list[Stack]] = defaultdict(list)
        for study in catalogue:
            for stack in study.stacks:
                self._series[stack.series_uid].append(stack)
                for name in {study.patient, study.accession, study.uid, stack.series_uid} - {""}:
                    self._ids[name.casefold()].append(stack)
                # A study with no patient id is known by the folders that it lies in.
                for name in () if study.patient else set(stack.folder.parts):
                    self._folders[name].append(stack)

    def by_series(self, series_uid: str, acquisition: int | None) -> Stack:
        stacks = self._series.get(series_uid or "-", [])
        return _one([stack for stack in stacks if acquisition in (None, stack.acquisition)], "The row names")

    def by_references(self, references: References) -> Stack:
        stacks = [stack for uid in references.series_uids for stack in self._series.get(uid, [])]
        images = set(references.sop_uids)
        if images:
            stacks = [stack for stack in stacks if not stack.shares_series or images & self._images(stack)]
        return _one(stacks, "The mask refers to")

    def _images(self, stack: Stack) -> set[str]:
        location = select(tables.stacks.c.location).where(tables.stacks.c.id == stack.id)
        return set(self._connection.execute(location).scalar_one()["sop_uids"])

    def match(
        self, path: str, full_path: PurePosixPath, references: References, grid: Grid | None, bounds: Array
    ) -> Stack:
        """By its references, else by an id in its header or path and its geometry. `bounds` spans its segments."""
        if references.series_uids:
            return self.by_references(references)
        names = [references.study_uid.casefold()] if references.study_uid.casefold() in self._ids else []
        names = names or [name for name in [references.patient_id.casefold()] if name in self._ids] or self.ids_in(path)
        stacks, least = list(dict.fromkeys(s for name in names for s in self._ids[name])), _SAME_EXTENT
        if not stacks:
            shared = (self._folders.get(part, []) for part in (*full_path.parts, full_path.name.partition(".")[0]))
            own = [stack for found in shared if len({stack.study for stack in found}) == 1 for stack in found]
            stacks, least = list(dict.fromkeys(own)), _SAME_GRID
        if not stacks:
            remedy = "Put the patient id or accession number in its path, or list it in a --masks table."
            raise InputError("mask-unmatched", "Nothing in the mask's path or header names a study.", remedy)
        stacks = _narrowed(stacks, lambda stack: _is_named(path, stack.series_uid, stack.study.uid))
        stacks = _narrowed(stacks, lambda stack: _is_named(path, stack.study.accession))
        stacks = _narrowed(stacks, lambda s: _is_named(path, s.study.date, (s.study.date or "").replace("-", "")))
        fits = {stack: _fit(stack, grid, bounds, references) for stack in stacks}
        if max(fits.values()) < least:
            extents = "; ".join(dict.fromkeys(stack.grid.extent() for stack in stacks[:6]))
            reason = (
                f"The mask ({grid.extent() if grid else extent_of(bounds)}) fits no stack of its study ({extents})."
            )
            raise InputError("mask-misplaced", reason, f"Check that its header keeps the image's position. {_NAME_IT}")
        return _by_phase([stack for stack in stacks if fits[stack] == max(fits.values())], self.without_ids(path))

    def ids_in(self, path: str) -> list[str]:
        return [path[start:end].casefold() for start, end in self._spans(path)]

    def without_ids(self, path: str) -> str:
        for start, end in self._spans(path):
            path = path[:start] + " " * (end - start) + path[end:]
        return path

    def _spans(self, path: str) -> list[tuple[int, int]]:
        """Of whole ids only: `P1` is not in `P10`, and `7` does not count inside the id `HCC_7`."""
        words = [match.span() for match in re.finditer(r"[^\W_]+", path)]
        found, reach = [], 0
        for first, (start, _) in enumerate(words):
            ends = (end for _, end in words[first : first + 20] if end > reach)
            if known := [end for end in ends if path[start:end].casefold() in self._ids]:
                reach = max(known)
                found.append((start, reach))
        return found


def _is_named(path: str, *names: str | None) -> bool:
    text = path.casefold()
    present = (name.casefold() for name in names if name and name.casefold() in text)  # Spares compiling most.
    return any(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_]|\.\d)", text) for name in present)


def _narrowed(stacks: list[Stack], test: Callable[[Stack], bool]) -> list[Stack]:
    return [stack for stack in stacks if test(stack)] or stacks


def _by_phase(stacks: list[Stack], path: str) -> Stack:
    phase = next(filter(None, map(phase_in, reversed(path.split("/")))), None)
    if named := [stack for stack in stacks if stack.phase is phase]:
        return _one(named, "The mask fits")
    if broken := next((stack for stack in stacks if not stack.study.is_whole), None):
        reason = f"The mask fits {broken}, but may belong to a stack of that study that cannot be used."
        raise InputError("mask-ambiguous", reason, f"Mend that stack. Or: {_NAME_IT}")
    stack = _one(stacks, "The mask fits")
    if phase and stack.phase is not Phase.UNKNOWN:
        raise InputError("mask-ambiguous", f"The mask's path says {phase}, but it fits only {stack}.", _NAME_IT)
    return stack


def _one(stacks: list[Stack], lead: str) -> Stack:
    """Reconstructions of one pass show the same moment, so any of them will do."""
    if not stacks:
        remedy = "Compare it with `hepaflow export stacks`, and look for that study's problems."
        raise InputError("mask-unmatched", f"{lead} a series that is not among the usable stacks.", remedy)
    if len({(stack.study, stack.pass_number) for stack in stacks}) > 1:
        names = (str(s) if s.acquisition is None else f"{s} of acquisition {s.acquisition}" for s in stacks[:8])
        raise InputError("mask-ambiguous", f"{lead} several stacks: {', '.join(names)}.", _NAME_IT)
    return stacks[0]


def _fit(stack: Stack, grid: Grid | None, bounds: Array, references: References) -> int:
    own = stack.grid
    if grid is None:
        fit = _SAME_LATTICE * (references.frame_of_reference == stack.frame_of_reference)
    else:
        fit = _agreement(own, grid)
    return fit if fit and own.contains(bounds.mean(axis=0)) else 0


@lru_cache(maxsize=64)  # A study's phases often share a grid, and so do their masks.
def _agreement(stack: Grid, mask: Grid) -> int:
    centres, moves = stack.indices(mask.corners(margin=0)), np.abs(mask.steps @ np.linalg.inv(stack.steps))
    if np.abs(centres - centres.round()).max() < 0.1 and np.abs(np.sort(moves) - [0, 0, 1]).max() <= 0.01:
        same = not centres.min(axis=0).round().any() and tuple(centres.max(axis=0).round() + 1) == stack.shape
        return _SAME_GRID if same else _SAME_LATTICE
    one, other = (np.array([corners.min(axis=0), corners.max(axis=0)]) for corners in (mask.corners(), stack.corners()))
    return _SAME_EXTENT * bool(np.abs(one - other).max() <= max(*mask.spacing, *stack.spacing))
