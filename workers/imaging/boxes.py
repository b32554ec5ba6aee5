"""Boxes on slices. A box is (x0, y0, x1, y1) in pixels, with its far edges exclusive."""

from typing import NotRequired, TypedDict

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.masks import Mask


class Marks(TypedDict):
    """`slices` has the boxes of each slice that someone looked at. With `complete`, the other slices are empty too.

    `regions` names stored duct masks, whose boxes count as well. A `doubtful` slice has a box that was refused, and
    is not learned from, since its duct would be taught as background.
    """

    slices: dict[str, list[list[float]]]
    regions: list[str]
    complete: bool
    doubtful: NotRequired[list[int]]


def boxes_of(mask: Mask) -> dict[int, list[list[float]]]:
    """One for each island in each slice."""
    first, top, left = mask.corner
    return {
        first + z: [
            [left + x.start, top + y.start, left + x.stop, top + y.stop] for y, x in ndimage.find_objects(labels)
        ]
        for z, (labels, count) in enumerate(ndimage.label(plane, np.ones((3, 3))) for plane in mask.inside)
        if count
    }
