"""LSR as a scikit-learn estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hepaflow.workers.learning.arrays import Floats
from hepaflow.workers.learning.tuning import fit_lsr


class LSRClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic sparse regression: the summed logistic loss plus λ‖θ‖₁ on standardised features, with a free intercept.

    Args:
        penalty: λ, which is scikit-learn's 1/C. None tunes it by Bayesian optimisation of the 5-fold log-loss.
        random_state: Seeds the folds and the search.

    Attributes:
        coef_: (1, features), in the features' own units.
        intercept_: (1,), likewise.
        penalty_: The λ used.
    """

    __module__ = "hepaflow"  # A pickle records this name, which stays when modules move.

    def __init__(self, penalty: float | None = None, random_state: int = 0) -> None:
        self.penalty = penalty
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` names each sample's patient, so that tuning keeps a patient's samples in one fold."""
        if self.penalty is not None and not (isinstance(self.penalty, Real) and 0 < self.penalty < np.inf):
            raise ValueError(f"penalty must be a number above 0, or None to tune it; got {self.penalty!r}.")
        table, target = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(target)
        check_consistent_length(target, groups)
        self.classes_ = np.unique(target)
        if self.classes_.size != 2:
            count = self.classes_.size
            raise ValueError(f"Only binary classification is supported. y has {count} class{'es' * (count > 1)}.")
        patients = np.arange(len(target)) if groups is None else np.unique(groups, return_inverse=True)[1]
        penalty = None if self.penalty is None else float(self.penalty)
        fit = fit_lsr(table, target == self.classes_[1], patients, penalty, self.random_state)
        self.coef_ = np.zeros((1, table.shape[1]))
        self.coef_[0, fit.support] = fit.weights / fit.scales
        self.intercept_ = np.array([fit.intercept - self.coef_[0, fit.support] @ fit.means])
        self.penalty_ = fit.penalty
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """The log-odds of `classes_[1]`."""
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_[0] + self.intercept_[0])

    def predict_proba(self, X: ArrayLike) -> Floats:
        margins = self.decision_function(X)
        return np.column_stack((expit(-margins), expit(margins)))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
