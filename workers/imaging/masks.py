"""A lesion's voxels, and how a mask is placed on an image by patient coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from workers.errors import InputError
from workers.imaging.geometry import Array, Box, Grid, Volume, bounding_box, grown

_ON_LATTICE = 0.1
"""How far, in voxels, a mask's voxel may lie from the image's and still be the same voxel."""


@dataclass(frozen=True)
class Mask:
    """The tight box of a lesion: `inside` is boolean and contiguous, and `corner` is its first voxel's index."""

    corner: tuple[int, ...]
    inside: Array

    @classmethod
    def around(cls, inside: Array, corner: Sequence[int] = (0, 0, 0)) -> "Mask | None":
        box = bounding_box(inside)
        if box is None:
            return None
        return cls(tuple(part.start for part in box), np.ascontiguousarray(inside[box], bool)).moved(corner)

    @property
    def box(self) -> Box:
        return tuple(slice(start, start + size) for start, size in zip(self.corner, self.inside.shape, strict=True))

    def moved(self, by: Sequence[int]) -> "Mask":
        return Mask(tuple(start + step for start, step in zip(self.corner, by, strict=True)), self.inside)

    def filled(self, shape: tuple[int, ...]) -> Array:
        voxels = np.zeros(shape, np.uint8)
        voxels[self.box] = self.inside
        return voxels


@dataclass(frozen=True)
class Outline:
    """A mask on the grid that it was stored on."""

    grid: Grid
    mask: Mask

    def on(self, target: Grid) -> Mask:
        """The same region on another grid, which must hold all of it."""
        if self.grid == target:
            return self.mask
        own = Volume(self.grid.crop(self.mask.box), self.mask.inside.__getitem__).along(target.axes)
        centres = target.indices(own.grid.corners(margin=0))
        limits = np.array(target.shape) - 0.5
        if (centres.min(axis=0) < -0.5).any() or (centres.max(axis=0) > limits).any():
            voxels = target.indices(self.grid.points(np.argwhere(self.mask.inside) + self.mask.corner))
            outside = ((voxels < -0.5) | (voxels > limits)).any(axis=1)
            if outside.any():
                raise InputError(
                    "mask-misplaced" if outside.all() else "lesion-not-covered",
                    f"{'The' if outside.all() else 'Part of the'} lesion ({own.grid.extent()}) lies outside the image "
                    f"({target.extent()}).",
                    "Check that the mask belongs to this image, and that its header keeps the image's position.",
                )
        first = np.rint(centres[0])
        same_voxels = first + own.grid.indices(own.grid.corners(margin=0))
        # A mask one voxel thick has its corners together along that axis, so its thickness is checked apart.
        if np.abs(centres - same_voxels).max() <= _ON_LATTICE and np.allclose(own.grid.spacing, target.spacing, 0.01):
            return Mask(tuple(first.astype(int).tolist()), np.ascontiguousarray(own.read(own.grid.box)))
        return _nearest(own, target)


def _nearest(own: Volume, target: Grid) -> Mask:
    reach = target.indices(own.grid.corners())
    spans = zip(np.floor(reach.min(axis=0)).tolist(), np.ceil(reach.max(axis=0)).tolist(), strict=True)
    box = grown(tuple(slice(int(low), int(high) + 1) for low, high in spans), 0, target.shape)
    grid = target.crop(box)
    moved = sitk.Resample(
        own.grid.image(own.read(own.grid.box).astype(np.uint8)),
        grid.shape[::-1],
        sitk.Transform(),
        sitk.sitkNearestNeighbor,
        grid.origin,
        grid.spacing[::-1],
        grid.direction,
    )
    mask = Mask.around(sitk.GetArrayFromImage(moved), [part.start for part in box])
    if mask is None:
        raise InputError("lesion-too-small", "The lesion lies between the image's voxels.", "Check its mask.")
    return mask
