"""A few coarse slices through the upper abdomen, which are all that naming a contrast pass needs."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage, sparse

from hepaflow.workers.imaging.geometry import Array, Volume
from hepaflow.workers.imaging.hounsfield import AIR

PIXEL = 2.0
"""In millimetres, as are all lengths here."""
FLUID, FAT = 25, -25
"""Ascites, and fat, are darker than these HU."""

_GAP = 7.5
_SCOUT_GAP = 40.0
_ABOVE, _BELOW = 70.0, 170.0
"""How far the slices reach from the liver's largest section: to the lung bases, and through the kidneys."""
_LEAST_WIDTH, _MOST_WIDTH = 180.0, 1000.0
_LEAST_LUNG = 0.12


class AnatomyError(Exception):
    """Something that a pass is named by was not found. The message says what."""


@dataclass(frozen=True)
class Abdomen:
    """`hu` runs to the feet, to the back and to the patient's left. `gap` is the distance between its slices."""

    hu: Array
    body: Array
    gap: float


def abdomen_of(volume: Volume) -> Abdomen:
    volume = volume.along()
    grid = volume.grid
    height, width = (size * step for size, step in zip(grid.shape[1:], grid.spacing[1:], strict=True))
    if width < _LEAST_WIDTH or height < _LEAST_WIDTH / 2 or max(height, width) > _MOST_WIDTH:
        raise AnatomyError(f"a field of view of {width:.0f} × {height:.0f} mm does not fit an abdomen")
    rows, columns = map(_resampling, grid.shape[1:], grid.spacing[1:])

    @cache
    def section(z: int) -> tuple[Array, Array]:
        stored = volume.read((slice(z, z + 1), *grid.box[1:]))[0]
        pixels = np.nan_to_num(stored.astype(np.float32), nan=AIR).clip(AIR, 1500)
        hu = (columns @ (rows @ pixels).T).T
        return hu, _body(hu)

    stride = max(int(_GAP / grid.spacing[0] + 0.5), 1)
    gap = stride * grid.spacing[0]
    downwards = range(grid.shape[0] - 1, -1, -stride)
    every = max(round(_SCOUT_GAP / gap), 1)
    scouts = range(min(every, len(downwards)) // 2, len(downwards), every)
    level = scouts[_liver_level([section(downwards[number]) for number in scouts], every * gap)]
    chosen = downwards[max(level - round(_ABOVE / gap), 0) : level + round(_BELOW / gap) + 1]
    hu, body = map(np.array, zip(*map(section, chosen), strict=True))
    return Abdomen(hu, body, gap)


def depth_in(mask: Array) -> Array:
    """The distance from each pixel of one slice's mask to the nearest pixel outside it."""
    return np.asarray(ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1] * PIXEL)


def _resampling(size: int, step: float) -> sparse.csr_array:
    """The matrix that averages a row of pixels into pixels of `PIXEL`."""
    centres = (np.arange(int(size * step / PIXEL)) + 0.5) * PIXEL
    distances = np.abs(centres[:, None] - (np.arange(size) + 0.5) * step)
    weights = (1 - distances / max(PIXEL, step)).clip(0)
    return sparse.csr_array((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))


def _body(hu: Array) -> Array:
    """The trunk with its lungs, without the table and the arms."""
    labels, count = ndimage.label(ndimage.minimum_filter(hu, 3) > -500)
    if not count:
        return np.zeros(hu.shape, bool)
    trunk = labels == np.bincount(labels.ravel())[1:].argmax() + 1
    # Filled along rows and columns, since a narrow field of view leaves the lungs open to the outside.
    inside = np.ones(hu.shape, bool)
    for axis in 0, 1:
        inside &= np.logical_or.accumulate(trunk, axis)
        inside &= np.flip(np.logical_or.accumulate(np.flip(trunk, axis), axis), axis)
    return inside


def _liver_level(sections: list[tuple[Array, Array]], gap: float) -> int:
    """Which section has the most solid tissue on the right. Hips and thighs have much too, but no lung above them."""
    solid = np.array([_solid_on_the_right(hu, body) for hu, body in sections])
    lungs = np.array([(hu[body] < -500).sum() / max(body.sum(), 1) for hu, body in sections]) > _LEAST_LUNG
    reach = round(160 / gap)
    below_lungs = np.array([lungs[max(number - reach, 0) : number + 1].any() for number in range(len(sections))])
    below_lungs[:reach] |= not lungs[: 2 * reach].any()
    if not solid.any():
        raise AnatomyError("no liver was found")
    return int(np.argmax(solid * np.where(below_lungs, 1, 0.2)))


def _solid_on_the_right(hu: Array, body: Array) -> float:
    columns = np.flatnonzero(body.any(axis=0))
    if len(columns) * PIXEL < _LEAST_WIDTH:
        return 0
    right = np.s_[:, columns[0] : (columns[0] + columns[-1]) // 2]
    smooth = ndimage.uniform_filter(hu[right], 2)
    # What is as dark as fluid counts for less: it may be a fatty liver, but also ascites.
    tissue, with_fluid = ((depth_in(body[right] & (smooth > low) & (smooth < 260)) > 18).sum() for low in (FLUID, FAT))
    return float(tissue + 0.5 * with_fluid)
