"""Telling apart the separate tumours that one segment holds."""

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.contours import Contours
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.segments import Region

LEAST_VOLUME = 65.0
"""In cubic millimetres: a ball 5 mm across. A smaller island is a speck, and no tumour of its own."""
GAP = 10.0
"""In millimetres. Pieces that lie closer may be one tumour, as when it is drawn on every other slice."""

_MOST_PIECES = 3000


def separate(region: Region) -> list[Region]:
    """From head to foot. A region that holds one tumour comes back as it is."""
    parts = _of_outline(region) if isinstance(region, Outline) else _of_contours(region)
    return sorted(parts, key=lambda part: tuple(-part.corners().mean(axis=0)[::-1])) if len(parts) > 1 else [region]


def _of_outline(outline: Outline) -> list[Region]:
    islands, count = ndimage.label(outline.mask.inside, np.ones((3, 3, 3)))
    if count < 2:
        return []
    spacing = np.array(outline.grid.spacing)
    boxes = np.array([[(part.start, part.stop) for part in box] for box in ndimage.find_objects(islands)])
    is_large = np.bincount(islands.ravel())[1:] * spacing.prod() >= LEAST_VOLUME
    groups = _groups(boxes[..., 0] * spacing, boxes[..., 1] * spacing, is_large, max(GAP, 1.5 * spacing.max()))
    numbered = np.append(0, groups + 1).astype(np.uint16)[islands]
    found = (
        Outline.around(
            outline.grid, numbered[box] == n, np.add([part.start for part in box], outline.mask.corner).tolist()
        )
        for n, box in enumerate(ndimage.find_objects(numbered), 1)
    )
    return [each for each in found if each]


def _of_contours(contours: Contours) -> list[Region]:
    lows, highs = (np.array([end(polygon, axis=0) for polygon in contours.polygons]) for end in (np.min, np.max))
    # Contours have no thickness, so the gap must also exceed the usual step from one to the next.
    steps = np.diff(np.unique(lows[:, 2].round(1)))
    gap = max(GAP, 1.5 * float(np.quantile(steps, 0.5, method="lower"))) if steps.size else GAP
    groups = _groups(lows, highs, np.ones(len(lows), bool), gap)
    return [Contours([contours.polygons[n] for n in np.flatnonzero(groups == own)]) for own in np.unique(groups)]


def _groups(lows: Array, highs: Array, is_large: Array, gap: float) -> Array:
    """Each box's group. Large ones within `gap` of each other share one, and a speck joins the nearest large one."""
    large = np.flatnonzero(is_large)
    if large.size < 2:
        return np.zeros(len(lows), int)
    if large.size > _MOST_PIECES:
        reason = f"A segment has {large.size:,} pieces; the limit is {_MOST_PIECES:,}."
        raise InputError("too-large", reason, "Check that it outlines lesions.")

    def distances(n: np.intp, others: Array | slice) -> Array:
        apart = np.maximum(lows[others] - highs[n], lows[n] - highs[others])
        return np.asarray(np.linalg.norm(apart.clip(0), axis=1))

    _, group_of_large = connected_components(np.array([distances(n, large) <= gap for n in large]), directed=False)
    groups, nearest = np.zeros(len(lows), int), np.full(len(lows), np.inf)
    for n, group in zip(large, group_of_large, strict=True) if group_of_large.any() else ():
        closer = (own := distances(n, slice(None))) < nearest
        groups[closer], nearest[closer] = group, own[closer]
    return groups
