"""The two matrices that follow lines through the lesion: co-occurrence (GLCM) and run length (GLRLM).

One table per direction holds both, at one increment per voxel. Its row is the voxel's level. If the voxel behind
has another level, that level is the column (0 outside the lesion). Otherwise the voxel continues a run, and the column
is `top + k` for the run's k-th continuation, which so counts the runs longer than k.
"""

import numpy as np

from hepaflow.workers.compiled import kernel, signed, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics import emphasis, glcm
from hepaflow.workers.radiomics.emphasis import add_emphases, put
from hepaflow.workers.radiomics.glcm import add_glcm
from hepaflow.workers.radiomics.region import Region


def line_features(region: Region, counts: Array) -> tuple[Array, Array]:
    """GLCM and GLRLM features, each the mean over the directions that have a matrix."""
    table = _table(region, counts)
    return _line_features(
        region.levels, region.places, region.lead, region.offsets, region.has_line, counts, region.work, table,
        region.tally,
    )  # fmt: skip


def mcc(region: Region, counts: Array) -> float:
    """The one GLCM feature that needs eigenvalues, and so whole matrices."""
    top, present, found = counts.size - 1, np.flatnonzero(counts), []
    for offset in region.offsets:
        table = _table(region, counts)
        _count(region.levels, region.places, region.lead, offset, top, region.work, table)
        pairs = table[np.ix_(present, present)] + np.diag(table[present, top + 1 :].sum(axis=1))
        if pairs.any():
            found.append(glcm.maximal_correlation(pairs))
    return float(np.mean(found)) if found else np.nan


def _table(region: Region, counts: Array) -> Array:
    return np.zeros((counts.size, counts.size + max(region.inside.shape)), np.uint32)


@kernel
def _count(levels: Array, places: Array, lead: int, offset: int, top: int, work: Array, table: Array) -> None:
    """`same` is all ones or all zeros. It stands in for a branch, which in noise would often be guessed wrong."""
    level, level_behind = levels[lead:], levels[lead - offset :]
    column, column_behind = work[lead:], work[lead - offset :]
    if offset == 1:
        # Along x the voxel behind is the last one seen, and waiting to read its column back would treble the time.
        k = 0
        for v in range(places.size):
            a, b = signed(level[places[v]]), signed(level_behind[places[v]])
            same = ((a ^ b) - 1) >> 63
            k = (k + 1) & same
            table[unsigned(a), unsigned(b + ((top + k - b) & same))] += 1
    else:
        for v in range(places.size):
            i = places[v]
            a, b = signed(level[i]), signed(level_behind[i])
            same = ((a ^ b) - 1) >> 63
            column[i] = c = b + ((max(signed(column_behind[i]), top) + 1 - b) & same)
            table[unsigned(a), unsigned(c)] += 1


@kernel
def _take_pair(table: Array, a: int, b: int, pairs: Array, n: int) -> int:
    count = signed(table[unsigned(a), unsigned(b)] + table[unsigned(b), unsigned(a)])
    table[unsigned(a), unsigned(b)] = table[unsigned(b), unsigned(a)] = 0
    return put(pairs, n, a, b, count)


@kernel
def _line_features(
    levels: Array, places: Array, lead: int, offsets: Array, has_line: Array, counts: Array, work: Array,
    table: Array, tally: Array,
) -> tuple[Array, Array]:  # fmt: skip
    top = counts.size - 1
    most = min(places.size, table.size) + 1
    pairs, runs = np.empty((most, 3), np.int64), np.empty((most, 3), np.int64)
    glcm_sums, glrlm_sums = np.zeros(glcm.COUNT), np.zeros(emphasis.COUNT)
    with_pairs = with_runs = 0
    for d in range(offsets.size):
        if not has_line[d]:
            continue
        _count(levels, places, lead, offsets[d], top, work, table)

        # Empty the table into lists of cells, by way of its cells or of the voxels, whichever are fewer.
        n_pairs = n_runs = signed(0)
        if top * top < 4 * places.size:
            for a in range(2, top + 1):
                for b in range(1, a):
                    n_pairs = _take_pair(table, a, b, pairs, n_pairs)
        else:
            for place in places:
                a, b = signed(levels[unsigned(lead + place)]), signed(levels[unsigned(lead + place - offsets[d])])
                if b:
                    n_pairs = _take_pair(table, a, b, pairs, n_pairs)
        for a in range(1, top + 1):
            k = continued = signed(0)
            while table[a, top + k + 1]:
                k += 1
                continued += table[a, top + k]
            n_pairs = put(pairs, n_pairs, a, a, continued)
            longer = 0
            for length in range(k + 1, 1, -1):
                n_runs = put(runs, n_runs, a, length, table[a, top + length - 1] - longer)
                longer = signed(table[a, top + length - 1])
                table[a, top + length - 1] = 0
            n_runs = put(runs, n_runs, a, signed(1), counts[a] - continued - longer)

        add_emphases(runs[:n_runs], places.size, tally, glrlm_sums)
        with_runs += 1
        if n_pairs:
            add_glcm(pairs[:n_pairs], top, glcm_sums)
            with_pairs += 1
    for f in range(glcm.COUNT):
        glcm_sums[f] /= with_pairs
    for f in range(emphasis.COUNT):
        glrlm_sums[f] /= with_runs
    return glcm_sums, glrlm_sums
