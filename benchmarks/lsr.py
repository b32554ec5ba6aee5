"""LSR's path (50 values of λ down to 1% of the largest) and its 5-fold search, beside skglm and celer.

celer fits no intercept, so nobody does here, and all three minimise the same objective.
"""

import warnings
from functools import partial

import celer
import numpy as np
import skglm

import hepaflow
from benchmarks.timing import duration, header, race, row, verdict
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.solver import Columns, Solver
from tests.public import feature_table

SHARES = np.geomspace(1, 0.01, 50)


def correlated(rows, features=2364, factors=40, seed=0):
    generator = np.random.default_rng(seed)
    table = generator.normal(size=(rows, factors)) @ generator.normal(size=(factors, features)) * 0.9 / factors**0.5
    table += 0.44 * generator.normal(size=table.shape)
    margins = table[:, generator.choice(features, 30, replace=False)] @ generator.normal(0, 0.6, 30)
    return table, generator.logistic(size=rows) < margins


def standardised(table):
    scales = table.std(axis=0)
    return np.asfortranarray((table - table.mean(axis=0)) / np.where(scales > 1e-12, scales, np.inf))


def penalties(table, labels):
    return SHARES * np.abs(table.T @ (labels - 0.5)).max()


def our_path(table, labels):
    solver = Solver(Columns.of(table), labels, intercept=False)
    path = np.zeros((SHARES.size, table.shape[1]))
    for weights, share in zip(path, SHARES, strict=True):
        solution = solver.solve(share * solver.largest_penalty)
        weights[solution.support] = solution.weights
    return path


def skglm_path(table, labels):
    model = skglm.SparseLogisticRegression(fit_intercept=False, warm_start=True)
    alphas = penalties(table, labels) / len(table)
    return np.array([model.set_params(alpha=alpha).fit(table, labels).coef_.ravel().copy() for alpha in alphas])


def celer_path(table, labels):
    return celer.celer_path(table, 2.0 * labels - 1, "logreg", alphas=penalties(table, labels), tol=1e-4, use_PN=True)[
        1
    ].T


def objectives(path, table, labels):
    losses = np.logaddexp(0, (path @ table.T) * np.where(labels, -1, 1)).sum(axis=1)
    return losses + penalties(table, labels) * np.abs(path).sum(axis=1)


def main():
    warnings.simplefilter("ignore")
    paths = our_path, skglm_path, celer_path
    for path in paths:
        path(standardised(correlated(40, 50)[0]), correlated(40, 50)[1])
    tables = {f"{rows:,} × 2,364": correlated(rows) for rows in (250, 5000)}
    tables |= {name: feature_table(name) for name in ("WORC-Liver", "WORC-Lipo", "Huang2023", "HCC-TACE-Seg")}
    header("Table", "Work", "hepaflow", "skglm", "celer", "Ratio", "Our objective over their best, at worst")
    for name, (raw, labels) in tables.items():
        table, folds = standardised(raw), grouped_folds(labels, np.arange(labels.size), seed=0)
        parts = [(standardised(raw[folds != fold]), labels[folds != fold]) for fold in range(5)]
        for work, problems in ("path", [(table, labels)]), ("5-fold search", parts):
            results = {}
            ours, *theirs = race(*(partial(_solve, path, problems, results) for path in paths), warm=False)
            reached = np.array([[objectives(*pair) for pair in results[path]] for path in paths])
            excess = (reached[0] / reached[1:].min(axis=0) - 1).max()
            row(name, work, *map(duration, (ours, *theirs)), verdict(min(theirs) / ours, 2), f"{excess:+.0e}")
        (tuned,) = race(partial(hepaflow.LSRClassifier().fit, raw, labels))
        row(name, "`LSRClassifier().fit`", duration(tuned), "", "", verdict(min(theirs) / tuned, 2), "")


def _solve(path, problems, results):
    results[path] = [(path(table, labels), table, labels) for table, labels in problems]
