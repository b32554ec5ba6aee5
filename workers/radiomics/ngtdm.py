"""The neighbouring grey tone difference matrix."""

import numpy as np

from hepaflow.workers.compiled import kernel, signed, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics.region import Region


def ngtdm_features(region: Region, counts: Array) -> Array:
    differences = _differences(region.levels, region.places, region.lead, region.offsets, counts.size)
    return _features(counts, differences, region.places.size)


@kernel
def _differences(levels: Array, places: Array, lead: int, offsets: Array, size: int) -> Array:
    """Per level, the summed distance between a voxel's level and the mean of its neighbours in the lesion."""
    sums = np.zeros(size)
    for place in places:
        total = count = 0
        for offset in offsets:
            behind, ahead = levels[unsigned(lead + place - offset)], levels[unsigned(lead + place + offset)]
            total += signed(behind + ahead)
            count += (behind > 0) + (ahead > 0)
        if count:
            sums[levels[lead + place]] += abs(levels[lead + place] - total / count)
    return sums


@kernel
def _features(counts: Array, s: Array, voxels: int) -> Array:
    present = 0
    total = weighted = swings = complexity = contrast = strength = 0.0
    for i in range(counts.size):
        if counts[i] == 0:
            continue
        p_i = counts[i] / voxels
        present, total, weighted = present + 1, total + s[i], weighted + p_i * s[i]
        for j in range(i):
            if counts[j]:
                p_j = counts[j] / voxels
                swings += 2 * abs(i * counts[i] - j * counts[j]) / voxels
                complexity += 2 * (i - j) * (p_i * s[i] + p_j * s[j]) / (p_i + p_j)
                contrast += 2 * p_i * p_j * (i - j) * (i - j)
                strength += 2 * (p_i + p_j) * (i - j) * (i - j)
    return np.array((
        weighted / swings if swings else 0.0,
        1 / weighted if weighted else 1e6,
        complexity / voxels,
        contrast * total / voxels / (present * (present - 1)) if present > 1 else 0.0,
        strength / total if total else 0.0,
    ))  # fmt: skip
