"""Before and after the liver network: the part of a scan that it sees, and whether what it marks can be a liver.

Arrays here have voxels of 3 mm, and run towards the head, the front and the patient's right.
"""

import numpy as np
from scipy import ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume, bounding_box
from hepaflow.workers.imaging.lattices import hounsfield_on, respaced
from hepaflow.workers.imaging.shapes import largest, without_holes

AXES = np.array([[0.0, 0, 1], [0, -1, 0], [-1, 0, 0]])
"""The networks' axes (z, y, x), as vectors in LPS."""
SPACING = 3.0

_TISSUE = -150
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
    box = bounding_box(largest(ndimage.binary_erosion(hounsfield[planes] > _TISSUE, np.ones((1, 3, 3)))))
    if box is None:
        return None
    excess = [max(part.stop - part.start - limit, 0) for part, limit in zip(box, most, strict=True)]
    return planes, *(slice(box[n].start + excess[n] // 2, box[n].stop - (excess[n] + 1) // 2) for n in (1, 2))


def liver_in(probability: Array) -> Array:
    """The largest region, without what hangs on it by a thread."""
    core = largest(ndimage.binary_erosion(probability > 0.5, _BALL, border_value=1))
    return without_holes(ndimage.binary_dilation(core, _BALL))


def check_liver(liver: Array, hounsfield: Array) -> None:
    millilitres = np.count_nonzero(liver) * SPACING**3 / 1000
    if millilitres < 400:
        raise InputError("no-liver", f"No liver was found ({millilitres:.0f} mL).", "Nothing, if it shows none.")
    areas = liver.sum(axis=(1, 2))
    if max(areas[0], areas[-1]) > 0.5 * areas.max():
        raise InputError("liver-cut-off", "The scan cuts the liver off.", "Export the whole series.")
