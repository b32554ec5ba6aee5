"""The paper's eight selectors and three classifiers, each fitted on one fold's training samples alone."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import ElasticNetCV, LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.statistics import Array
from hepaflow.workers.learning.tuning import fit_lsr

_WRAPPED = 30
"""The features that a wrapper keeps, as in the paper."""
_ALIKE = 0.9
_EXPLAINED = 0.95


@dataclass(frozen=True)
class Taught:
    """The training samples. `table` is (samples, features), standardised."""

    table: Array
    labels: Array
    patients: Array

    @property
    def inner_folds(self) -> Any:
        return PredefinedSplit(grouped_folds(self.labels, self.patients, seed=0))

    @property
    def log_odds(self) -> float:
        return math.log(self.labels.sum() / (~self.labels).sum())


Selection = Callable[[Array], Array]


def _keeping(columns: Array) -> Selection:
    return lambda table: table[:, columns]


def _sparse_regression(taught: Taught, l1_ratio: float) -> Selection:
    model = ElasticNetCV(l1_ratio=l1_ratio, alphas=20, eps=0.03, tol=1e-3, cv=taught.inner_folds)
    return _keeping(np.flatnonzero(model.fit(taught.table, taught.labels).coef_))


def _ridge(taught: Taught) -> Selection:
    return _keeping(SelectFromModel(LogisticRegression(max_iter=500)).fit(taught.table, taught.labels).get_support())


def _wrapper(taught: Taught, model: Any) -> Selection:
    """Halves the features at each step."""
    kept = np.arange(taught.table.shape[1])
    while kept.size > _WRAPPED:
        halving = RFE(model, n_features_to_select=max(kept.size // 2, _WRAPPED), step=kept.size)
        kept = kept[halving.fit(taught.table[:, kept], taught.labels).support_]
    return _keeping(kept)


def _filters(taught: Taught) -> Selection:
    """Constant features are gone already. Of two that are alike, the first stays."""
    free = np.ones(taught.table.shape[1], bool)
    for column in range(free.size):
        if free[column]:
            later = taught.table[:, column + 1 :]
            free[column + 1 :] &= np.abs(taught.table[:, column] @ later) <= _ALIKE * len(later)
    return _keeping(free)


SELECTORS: dict[str, Callable[[Taught], Selection]] = {
    "lsr": lambda taught: _keeping(fit_lsr(taught.table, taught.labels, taught.patients, None).support),
    "lasso": lambda taught: _sparse_regression(taught, 1),
    "ridge": _ridge,
    "elastic_net": lambda taught: _sparse_regression(taught, 0.3),
    "forest_wrapper": lambda taught: _wrapper(taught, RandomForestClassifier(random_state=0)),
    "logistic_wrapper": lambda taught: _wrapper(taught, LogisticRegression(max_iter=500)),
    "filters": _filters,
    "pca": lambda taught: PCA(_EXPLAINED).fit(taught.table).transform,
}


def _lsr(taught: Taught, unseen: Array) -> tuple[Array, int]:
    fit = fit_lsr(taught.table, taught.labels, taught.patients, None)
    margins = (unseen[:, fit.support] - fit.means) / fit.scales @ fit.weights + fit.intercept
    return margins - taught.log_odds, fit.support.size


def _mlp(taught: Taught, unseen: Array) -> tuple[Array, int]:
    model = MLPClassifier(alpha=1, random_state=0).fit(taught.table, taught.labels)
    chances = model.predict_proba(unseen).clip(1e-15)
    return np.log(chances[:, 1] / chances[:, 0]) - taught.log_odds, unseen.shape[1]


def _svm(taught: Taught, unseen: Array) -> tuple[Array, int]:
    grid = {"C": [0.1, 1, 10]}
    search = GridSearchCV(
        SVC(class_weight="balanced"), grid, scoring="roc_auc", cv=taught.inner_folds, error_score="raise"
    )
    return search.fit(taught.table, taught.labels).decision_function(unseen), unseen.shape[1]


CLASSIFIERS = {"lsr": _lsr, "mlp": _mlp, "svm": _svm}


def held_out_scores(
    table: Array, labels: Array, patients: Array, held_out: Array, selector: str, classifiers: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Each classifier's `scores` and the features that it `kept`.

    A score is the evidence beyond the training samples' share of positives, so folds can be pooled, and from 0 the
    call is positive. An empty cell gets the median of the training samples.
    """
    known, unseen = table[~held_out], table[held_out]
    for column in np.flatnonzero(np.isnan(table).any(axis=0)):
        given = known[~np.isnan(known[:, column]), column]
        for part in known, unseen:
            part[np.isnan(part[:, column]), column] = np.median(given) if given.size else 0
    varying = np.ptp(known, axis=0) > 1e-12 * np.abs(known[0])
    if not varying.any():
        return {name: {"scores": [0.0] * len(unseen), "kept": 0} for name in classifiers}
    scaler = StandardScaler(copy=False)
    known = scaler.fit_transform(known[:, varying])
    unseen = scaler.transform(unseen[:, varying])
    whole = Taught(known, labels[~held_out], patients[~held_out])
    found = {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Their budgets are part of them.
        select = None if (selector, *classifiers) == ("lsr", "lsr") else SELECTORS[selector](whole)
        for name in classifiers:
            if select is None or selector == name:  # LSR selects and classifies in one fit.
                scores, kept = _lsr(whole, unseen)
            elif (chosen := select(unseen)).shape[1]:
                scores, kept = CLASSIFIERS[name](Taught(select(whole.table), whole.labels, whole.patients), chosen)
            else:
                scores, kept = np.zeros(len(unseen)), 0
            found[name] = {"scores": scores.round(9).tolist(), "kept": kept}
    return found
