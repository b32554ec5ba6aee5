"""Fitting LSR, with λ chosen by Bayesian optimisation of the cross-validated log-loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepaflow.workers.learning.arrays import Floats, Indices, Labels
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.solver import Columns, Solver
from hepaflow.workers.learning.statistics import log_loss, patients_by_class

TRIALS = 20
SMALLEST_SHARE = 1e-3
"""λ is searched from this share of its largest useful value up to that value."""


@dataclass(frozen=True)
class Search:
    """Each trial's λ as a share of the largest, its log-loss, and the best trial's out-of-fold log-odds."""

    shares: list[float]
    losses: list[float]
    out_of_fold: Floats

    @property
    def best_share(self) -> float:
        return self.shares[int(np.argmin(self.losses))]


@dataclass(frozen=True)
class Fit:
    """The log-odds are `intercept + ((x[support] - means) / scales) @ weights`."""

    support: Indices
    means: Floats
    scales: Floats
    weights: Floats
    intercept: float
    penalty: float
    search: Search | None
    stability: Floats | None


def fit_lsr(
    table: Floats, labels: Labels, groups: Indices, penalty: float | None, seed: int = 0, resample: bool = False
) -> Fit:
    """Fit on (samples, features). With no `penalty`, tune it in folds that keep each of the `groups` together.

    With `resample`, also find how often halves of the groups choose each kept feature.
    """
    columns = Columns.of(table)
    solver, search = Solver(columns, labels), None
    if penalty is None:
        if min(patients_by_class(labels, groups)) < 2:
            raise ValueError("Tuning the penalty needs each class in at least 2 samples of different groups.")
        search = _search(columns, labels, grouped_folds(labels, groups, seed), seed)
        penalty = search.best_share * solver.largest_penalty
    best = solver.solve(penalty)
    means, scales = solver.means[best.support], solver.scales[best.support]
    stability = _chosen(columns, labels, groups, penalty / solver.largest_penalty)[best.support] if resample else None
    return Fit(best.support, means, scales, best.weights, best.intercept, penalty, search, stability)


def _chosen(columns: Columns, labels: Labels, groups: Indices, share: float) -> Floats:
    """In complementary halves. Those of a large cohort differ little and cost much, so it gets fewer."""
    counts = np.zeros(len(columns.values))
    pairs = 25 if labels.size <= 2000 else 5
    for seed in range(pairs):
        halves = grouped_folds(labels, groups, seed, folds=2)
        for half in 0, 1:
            solver = Solver(columns, labels, np.flatnonzero(halves == half))
            counts[solver.solve(share * solver.largest_penalty).support] += 1
    return counts / (2 * pairs)


def _search(columns: Columns, labels: Labels, folds: Indices, seed: int) -> Search:
    import optuna

    parts = [
        (Solver(columns, labels, np.flatnonzero(folds != f)), np.flatnonzero(folds == f)) for f in np.unique(folds)
    ]
    tried: dict[float, tuple[float, Floats]] = {}

    def loss(share: float) -> float:
        if share not in tried:
            margins = np.empty(labels.size)
            for solver, held_out in parts:
                margins[held_out] = solver.margins(solver.solve(share * solver.largest_penalty), held_out)
            tried[share] = log_loss(labels, margins), margins
        return tried[share][0]

    # Small λ are the dearest to fit, so halve it only until the loss has clearly turned upwards, and search there.
    ladder = [1.0]
    while ladder[-1] > SMALLEST_SHARE and not _turned([loss(share) for share in ladder]):
        ladder.append(max(ladder[-1] / 2, SMALLEST_SHARE))

    space: dict[str, Any] = {"share": optuna.distributions.FloatDistribution(ladder[-1], 1.0, log=True)}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=0, seed=seed))
        study.add_trials([optuna.create_trial(params={"share": s}, distributions=space, value=loss(s)) for s in ladder])
        for _ in range(TRIALS - len(ladder)):
            trial = study.ask(space)
            study.tell(trial, loss(trial.params["share"]))
    finally:
        optuna.logging.set_verbosity(verbosity)
    losses, margins = zip(*tried.values(), strict=True)
    return Search(list(tried), list(losses), margins[int(np.argmin(losses))])


def _turned(losses: list[float]) -> bool:
    """Whether the loss has risen twice running, or once to 5% above its best."""
    rising = len(losses) > 1 and losses[-1] > losses[-2]
    return rising and (losses[-1] > 1.05 * min(losses) or (len(losses) > 3 and losses[-2] > losses[-3]))
