"""Which outlines in a study's venous and arterial pass are the same tumour, and which of the two to keep."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.imaging.masks import Outline

_STEP = 3.0
_SLACK = 8.0
"""In millimetres: how far from the shift of the whole liver a part of it may move."""
_SHARED = 0.25
_ARTERIAL_LEAD = 1.1
"""An arterial outline must be so much larger to be preferred: a tumour's edge is usually clearer in the venous pass."""
_VEIN, _GALLBLADDER = 1.0, 65.0
"""In millilitres: the most that the network is expected to mark of either."""
_MOST_POINTS = 2000


class PassOutlines(NamedTuple):
    """The liver includes the lesions."""

    liver: Outline
    lesions: list[Outline]


def millilitres(outline: Outline) -> float:
    return float(np.count_nonzero(outline.mask.inside) * math.prod(outline.grid.spacing) / 1000)


def liver_shift(start: Outline, end: Outline) -> Array:
    """The (x, y, z) millimetres by which one liver best covers the other.

    Their centres would not do: a tumour that only one of the two masks includes pulls on its centre.
    """
    corners = [liver.corners() for liver in (start, end)]
    lows = [each.min(axis=0) for each in corners]
    shape = tuple(np.ceil(np.max([np.ptp(each, axis=0) for each in corners], axis=0)[::-1] / _STEP).astype(int) + 1)
    size = [fft.next_fast_len(3 * length // 2, real=True) for length in shape]
    indices = np.moveaxis(np.indices(shape), 0, -1)
    first, second = (
        fft.rfftn(_holds(liver, Grid(shape, (_STEP,) * 3, tuple(low)).points(indices)).astype(np.float32), size)
        for liver, low in zip((start, end), lows, strict=True)
    )
    overlaps = fft.fftshift(fft.irfftn(first.conj() * second, size))
    steps = np.subtract(np.unravel_index(overlaps.argmax(), overlaps.shape), np.floor_divide(size, 2))
    return np.asarray(lows[1] - lows[0] + steps[::-1] * _STEP)


def each_once(venous: PassOutlines, arterial: PassOutlines) -> list[tuple[int, Outline]]:
    """The lesions to keep, with 0 for venous and 1 for arterial.

    The network errs by leaving parts of a tumour out, so the larger of two outlines is the better.
    """
    shift = liver_shift(arterial.liver, venous.liver)
    candidates = [(0, each) for each in venous.lesions]
    candidates += [(1, each) for each in arterial.lesions if _credible(each.moved(shift), venous.liver)]
    candidates.sort(key=lambda each: -millilitres(each[1]) / (_ARTERIAL_LEAD if each[0] else 1))
    kept: list[tuple[int, Outline]] = []
    for index, outline in candidates:
        points = _points(outline) + (shift if index else -shift)
        if not any(_covers(larger, points) for other, larger in kept if other != index):
            kept.append((index, outline))
    return kept


def _credible(arterial: Outline, venous_liver: Outline) -> bool:
    """Before the liver enhances, its veins are as dark as a lesion, and its mask may take in the gallbladder."""
    volume = millilitres(arterial)
    return volume > _GALLBLADDER or (volume > _VEIN and _holds(venous_liver, _points(arterial)).mean() > 0.5)


def _covers(outline: Outline, points: Array) -> bool:
    corners = outline.corners()
    if (points.min(axis=0) > corners.max(axis=0) + _SLACK).any() or (
        points.max(axis=0) < corners.min(axis=0) - _SLACK
    ).any():
        return False
    moves = np.moveaxis(np.indices((3, 3, 3)) - 1, 0, -1).reshape(-1, 1, 3)
    moves = _SLACK * moves / np.linalg.norm(moves, axis=-1, keepdims=True).clip(1)
    return bool(_holds(outline, points + moves).mean(axis=1).max() >= _SHARED)


def _points(outline: Outline) -> Array:
    voxels = np.argwhere(outline.mask.inside)
    return outline.grid.points(voxels[:: len(voxels) // _MOST_POINTS + 1] + outline.mask.corner)


def _holds(outline: Outline, points: Array) -> Array:
    indices = np.rint(outline.grid.indices(points)).astype(int) - outline.mask.corner
    within = indices.clip(0, np.array(outline.mask.inside.shape) - 1)
    return np.asarray(outline.mask.inside[tuple(np.moveaxis(within, -1, 0))] & (within == indices).all(axis=-1))
