"""From the lesion network's probabilities to one solid outline for each tumour."""

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Array, Grid, grown
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.imaging.shapes import closed, radius_of, without_holes


def tumours_in(probability: Array, hounsfield: Array, liver: Array, grid: Grid) -> list[Mask]:
    labels, _ = ndimage.label(probability > 0.1)
    taken, tumours = np.zeros(labels.shape, bool), []
    sizes, boxes = np.bincount(labels.ravel())[1:], ndimage.find_objects(labels)
    for index in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 80)]:
        box = grown(boxes[index], 2, labels.shape)
        part = labels[box] == index + 1
        if taken[box][part].any():
            continue
        part = ndimage.binary_dilation(closed(part, radius_of(part, grid.spacing) / 2, grid.spacing))
        part = without_holes(part) & ~taken[box]
        taken[box] |= part
        if mask := Mask.around(part, [each.start for each in box]):
            tumours.append(mask)
    return tumours
