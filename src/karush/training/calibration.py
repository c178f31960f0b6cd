"""Class probabilities: a cross-validated sigmoid for each pair, and their coupling."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.gram.remote import RemoteMatrix
from karush.gram.stored import stored
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.solvers.search import Start
from karush.solvers.solve import Estimate, Solution, estimate
from karush.training.formulations import Task, class_problem
from karush.training.machine import Trainer

_FOLDS = 5
#: The sigmoid averages over many decision values, so the folds need few digits.
_FOLD_TOL = 5e-2
#: No pair is ever quite certain, which keeps the coupling regular and the log loss finite.
LEAST_PROBABILITY = 1e-7


class Folds(NamedTuple):
    """For each row: how many copies it stands for, and the share that each fold holds out."""

    copies: Floats
    held_out: Floats

    @classmethod
    def deal(cls, X: Any, codes: Indices, weights: Floats, seed: int) -> "Folds":
        """Deal each class into folds like cards.

        Whole-number weights are copies, which go to different folds just as real copies do.
        """
        copies = weights if (weights == np.round(weights)).all() else np.sign(weights)
        order, stop = np.lexsort((fold_order(X, seed), codes)), np.empty(len(codes))
        stop[order] = np.cumsum(copies[order])
        after = stop - np.arange(_FOLDS)[:, None]
        held = np.ceil(after / _FOLDS) - np.ceil((after - copies) / _FOLDS)
        return cls(copies, held / np.maximum(copies, 1))


def fold_order(X: Any, seed: int) -> Floats:
    """A seeded order that depends on a row's content and not its place: copies come together."""
    if isinstance(X, RemoteMatrix):
        return np.concatenate(X.run(partial(fold_order, seed=seed), X.shards))
    random = np.random.default_rng(seed)
    if not sp.issparse(X):
        if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2):
            return random.random(len(X))
        return np.einsum("ij,j->i", X, random.normal(size=X.shape[1]))
    if X.shape[1] > max(X.nnz, 2**20):  # nothing is allocated by the number of columns
        kept, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], len(kept) + 1))
    return X @ random.normal(size=X.shape[1])


def calibrate(
    trainer: Trainer, task: Task, solution: Solution, folds: Folds
) -> tuple[float, float]:
    """The sigmoid for one solved pair."""
    signs, copies, held_out = task.targets, folds.copies[task.rows], folds.held_out[:, task.rows]
    scores = _fold_decisions(trainer, task, solution, held_out)
    # Platt's targets: a class of m copies is taken to be right (m + 1) / (m + 2) of the time.
    positive = copies[signs > 0].sum()
    targets = np.where(signs > 0, 1 - 1 / (positive + 2), 1 / (copies.sum() - positive + 2))
    fold, row = held_out.nonzero()
    return fit_sigmoid(scores[fold, row], targets[row], task.weights[row] * held_out[fold, row])


def _fold_decisions(trainer: Trainer, task: Task, solution: Solution, held_out: Floats) -> Floats:
    """Each fold's decision values, which are right for the rows that it holds out.

    A fold starts from the whole solution. It is solved on the support vectors and as many again
    of the rows nearest the margin: the rest would hardly ever become support vectors.
    """
    scale, bias = trainer.formulation.scale_and_bias(task, solution)
    beta, values = scale * solution.beta, scale * solution.values
    # Every classifier is a soft-margin one for some C, whose folds are always feasible.
    whole = trainer.formulation.problem(task)
    bounds = scale * (whole.upper - whole.lower)
    margins = np.where(beta == 0, task.targets * (values + bias), -np.inf)
    count = min(len(beta), 2 * int(np.count_nonzero(beta)) + 100)
    near = np.sort(margins.argpartition(count - 1)[:count])
    rows, signs, start = (
        task.rows[near],
        task.targets[near],
        Estimate(beta[near], values[near], bias, True),
    )
    limits = replace(trainer.limits, tol=max(trainer.limits.tol, _FOLD_TOL), report=None)
    rough, scores = stored(trainer.gram, rows, limits.memory), np.tile(values, (_FOLDS, 1))
    changes = np.zeros((_FOLDS, count))
    for fold, left in enumerate(bounds[near] * (1 - held_out[:, near])):
        found = start
        if left[signs > 0].any() and left[signs < 0].any():  # else a class's only row stays in
            problem = class_problem(Task(rows, signs, left))
            found = estimate(problem, trainer.gram, limits, Start(*start[:2]), rough)
        scores[fold, near], changes[fold] = found.values, found.beta - start.beta
        scores[fold] += found.bias
    if count < len(beta):
        far, moved = np.delete(np.arange(len(beta)), near), changes.any(axis=0)
        scores[:, far] += trainer.gram.rough.accumulate(
            task.rows[far], rows[moved], changes[:, moved]
        )
    return scores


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


@jit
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


def fit_sigmoid(scores: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """The (slope, offset) of least weighted cross-entropy.

    The slope is never negative: scores that look reversed in a few folds are only noise.
    """
    weights = weights / weights.sum()
    mean, prior = (weights * scores).sum(), (weights * targets).sum().clip(1e-15, 1 - 1e-15)
    centred, offset = scores - mean, math.log(prior / (1 - prior))
    spread = math.sqrt((weights * centred * centred).sum())
    if not (spread > 1e-9 * abs(mean) and (weights * centred * targets).sum() > 0):
        return 1e-9, offset
    slope, offset = _newton(centred / spread, targets, weights, offset)
    return slope / spread, float(offset - slope * mean / spread)


def couple(decisions: Floats, sigmoids: Floats, pairs: Indices, n_classes: int) -> Floats:
    """Class probabilities, a row each, from decision values with a row for each pair.

    With r[i, j] the probability of i against j, p minimises Σ (r[j, i]·p[i] − r[i, j]·p[j])²
    and sums to one (Wu, Lin and Weng, 2004). A class in no pair gets none.
    """
    odds = sigmoids[:, :1] * decisions + sigmoids[:, 1:]
    wins = (0.5 + 0.5 * np.tanh(0.5 * odds)).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY).T
    probabilities = np.zeros((len(wins), n_classes))
    present, places = np.unique(pairs, return_inverse=True)
    (first, second), k = places.reshape(-1, 2).T, len(present)
    if k == 2:
        probabilities[:, pairs[0]] = np.hstack([wins, 1 - wins])
        return probabilities
    r = np.zeros((len(wins), k, k))
    r[:, first, second], r[:, second, first] = wins, 1 - wins
    # Adding a matrix of ones leaves the minimiser as it is, and makes the system regular.
    system = 1 - r * r.transpose(0, 2, 1)
    system[:, np.arange(k), np.arange(k)] += np.square(r).sum(axis=1)
    p = np.linalg.solve(system, np.ones((len(wins), k, 1)))[:, :, 0].clip(LEAST_PROBABILITY**2)
    probabilities[:, present] = p / p.sum(axis=1, keepdims=True)
    return probabilities
