"""A region given as closed contours, and its voxels on a stack."""

from dataclasses import dataclass

import numpy as np

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.imaging.masks import Mask, between_voxels, check_covered

_ON_SLICE = 0.25
"""How far a contour may lie from a slice, as a share of the gap between slices."""


@dataclass(frozen=True)
class Contours:
    """Each polygon is (points, 3)."""

    polygons: list[Array]

    def corners(self) -> Array:
        return np.concatenate(self.polygons)

    def on(self, target: Grid) -> Mask:
        """The voxels whose centres lie inside an odd number of their slice's contours."""
        polygons = [target.indices(polygon) for polygon in self.polygons]
        points = np.concatenate(polygons)
        check_covered(self.corners(), target, reach=0.51)  # A contour may run along the image's rim.
        if any(np.abs(polygon[:, 0] - round(polygon[0, 0])).max() > _ON_SLICE for polygon in polygons):
            raise InputError(
                "mask-misplaced",
                "The contours do not lie on the image's slices.",
                "Give the series they were drawn on.",
            )
        corner = np.floor(points.min(axis=0)).astype(int)
        crossings = np.zeros(np.ceil(points.max(axis=0)).astype(int) - corner + 2, np.uint8)
        for polygon in polygons:
            z, y, x = (polygon - corner).T
            next_y, next_x = np.roll(y, -1), np.roll(x, -1)
            # An edge crosses the rows from its lower end up to, but not at, its upper end.
            first, stop = np.ceil(np.minimum(y, next_y)).astype(int), np.ceil(np.maximum(y, next_y)).astype(int)
            edge = np.repeat(np.arange(len(y)), stop - first)
            row = np.arange(len(edge)) + (stop - np.cumsum(stop - first))[edge]
            at = x[edge] + (row - y[edge]) / (next_y - y)[edge] * (next_x - x)[edge]
            np.bitwise_xor.at(crossings[round(z[0])], (row, np.ceil(at).astype(int)), 1)
        mask = Mask.around(np.bitwise_xor.accumulate(crossings, axis=2), corner.tolist())
        if mask is None:
            raise between_voxels()
        return mask
