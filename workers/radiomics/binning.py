"""Grey levels: bins closed on the left and numbered from 1."""

import numpy as np

from hepaflow.workers.compiled import kernel, unsigned
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array

MAX_LEVELS = 8192


def bin_edges(low: float, high: float, width: float, count: int | None, single: bool) -> Array:
    """Edges with pyradiomics' own rounding: flat high-pass bands sit within 1e-15 of the edge at zero."""
    levels = count or high // width - low // width + 1
    if not levels <= MAX_LEVELS:
        raise InputError(
            "too-many-levels",
            f"Values from {low:g} to {high:g} make {levels:.0f} grey levels; the limit is {MAX_LEVELS}.",
            "Check the image's units, or use wider bins.",
        )
    precision = np.float32 if single else np.float64
    first, last = precision(low), precision(high)
    if count is None:
        edges = np.arange(first - first % width, last + 2 * width, width).astype(np.float64, copy=False)
    else:
        margin = 0.5 if low == high else 0.0
        edges = np.linspace(first - margin, last + margin, count + 1).astype(np.float64)
        edges[-1] += max(1.0, abs(high))
    if edges.size < 2 or not (edges[0] < edges[1] and high < edges[-1]):
        raise InputError(
            "too-many-levels",
            f"Values from {low:g} to {high:g} lie too close together, for their size, to be binned.",
            "Check the image's units, or use wider bins.",
        )
    return edges


@kernel
def value_range(values: Array) -> tuple[float, float]:
    """Lowest and highest value, one of them not finite if any value is not. Compared as integers, which vectorises."""
    bits, magnitude = values.view(np.int64), 0x7FFF_FFFF_FFFF_FFFF
    low, high = magnitude, -magnitude - 1
    for v in range(bits.size):
        ordered = bits[v] ^ (bits[v] >> 63 & magnitude)
        low, high = min(low, ordered), max(high, ordered)
    ends = np.array((low ^ (low >> 63 & magnitude), high ^ (high >> 63 & magnitude))).view(np.float64)
    return ends[0], ends[1]


@kernel
def discretise(values: Array, edges: Array, places: Array, levels: Array) -> Array:
    """Write each voxel's level to its place, and return the voxels per level up to the highest in use."""
    counts = np.zeros(edges.size, np.int64)
    first, per_unit, last = edges[0], 1 / (edges[1] - edges[0]), edges.size - 1
    for v in range(values.size):
        level = unsigned(min(int((values[v] - first) * per_unit) + 1, last))
        # The division is a guess, which rounding can leave beside the true bin.
        while values[v] >= edges[level]:
            level += unsigned(1)
        while level > 1 and values[v] < edges[level - unsigned(1)]:
            level -= unsigned(1)
        levels[places[v]] = level
        counts[level] += 1
    while counts[last] == 0:
        last -= 1
    return counts[: last + 1]
