"""Morphology in millimetres, on boolean arrays."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.imaging.lattices import interpolated

_SAMPLES_PER_RADIUS = 5


def largest(inside: Array) -> Array:
    """The largest connected part. It is empty if `inside` is."""
    labels, count = ndimage.label(inside)
    return np.asarray(labels == np.bincount(labels.ravel())[1:].argmax() + 1) if count > 1 else inside


def radius_of(inside: Array, spacing: Sequence[float]) -> float:
    """That of the ball with the same volume."""
    return float((np.count_nonzero(inside) * math.prod(spacing) * 3 / (4 * math.pi)) ** (1 / 3))


def distances_to(inside: Array, spacing: Sequence[float] | Array) -> Array:
    return np.asarray(ndimage.distance_transform_edt(~inside, spacing))


def without_holes(inside: Array) -> Array:
    """Fills what is enclosed within any one slice, and so also what is enclosed in space."""
    in_slice = np.zeros((3, 3, 3), bool)
    in_slice[1] = ndimage.generate_binary_structure(2, 1)
    outside, _ = ndimage.label(np.pad(~inside, [(0, 0), (1, 1), (1, 1)], constant_values=True), in_slice)
    return np.asarray(outside[:, 1:-1, 1:-1] != outside[:, :1, :1])


def closed(inside: Array, radius: float, spacing: Sequence[float]) -> Array:
    """With every gap and dent filled that a ball of that radius cannot enter."""
    # A large ball needs no fine voxels, on which the distances would take seconds.
    steps = [max(int(radius / _SAMPLES_PER_RADIUS / step), 1) for step in spacing]
    coarse_spacing = np.multiply(spacing, steps)
    rims = np.ceil(radius / coarse_spacing).astype(int) + 1
    coarse = np.pad(inside[:: steps[0], :: steps[1], :: steps[2]], [(rim, rim) for rim in rims])
    if not coarse.any():
        return inside
    depths = distances_to(distances_to(coarse, coarse_spacing) > radius, coarse_spacing)
    for axis, (rim, size, step) in enumerate(zip(rims, inside.shape, steps, strict=True)):
        depths = interpolated(depths, rim + np.arange(size) / step, axis)
    return np.asarray(inside | (depths > radius + coarse_spacing.min() / 2))
