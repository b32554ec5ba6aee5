"""The formulas shared by the matrices of grey level against size: run length, zone size and dependence."""

import numpy as np

from hepaflow.workers.compiled import kernel
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics.entropy import entropy, term
from hepaflow.workers.radiomics.names import EMPHASES

COUNT = len(EMPHASES)


@kernel
def put(cells: Array, n: int, row: int, column: int, count: int) -> int:
    """Append a cell to a sparse matrix of (row, column, count) unless it is empty, without a branch."""
    cells[n, 0], cells[n, 1], cells[n, 2] = row, column, count
    return n + (count > 0)


@kernel
def add_emphases(cells: Array, voxels: int, tally: Array, sums: Array) -> None:
    """Add the features of one matrix to `sums`.

    `cells` is (n, 3): level, size and count of each non-empty cell, with the cells of a level together. `tally` is
    zero on entry and exit, and longer than the largest size.
    """
    total = of_level = 0
    levels = sizes = terms = level_squares = 0.0
    low = high = small = small_low = small_high = large = large_low = large_high = 0.0
    for c in range(len(cells)):
        level, size, count = cells[c, 0], cells[c, 1], cells[c, 2]
        total += count
        levels += count * level
        sizes += count * size
        terms += term(count)
        tally[size] += count
        of_level = count + (of_level if c and cells[c - 1, 0] == level else 0)
        level_squares += count * (2.0 * of_level - count)
        bright, big = float(level * level), float(size * size)
        dark, few, many = 1 / bright, count / big, count * big
        low, high = low + count * dark, high + count * bright
        small, small_low, small_high = small + few, small_low + few * dark, small_high + few * bright
        large, large_low, large_high = large + many, large_low + many * dark, large_high + many * bright
    level_spread = size_spread = size_squares = 0.0
    for c in range(len(cells)):
        level, size, count = cells[c, 0], cells[c, 1], cells[c, 2]
        level_spread += count * (level - levels / total) * (level - levels / total)
        size_spread += count * (size - sizes / total) * (size - sizes / total)
        size_squares += np.float64(tally[size]) * tally[size]
        tally[size] = 0
    per_total = (
        level_squares, level_squares / total, level_spread, low, high, small, small_low, small_high,
        large, large_low, large_high, size_squares, size_squares / total, size_spread,
    )  # fmt: skip
    for f in range(len(per_total)):
        sums[f] += per_total[f] / total
    sums[-2] += entropy(terms, total)
    sums[-1] += total / voxels
