"""Resampling onto pyradiomics' grid. The axes stay parallel, so interpolation is three one-dimensional passes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hepaflow.workers.compiled import kernel, unsigned
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Grid, Volume, grown
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.limits import check_voxels

TAPS = {"sitkNearestNeighbor": 1, "sitkLinear": 2, "sitkBSpline": 4}

_POLE = math.sqrt(3) - 2
_SPLINE_REACH = 22  # A voxel this far away moves the spline by 3e-13 of its value.
_TIE = 1e-9
_LANES = 256


@dataclass(frozen=True)
class _Axis:
    """Where the new voxels lie along one axis, as fractional indices of the old, and their nearest old voxels."""

    positions: Array
    nearest: Array


def resample(
    volume: Volume, mask: Mask, spacing: tuple[float, ...], pad: int, taps: int, as_stored: bool
) -> tuple[Volume, Mask]:
    """Move both to `spacing` (z, y, x; 0 keeps an axis), on a grid that covers the lesion and `pad` voxels more."""
    old = volume.grid
    new_spacing = tuple(
        wanted if wanted and size > 1 else kept
        for wanted, kept, size in zip(spacing, old.spacing, mask.inside.shape, strict=True)
    )
    if all(abs(kept - wanted) <= 1e-8 + 1e-5 * wanted for kept, wanted in zip(old.spacing, new_spacing, strict=True)):
        return cropped(volume, mask, pad)

    starts, sizes = [], []
    for part, size, kept, wanted in zip(mask.box, old.shape, old.spacing, new_spacing, strict=True):
        ratio = kept / wanted
        first = max(math.floor((part.start - 0.5) * ratio - pad), 0)
        last = min(math.ceil((part.stop - 0.5) * ratio + pad), math.ceil(size * ratio) - 1)
        starts.append(0.5 * (wanted - kept) / kept + first / ratio)
        sizes.append(last - first + 1)
    check_voxels(sizes, "resampled lesion's box")
    origin = old.image().TransformContinuousIndexToPhysicalPoint(starts[::-1])
    new = replace(old, shape=tuple(sizes), spacing=new_spacing, origin=origin)
    axes = [_axis(old, new, axis, starts[axis], as_stored) for axis in range(3)]

    inside, corner = mask.inside, []
    for axis, (part, along) in enumerate(zip(mask.box, axes, strict=True)):
        first, last = along.nearest.searchsorted((part.start, part.stop)).tolist()
        inside = inside.take(along.nearest[first:last] - part.start, axis)
        corner.append(first)
    moved = Mask.around(inside, corner)
    if moved is None:
        raise InputError(
            "lesion-too-small", "The lesion vanishes on resampling.", "Check its mask, or resample more finely."
        )
    return Volume(new, lambda box: _read(volume, axes, box, taps, as_stored)), moved


def cropped(volume: Volume, mask: Mask, pad: int) -> tuple[Volume, Mask]:
    box = grown(mask.box, pad, volume.grid.shape)
    return volume.crop(box), mask.moved([-part.start for part in box])


def _axis(old: Grid, new: Grid, axis: int, start: float, as_stored: bool) -> _Axis:
    size = new.shape[axis]
    positions = start + np.arange(size) * (new.spacing[axis] / old.spacing[axis])
    nearest = np.floor(positions + (0.5 + _TIE)).astype(np.int64)
    if as_stored and (ties := np.flatnonzero(positions + 0.5 - nearest < _TIE).tolist()):
        # Halfway between two voxels, ITK's choice follows its rounding through patient coordinates.
        source, target = old.image(), new.image()

        def through(index: int) -> float:
            point = target.TransformIndexToPhysicalPoint([index if a == axis else 0 for a in (2, 1, 0)])
            return float(source.TransformPhysicalPointToContinuousIndex(point)[2 - axis])

        for tie in ties:
            position = through(0) + tie / size * (through(size) - through(0)) if axis == 2 else through(tie)
            nearest[tie] = math.floor(position + 0.5)
    return _Axis(positions, nearest)


def _read(volume: Volume, axes: list[_Axis], box: Box, taps: int, as_stored: bool) -> Array:
    shape = volume.grid.shape
    nearest = [axis.nearest[part] for axis, part in zip(axes, box, strict=True)]
    under = tuple(slice(min(int(n[0]), size - 1), int(n[-1]) + 1) for n, size in zip(nearest, shape, strict=True))
    source = grown(under, _SPLINE_REACH if taps == 4 else 1, shape)
    stored = volume.read(source)
    values = np.ascontiguousarray(stored, np.float64)
    whole = stored.dtype.kind != "f" or (not as_stored and bool((values == np.rint(values)).all()))
    for axis, part, origin, indices in zip(axes, box, source, nearest, strict=True):
        positions = indices.astype(np.float64) if taps == 1 else axis.positions[part]
        # ITK starts its recursion from 18 terms. That error would spoil whole numbers, which get all that count.
        terms = 18 if len(values) > 18 and not whole else 30
        flat = _interpolate(values.reshape(len(values), -1), positions - origin.start, taps, terms)
        values = flat.reshape(*values.shape[1:], -1)
    # ITK fills what lies beyond the image with zero.
    beyond = [int(indices.searchsorted(size)) for indices, size in zip(nearest, shape, strict=True)]
    values[beyond[0] :] = values[:, beyond[1] :] = values[:, :, beyond[2] :] = 0
    if whole:
        limits = np.iinfo(stored.dtype if as_stored else np.int64)
        _truncate(values.reshape(-1), float(limits.min), float(limits.max))
        return values
    return values.astype(stored.dtype) if as_stored else values


@kernel
def _truncate(values: Array, low: float, high: float) -> None:
    """Drop the fraction, as a cast to integers does, but keep a whole number that rounding left just short."""
    for i in range(values.size):
        values[i] = min(max(np.trunc(values[i] + (_TIE if values[i] > 0 else -_TIE)) + 0.0, low), high)


@kernel
def _mirrored(index: int, size: int) -> int:
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@kernel
def _interpolate(values: Array, positions: Array, taps: int, terms: int) -> Array:
    """Interpolate (n, rest) along its first axis and return (rest, positions), so that three calls cover a volume."""
    n, rest = values.shape
    indices, weights = np.zeros((positions.size, 4), np.uint64), np.zeros((positions.size, 4))
    for j in range(positions.size):
        if taps == 4:
            base = math.floor(positions[j])
            t = positions[j] - base
            weights[j, 0], weights[j, 3] = (1 - t) * (1 - t) * (1 - t) / 6, t * t * t / 6
            weights[j, 1] = 2 / 3 - t * t * (1 - t / 2)
            weights[j, 2] = 1 - weights[j, 0] - weights[j, 1] - weights[j, 3]
        else:
            position = min(max(positions[j], 0.0), n - 1.0)
            base = math.floor(position)
            weights[j, 1], weights[j, 2] = 1 - (position - base), position - base
        for k in range(4):
            indices[j, k] = _mirrored(base - 1 + k, n)

    out, lanes = np.empty((rest, positions.size)), np.empty((n, _LANES))
    for first in range(0, rest, _LANES):
        width = min(_LANES, rest - first)
        for i in range(n):
            for lane in range(width):
                lanes[i, lane] = values[i, unsigned(first + lane)]
        if taps == 4 and n > 1:
            _to_coefficients(lanes, width, terms)
        for j in range(positions.size):
            a, b, c, d = indices[j, 0], indices[j, 1], indices[j, 2], indices[j, 3]
            wa, wb, wc, wd = weights[j, 0], weights[j, 1], weights[j, 2], weights[j, 3]
            for lane in range(width):
                out[unsigned(first + lane), j] = (
                    wa * lanes[a, lane] + wb * lanes[b, lane] + wc * lanes[c, lane] + wd * lanes[d, lane]
                )
    return out


@kernel
def _to_coefficients(lanes: Array, width: int, terms: int) -> None:
    """Turn samples into cubic B-spline coefficients along the first axis, with mirrored ends (Unser's recursion)."""
    n = len(lanes)
    start, power = np.zeros(width), 6.0
    for k in range(terms):
        i = _mirrored(k, n)
        for lane in range(width):
            start[lane] += power * lanes[i, lane]
        power *= _POLE
    for i in range(n):
        for lane in range(width):
            start[lane] = lanes[i, lane] = 6 * lanes[i, lane] + _POLE * start[lane] if i else start[lane]
    for lane in range(width):
        start[lane] = lanes[n - 1, lane] = _POLE / (_POLE * _POLE - 1) * (start[lane] + _POLE * lanes[n - 2, lane])
    for i in range(n - 2, -1, -1):
        for lane in range(width):
            start[lane] = lanes[i, lane] = _POLE * (start[lane] - lanes[i, lane])
