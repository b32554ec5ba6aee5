"""Simulated patients whose true AUC, sensitivity and specificity are known."""

from collections import Counter

import numpy as np
from scipy.stats import norm

from hepaflow.workers.learning.model import logistic
from hepaflow.workers.learning.statistics import figures
from hepaflow.workers.learning.verdict import Evidence, verdict

PREVALENCE = 0.4


def separation(auc):
    return np.sqrt(2) * norm.ppf(auc)


def coverage(patients, auc, most_lesions, trials):
    """How often each 95% interval holds the truth. A patient's lesions share a class and half of their variance."""
    chance, gap, held = np.random.default_rng([patients, most_lesions]), separation(auc), Counter()
    rate = norm.cdf(gap / 2)
    f1 = 2 * PREVALENCE * rate / (2 * PREVALENCE * rate + 1 - rate)
    for _ in range(trials):
        owners = np.repeat(np.arange(patients), chance.integers(1, most_lesions + 1, patients))
        labels = (chance.random(patients) < PREVALENCE)[owners]
        scores = (chance.normal(size=patients)[owners] + chance.normal(size=owners.size)) / np.sqrt(2) + gap * labels
        for name, found in figures(labels, scores, scores >= gap / 2, owners).items():
            held[name] += found.low <= {"auc": auc, "f1": f1}.get(name, rate) <= found.high
    return {name: count / trials for name, count in held.items()}


class Validation:
    """Patients, and calibrated models whose errors on them are correlated by `alike`, as a retrained model's are."""

    def __init__(self, chance, patients, alike):
        self._chance, self._alike, self._shared = chance, alike, chance.normal(size=patients)
        self.evidence = Evidence(np.arange(patients) < PREVALENCE * patients, np.arange(patients), {})

    def model(self, auc):
        labels, _, scores = self.evidence
        noise = np.sqrt(self._alike) * self._shared + np.sqrt(1 - self._alike) * self._chance.normal(size=labels.size)
        gap = separation(auc)
        scores[len(scores)] = logistic(gap * (noise + gap * (labels - 0.5)) + np.log(PREVALENCE / (1 - PREVALENCE)))
        return len(scores) - 1


def admitted(patients, change, alike, trials):
    """How often a challenger replaces a champion whose AUC is 0.85, when its own is that plus `change`."""
    chance, count = np.random.default_rng(patients), 0
    for _ in range(trials):
        validation = Validation(chance, patients, alike)
        champion, challenger = validation.model(0.85), validation.model(0.85 + change)
        count += verdict(validation.evidence, challenger, [champion], []).passed
    return count / trials


def creep(patients, nights, seed, remember=True):
    """The champion's true loss of AUC, when each night's challenger is 0.005 worse than that night's champion."""
    validation = Validation(np.random.default_rng(seed), patients, 0.98)
    auc, champion, earlier = 0.85, validation.model(0.85), []
    for _ in range(nights):
        if verdict(validation.evidence, challenger := validation.model(auc - 0.005), [champion], earlier).passed:
            auc, champion, earlier = auc - 0.005, challenger, [*earlier, champion] if remember else []
    return 0.85 - auc
