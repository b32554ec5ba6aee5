"""Sorting the slices of one series into stacks, by their positions alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.imaging.headers import Frame, Header
from hepaflow.workers.limits import check_voxels

LEAST_SLICES = 3

_SAME_BREATH = 20.0
_SAME_PLACE = 0.01
_ROUNDING = 0.06
"""In millimetres: some scanners write positions with one decimal."""


class Slice(NamedTuple):
    path: str
    header: Header
    frame: Frame


@dataclass(frozen=True)
class Stack:
    """The slices of one pass, in the order of their positions along the normal."""

    slices: list[Slice]

    @property
    def header(self) -> Header:
        return self.slices[0].header

    @property
    def acquisition(self) -> int | None:
        return min((each.frame.acquisition for each in self.slices if each.frame.acquisition is not None), default=None)

    @property
    def time(self) -> float | None:
        return min((each.frame.time for each in self.slices if each.frame.time is not None), default=None)

    @property
    def reconstruction(self) -> tuple[object, ...]:
        """What it shares with the other passes of its series."""
        header = self.header
        return series_of(header), header.kernel, header.rows, header.columns, *(round(n, 2) for n in header.spacing)

    def grid(self) -> Grid:
        """The lattice that the slices lie on. Raises if they lie on none: gaps are never averaged."""
        header = self.header
        check_voxels((len(self.slices), header.rows, header.columns), "stack")
        if header.has_lookup_table:
            raise InputError("units-unknown", "The pixels need a modality lookup table.", "Export them with a rescale.")
        return lattice(header, np.array([each.frame.position for each in self.slices]))


def series_of(header: Header) -> str:
    return header.series_uid or f"{header.series_number} {header.description}"


def lattice(header: Header, positions: Array) -> Grid:
    axes = axes_of(header.orientation)
    offsets = (positions - positions[0]) @ axes.T
    step, gaps = offsets[-1, 2] / (len(offsets) - 1), np.diff(offsets[:, 2])
    even = np.abs(offsets[:, 2] - step * np.arange(len(offsets))).max() <= max(2 * _ROUNDING, 0.02 * step)
    if np.abs(offsets[:, :2]).max() > max(_ROUNDING, 0.1 * min(header.spacing)):
        angle = np.degrees(np.arctan2(np.hypot(*offsets[:, :2].T).max(), offsets[-1, 2]))
        uneven = f" Their gaps are uneven too, from {gaps.min():.3g} to {gaps.max():.3g} mm: a slice may be missing."
        raise InputError(
            "gantry-tilt",
            f"The slices are sheared against each other by {angle:.1f}°, as from a tilted gantry."
            + ("" if even else uneven),
            "Export a reconstruction without tilt.",
        )
    if not even:
        multiples = gaps / gaps.min()
        if np.abs(multiples - np.rint(multiples)).max() < 0.1 and np.median(multiples) < 1.5:
            raise InputError(
                "slice-missing",
                f"{np.rint(multiples - 1).sum():.0f} of the slices, which lie {gaps.min():.3g} mm apart, are missing.",
                "Let the copy finish, or export the series again.",
            )
        raise InputError(
            "gaps-uneven",
            f"The gaps between slices range from {gaps.min():.3g} to {gaps.max():.3g} mm.",
            "Export a reconstruction with even gaps.",
        )
    shape = len(offsets), header.rows, header.columns
    return Grid(shape, (float(step), *header.spacing), tuple(positions[0].tolist()), tuple(axes.T.ravel().tolist()))


@lru_cache(maxsize=64)
def axes_of(orientation: tuple[float, ...]) -> Array:
    """Rows are the unit vectors along a slice's rows, down its columns, and its normal."""
    along, down = np.reshape(orientation, (2, 3))
    axes = np.array([along, down, np.cross(along, down)])
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


@lru_cache(maxsize=256)
def is_plane(header: Header) -> bool:
    """Whether the header describes grey pictures with a true orientation and spacing."""
    if (
        len(header.orientation) != 6
        or len(header.spacing) != 2
        or min(*header.spacing, header.rows, header.columns) <= 0
    ):
        return False
    pair = np.reshape(header.orientation, (2, 3))
    return header.samples == 1 and bool(np.abs(pair @ pair.T - np.eye(2)).max() < 0.01)


def sort_series(slices: Iterable[Slice]) -> tuple[list[Stack], list[tuple[Slice, str]]]:
    """The stacks, and the slices that belong to none, each with the reason."""
    left_out: list[tuple[Slice, str]] = []
    groups: list[list[Slice]] = []
    by_header: dict[int, list[Slice]] = {}
    for each in slices:
        if len(each.frame.position) == 3:
            by_header.setdefault(id(each.header), []).append(each)
        else:
            left_out.append((each, "not-a-slice"))
    for members in by_header.values():
        header = members[0].header
        if "LOCALIZER" in header.image_type or not is_plane(header):
            left_out += [(each, "localiser" if "LOCALIZER" in header.image_type else "not-a-slice") for each in members]
        elif group := next((group for group in groups if _alike(group[0].header, header)), None):
            group += members
        else:
            groups.append(members)

    stacks = []
    for group in groups:
        for stack in _passes(group):
            if len(stack) >= LEAST_SLICES:
                stacks.append(Stack(stack))
            else:
                left_out += [(each, "too-few-slices") for each in stack]
    return stacks, left_out


def _alike(one: Header, other: Header) -> bool:
    pairs = zip(one.orientation + one.spacing, other.orientation + other.spacing, strict=True)
    same_picture = (one.rows, one.columns, one.kernel) == (other.rows, other.columns, other.kernel)
    return same_picture and all(abs(a - b) < 1e-4 for a, b in pairs)


def _passes(slices: list[Slice]) -> list[list[Slice]]:
    """Split where the scanner went over the same ground again."""
    heights = (np.array([each.frame.position for each in slices]) @ axes_of(slices[0].header.orientation)[2]).tolist()
    times, acquisitions = [each.frame.time or 0 for each in slices], defaultdict(list)
    for index, each in enumerate(slices):
        acquisitions[each.frame.acquisition or 0].append(index)

    def when(index: int) -> tuple[float, int, str]:
        frame = slices[index].frame
        return frame.time or 0, frame.instance or 0, frame.sop_uid

    passes: list[list[int]] = []
    reach = (0.0, 0.0)
    for _, members in sorted(acquisitions.items()):
        repeats = any(b - a < _SAME_PLACE for a, b in pairwise(sorted(heights[index] for index in members)))
        for sweep in _sweeps(sorted(members, key=when), heights, times) if repeats else [members]:
            low, high = min(heights[index] for index in sweep), max(heights[index] for index in sweep)
            new_ground = low > reach[1] + _SAME_PLACE or high < reach[0] - _SAME_PLACE
            if passes and not repeats and new_ground and times[sweep[0]] - times[passes[-1][-1]] < _SAME_BREATH:
                passes[-1] += sweep
                reach = min(low, reach[0]), max(high, reach[1])
            else:
                passes.append(sweep)
                reach = low, high
    return [[slices[index] for index in sorted(members, key=heights.__getitem__)] for members in passes]


def _sweeps(in_order: list[int], heights: list[float], times: list[float]) -> list[list[int]]:
    """Cut a sequence of slices wherever the table stops or turns back."""

    def pause(before: int, after: int) -> tuple[float, float]:
        return times[after] - times[before], round(abs(heights[after] - heights[before]), 1)

    sweeps = [in_order[:1]]
    for index in in_order[1:]:
        sweep = sweeps[-1]
        move = heights[index] - heights[sweep[-1]]
        if abs(move) < _SAME_PLACE:
            sweeps.append([index])
        elif move * (heights[sweep[-1]] - heights[sweep[0]]) < 0:
            # The slice at the turn belongs to the side that it is nearer to, in time or else in space.
            sweeps.append([sweep.pop(), index] if pause(*sweep[-2:]) > pause(sweep[-1], index) else [index])
        else:
            sweep.append(index)
    return sweeps
