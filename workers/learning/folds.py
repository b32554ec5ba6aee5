"""Folds that keep a patient's lesions together."""

import numpy as np

from hepaflow.workers.learning.arrays import Indices, Labels

FOLDS = 5


def grouped_folds(labels: Labels, groups: Indices, seed: int, folds: int = FOLDS) -> Indices:
    """Each sample's fold. Groups with a positive sample are dealt first, those with both kinds last among them."""
    _, group_of = np.unique(groups, return_inverse=True)
    positive, negative = (np.bincount(group_of, weights=kind) > 0 for kind in (labels, ~labels))
    order = np.lexsort((np.random.default_rng(seed).random(positive.size), negative.astype(int) - positive))
    fold_of_group = np.empty(positive.size, np.int64)
    fold_of_group[order] = np.arange(positive.size) % folds
    return fold_of_group[group_of]
