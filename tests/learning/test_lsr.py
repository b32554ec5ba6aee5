import warnings

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from hepaflow import InputError, LSRClassifier
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.model import LSRModel
from tests.public import feature_table

KINDS = "plain", "wide", "constant", "duplicate", "separable", "rare class"


def problem(kind, seed):
    generator = np.random.default_rng(seed)
    rows, width = (40, 300) if kind == "wide" else (150, 25)
    table = generator.normal(size=(rows, 4)) @ generator.normal(size=(4, width)) + generator.normal(size=(rows, width))
    margins = table[:, :3].sum(axis=1) + (kind != "separable") * generator.logistic(size=rows)
    labels = margins > np.quantile(margins, 0.95 if kind == "rare class" else 0.5)
    if kind == "constant":
        table[:, 5:8] = 0, 0.1, 1e9
    elif kind == "duplicate":
        table[:, 5:8] = table[:, [0]] * (1, -1, 1000)
    return table * 10.0 ** generator.integers(-6, 7, width), labels


def standardised(table):
    varies = np.ptp(table, axis=0) > 0
    return np.where(varies, table - table.mean(axis=0), 0) / np.where(varies, table.std(axis=0), 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0.5, 0.05, 0.002])
@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_optimal_and_as_low_as_liblinear(kind, share, seed):
    table, labels = problem(kind, seed)
    scores = standardised(table)
    penalty = share * np.abs(scores.T @ (labels - labels.mean())).max()
    model = LSRClassifier(penalty).fit(table, labels)
    weights, margins = model.coef_[0] * table.std(axis=0), model.decision_function(table)
    assert weights.any()

    residuals = labels - expit(margins)
    pull = scores.T @ residuals / penalty
    assert abs(residuals.sum()) <= 1.01e-4 * penalty
    assert np.abs(pull).max() <= 1 + 1.01e-4
    assert pull[weights != 0] == pytest.approx(np.sign(weights[weights != 0]), abs=1.01e-4)

    def objective(margins, weights):
        return np.logaddexp(0, np.where(labels, -margins, margins)).sum() + penalty * np.abs(weights).sum()

    # A large intercept column leaves liblinear's intercept all but unpenalised.
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "tol": 1e-7, "max_iter": 300}
    with warnings.catch_warnings(action="ignore"):
        peer = LogisticRegression(C=1 / penalty, random_state=0, **options).fit(scores, labels)
    theirs = objective(peer.decision_function(scores), peer.coef_)
    assert theirs * (1 - 1e-3) < objective(margins, weights) <= theirs * (1 + 1e-6)


@parametrize_with_checks([LSRClassifier(), LSRClassifier(penalty=0.5)])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_tuning_finds_few_true_features_among_many():
    generator = np.random.default_rng(0)
    table = generator.normal(size=(900, 400))
    labels = table[:, :3].sum(axis=1) * 2 > generator.logistic(size=900)
    model = LSRClassifier().fit(table[:300], labels[:300])
    assert set(np.argsort(-np.abs(model.coef_[0]))[:3]) == {0, 1, 2}
    assert roc_auc_score(labels[300:], model.predict_proba(table[300:])[:, 1]) > 0.9


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_a_patient_together_and_hold_both_classes(seed):
    generator = np.random.default_rng(seed)
    patients, labels = generator.integers(40, size=100), generator.random(100) < 0.2
    folds = grouped_folds(labels, patients, seed)
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    assert len(set(zip(labels, folds, strict=True))) == 10


@pytest.mark.public_data
@pytest.mark.parametrize(("name", "baseline"), [("WORC-Liver", 0.660), ("WORC-Lipo", 0.865), ("Huang2023", 0.935)])
def test_real_tables_reach_scikit_learn_s_baselines(name, baseline):
    table, labels = feature_table(name)
    folds = grouped_folds(labels, np.arange(labels.size), seed=0)
    parts = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(5)]
    assert cross_val_score(LSRClassifier(), table, labels, cv=parts, scoring="roc_auc").mean() > baseline - 0.06


def test_a_stored_model_refuses_features_of_another_recipe():
    model = LSRModel.from_bytes(LSRModel("ours", [["venous", "b"]], [1], [2], [3], -3, 0.5, {}, [6]).to_bytes())
    table, layout = np.array([[9.0, 9, 9, 3]]), (["arterial", "venous"], ["a", "b"])
    assert model.probabilities(model.standardised(table, *layout, "ours")) == pytest.approx([0.5])
    with pytest.raises(InputError, match="other settings"):
        model.standardised(table, *layout, "theirs")
