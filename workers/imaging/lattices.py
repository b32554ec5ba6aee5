"""Resampling between grids that share their axes, a slab at a time, so that a long scan is never held whole."""

from dataclasses import replace

import numpy as np

from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume
from hepaflow.workers.imaging.hounsfield import AIR
from hepaflow.workers.imaging.masks import Outline

_SLAB_VOXELS = 1 << 22
_DENSEST = 3071


def respaced(grid: Grid, spacing: tuple[float, ...]) -> Grid:
    """A grid with the same axes and centre, and about the same extent."""
    shape = np.maximum(np.rint(np.multiply(grid.shape, grid.spacing) / spacing), 1).astype(int)
    first = (np.array(grid.shape) - 1) / 2 - (shape - 1) / 2 * np.divide(spacing, grid.spacing)
    return replace(grid, shape=tuple(shape.tolist()), spacing=spacing, origin=tuple(grid.points(first).tolist()))


def hounsfield_on(volume: Volume, target: Grid) -> Array:
    """Interpolated within slices. Thin slices are averaged into the target's thicker ones, which lowers their noise."""
    planes, rows, columns = _positions(volume.grid, target)
    weights = _slice_weights(planes, target.spacing[0] / volume.grid.spacing[0], volume.grid.shape[0])
    used = np.flatnonzero(weights.any(axis=0))
    area = [slice(int(along[0]), int(np.ceil(along[-1])) + 1) for along in (rows, columns)]
    step = max(_SLAB_VOXELS // (volume.grid.shape[1] * volume.grid.shape[2]), 1)
    out = np.zeros(target.shape, np.float32)
    for start in range(used[0], used[-1] + 1, step):
        slab = slice(start, min(start + step, used[-1] + 1))
        voxels = volume.read((slab, *area)).astype(np.float32)
        # Some programs write NaN, and some scanners −3024, beyond the circle that was scanned.
        np.fmin(np.fmax(voxels, AIR, out=voxels), _DENSEST, out=voxels)
        voxels = interpolated(interpolated(voxels, rows - area[0].start, 1), columns - area[1].start, 2)
        for plane, source in np.argwhere(weights[:, slab]):
            out[plane] += weights[plane, start + source] * voxels[source]
    return out


def values_on(values: Array, grid: Grid, target: Grid) -> Array:
    """Interpolated along each axis. Beyond `grid`, its outermost values go on."""
    planes, rows, columns = _positions(grid, target)
    first = int(planes[0])
    out = values[first : int(planes[-1]) + 2].astype(np.float32)
    return interpolated(interpolated(interpolated(out, columns, 2), rows, 1), planes - first, 0)


def outline_on(shares: Array, grid: Grid, target: Grid) -> Outline | None:
    """Where `shares`, interpolated, exceed a half. The target's axes may be those of `grid` swapped and flipped."""
    aligned = Volume(grid, shares.__getitem__).along(target.axes)
    grid = aligned.grid.crop(tuple(slice(-1, size + 1) for size in aligned.grid.shape))
    padded = np.pad(aligned.read(aligned.grid.box), 1)
    box = box_on(aligned.grid.box, aligned.grid, target)
    inside = np.empty(target.crop(box).shape, bool)
    step = max(_SLAB_VOXELS // inside[0].size, 1)
    for start in range(box[0].start, box[0].stop, step):
        slab = target.crop((slice(start, min(start + step, box[0].stop)), *box[1:]))
        inside[start - box[0].start :][:step] = values_on(padded, grid, slab) > 0.5
    return Outline.around(target, inside, [part.start for part in box])


def box_on(box: Box, grid: Grid, target: Grid, margin: float = 0.0) -> Box:
    """The voxels of `target` that hold a box of `grid`, and `margin` millimetres around it."""
    reach = target.indices(grid.crop(box).corners())
    more = margin / np.array(target.spacing)
    low = np.floor(reach.min(axis=0) - more + 0.501).clip(0, np.array(target.shape) - 1).astype(int)
    high = np.ceil(reach.max(axis=0) + more + 0.499).clip(low + 1, target.shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def _positions(grid: Grid, target: Grid) -> list[Array]:
    """Along each axis, where the target's voxels lie in `grid`."""
    first = grid.indices(target.origin)
    return [
        (first[axis] + np.arange(target.shape[axis]) * target.spacing[axis] / grid.spacing[axis])
        .round(4)
        .clip(0, grid.shape[axis] - 1)
        for axis in range(3)
    ]


def _slice_weights(positions: Array, thickness: float, count: int) -> Array:
    """Each source slice's share in each target slice. Where the source is the thicker, this interpolates linearly."""
    distances = np.abs(positions[:, None] - np.arange(count))
    overlaps = ((max(thickness, 1) + 1) / 2 - distances).clip(0, 1)
    return np.asarray(overlaps / overlaps.sum(axis=1, keepdims=True), np.float32)


def interpolated(values: Array, positions: Array, axis: int) -> Array:
    """Linearly, at fractional indices along one axis."""
    below = positions.astype(int)
    shares = (positions - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    low, high = (values.take(index, axis, mode="clip") for index in (below, below + 1))
    high -= low
    high *= shares
    low += high
    return low
