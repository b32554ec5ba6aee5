"""Proximal Newton steps for L1-penalised logistic regression on a working set of features.

Coordinate 0 is the intercept and has no penalty. `data` is (coordinates, samples).
"""

import math

import numpy as np

from hepaflow.workers.compiled import kernel, signed, summing_kernel, unsigned
from hepaflow.workers.learning.arrays import Floats, Indices

_SUFFICIENT_DECREASE = 1e-4
_RIDGE = 1e-10


@summing_kernel
def _dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@summing_kernel
def _add(target: Floats, factor: float, source: Floats) -> None:
    for i in range(target.size):
        target[i] += factor * source[i]


@kernel
def _violation(slope: float, weight: float, penalty: float) -> float:
    """How far one coordinate is from the optimality conditions."""
    return abs(slope + math.copysign(penalty, weight)) if weight else abs(slope) - penalty


@kernel
def _worst(gradient: Floats, theta: Floats, penalty: float) -> float:
    worst = abs(gradient[0])
    for j in range(1, theta.size):
        worst = max(worst, _violation(gradient[j], theta[j], penalty))
    return float(worst)


@kernel
def evaluate(margins: Floats, signs: Floats, residuals: Floats) -> float:
    """The summed logistic loss. Also writes each sample's derivative, probability minus label."""
    loss, product = 0.0, 1.0
    for i in range(margins.size):
        agreement = signs[i] * margins[i]
        odds = math.exp(-abs(agreement))
        residuals[i] = -signs[i] * (odds if agreement > 0 else 1.0) / (1 + odds)
        loss += max(-agreement, 0.0)
        product *= 1 + odds  # One logarithm serves many samples.
        if product > 1e150:
            loss, product = loss + math.log(product), 1.0
    return loss + math.log(product)


@kernel
def descend(
    data: Floats, signs: Floats, hessian: Floats, theta: Floats, margins: Floats, residuals: Floats, penalty: float,
    tolerance: float, steps: int,
) -> bool:  # fmt: skip
    """Take up to `steps` steps under one Hessian, in place. Returns whether the optimality conditions hold."""
    k, n = data.shape
    gradient, move, trial = np.empty(k), np.empty(n), np.empty(n)
    loss, before = evaluate(margins, signs, residuals), np.inf
    for step in range(steps + 1):
        for j in range(k):
            gradient[j] = _dot(data[j], residuals, n)
        worst = _worst(gradient, theta, penalty)
        if worst <= tolerance:
            return True
        if step == steps or worst > 0.8 * before:
            break
        before = worst
        target = _minimise_model(hessian, gradient, theta, penalty, max(0.03 * worst, 0.3 * tolerance))
        promised = 0.0
        for i in range(n):
            move[i] = 0.0
        for j in range(k):
            if target[j] != theta[j]:
                _add(move, target[j] - theta[j], data[j])
                promised += gradient[j] * (target[j] - theta[j]) + (j > 0) * penalty * (abs(target[j]) - abs(theta[j]))

        length = 1.0
        while True:
            for i in range(n):
                trial[i] = margins[i] + length * move[i]
            new_loss = change = evaluate(trial, signs, residuals)
            for j in range(1, k):
                change += penalty * (abs(theta[j] + length * (target[j] - theta[j])) - abs(theta[j]))
            # The last term is the loss's rounding error, below which a step can no longer be judged.
            if change - loss <= _SUFFICIENT_DECREASE * length * promised + 1e-15 * (n + loss) or length < 1e-15:
                break
            length /= 2
        loss = new_loss
        _add(margins, length, move)
        for j in range(k):
            theta[j] = target[j] if length == 1 else theta[j] + length * (target[j] - theta[j])
    return False


@kernel
def _minimise_model(hessian: Floats, gradient: Floats, theta: Floats, penalty: float, tolerance: float) -> Floats:
    """Minimise the quadratic model plus the penalty.

    Soft-thresholding finds the support but crawls among near-duplicate features, which radiomics is full of. So
    whenever it has spent what a factorisation costs, the model is solved exactly on the present support.
    """
    k = theta.size
    target, slope = theta.copy(), gradient.copy()
    patience = 3 + k // 24
    for epoch in range(1, 50 * patience):
        for j in range(k):
            if hessian[j, j] > 0:
                free = target[j] - slope[j] / hessian[j, j]
                new = math.copysign(max(abs(free) - (j > 0) * penalty / hessian[j, j], 0.0), free)
                if new != target[j]:
                    _add(slope, new - target[j], hessian[j])
                    target[j] = new
        if _worst(slope, target, penalty) <= tolerance:
            break
        if epoch % patience == 0:
            _solve_on_support(hessian, slope, target, penalty)
    return target


@kernel
def _solve_on_support(hessian: Floats, slope: Floats, target: Floats, penalty: float) -> None:
    """Go to the model's minimum with the present signs. A weight that reaches zero on the way leaves the support."""
    support = np.empty(target.size, np.int64)
    m = signed(0)
    for j in range(target.size):
        support[m] = j
        m += (target[j] != 0 or j == 0) and hessian[j, j] > 0
    factor, pull, step, start = np.empty((m, m)), np.empty(m), np.empty(m), target.copy()
    for a in range(m):
        j = support[a]
        pull[a] = -slope[j] - (j > 0) * math.copysign(penalty, target[j])
        for b in range(a):
            factor[a, b] = (hessian[j, support[b]] - _dot(factor[a], factor[b], b)) / factor[b, b]
        factor[a, a] = math.sqrt(max(hessian[j, j] - _dot(factor[a], factor[a], a), 0.0) + _RIDGE * hessian[j, j])

    while m:
        for a in range(m):
            step[a] = (pull[a] - _dot(factor[a], step, a)) / factor[a, a]
        for a in range(m - 1, -1, -1):
            step[a] /= factor[a, a]
            _add(step[:a], -step[a], factor[a])
        length, leaving = 1.0, -1
        for a in range(m):
            if support[a] and step[a] * target[support[a]] < 0 and -target[support[a]] / step[a] < length:
                length, leaving = -target[support[a]] / step[a], a
        for a in range(m):
            target[support[a]] += length * step[a]
            pull[a] *= 1 - length
        if leaving < 0:
            break
        target[support[leaving]] = 0.0
        _delete(factor, m, leaving)
        m -= 1
        for a in range(leaving, m):
            support[a], pull[a] = support[a + 1], pull[a + 1]
    for j in range(target.size):
        if target[j] != start[j]:
            _add(slope, target[j] - start[j], hessian[j])


@kernel
def _delete(factor: Floats, m: int, gone: int) -> None:
    """Remove one row and column from the matrix behind a lower Cholesky factor, by Givens rotations."""
    cosines, sines = np.empty(m), np.empty(m)
    for a in range(gone, m - 1):
        for b in range(gone):
            factor[a, b] = factor[a + 1, b]
        spare = factor[a + 1, gone]
        for b in range(gone, a):
            kept = factor[a + 1, b + 1]
            factor[a, b], spare = cosines[b] * spare + sines[b] * kept, cosines[b] * kept - sines[b] * spare
        factor[a, a] = math.hypot(spare, factor[a + 1, a + 1])
        cosines[a], sines[a] = spare / factor[a, a], factor[a + 1, a + 1] / factor[a, a]


@summing_kernel
def mean_and_scale(columns: Floats, member: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and deviation over the samples whose `member` is 1. A constant one has deviation 0."""
    means, scales = np.empty(len(columns)), np.empty(len(columns))
    count, first = _dot(member, member, member.size), 0
    while member[first] == 0:
        first += 1
    for j in range(len(columns)):
        shift = squares = 0.0
        for i in range(member.size):
            shift += member[i] * (columns[j, i] - columns[j, first])
        means[j] = columns[j, first] + shift / count
        for i in range(member.size):
            squares += member[i] * (columns[j, i] - means[j]) * (columns[j, i] - means[j])
        scales[j] = math.sqrt(squares / count)
    return means, scales


@kernel
def gather(columns: Floats, feature: int, samples: Indices, mean: float, scale: float, out: Floats) -> None:
    for i in range(samples.size):
        out[i] = (columns[feature, unsigned(samples[i])] - mean) / scale
