"""Where voxels lie in the patient. SimpleITK loads on first use: planning needs none of it, and it takes 100 MB."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import SimpleITK as sitk

Array = NDArray[Any]
Box = tuple[slice, ...]
"""Three slices (z, y, x), each with a start and a stop."""

IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Grid:
    """A regular lattice. `shape` and `spacing` are (z, y, x); `origin` and `direction` are as in ITK."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    direction: tuple[float, ...] = IDENTITY

    @classmethod
    def of(cls, image: "sitk.Image") -> "Grid":
        return cls(image.GetSize()[::-1], image.GetSpacing()[::-1], image.GetOrigin(), image.GetDirection())

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Grid":
        return cls(**{name: tuple(values) for name, values in fields.items()})

    @cached_property
    def axes(self) -> Array:
        """Rows are the unit vectors of the z, y and x axes."""
        return np.reshape(self.direction, (3, 3)).T[::-1]

    @cached_property
    def steps(self) -> Array:
        """Rows are the moves, in millimetres, of one step along z, y and x."""
        return np.asarray(self.axes * np.array(self.spacing)[:, None])

    @property
    def box(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    def points(self, indices: ArrayLike) -> Array:
        """Turn (..., 3) indices (z, y, x), which may be fractional, into points."""
        return np.asarray(np.asarray(indices) @ self.steps + self.origin)

    def indices(self, points: ArrayLike) -> Array:
        """Turn (..., 3) points into fractional indices (z, y, x)."""
        return np.asarray((np.asarray(points) - self.origin) @ np.linalg.inv(self.steps))

    def contains(self, points: ArrayLike, reach: float = 0.5) -> Array:
        """Whether each of (..., 3) points lies within `reach` voxels of the outermost centres."""
        indices = self.indices(points)
        return np.asarray(((indices >= -reach) & (indices <= np.array(self.shape) - 1 + reach)).all(axis=-1))

    def corners(self, margin: float = 0.5) -> Array:
        """The eight corner points, `margin` voxels beyond the outermost centres."""
        return self.points(list(product(*((-margin, size - 1 + margin) for size in self.shape))))

    def extent(self) -> str:
        return extent_of(self.corners())

    def crop(self, box: Box) -> "Grid":
        origin = self.points([part.start for part in box])
        return replace(self, shape=tuple(part.stop - part.start for part in box), origin=tuple(origin.tolist()))

    def box_around(self, points: Array) -> Box:
        """As much of the box around the points as lies on the grid."""
        reach = self.indices(points)
        low, high = (end.clip(0, self.shape).astype(int) for end in (reach.min(axis=0), reach.max(axis=0) + 2))
        return tuple(map(slice, low.tolist(), high.tolist()))

    def resampled(self, image: "sitk.Image", interpolator: int, beyond: float) -> Array:
        import SimpleITK as sitk

        size, spacing = self.shape[::-1], self.spacing[::-1]
        moved = sitk.Resample(image, size, sitk.Transform(), interpolator, self.origin, spacing, self.direction, beyond)
        return sitk.GetArrayFromImage(moved)

    def image(self, voxels: Array | None = None) -> "sitk.Image":
        """Make a SimpleITK image here. Without voxels it serves only to convert coordinates."""
        import SimpleITK as sitk

        image = sitk.Image(1, 1, 1, sitk.sitkUInt8) if voxels is None else sitk.GetImageFromArray(voxels)
        image.SetSpacing(self.spacing[::-1])
        image.SetOrigin(self.origin)
        image.SetDirection(self.direction)
        return image


@dataclass(frozen=True)
class Volume:
    """Voxels on a grid, produced a box at a time, so that only what a lesion needs is decoded or resampled."""

    grid: Grid
    read: Callable[[Box], Array]

    @classmethod
    def of(cls, image: "sitk.Image") -> "Volume":
        import SimpleITK as sitk

        # The view does not own its memory: each read is copied while the closure keeps the image alive.
        return cls(Grid.of(image), lambda box: np.array(sitk.GetArrayViewFromImage(image)[box]))

    def image(self) -> "sitk.Image":
        return self.grid.image(self.read(self.grid.box))

    def crop(self, box: Box) -> "Volume":
        start = [part.start for part in box]
        return Volume(self.grid.crop(box), lambda inner: self.read(shifted(inner, start)))

    def along(self, axes: Array | None = None) -> "Volume":
        """Swap and flip axes, without interpolation, to lie closest to `axes` (by default DICOM's, LPS)."""
        grid = self.grid
        if axes is None and grid.direction == IDENTITY:
            return self
        cosines = (np.eye(3)[::-1] if axes is None else axes) @ grid.axes.T
        order = list(max(permutations(range(3)), key=lambda p: sum(abs(cosines[n, o]) for n, o in enumerate(p))))
        signs = [1 if cosines[new, old] > 0 else -1 for new, old in enumerate(order)]
        first = np.zeros(3)
        first[order] = [0 if sign > 0 else grid.shape[old] - 1 for old, sign in zip(order, signs, strict=True)]
        turned = Grid(
            tuple(grid.shape[old] for old in order),
            tuple(grid.spacing[old] for old in order),
            tuple(grid.points(first).tolist()),
            tuple((grid.axes[order] * np.array(signs)[:, None])[::-1].T.ravel().tolist()),
        )

        def read(box: Box) -> Array:
            source = list(box)
            for part, old, sign, size in zip(box, order, signs, turned.shape, strict=True):
                source[old] = part if sign > 0 else slice(size - part.stop, size - part.start)
            return self.read(tuple(source)).transpose(order)[:: signs[0], :: signs[1], :: signs[2]]

        return Volume(turned, read)


def extent_of(points: Array) -> str:
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    return ", ".join(f"{axis} {low:.0f} to {high:.0f}" for axis, low, high in spans) + " mm"


def shifted(box: Box, by: list[int]) -> Box:
    return tuple(slice(part.start + step, part.stop + step) for part, step in zip(box, by, strict=True))


def grown(box: Box, margin: int | list[int], shape: tuple[int, ...]) -> Box:
    """Widen a box on every side, as far as `shape` allows."""
    margins = [margin] * 3 if isinstance(margin, int) else margin
    return tuple(
        slice(max(part.start - by, 0), min(part.stop + by, size))
        for part, by, size in zip(box, margins, shape, strict=True)
    )


def bounding_box(voxels: Array) -> Box | None:
    """The box around the non-zero voxels. Each axis narrows the search for the next, so the whole is read once."""
    if voxels.dtype.kind not in "bu":
        voxels = voxels != 0
    elif voxels.dtype.kind == "b":
        voxels = voxels.view(np.uint8)
    planes = voxels.max(axis=(1, 2), initial=0).nonzero()[0]
    if not planes.size:
        return None
    shadow = voxels[planes[0] : planes[-1] + 1].max(axis=0)
    found = planes, shadow.max(axis=1).nonzero()[0], shadow.max(axis=0).nonzero()[0]
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in found)
