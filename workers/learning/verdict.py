"""The rule by which a challenger replaces a champion."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from hepaflow.workers.learning.statistics import (
    Array,
    auc,
    auc_with_interval,
    patients_by_class,
    resamples,
    weighted_auc,
    weighted_brier,
)

LEAST_PATIENTS = 10
"""Of each class: in `train` to fit a model, and in `validation` to judge one."""
MARGIN = 0.02
"""How much worse, in AUC or Brier score, a challenger may plausibly be."""
CONFIDENCE = 0.9


class Evidence(NamedTuple):
    """`scores` has each version's, in the order of `labels`."""

    labels: Array
    patients: Array
    scores: dict[int, Array]

    @classmethod
    def of(cls, members: Sequence[Any], scores: dict[int, dict[int, float]]) -> "Evidence":
        """From lesions or studies, of which only those count that every version has scored."""
        scored = [each for each in members if all(each.id in own for own in scores.values())]
        table = {version: np.array([own[each.id] for each in scored]) for version, own in scores.items()}
        labels = np.array([each.label for each in scored], bool)
        patients = np.array([each.group for each in scored])
        return cls(labels, patients, table)

    @property
    def patients_by_class(self) -> tuple[int, int]:
        return patients_by_class(self.labels, self.patients)


class Verdict(NamedTuple):
    passed: bool
    reason: str
    figures: dict[str, Any]


def verdict(
    evidence: Evidence, challenger: int, rivals: Sequence[int], earlier: Sequence[int], probabilities: bool = True
) -> Verdict:
    """It must hold its own against the best earlier champion too, so that small losses cannot add up.

    The Brier score counts only if the scores are `probabilities`.
    """
    labels, patients, scores = evidence
    positive, negative = evidence.patients_by_class
    found: dict[str, Any] = {"positive_patients": positive, "negative_patients": negative, "rivals": []}
    if min(positive, negative) < LEAST_PATIENTS:
        counts = f"{positive} positive and {negative} negative patients"
        return Verdict(False, f"Validation had {counts}, and needs {LEAST_PATIENTS} of each.", found)
    own = auc_with_interval(labels, scores[challenger], patients)
    found["auc"] = asdict(own)
    for rival in *rivals, *sorted(earlier, key=lambda version: auc(labels, scores[version]))[-1:]:
        bounds = _bounds(evidence, challenger, rival)
        found["rivals"].append({"version": rival, "auc": auc(labels, scores[rival])} | bounds)
    if own.low <= 0.5:
        return Verdict(False, "Its validation AUC could have been chance.", found)
    for each in found["rivals"]:
        if each["least_auc_gain"] < -MARGIN or (probabilities and each["most_brier_loss"] > MARGIN):
            reason = (
                f"It may be worse than version {each['version']}: the one-sided {CONFIDENCE:.0%} bounds were "
                f"{each['least_auc_gain']:+.3f} in AUC and {each['most_brier_loss']:+.3f} in Brier score."
            )
            return Verdict(False, reason, found)
    return Verdict(True, "It passed validation.", found)


def _bounds(evidence: Evidence, challenger: int, rival: int) -> dict[str, float]:
    """By a paired bootstrap."""
    labels, own, other = evidence.labels, evidence.scores[challenger], evidence.scores[rival]
    gains, losses = [], []
    for weights in resamples(labels, evidence.patients):
        gains.append(weighted_auc(labels, own, weights) - weighted_auc(labels, other, weights))
        losses.append(weighted_brier(labels, own, weights) - weighted_brier(labels, other, weights))
    return {
        "least_auc_gain": float(np.quantile(np.concatenate(gains), 1 - CONFIDENCE)),
        "most_brier_loss": float(np.quantile(np.concatenate(losses), CONFIDENCE)),
    }
