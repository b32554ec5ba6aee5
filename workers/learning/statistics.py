"""Measures of a model's scores, with intervals from a bootstrap over patients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% CI {self.low:.3f} to {self.high:.3f})"


def auc(labels: Array, scores: Array) -> float:
    return float(weighted_auc(labels, scores, np.ones((1, labels.size)))[0])


def weighted_auc(labels: Array, scores: Array, weights: Array) -> Array:
    """One AUC for each row of (resamples, samples) weights. A tie counts half."""
    order = np.argsort(scores[~labels])
    negatives = scores[~labels][order]
    below = np.zeros((len(weights), negatives.size + 1))
    np.cumsum(weights[:, np.flatnonzero(~labels)[order]], axis=1, out=below[:, 1:])
    beaten = below[:, negatives.searchsorted(scores[labels], "left")]
    beaten += below[:, negatives.searchsorted(scores[labels], "right")]
    positives = weights[:, labels]
    return np.asarray((positives * beaten).sum(axis=1) / (2 * positives.sum(axis=1) * below[:, -1]))


def weighted_brier(labels: Array, probabilities: Array, weights: Array) -> Array:
    return np.asarray(weights @ (probabilities - labels) ** 2 / weights.sum(axis=1))


def resamples(labels: Array, patients: Array) -> Iterator[Array]:
    """Without the draws that lack a class."""
    return (weights[weights[:, labels].any(axis=1) & weights[:, ~labels].any(axis=1)] for weights in _draws(patients))


def _draws(patients: Array) -> Iterator[Array]:
    """Blocks of (resamples, samples) weights that draw whole patients."""
    _, patient_of = np.unique(patients, return_inverse=True)
    count, generator = patient_of.max() + 1, np.random.default_rng(0)
    for _ in range(RESAMPLES // 100):
        draws = generator.integers(count, size=(100, count)) + count * np.arange(100)[:, None]
        yield np.bincount(draws.ravel(), minlength=100 * count).reshape(100, count)[:, patient_of].astype(float)


def mean_with_interval(values: Array, patients: Array) -> Estimate:
    draws = np.concatenate([weights @ values / weights.sum(axis=1) for weights in _draws(patients)])
    return Estimate(float(values.mean()), *np.quantile(draws, (0.025, 0.975)).tolist())


def auc_with_interval(labels: Array, scores: Array, patients: Array) -> Estimate:
    draws = np.concatenate([weighted_auc(labels, scores, weights) for weights in resamples(labels, patients)])
    return Estimate(auc(labels, scores), *np.quantile(draws, (0.025, 0.975)).tolist())


def best_threshold(labels: Array, probabilities: Array) -> float:
    """The cut that maximises sensitivity plus specificity, midway between two scores. At or above it is positive."""
    distinct, rank = np.unique(probabilities, return_inverse=True)
    if distinct.size == 1:
        return 0.5
    gain = np.cumsum(np.bincount(rank, np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())))
    best = int(gain[:-1].argmax())
    return float(distinct[best : best + 2].mean())
