"""A small synthetic abdomen in which the real networks find the liver and one lesion. A seed is one patient."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Grid

GRID = Grid((40, 92, 124), (3.0, 2.0, 2.0), (-123.0, -91.0, -58.5))


class Abdomen(NamedTuple):
    """`voxels` are int16 HU. `liver` includes `lesion`, and both are boolean."""

    voxels: np.ndarray
    grid: Grid
    liver: np.ndarray
    lesion: np.ndarray


def ellipsoid(centre, radii, grid=GRID):
    """Both are (x, y, z) millimetres: to the patient's left, to the back and to the head."""
    axes = zip(grid.origin, grid.spacing[::-1], np.ogrid[grid.box][::-1], centre, radii, strict=True)
    return sum(((origin + step * index - c) / r) ** 2 for origin, step, index, c, r in axes) < 1


def abdomen(seed, malignancy=0.0, lesions=None):
    """A venous pass. From `malignancy` 0 to 1, the lesion goes from dark and even to paler and mottled.

    `lesions` is a list of (centre, radius) in millimetres, in place of the patient's own one. It may be empty.
    """
    random = np.random.default_rng(seed)
    own = random.uniform((-66, -14, -4), (-54, -2, 6)), random.uniform(12, 16)
    long = 1000
    cavity = ellipsoid((0, 0, 0), (108, 76, long))
    liver = cavity & ellipsoid((-50, -6, 0), np.array([60, 60, 44]) * random.uniform(0.98, 1.03))
    parts = [
        (ellipsoid((0, 0, 0), (122, 90, long)), -100),
        (ellipsoid((0, 0, 0), (114, 82, long)), 50),
        (cavity, -90),
        (cavity & ellipsoid((0, 0, 70), (200, 200, 52)), -820),
        (ellipsoid((20, -25, 62), (40, 34, 26)), 140),  # The heart.
        (ellipsoid((45, -25, -8), (26, 24, 24)), 15),  # The stomach.
        (ellipsoid((76, 28, 0), (18, 24, 26)), 120),  # The spleen.
        (ellipsoid((52, 44, -48), (18, 18, 26)), 190),  # The left kidney.
        (ellipsoid((16, 30, 0), (10, 10, long)), 170),  # The aorta.
        (ellipsoid((0, 58, 0), (17, 17, long)), 400),
        (liver, random.uniform(105, 120)),
    ]
    voxels = np.full(GRID.shape, -1000.0)
    for inside, hounsfield in parts:
        voxels[inside] = hounsfield
    lesion = np.zeros(GRID.shape, bool)
    for centre, radius in [own] if lesions is None else lesions:
        lesion |= ellipsoid(centre, (radius,) * 3)
    mottle = ndimage.gaussian_filter(random.normal(size=GRID.shape), (0.7, 1, 1))
    voxels[lesion] = random.normal(25 + 22 * malignancy, 3) + 14 * malignancy * mottle[lesion] / mottle.std()
    voxels = ndimage.gaussian_filter(voxels, (0.3, 0.5, 0.5)) + random.normal(0, 8, GRID.shape)
    return Abdomen(np.rint(voxels).astype(np.int16), GRID, liver, lesion)
