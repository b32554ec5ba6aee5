"""Entropy from counts, as log2(N) − Σ c·log2(c) / N, with the small counts' terms from a table."""

import math

import numpy as np

from hepaflow.workers.compiled import kernel

_TERMS = np.arange(1024) * np.log2(np.arange(1024).clip(1))


@kernel
def term(count: int) -> float:
    """c·log2(c), and 0 for an empty cell."""
    return _TERMS[count] if count < _TERMS.size else count * math.log2(count)


@kernel
def entropy(terms: float, total: int) -> float:
    return (term(total) - terms) / total
