"""Platt's calibration: for each pair of classes, a sigmoid that turns decision values into chances.

expit(slope·f + offset) is fitted, by least weighted cross-entropy, to values of f from five folds.
A higher decision value always gives a higher probability.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from karush.costs import FLOAT64_BLOCK_ROWS
from karush.dual.solution import Estimate, Solution, Start
from karush.gram import Gram, Precision
from karush.gram.stored import stored
from karush.limits import Limits
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.jit import inner, jit
from karush.tolerances import CALIBRATION_TOL
from karush.training.copies import Copies, kind_of_copies, row_keys
from karush.training.folds import fold_solver
from karush.training.formulations import SoftMargin
from karush.training.tasks import Dataset, Task

#: As in LIBSVM.
FOLDS = 5


class Folds(NamedTuple):
    """How the training rows are split for calibration. Each array has an item for each row."""

    #: The fold that holds the row out.
    numbers: Indices
    #: Its sample weight. Class weights move the boundary, but change no class's real share.
    weights: Floats
    #: How many separate observations it is: 0 for a duplicate, and its count in a table of counts.
    observations: Floats

    @classmethod
    def deal(cls, data: Dataset, weights: Floats, seed: int) -> "Folds":
        """Deal each class's rows into folds like cards.

        A group stays together, and so do duplicates and a row's whole weight, lest the
        probabilities be overconfident.
        """
        (rows,) = weights.nonzero()
        keys, codes = row_keys(data.X, seed)[rows], data.targets[rows]
        kind = kind_of_copies(data.X, rows, keys, codes)
        copies = np.lexsort((codes, keys)).argsort() if kind is Copies.CHANCE else _copies(keys)
        firsts = rows[np.unique(copies * (codes.max() + 1) + codes, return_index=True)[1]]
        numbers, observations = np.zeros(len(weights), np.intp), np.zeros(len(weights))
        observations[firsts] = np.maximum(weights[firsts], 1) if kind is Copies.COUNTS else 1
        together = copies
        if data.groups is not None:
            groups = np.unique(data.groups[rows], return_inverse=True)[1]
            together = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
        # Rows of several classes that stay together are dealt with the first of those classes.
        dealt_as = np.full(together.max() + 1, codes.max())
        np.minimum.at(dealt_as, together, codes)
        numbers[rows] = dealt_as.argsort(kind="stable").argsort()[together] % FOLDS
        return cls(numbers, weights, observations)

    def held_out(self, task: Task) -> Mask:
        """For the tasks' rows, with an axis of folds in front."""
        return np.equal.outer(np.arange(FOLDS), self.numbers[task.rows])


def _copies(keys: Floats) -> Indices:
    """Number the keys in rising order, giving one number to those equal but for rounding."""
    order, numbers = keys.argsort(), np.zeros(len(keys), np.intp)
    # Enough for a copy that went through float32, and far less than lies between other keys.
    rounding = min(1e-5, 0.1 / len(keys)) * np.median(np.abs(keys - np.median(keys)))
    numbers[order[1:]] = np.cumsum(np.diff(keys[order]) > rounding)
    return numbers


def calibrate(
    task: Task, solution: Solution, folds: Folds, gram: Gram, limits: Limits
) -> tuple[Floats, bool]:
    """The (slope, offset) of each pair that has weights, and whether a limit cut that short."""
    (problem, beta, values, *_), (scale, bias, _) = solution.iterate, solution.published
    scale, present = scale[:, None], task.weights > 0
    whole = Estimate(scale * beta, scale * values, bias, np.ones(len(bias), bool))
    # Every classifier is a soft-margin one for some C, whose folds are always feasible.
    soft = task._replace(weights=scale * (problem.upper - problem.lower) * present)
    limits = replace(limits, tol=max(limits.tol, CALIBRATION_TOL), report=None)
    small = task.rows.shape[1] <= FLOAT64_BLOCK_ROWS or len(task.rows) > 1
    scores, solved = (_scores_in_a_batch if small else _scores_near_the_margin)(
        soft, whole, fold_bounds(soft, folds.held_out(task)), gram, limits
    )
    cut_short = not solved and (limits.reached(0) is not None or limits.max_iter < np.inf)
    return sigmoids_of(scores, task, folds), cut_short


def sigmoids_of(scores: Floats, task: Task, folds: Folds) -> Floats:
    """(slope, offset) for each task, from each fold's decision values at the rows it held out."""
    present = task.weights > 0
    # Platt's targets: a class of m observations is right (m + 1) / (m + 2) of the time.
    counts, positive = folds.observations[task.rows] * present, task.targets > 0
    doubts = [
        1 / (2 + (counts * side).sum(axis=1, keepdims=True)) for side in (positive, ~positive)
    ]
    targets = np.where(positive, 1 - doubts[0], doubts[1])
    return fit_sigmoids(scores, targets, folds.weights[task.rows] * present * folds.held_out(task))


def fold_bounds(task: Task, held_out: Mask) -> Floats:
    """The tasks' weights, with an axis of folds in front. A class's only row stays in."""
    bounds = task.weights * ~held_out
    signed = bounds * task.targets
    both = (signed > 0).any(axis=2) & (signed < 0).any(axis=2)
    return np.where(both[:, :, None], bounds, task.weights)


def _solved(task: Task, start: Start, gram: Gram, block: Gram, limits: Limits) -> Estimate:
    """The soft margin whose bounds are the task's weights."""
    solve = fold_solver(task, gram, block, limits.memory)
    return solve(SoftMargin(1.0).problem(task), limits=limits, start=start)


def _scores_in_a_batch(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> tuple[Floats, bool]:
    """Each fold's decision values, starting from the whole solution, and if all were solved."""
    rows, signs, beta = (np.tile(a, (FOLDS, 1)) for a in (task.rows, task.targets, whole.beta))
    found = _solved(Task(rows, signs, bounds.reshape(rows.shape)), Start(beta), gram, gram, limits)
    return (found.values + found.bias[:, None]).reshape(bounds.shape), bool(found.converged.all())


def _scores_near_the_margin(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> tuple[Floats, bool]:
    """The same for one large task. The values are right for the rows that each fold holds out.

    A fold is solved on the support vectors and as many again of the rows nearest the margin: the
    rest would hardly ever become support vectors.
    """
    beta, values = whole.beta, whole.values
    margins = np.where(beta == 0, task.targets * (values + whole.bias), -np.inf)[0]
    # Any row on the margin counts too: it may be a copy that must take a support vector's place.
    count = min(len(margins), 2 * int(np.count_nonzero(margins <= 1 + limits.tol)) + 100)
    near = np.sort(margins.argpartition(count - 1)[:count])
    rows, signs, beta, near_values = (a.take(near, axis=1) for a in (*task[:2], beta, values))
    fast, scores = stored(gram, rows[0], limits.memory), np.tile(values, (FOLDS, 1))
    folds = (Task(rows, signs, left) for left in bounds.take(near, axis=2))
    found = [_solved(fold, Start(beta, near_values), gram, fast, limits) for fold in folds]
    scores[:, near] = np.vstack([fold.values for fold in found])
    if count < len(margins):
        changes = np.vstack([fold.beta - beta for fold in found])
        far, moved = np.delete(np.arange(len(margins)), near), changes.any(axis=0)
        fast = gram.at(Precision.FLOAT32)
        scores[:, far] += fast.accumulate(task.rows[0, far], rows[0, moved], changes[:, moved])
    scores += np.vstack([fold.bias for fold in found])
    return scores[:, None], all(fold.converged[0] for fold in found)


@inner
def _derivatives(
    x: Floats, targets: Floats, weights: Floats, slope: float, offset: float
) -> tuple[float, float, float, float, float]:
    """The cross-entropy's gradient in (slope, offset), then the three entries of its Hessian."""
    g0 = g1 = h00 = h01 = h11 = 0.0
    for i in range(len(x)):
        p = 1 / (1 + math.exp(-slope * x[i] - offset))
        error, curve = weights[i] * (p - targets[i]), weights[i] * p * (1 - p)
        g0, g1 = g0 + error * x[i], g1 + error
        h00, h01, h11 = h00 + curve * x[i] * x[i], h01 + curve * x[i], h11 + curve
    return g0, g1, h00 + 1e-14, h01, h11 + 1e-14


@inner
def _newton(x: Floats, targets: Floats, weights: Floats, offset: float) -> tuple[float, float]:
    slope, d0, d1, descent = 0.0, 0.0, 0.0, 0.0
    for _ in range(300):
        g0, g1, h00, h01, h11 = _derivatives(x, targets, weights, slope + d0, offset + d1)
        if g0 * d0 + g1 * d1 > -0.1 * descent:  # well past the lowest point along the step
            d0, d1, descent = d0 / 2, d1 / 2, descent / 2
            continue
        slope, offset, determinant = slope + d0, offset + d1, h00 * h11 - h01 * h01
        d0, d1 = (g1 * h01 - g0 * h11) / determinant, (g0 * h01 - g1 * h00) / determinant
        descent = g0 * d0 + g1 * d1
        if not descent < -1e-20:
            break
    return slope, offset


@inner
def _fit(x: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """The scores and weights are normalised in place."""
    total = mean = prior = spread = trend = 0.0
    for i in range(len(x)):
        total += weights[i]
    for i in range(len(x)):
        weights[i] /= total
        mean, prior = mean + weights[i] * x[i], prior + weights[i] * targets[i]
    for i in range(len(x)):
        x[i] -= mean
        spread, trend = spread + weights[i] * x[i] * x[i], trend + weights[i] * x[i] * targets[i]
    spread, prior = math.sqrt(spread), min(max(prior, 1e-15), 1 - 1e-15)
    offset = math.log(prior / (1 - prior))
    # The slope is never negative: scores that look reversed in a few folds are only noise.
    if not (spread > 1e-9 * abs(mean) and trend > 0):
        return 1e-9, offset
    for i in range(len(x)):
        x[i] /= spread
    slope, offset = _newton(x, targets, weights, offset)
    return slope / spread, offset - slope * mean / spread


@jit
def _fit_each(scores: Floats, targets: Floats, weights: Floats, work: Floats, out: Floats) -> None:
    for k in range(len(out)):
        n = 0
        for fold in range(len(scores)):
            for i in range(targets.shape[1]):
                work[0, n], work[1, n] = scores[fold, k, i], targets[k, i]
                work[2, n] = weights[fold, k, i]
                n += weights[fold, k, i] > 0
        out[k, 0], out[k, 1] = _fit(work[0, :n], work[1, :n], work[2, :n])


def fit_sigmoids(scores: Floats, targets: Floats, weights: Floats) -> Floats:
    """(slope, offset) for each row of `targets`. The others have an axis of folds in front."""
    work, out = np.empty((3, len(scores) * targets.shape[1])), np.empty((len(targets), 2))
    _fit_each(np.ascontiguousarray(scores), targets, np.ascontiguousarray(weights), work, out)
    return out
