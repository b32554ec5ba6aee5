"""Before and after the liver network: the part of a scan that it sees, and the liver in its answer.

Arrays here have voxels of 3 mm, and run towards the head, the front and the patient's right.
"""

import math

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume, bounding_box
from hepaflow.workers.imaging.lattices import hounsfield_on, respaced
from hepaflow.workers.imaging.shapes import closed, largest, without_holes

AXES = np.array([[0.0, 0, 1], [0, -1, 0], [-1, 0, 0]])
"""The networks' axes (z, y, x), as vectors in LPS."""
SPACING = 3.0
ABDOMEN_PLANES = 110
"""A longer scan holds more than the abdomen, and is searched for the liver first."""
TISSUE = -150
"""Anything denser, in HU, is body."""
CALCIFIED = 250
"""Anything denser is bone, calcium, embolisation oil or an artery full of contrast."""
SURE = 0.8
"""The network gives about 0.95 inside a plain liver, and up to 0.6 to the fat and the gallbladder beside it."""

_POSSIBLE = 0.2
_FAT = -30
_LEAST_DENSE_VOXELS = 40
_BITE = 30.0
"""The radius, in millimetres, of the largest dent that is filled."""
_OVERLAP, _ABOVE_DOME, _BELOW_TIP = 35, 23, 10
"""In planes."""
_BALL = ndimage.generate_binary_structure(3, 2)
_SLAB = 32


def overview(volume: Volume) -> tuple[Grid, Array]:
    """The whole scan as the liver network was trained to see it: a median filter at 1.5 mm, and then 3 mm."""
    grid = respaced(volume.grid, (SPACING,) * 3)
    fine = respaced(grid, (SPACING / 2,) * 3)
    out = np.empty(grid.shape, np.float32)
    for start in range(0, grid.shape[0], _SLAB):
        stop = min(start + _SLAB, grid.shape[0])
        planes = slice(max(2 * start - 1, 0), min(2 * stop + 1, fine.shape[0]))
        voxels = hounsfield_on(volume, fine.crop((planes, *fine.box[1:])))
        voxels = np.pad(voxels, [(int(start == 0), int(stop == grid.shape[0])), (1, 1), (1, 1)], "edge")
        # One axis after another. It is close to the median of 27 voxels, in a fiftieth of the time.
        for _ in range(3):
            before, here, after = voxels[:-2], voxels[1:-1], voxels[2:]
            voxels = np.maximum(np.minimum(before, here), np.minimum(np.maximum(before, here), after))
            voxels = voxels.transpose(1, 2, 0)
        for _ in range(3):
            voxels = ((voxels[::2] + voxels[1::2]) / 2).transpose(1, 2, 0)
        out[start:stop] = voxels
    return grid, out


def trunk_box(hounsfield: Array, planes: slice, most: tuple[int, ...]) -> Box | None:
    """The body within these planes, without the table and with no more than `most` voxels along each axis."""
    box = bounding_box(largest(ndimage.binary_erosion(hounsfield[planes] > TISSUE, np.ones((1, 3, 3)))))
    if box is None:
        return None
    excess = [max(part.stop - part.start - limit, 0) for part, limit in zip(box, most, strict=True)]
    return planes, *(slice(box[n].start + excess[n] // 2, box[n].stop - (excess[n] + 1) // 2) for n in (1, 2))


def survey_windows(depth: int, most: int) -> list[slice]:
    """The fewest runs of `most` planes that cover a scan, with enough overlap that one of them holds the dome."""
    count = 1 + math.ceil(max(depth - most, 0) / (most - _OVERLAP))
    return [slice(start, min(start + most, depth)) for start in np.linspace(0, max(depth - most, 0), count, dtype=int)]


def abdomen_around(liver: slice, depth: int, most: int) -> slice:
    """The planes that the network was trained on: from 70 mm above the liver's dome down to the hips."""
    stop = min(liver.stop + _ABOVE_DOME, depth)
    return slice(max(min(stop - ABDOMEN_PLANES, liver.start - _BELOW_TIP), stop - most, 0), stop)


def liver_in(probability: Array, hounsfield: Array) -> Array:
    """The largest region, without the fat that it leaks into or what hangs on it by a thread."""
    marked = (probability > SURE) | ((probability > 0.5) & ndimage.binary_dilation(hounsfield > _FAT))
    liver = ndimage.binary_dilation(largest(ndimage.binary_erosion(marked, _BALL, border_value=1)), _BALL)
    if box := bounding_box(liver):
        liver[box] = without_holes(largest(liver[box] | _bites(liver[box], probability[box], hounsfield[box])))
    return np.asarray(liver)


def _bites(liver: Array, probability: Array, hounsfield: Array) -> Array:
    """The network doubts a calcified or embolised tumour at the surface, which leaves a dent with dense spots in it.

    The other dents are the gallbladder's, the kidney's and the hilum, and they stay.
    """
    dents = closed(liver, _BITE, (SPACING,) * 3) & ~liver & (hounsfield > _FAT) & (probability > _POSSIBLE)
    labels, count = ndimage.label(ndimage.binary_opening(dents))
    dense = np.bincount(labels[hounsfield > CALCIFIED], minlength=count + 1) >= _LEAST_DENSE_VOXELS
    return np.asarray(ndimage.binary_dilation(dense[labels] & (labels > 0), iterations=2, mask=dents))
