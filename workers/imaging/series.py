"""A DICOM stack as a volume whose slices are decoded when first needed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hepaflow.workers import fingerprints
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume
from hepaflow.workers.imaging.headers import read_header
from hepaflow.workers.imaging.hounsfield import AIR
from hepaflow.workers.imaging.pixels import decode
from hepaflow.workers.imaging.stacks import LEAST_SLICES, Slice, Stack, sort_series


def describe(stack: Stack, grid: Grid) -> dict[str, Any]:
    """All that `volume_of` needs, as plain data."""
    return {
        "grid": asdict(grid),
        "slices": [[each.path, each.frame.number, each.frame.slope, each.frame.intercept] for each in stack.slices],
        "padding": stack.header.padding,
    }


def volume_of(description: dict[str, Any]) -> Volume:
    grid, slices, padding = Grid.from_json(description["grid"]), description["slices"], description["padding"]
    whole = all(slope.is_integer() and intercept.is_integer() for _, _, slope, intercept in slices)

    @cache
    def stored(z: int) -> Array:
        path, frame, _, _ = slices[z]
        pixels = decode(Path(path), frame)
        if pixels.shape != grid.shape[1:]:
            raise InputError("file-unreadable", "A slice is not of the size in its header.", "Export the series again.")
        return pixels

    def read(box: Box) -> Array:
        out = np.empty([part.stop - part.start for part in box], np.int32 if whole else np.float64)
        for plane, z in zip(out, range(box[0].start, box[0].stop), strict=True):
            _, _, slope, intercept = slices[z]
            pixels = stored(z)[box[1:]]
            np.add(pixels if slope == 1 else pixels * slope, out.dtype.type(intercept), out=plane, casting="unsafe")
            if padding is not None and padding * slope + intercept < AIR:
                plane[pixels == padding] = AIR
        return out

    return Volume(grid, read)


def without_copies(slices: Iterable[Slice]) -> tuple[list[Slice], list[Slice], list[Slice]]:
    """The first of each instance; its further copies; and those of the copies whose pixels differ."""
    first: dict[object, Slice] = {}
    copies, differing = [], []
    for each in slices:
        frame = each.frame
        original = first.setdefault((frame.sop_uid or each.path, frame.number, frame.position), each)
        if original is not each:
            copies.append(each)
            if not _same_pixels(original, each):
                differing.append(each)
    return list(first.values()), copies, differing


def _same_pixels(one: Slice, other: Slice) -> bool:
    a, b = (decode(Path(s.path), s.frame.number) * s.frame.slope + s.frame.intercept for s in (one, other))
    return np.array_equal(a, b)


def copies_differ() -> InputError:
    return InputError(
        "copies-differ", "Two files hold the same instance with different pixels.", "Remove the wrong one."
    )


def open_series(path: Path, what: str) -> Volume:
    """The one stack in a folder, or in a multi-frame file."""
    series: dict[str, list[Slice]] = defaultdict(list)
    for file in fingerprints.members(path):
        if found := read_header(file):
            header, frames = found
            if header.modality != "SEG":
                series[header.series_uid] += [Slice(str(file), header, frame) for frame in frames]
    stacks = []
    for slices in series.values():
        kept, _, differing = without_copies(slices)
        if differing:
            raise copies_differ()
        stacks += sort_series(kept)[0]
    if len(stacks) != 1:
        raise InputError(
            f"{what}-unreadable",
            f"The {what}'s folder holds {len(stacks)} DICOM stacks of {LEAST_SLICES} or more slices.",
            "Give a folder with one pass of one series, or run on the whole archive.",
        )
    return volume_of(describe(stacks[0], stacks[0].grid()))
