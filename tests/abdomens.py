"""A small synthetic abdomen, with the anatomy that a contrast pass is named by. A seed is one patient."""

import numpy as np

from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.phases import Phase

GRID = Grid((28, 80, 104), (6.0, 2.5, 2.5), (-128.75, -98.75, -81.0))

_TISSUES = ("aorta", "liver", "portal", "cava", "spleen", "kidney", "urine", "tumour")
_HU = {
    Phase.UNENHANCED: (42, 56, 40, 40, 48, 34, 10, 42),
    "early": (320, 60, 60, 55, 68, 110, 10, 55),
    Phase.ARTERIAL: (310, 78, 145, 90, 135, 180, 10, 135),
    Phase.VENOUS: (160, 115, 175, 135, 122, 185, 10, 85),
    Phase.DELAYED: (100, 85, 100, 98, 82, 125, 600, 65),
}


def _ellipsoid(centre, radii):
    """Both are (x, y, z) millimetres: to the patient's left, to the back and to the head."""
    axes = zip(GRID.origin, GRID.spacing[::-1], np.ogrid[GRID.box][::-1], centre, radii, strict=True)
    return sum(((origin + step * index - c) / r) ** 2 for origin, step, index, c, r in axes) < 1


def tumour(seed):
    """The mask of the patient's liver tumour."""
    traits = np.random.default_rng([seed, 1])
    return _ellipsoid(traits.uniform((-82, -5, 15), (-72, 15, 30)), traits.uniform(11, 16, 3))


def abdomen(phase, seed, early=False):
    """The voxels and their grid. `early` makes an arterial pass one that is too early to show an HCC."""
    row = "early" if early and phase == Phase.ARTERIAL else Phase(phase)
    traits, noise = np.random.default_rng(seed), np.random.default_rng([seed, 2, list(_HU).index(row)])
    plain = np.array(_HU[Phase.UNENHANCED])
    hu = dict(zip(_TISSUES, plain + traits.uniform(0.9, 1.15) * (_HU[row] - plain), strict=True))
    long = 1000
    parts = [
        ((0, 0, 0), (124, 94, long), -95),
        *(((side * 58, 5, 95), (52, 66, 50), -820) for side in (-1, 1)),
        *(((side * 26, 72, 0), (20, 13, long), 50) for side in (-1, 1)),
        ((-62, -10, 15), (52, 62, 62), hu["liver"] + traits.normal(0, 2)),
        ((-10, -50, 25), (50, 24, 32), hu["liver"]),
        ((86, 18, 22), (26, 36, 42), hu["spleen"]),
        *(((side * 56, 38, -50), (23, 23, 38), hu["kidney"]) for side in (-1, 1)),
        *(((side * 54, 36, -50), (6, 6, 16), hu["urine"]) for side in (-1, 1)),
        ((-38, -32, 10), (8, 8, 60), hu["portal"]),
        ((-24, -4, 0), (11, 7, long), hu["cava"]),
        ((traits.uniform(8, 16), -5, 0), (*[traits.uniform(9.5, 12)] * 2, long), hu["aorta"]),
        ((0, 54, 0), (19, 20, long), 420),
        ((0, 28, 0), (19, 16, long), 260),
        ((0, 51, 0), (9, 8, long), 25),
    ]
    voxels = np.full(GRID.shape, -1000.0)
    for centre, radii, value in parts:
        voxels[_ellipsoid(centre, radii)] = value
    voxels[tumour(seed)] = hu["tumour"]
    return np.rint(voxels + noise.normal(0, 8, GRID.shape)).astype(np.int16), GRID
