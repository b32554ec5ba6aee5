"""What a network sees of a lesion, in Hounsfield units."""

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.imaging.geometry import Array, Grid, Volume
from hepaflow.workers.imaging.hounsfield import AIR, not_finite
from hepaflow.workers.imaging.segments import Region

MARGIN = 3.0
"""In millimetres on every side."""
PICTURE, CUBE = 224, 64


def crop(volume: Volume, region: Region, cube: bool) -> Array:
    """The largest axial slice between its two neighbours, as (3, n, n) at the scan's resolution; or a cube."""
    volume = volume.along()
    grid, mask = volume.grid, region.on(volume.grid)
    if cube:
        filled = np.argwhere(mask.inside)
    else:
        largest = int(mask.inside.sum(axis=(1, 2)).argmax())
        filled = np.insert(np.argwhere(mask.inside[largest]), 0, largest, axis=1)
    low, high = filled.min(axis=0), filled.max(axis=0)
    centre = (low + high) / 2 + mask.corner
    extents = (high - low + 1) * grid.spacing
    if cube:
        side = float(extents.max()) + 2 * MARGIN
        shape, spacing = (CUBE,) * 3, (side / CUBE,) * 3
    else:
        side = float(extents[1:].max()) + 2 * MARGIN
        count = min(int(np.ceil(side / min(grid.spacing[1:]))), PICTURE)
        shape, spacing = (3, count, count), (grid.spacing[0], side / count, side / count)
    first = grid.points(centre - (np.array(shape) - 1) / 2 * spacing / grid.spacing)
    target = Grid(shape, spacing, tuple(first.tolist()), grid.direction)
    box = grid.box_around(target.corners())
    samples = target.resampled(grid.crop(box).image(volume.read(box).astype(np.float32)), sitk.sitkLinear, AIR)
    if not np.isfinite(samples).all():
        raise not_finite()
    return np.rint(samples).clip(-32768, 32767).astype(np.int16)
