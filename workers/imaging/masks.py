"""A lesion's voxels, and how a mask is placed on an image by patient coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume, bounding_box, extent_of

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

    @classmethod
    def around(cls, grid: Grid, inside: Array, corner: Sequence[int]) -> "Outline | None":
        mask = Mask.around(inside, corner)
        return cls(grid, mask) if mask else None

    def corners(self) -> Array:
        return self.grid.crop(self.mask.box).corners()

    def moved(self, shift: Array) -> "Outline":
        """By (x, y, z) millimetres."""
        return Outline(replace(self.grid, origin=tuple((self.grid.origin + shift).tolist())), self.mask)

    def check_within(self, target: Grid) -> None:
        if not target.contains(self.grid.crop(self.mask.box).corners(margin=0)).all():
            check_covered(self.grid.points(np.argwhere(self.mask.inside) + self.mask.corner), target)

    def on(self, target: Grid) -> Mask:
        """The same region on another grid, which must hold all of it."""
        if self.grid == target:
            return self.mask
        self.check_within(target)
        own = Volume(self.grid.crop(self.mask.box), self.mask.inside.__getitem__).along(target.axes)
        centres = target.indices(own.grid.corners(margin=0))
        first = np.rint(centres[0])
        same_voxels = first + own.grid.indices(own.grid.corners(margin=0))
        # A mask one voxel thick has its corners together along that axis, so its thickness is checked apart.
        if np.abs(centres - same_voxels).max() <= _ON_LATTICE and np.allclose(own.grid.spacing, target.spacing, 0.01):
            return Mask(tuple(first.astype(int).tolist()), np.ascontiguousarray(own.read(own.grid.box)))
        return _nearest(own, target)


def check_covered(points: Array, target: Grid, reach: float = 0.5) -> None:
    if (outside := ~target.contains(points, reach)).any():
        raise InputError(
            "mask-misplaced" if outside.all() else "lesion-not-covered",
            f"{'The' if outside.all() else 'Part of the'} lesion ({extent_of(points)}) lies outside the image "
            f"({target.extent()}).",
            "Check that the mask belongs to this image, and that its header keeps the image's position.",
        )


def between_voxels() -> InputError:
    return InputError("lesion-too-small", "The lesion lies between the image's voxels.", "Check its mask.")


def _nearest(own: Volume, target: Grid) -> Mask:
    import SimpleITK as sitk

    box, image = target.box_around(own.grid.corners()), own.grid.image(own.read(own.grid.box).astype(np.uint8))
    mask = Mask.around(target.crop(box).resampled(image, sitk.sitkNearestNeighbor, 0), [part.start for part in box])
    if mask is None:
        raise between_voxels()
    return mask
