import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from workers.learning.statistics import auc_with_interval, best_threshold, weighted_auc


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
    assert auc_with_interval(*(np.tile(each, 5) for each in (labels, scores, np.arange(60)))) == once
