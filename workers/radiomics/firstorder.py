"""Statistics of the lesion's values."""

import math

import numpy as np

from hepaflow.workers.compiled import kernel, summing_kernel, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics.entropy import entropy, term

_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


def first_order(values: Array, low: float, high: float, counts: Array, shift: float, voxel_volume: float) -> Array:
    """The features in `names.FIRST_ORDER`, from the values, their range and the voxels per grey level."""
    near, ranks = _near_quantiles(values, low, high)
    near.sort()
    return _statistics(values, low, high, near, ranks, counts, shift, voxel_volume)


@kernel
def _near_quantiles(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Keep the values that share a fine histogram's bucket with a quantile, so that few need sorting.

    Also returns the rank among them of the value just below each quantile.
    """
    n = values.size
    buckets = min(n, 2048)
    scale = (buckets - 1) / max(high - low, 1e-300)
    bucket_of = np.empty(n, np.uint16)
    for v in range(n):
        bucket_of[v] = np.int32((values[v] - low) * scale)
    sizes = np.zeros(buckets, np.int64)
    for bucket in bucket_of:
        sizes[bucket] += 1
    wanted = np.zeros(buckets, np.int64)
    ranks = np.empty(len(_QUANTILES), np.int64)
    b = below = dropped = 0
    for q in range(len(_QUANTILES)):
        rank = int(_QUANTILES[q] * (n - 1))
        while below + sizes[b] <= rank:
            below += sizes[b]
            dropped += 0 if wanted[b] else sizes[b]
            b += 1
        ranks[q] = rank - dropped
        following = b
        if below + sizes[b] == rank + 1 < n:
            following += 1
            while sizes[following] == 0:
                following += 1
        wanted[b] = wanted[following] = 1
    near = np.empty(n + 1)
    kept = unsigned(0)
    for v in range(n):
        near[kept] = values[v]
        kept += unsigned(wanted[bucket_of[v]])
    return near[:kept], ranks


@kernel
def _quantile(near: Array, ranks: Array, q: int, n: int) -> float:
    """Linear interpolation, rounded as NumPy rounds it."""
    share = _QUANTILES[q] * (n - 1) % 1
    below, above = near[ranks[q]], near[min(ranks[q] + 1, near.size - 1)]
    return float(below + (above - below) * share if share < 0.5 else above - (above - below) * (1 - share))


@summing_kernel
def _mean_and_deviation(values: Array, low: float, high: float) -> tuple[float, float]:
    """Of the values from `low` to `high`, both included. NaN if there are none."""
    total = count = deviation = 0.0
    for v in range(values.size):
        within = (values[v] >= low) & (values[v] <= high)
        total += values[v] if within else 0.0
        count += 1.0 if within else 0.0
    if count == 0:
        return np.nan, np.nan
    mean = min(max(total / count, low), high)  # Rounding must not give a flat region a spread.
    for v in range(values.size):
        deviation += abs(values[v] - mean) if (values[v] >= low) & (values[v] <= high) else 0.0
    return mean, deviation / count


@summing_kernel
def _moments(values: Array, mean: float) -> tuple[float, float, float]:
    second = third = fourth = 0.0
    for v in range(values.size):
        d = values[v] - mean
        second += d * d
        third += d * d * d
        fourth += d * d * d * d
    return second / values.size, third / values.size, fourth / values.size


@kernel
def _statistics(
    values: Array, low: float, high: float, near: Array, ranks: Array, counts: Array, shift: float, voxel_volume: float
) -> Array:
    n = values.size
    quantiles = np.empty(len(_QUANTILES))
    for q in range(len(_QUANTILES)):
        quantiles[q] = _quantile(near, ranks, q, n)
    p10, p25, median, p75, p90 = quantiles
    mean, deviation = _mean_and_deviation(values, low, high)
    variance, third, fourth = _moments(values, mean)
    mean_square = variance + (mean + shift) * (mean + shift)
    terms = uniformity = 0.0
    for count in counts:
        terms += term(count)
        uniformity += (count / n) * (count / n)
    return np.array((
        p10, p90, n * mean_square, entropy(terms, n), p75 - p25,
        fourth / (variance * variance) if variance else 0.0,
        high, deviation, mean, median, low, high - low, _mean_and_deviation(values, p10, p90)[1],
        math.sqrt(mean_square),
        third / (variance * math.sqrt(variance)) if variance else 0.0,
        n * mean_square * voxel_volume, uniformity, variance, math.sqrt(variance),
    ))  # fmt: skip
