"""LSR's solver: minimise the summed logistic loss plus λ‖θ‖₁ over standardised features, for one λ after another."""

import math
from dataclasses import dataclass

import numpy as np

from hepaflow.workers.compiled import compiled_by
from hepaflow.workers.learning.arrays import Floats, Indices, Labels
from hepaflow.workers.learning.newton import descend, evaluate, gather, mean_and_scale

TOLERANCE = 1e-4
"""A solution meets the optimality conditions to within this share of λ."""

_CONSTANT = 1e-12  # A column that varies by less than this share of its size holds only rounding noise.
_STRIDE = 0.7
_MOST_ROUNDS = 1000
_KEPT_BYTES = 64 << 20
"""A larger working set is copied anew for each λ, so that the folds' solvers never hold five of them at once."""
_BLOCK = 4096


@dataclass(frozen=True)
class Columns:
    """The features as (features, samples), centred once and shared by every fold."""

    values: Floats
    centres: Floats

    @classmethod
    def of(cls, table: Floats) -> "Columns":
        centres = table.mean(axis=0)
        values = np.empty(table.shape[::-1])
        for first in range(0, len(table), 128):  # In blocks that fit the cache.
            values[:, first : first + 128] = (table[first : first + 128] - centres).T
        return cls(values, centres)


@dataclass(frozen=True)
class Solution:
    """`weights` apply to the standardised features in `support`."""

    penalty: float
    support: Indices
    weights: Floats
    intercept: float


class Solver:
    """Fits on `samples`, standardised among themselves. Each solution is the warm start of its neighbours."""

    def __init__(
        self, columns: Columns, labels: Labels, samples: Indices | None = None, intercept: bool = True
    ) -> None:
        ensure_compiled()
        self._set_up(columns, labels, np.arange(labels.size) if samples is None else samples, intercept)

    def _set_up(self, columns: Columns, labels: Labels, samples: Indices, intercept: bool) -> None:
        self._columns, self._samples, self._bias = columns.values, samples, float(intercept)
        self._signs = np.where(labels[samples], 1.0, -1.0)
        member = np.zeros(labels.size)
        member[samples] = 1
        self._means, scales = mean_and_scale(columns.values, member)
        self.means = self._means + columns.centres
        self.scales = np.where(scales > _CONSTANT * np.abs(self.means), scales, np.inf)

        share = float(labels[samples].mean())
        log_odds = math.log(share / (1 - share)) * intercept
        self._residuals = np.empty(samples.size)
        evaluate(np.full(samples.size, log_odds), self._signs, self._residuals)
        pull = self._pull()
        self.largest_penalty = max(float(pull.max()), 1e-12)
        """The λ from which all weights are zero."""
        empty = Solution(self.largest_penalty, np.empty(0, np.int64), np.empty(0), log_odds)
        self._solved = {self.largest_penalty: (empty, pull)}
        self._clear()

    def _clear(self) -> None:
        """Row 0 of `_data` is the intercept's, and row n + 1 that of the feature `_working[n]`."""
        self._working = np.empty(0, np.int64)
        self._data = np.full((1, self._samples.size), self._bias)

    def solve(self, penalty: float) -> Solution:
        penalty = min(penalty, self.largest_penalty)
        while penalty not in self._solved:
            above = min(known for known in self._solved if known > penalty)
            # Far from a known solution, rough ones on the way keep the working set small.
            near = penalty >= above * _STRIDE**1.5
            self._advance(above, penalty if near else above * _STRIDE, TOLERANCE if near else 0.03)
        solution = self._solved[penalty][0]
        if solution.penalty != penalty:
            solution = self._advance(penalty, penalty, TOLERANCE)
        if self._data.nbytes > _KEPT_BYTES:
            self._clear()
        return solution

    def margins(self, solution: Solution, samples: Indices) -> Floats:
        """The log-odds of any samples, such as those held out."""
        weights = solution.weights / self.scales[solution.support]
        values = self._columns[np.ix_(solution.support, samples)]
        return weights @ values + (solution.intercept - weights @ self._means[solution.support])

    def _pull(self) -> Floats:
        """The size of the loss's gradient along every standardised feature."""
        residuals = np.zeros(self._columns.shape[1])
        residuals[self._samples] = self._residuals
        return np.asarray(np.abs(self._columns @ residuals - self._means * residuals.sum()) / self.scales)

    def _advance(self, start: float, penalty: float, tolerance: float) -> Solution:
        known, pull = self._solved[start]
        weights = np.zeros(len(self._columns))
        weights[known.support] = known.weights
        intercept, keep = known.intercept, known.support
        slack = max(tolerance * penalty, 1e-13 * self._samples.size)
        # The strong rule: a gradient seldom grows faster than λ falls.
        threshold = 2 * penalty - start
        for _ in range(_MOST_ROUNDS):
            self._choose(keep, pull, threshold)
            theta = np.concatenate(([intercept], weights[self._working]))
            self._minimise(theta, penalty, slack)
            intercept, weights[self._working] = float(theta[0]), theta[1:]
            pull, keep, threshold = self._pull(), self._working, penalty
            if np.delete(pull, keep).max(initial=0) <= penalty + slack:
                support = np.flatnonzero(weights)
                # A rough solution is stored under no penalty of its own, so that it only ever serves as a start.
                solution = Solution(
                    penalty if tolerance == TOLERANCE else math.nan, support, weights[support], intercept
                )
                self._solved[penalty] = solution, pull
                return solution
        raise ArithmeticError("LSR's working set did not settle.")

    def _choose(self, keep: Indices, pull: Floats, threshold: float) -> None:
        """Make the working set `keep` and the features that pull hardest, copying only the rows that change."""
        wanted = np.zeros(pull.size, bool)
        wanted[keep] = True
        others = np.flatnonzero((pull > max(threshold, 0)) & ~wanted)
        wanted[others[np.argsort(-pull[others], kind="stable")[: 20 + keep.size // 2]]] = True
        size = np.count_nonzero(wanted)
        if size >= len(self._data):
            filled, self._data = self._data[: self._working.size + 1], np.empty((2 * size + 1, self._samples.size))
            self._data[: len(filled)] = filled  # The other rows take no memory until they are written.
        working = np.full(size, -1)
        staying = np.flatnonzero(wanted[self._working[:size]])
        working[staying] = self._working[staying]
        wanted[working[staying]] = False
        for row, feature in zip(np.flatnonzero(working < 0).tolist(), np.flatnonzero(wanted).tolist(), strict=True):
            working[row] = feature
            gather(
                self._columns, feature, self._samples, self._means[feature], self.scales[feature], self._data[row + 1]
            )
        self._working = working

    def _minimise(self, theta: Floats, penalty: float, tolerance: float) -> None:
        data = self._data[: theta.size]
        margins = theta @ data
        evaluate(margins, self._signs, self._residuals)
        # A Hessian is kept for about as many steps as it costs.
        steps = 4 + theta.size // 24
        for _ in range(_MOST_ROUNDS):
            size = np.abs(self._residuals)
            roots = np.sqrt(np.maximum(size * (1 - size), 1e-12))
            hessian = np.zeros((theta.size, theta.size))
            for first in range(0, roots.size, _BLOCK):
                weighted = data[:, first : first + _BLOCK] * roots[first : first + _BLOCK]
                hessian += weighted @ weighted.T
            if descend(data, self._signs, hessian, theta, margins, self._residuals, penalty, tolerance, steps):
                return
        raise ArithmeticError("LSR did not reach its optimality conditions.")


def _exercise() -> None:
    table = np.sin(np.arange(60.0) ** 2).reshape(20, 3)
    solver = Solver.__new__(Solver)
    solver._set_up(Columns.of(table), table[:, 0] > 0, np.arange(20), intercept=True)
    solver.solve(solver.largest_penalty / 2)


ensure_compiled = compiled_by("LSR", _exercise)
