"""Features of a symmetric grey level co-occurrence matrix."""

import math

import numpy as np

from hepaflow.workers.compiled import kernel, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics.entropy import entropy, term
from hepaflow.workers.radiomics.names import GLCM

COUNT = len(GLCM)

_EPSILON = float(np.spacing(1))
_NO_INFORMATION = 1e-13  # Below this, mutual information is rounding noise.


@kernel
def add_glcm(cells: Array, top: int, sums: Array) -> None:
    """Add one direction's features to `sums`.

    `cells` is (n, 3): two levels and how many pairs of neighbours have them, in either order. `top` is the highest
    level in the lesion. Most features need only the histograms of a pair's sum and difference.
    """
    histograms = np.zeros((3, 2 * top + 1), np.int64)
    by_level, by_sum, by_difference = histograms[0], histograms[1], histograms[2]
    pairs = largest = 0
    products = squares = terms = 0.0
    for c in range(len(cells)):
        a, b, count = cells[c, 0], cells[c, 1], cells[c, 2]
        pairs += count
        products += count * a * b
        by_level[unsigned(a)] += count
        by_level[unsigned(b)] += count
        by_sum[unsigned(a + b)] += count
        by_difference[unsigned(abs(a - b))] += count
        # A pair fills two mirrored cells, or one cell of the diagonal twice.
        entry, copies = (2 * count, 1) if a == b else (count, 2)
        largest = max(largest, entry)
        squares += float(entry) * entry * copies
        terms += term(entry) * copies
    total = 2 * pairs
    joint_entropy = entropy(terms, total)

    mean = level_terms = 0.0
    for level in range(top + 1):
        mean += level * by_level[level]
        level_terms += term(by_level[level])
    mean /= total
    tendency, shade, prominence, sum_entropy = _spread(by_sum, 2 * mean, pairs)

    average = contrast = idm = idmn = inverse = idn = inverse_variance = 0.0
    for k in range(top):
        if by_difference[k]:
            p = by_difference[k] / pairs
            average, contrast = average + p * k, contrast + p * k * k
            idm, idmn = idm + p / (1 + k * k), idmn + p / (1 + k * k / (top * top))
            inverse, idn = inverse + p / (1 + k), idn + p / (1 + k / top)
            inverse_variance += p / (k * k) if k else 0.0
    difference_variance, _, _, difference_entropy = _spread(by_difference[:top], average, pairs)
    variance = (tendency + contrast) / 4

    level_entropy = entropy(level_terms, total)
    information = 2 * level_entropy - joint_entropy
    imc1 = imc2 = 0.0
    if information > _NO_INFORMATION:
        # pyradiomics adds epsilon to px·py inside a logarithm, which shows where rare levels meet.
        rare = 0.0
        for c in range(len(cells)):
            rare += cells[c, 2] / (float(by_level[cells[c, 0]]) * by_level[cells[c, 1]])
        imc1 = (2 * rare * total * _EPSILON / math.log(2) - information) / level_entropy
        imc2 = math.sqrt(-math.expm1(-2 * information))

    features = (
        products / pairs, mean, prominence, shade, tendency, contrast,
        (tendency - contrast) / 4 / (variance + _EPSILON) if variance else 1.0,
        average, difference_entropy, difference_variance, squares / total / total, joint_entropy,
        imc1, imc2, idm, idmn, inverse, idn, inverse_variance, largest / total, sum_entropy, variance, 2 * mean,
    )  # fmt: skip
    for f in range(len(features)):
        sums[f] += features[f]


@kernel
def _spread(counts: Array, mean: float, total: int) -> tuple[float, float, float, float]:
    """A histogram's second, third and fourth central moments, and its entropy."""
    second = third = fourth = terms = 0.0
    for k in range(counts.size):
        d = k - mean
        weight = counts[k] * d * d
        second, third, fourth = second + weight, third + weight * d, fourth + weight * d * d
        terms += term(counts[k])
    return second / total, third / total, fourth / total, entropy(terms, total)


def maximal_correlation(pairs: Array) -> float:
    """MCC of one direction's (levels, levels) pair counts, from a symmetric matrix whose square is similar to Q."""
    if len(pairs) == 1:
        return 1.0
    joint = (pairs + pairs.T) / (2 * pairs.sum())
    marginal = joint.sum(axis=0)
    return float(np.sort(np.abs(np.linalg.eigvalsh(joint / np.sqrt(np.outer(marginal, marginal) + _EPSILON))))[-2])
