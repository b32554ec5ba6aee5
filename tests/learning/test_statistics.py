from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest, bootstrap, norm, t, ttest_1samp
from sklearn.metrics import f1_score, roc_auc_score, roc_curve

from hepaflow.workers.learning.statistics import (
    auc_and_variance,
    auc_with_interval,
    best_threshold,
    call_figures,
    corrected_t_test,
    delong_test,
    figures,
    share_with_interval,
    weighted_auc,
)
from tests.simulated import admitted, coverage, creep


def tied_scores(seed):
    generator = np.random.default_rng(seed)
    labels = generator.random(60) < 0.4
    return labels, (generator.normal(size=60) + labels).round(1), generator.integers(1, 4, 60).astype(float)


@pytest.mark.parametrize("seed", range(10))
def test_auc_and_threshold_agree_with_scikit_learn(seed):
    labels, scores, weights = tied_scores(seed)
    expected = roc_auc_score(labels, scores, sample_weight=weights)
    assert weighted_auc(labels, scores, weights[None]) == pytest.approx([expected])
    calls, (false, true, _) = scores >= best_threshold(labels, scores), roc_curve(labels, scores)
    assert calls[labels].mean() - calls[~labels].mean() == pytest.approx((true - false).max())


def test_copies_of_a_patient_s_lesion_do_not_narrow_the_interval():
    labels, scores, _ = tied_scores(0)
    once = auc_with_interval(labels, scores, np.arange(60))
    assert once.low < once.value < once.high
    copied = auc_with_interval(*(np.tile(each, 5) for each in (labels, scores, np.arange(60))))
    assert astuple(copied) == pytest.approx(astuple(once))


@pytest.mark.parametrize(
    ("count", "auc", "variance", "p"),
    [(30, 0.7325, 0.00846337719298, 0.492533047834), (200, 0.740769835035, 0.0012916604624, 0.00558354173579)],
)
def test_delong_s_variance_and_test_are_those_of_proc(count, auc, variance, p):
    """The expected values are from `var` and `roc.test` of R's pROC 1.18.0, on these same scores, which have ties."""
    n = np.arange(count)
    labels = n % 3 == 0
    one = (np.sin(n**2) + 0.8 * labels).round(1)
    other = (0.6 * one + np.cos(7 * n)).round(1)
    assert auc_and_variance(labels, one, n) == pytest.approx((auc, variance), rel=1e-9)
    assert delong_test(labels, one, other, n) == pytest.approx(p, rel=1e-9)
    assert delong_test(labels, one, 2 * one, n) == 1
    ends = expit(logit(auc) + np.array([-1, 1]) * norm.ppf(0.975) * np.sqrt(variance) / (auc * (1 - auc)))
    assert astuple(auc_with_interval(labels, one, n))[1:] == pytest.approx(ends)


@pytest.mark.parametrize(("hits", "count"), [(81, 263), (0, 20), (29, 29), (1, 29)])
def test_a_share_s_interval_is_wilson_s(hits, count):
    found = share_with_interval(np.arange(count) < hits, np.arange(count))
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(hits, count).proportion_ci(method="wilson")))


def test_f1_and_its_interval_agree_with_scikit_learn_under_scipy_s_bootstrap():
    chance = np.random.default_rng(0)
    labels = chance.random(600) < 0.4
    calls = labels != (chance.random(600) < 0.2)
    found = call_figures(labels, calls, np.arange(600))["f1"]
    drawn = bootstrap((labels, calls), f1_score, paired=True, n_resamples=999, method="percentile", rng=chance)
    assert found.value == pytest.approx(f1_score(labels, calls))
    assert (found.low, found.high) == pytest.approx(tuple(drawn.confidence_interval), abs=0.008)


def test_a_perfect_score_on_few_patients_is_not_called_certain():
    labels = np.arange(20) < 10
    assert all(0.7 < each.low < 0.9 for each in figures(labels, labels * 1.0, labels, np.arange(20)).values())


@pytest.mark.parametrize(("patients", "auc", "most_lesions"), [(60, 0.8, 1), (150, 0.93, 4)])
def test_the_intervals_hold_the_truth_about_95_times_in_100(patients, auc, most_lesions):
    assert list(coverage(patients, auc, most_lesions, 1500).values()) == pytest.approx([0.95] * 4, abs=0.02)


def test_the_corrected_t_test_widens_the_plain_one_as_five_folds_require():
    differences = np.array([0.03, 0.01, 0.04, -0.01, 0.02])
    plain = ttest_1samp(differences, 0).statistic
    assert corrected_t_test(differences) == pytest.approx(2 * t.sf(plain / np.sqrt(1 + 5 / 4), 4))


@pytest.mark.parametrize("sensitivity", [0.5, 0.9, 1])
def test_a_threshold_for_a_sensitivity_is_the_highest_that_reaches_it(sensitivity):
    labels, scores, _ = tied_scores(1)
    threshold = best_threshold(labels, scores, sensitivity)
    assert (
        (scores[labels] >= threshold).mean()
        >= sensitivity
        > (scores[labels] > scores[scores >= threshold].min()).mean()
    )


def test_the_rule_admits_the_better_and_seldom_the_worse_and_lets_no_losses_add_up():
    assert admitted(200, 0.02, 0.98, 30) > 0.9
    assert admitted(200, -0.05, 0.98, 30) == 0
    assert creep(400, 25, seed=0) <= 0.03 < creep(400, 25, seed=0, remember=False)
