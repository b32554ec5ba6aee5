"""From the lesion network's probabilities to one solid outline for each tumour.

The network marks a tumour's dark parts. It leaves out its rim, its septa and what is calcified, so a patchy tumour
comes in pieces. It also marks specks, and any of the gallbladder that lies within the liver's mask.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Array, Box, bounding_box, grown
from hepaflow.workers.imaging.livers import CALCIFIED, SURE
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.imaging.shapes import closed, distances_to, largest, radius_of, without_holes

SPACING = 3.0, 1.0, 1.0
"""Of every array here, and of the lesion network."""
MOST_LESIONS = 100

_MARKED = 0.1
"""Nearly all of the network's answers are close to 0 or 1. Those between lie at a tumour's edge."""
_LEAST_PIECE, _LEAST_TUMOUR = 90, 175
"""In voxels: balls 8 and 10 mm across. A smaller lesion has too few voxels for a texture."""
_FLUID = 25
"""In HU."""
_LEAST_CONTRAST = 10
_MOST_RIM, _MOST_DENT, _MOST_GAP = 6.0, 20.0, 8.0
"""In millimetres. Below these limits, each is in proportion to the tumour's size."""
_FACING = 0.25
"""The share of a piece's surface that must face a tumour for it to belong there. Half of a ball has a third."""
_NEIGHBOURS = np.ones((3, 3, 3), bool)


@dataclass(frozen=True)
class LiverView:
    """The liver's box. `searched` is the liver with the margin that the lesion network saw."""

    hounsfield: Array
    searched: Array
    liver_probability: Array
    lesion_probability: Array

    @cached_property
    def smooth(self) -> Array:
        return np.asarray(ndimage.gaussian_filter(self.hounsfield.clip(-200, 500), (0, 1.5, 1.5)))

    @cached_property
    def parenchyma(self) -> Array:
        return np.asarray((self.liver_probability > 0.5) & (self.lesion_probability < _MARKED))


def tumours_in(view: LiverView) -> list[Mask]:
    """Each is connected, has no holes, and touches no other."""
    pieces, _ = ndimage.label((view.lesion_probability > _MARKED) & view.searched)
    sizes, boxes = np.bincount(pieces.ravel()), [(), *ndimage.find_objects(pieces)]
    by_size = (np.argsort(-sizes[1:], kind="stable") + 1).tolist()
    waiting = {
        number: boxes[number]
        for number in by_size
        if sizes[number] >= _LEAST_PIECE and _is_tumour(view, boxes[number], pieces[boxes[number]] == number)
    }
    free = view.searched.copy()
    tumours: list[Mask] = []
    while waiting and len(tumours) < MOST_LESIONS:
        box, solid = _gathered(view, pieces, waiting, free)
        if np.count_nonzero(solid) >= _LEAST_TUMOUR and (mask := Mask.around(solid, [part.start for part in box])):
            free[box] &= ~ndimage.binary_dilation(solid, _NEIGHBOURS)
            tumours.append(mask)
    return tumours


def _is_tumour(view: LiverView, box: Box, piece: Array) -> bool:
    """Fluid or fat that is not surely within the liver is the gallbladder, ascites or a fissure."""
    if view.lesion_probability[box][piece].max() <= 0.5:
        return False
    return bool(np.median(view.smooth[box][piece]) > _FLUID or np.median(view.liver_probability[box][piece]) > SURE)


def _gathered(view: LiverView, pieces: Array, waiting: dict[int, Box], free: Array) -> tuple[Box, Array]:
    """The first waiting piece, made solid with all the pieces that belong to it. They leave `waiting`."""
    members, joining = [], [next(iter(waiting))]
    while joining:
        members += joining
        for number in joining:
            del waiting[number]
        marked = np.isin(pieces, members, kind="sort")
        tight = bounding_box(marked)
        assert tight
        margin = min(radius_of(marked[tight], SPACING) / 2, _MOST_DENT) + _MOST_GAP
        box = grown(tight, [math.ceil(margin / step) for step in SPACING], pieces.shape)
        solid = _solid(view, box, marked[box]) & free[box]
        near = sorted(waiting.keys() & np.unique(pieces[box]).tolist())
        distances = np.full(pieces.shape, np.inf, np.float32)
        if near and solid.any():
            distances[box] = distances_to(solid, SPACING)
        joining = [each for each in near if _faces(pieces[waiting[each]] == each, distances[waiting[each]])]
    return box, without_holes(largest(solid)) & free[box]


def _faces(piece: Array, distances: Array) -> bool:
    gap = np.clip(radius_of(piece, SPACING) / 2, SPACING[0], _MOST_GAP)
    return bool(np.mean(distances[piece & ~ndimage.binary_erosion(piece)] <= gap) >= _FACING)


def _solid(view: LiverView, box: Box, marked: Array) -> Array:
    """With the rim that is unlike the liver around it, with calcium and embolisation oil, and with no deep dent."""
    smooth, radius, distances = view.smooth[box], radius_of(marked, SPACING), distances_to(marked, SPACING)
    rim, dent = min(radius / 3, _MOST_RIM), min(radius / 2, _MOST_DENT)
    around = smooth[view.parenchyma[box] & (distances > rim)]
    inside = marked.copy()
    if around.size:
        normal = np.median(around)
        deviation = 1.48 * np.median(np.abs(around - normal))  # A standard deviation that vessels do not inflate.
        contrast = max(abs(np.median(smooth[marked]) - normal) / 4, deviation, _LEAST_CONTRAST)
        inside |= (distances <= rim) & (np.abs(smooth - normal) > contrast) & (smooth > _FLUID) & view.parenchyma[box]
    inside |= (distances <= dent) & (smooth > CALCIFIED) & view.parenchyma[box]
    # Smoothing drops the vessels that those two steps also took.
    blur = min(radius / 6, 3.0) / np.array(SPACING)
    inside = marked | (ndimage.gaussian_filter(inside.astype(np.float32), blur) > 0.5)
    inside = without_holes(closed(inside, dent, SPACING))
    return np.asarray(ndimage.gaussian_filter(inside.astype(np.float32), blur / 2) > 0.4)
