"""Measures of a model's scores. Every interval and test takes a patient, not a lesion, as the independent unit."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RESAMPLES = 2000

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% CI {self.low:.3f} to {self.high:.3f})"


def patients_by_class(labels: Array, patients: Array) -> tuple[int, int]:
    """How many patients have a positive sample, and how many a negative one."""
    return np.unique(patients[labels]).size, np.unique(patients[~labels]).size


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


def log_loss(labels: Array, margins: Array) -> float:
    """The mean, from log-odds."""
    return float(np.logaddexp(0, np.where(labels, -margins, margins)).mean())


def resamples(labels: Array, patients: Array) -> Iterator[Array]:
    """Blocks of (resamples, samples) weights that draw whole patients, without the draws that lack a class."""
    _, patient_of = np.unique(patients, return_inverse=True)
    count, generator = patient_of.max() + 1, np.random.default_rng(0)
    for _ in range(RESAMPLES // 100):
        draws = generator.integers(count, size=(100, count)) + count * np.arange(100)[:, None]
        weights = np.bincount(draws.ravel(), minlength=100 * count).reshape(100, count)[:, patient_of].astype(float)
        yield weights[weights[:, labels].any(axis=1) & weights[:, ~labels].any(axis=1)]


def _placements(labels: Array, scores: Array) -> Array:
    """For each sample, the share of the other class that it is ranked rightly against. A tie counts half."""
    placed = np.empty(labels.size)
    for own, signed in (labels, scores), (~labels, -scores):
        others = np.sort(signed[~own])
        placed[own] = (others.searchsorted(signed[own], "left") + others.searchsorted(signed[own], "right")) / 2
        placed[own] /= others.size
    return placed


def _delong(labels: Array, placements: Array, patients: Array) -> tuple[float, float]:
    """The placements' mean and its variance: DeLong's (1988), summed by patient as by Obuchowski (1997)."""
    mean = float(placements[labels].mean())
    _, patient_of = np.unique(patients, return_inverse=True)
    parts = [np.bincount(patient_of, (placements - mean) * own) / own.sum() for own in (labels, ~labels)]
    counts = patients_by_class(labels, patients)
    variance = sum(count / max(count - 1, 1) * (part @ part) for part, count in zip(parts, counts, strict=True))
    everyone = patient_of.max() + 1
    return mean, max(float(variance + 2 * everyone / max(everyone - 1, 1) * (parts[0] @ parts[1])), 0)


def auc_and_variance(labels: Array, scores: Array, patients: Array) -> tuple[float, float]:
    return _delong(labels, _placements(labels, scores), patients)


def auc_with_interval(labels: Array, scores: Array, patients: Array) -> Estimate:
    """On the logit scale, where it keeps its coverage near 1. With no variance, Wilson's for the rarer class."""
    value, variance = auc_and_variance(labels, scores, patients)
    if variance < 1e-20:
        return _wilson(value, min(patients_by_class(labels, patients)))
    spread = math.exp(_Z * math.sqrt(variance) / (value * (1 - value)))
    return Estimate(value, *(value * factor / (value * factor + 1 - value) for factor in (1 / spread, spread)))


def delong_test(labels: Array, one: Array, other: Array, patients: Array) -> float:
    """The two-sided p-value for two sets of scores having the same AUC."""
    difference, variance = _delong(labels, _placements(labels, one) - _placements(labels, other), patients)
    if variance < 1e-20:
        return float(abs(difference) < 1e-12)
    return math.erfc(abs(difference) / math.sqrt(2 * variance))


def corrected_t_test(differences: Array) -> float:
    """Two-sided, for one difference from each fold, whose training sets overlap (Nadeau and Bengio, 2003)."""
    from scipy.stats import t

    folds = differences.size
    if (variance := differences.var(ddof=1) * (1 / folds + 1 / (folds - 1))) < 1e-20:
        return float(abs(differences.mean()) < 1e-12)
    return float(2 * t.sf(abs(differences.mean()) / math.sqrt(variance), folds - 1))


def share_with_interval(hits: Array, patients: Array) -> Estimate:
    """Wilson's interval, for as many independent samples as would vary this much."""
    share = float(hits.mean())
    _, patient_of = np.unique(patients, return_inverse=True)
    if share in (0, 1):
        return _wilson(share, patient_of.max() + 1)
    variance = float(np.square(np.bincount(patient_of, hits - share)).sum()) / hits.size**2
    return _wilson(share, share * (1 - share) / max(variance, share * (1 - share) / hits.size))


def _wilson(share: float, count: float) -> Estimate:
    pull = _Z**2 / count
    middle, half = share + pull / 2, math.sqrt(pull * (share * (1 - share) + pull / 4))
    return Estimate(share, float(max(middle - half, 0) / (1 + pull)), float(min((middle + half) / (1 + pull), 1)))


def call_figures(labels: Array, calls: Array, patients: Array) -> dict[str, Estimate]:
    """F1 rises with the share of true positives among all but the true negatives, and takes its interval from that."""
    concerned = labels | calls
    overlap = share_with_interval((labels & calls)[concerned], patients[concerned])
    return {
        "f1": Estimate(*(2 * each / (1 + each) for each in (overlap.value, overlap.low, overlap.high))),
        "sensitivity": share_with_interval(calls[labels], patients[labels]),
        "specificity": share_with_interval(~calls[~labels], patients[~labels]),
    }


def figures(labels: Array, scores: Array, calls: Array, patients: Array) -> dict[str, Estimate]:
    return {"auc": auc_with_interval(labels, scores, patients)} | call_figures(labels, calls, patients)


def call_assessment(labels: Array, scores: Array, patients: Array, sensitivity: float | None) -> dict[str, Any]:
    """The threshold for a call, the figures at it, and the ROC curve, as plain data."""
    threshold = best_threshold(labels, scores, sensitivity)
    estimates = {name: asdict(each) for name, each in figures(labels, scores, scores >= threshold, patients).items()}
    return estimates | {"threshold": threshold, "roc": roc_curve(labels, scores)}


def roc_curve(labels: Array, scores: Array) -> list[list[float]]:
    """The false and the true positive rates, at up to about 200 cuts."""
    cuts = np.unique(np.quantile(scores, np.linspace(0, 1, 201), method="nearest"))[::-1]
    rates = (1 - np.sort(scores[own]).searchsorted(cuts) / own.sum() for own in (~labels, labels))
    return [[0.0, *each.round(4).tolist()] for each in rates]


def best_threshold(labels: Array, probabilities: Array, sensitivity: float | None = None) -> float:
    """The cut that maximises sensitivity plus specificity, or the highest with that `sensitivity`.

    It lies midway between two scores. At or above it is positive.
    """
    distinct, rank = np.unique(probabilities, return_inverse=True)
    if sensitivity is not None:
        needed = math.ceil(sensitivity * labels.sum() - 1e-9)
        lowest = int(np.sort(rank[labels])[-needed])
        return float(distinct[max(lowest - 1, 0) : lowest + 1].mean())
    if distinct.size == 1:
        return 0.5
    gain = np.cumsum(np.bincount(rank, np.where(labels, -1 / labels.sum(), 1 / (~labels).sum())))
    best = int(gain[:-1].argmax())
    return float(distinct[best : best + 2].mean())
