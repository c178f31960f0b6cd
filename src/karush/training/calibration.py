"""Class probabilities: a cross-validated sigmoid for each pair, and their coupling."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices
from karush.solvers.solve import Solution
from karush.training.formulations import SoftMargin, Task
from karush.training.machine import Trainer

_FOLDS = 5
#: The sigmoid averages over many decision values, so the folds need few digits.
_FOLD_TOL = 2e-2
#: No pair is ever quite certain, which keeps the coupling regular and the log loss finite.
_LEAST = 1e-7


def fold_order(X: Any, seed: int) -> Floats:
    """Seeded keys by which rows are dealt into folds.

    They depend on a row's content and not on its place, so copies of a row come together.
    """
    random = np.random.default_rng(seed)
    if isinstance(X, list) or X.dtype.kind not in "biuf" or X.ndim != 2:
        return random.random(len(X))
    if not sp.issparse(X):
        return np.einsum("ij,j->i", X, random.normal(size=X.shape[1]))
    if X.shape[1] > max(X.nnz, 2**20):  # nothing is allocated by the number of columns
        kept, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], len(kept) + 1))
    return X @ random.normal(size=X.shape[1])


def _held_out(signs: Floats, copies: Floats, keys: Floats) -> Floats:
    """How many copies of each row each fold holds out, when each class is dealt like cards."""
    order = np.lexsort((keys, signs))
    stop = np.empty(len(order))
    stop[order] = np.cumsum(copies[order])
    folds = np.arange(_FOLDS)[:, None]
    return np.ceil((stop - folds) / _FOLDS) - np.ceil((stop - copies - folds) / _FOLDS)


def calibrate(
    trainer: Trainer, task: Task, solution: Solution, weights: Floats, keys: Floats
) -> tuple[float, float]:
    """The sigmoid for one solved pair, given its rows' sample weights and `fold_order`.

    A whole-number weight is that many copies, which go to different folds as real copies would.
    """
    scale, bias = trainer.formulation.scale_and_bias(task, solution)
    # Every classifier is a soft-margin one for some C, whose folds are always feasible.
    bounds = trainer.formulation.problem(task)
    importance, task = task.weights, task._replace(weights=scale * (bounds.upper - bounds.lower))
    start = replace(solution, beta=scale * solution.beta, values=scale * solution.values)
    limits = replace(trainer.limits, tol=max(trainer.limits.tol, _FOLD_TOL), report=None)
    trainer = replace(trainer, formulation=SoftMargin(1.0), limits=limits)
    signs = task.targets
    copies = weights if (weights == np.round(weights)).all() else np.ones(len(weights))
    shares = _held_out(signs, copies, keys) / copies

    def decisions(held: Floats) -> Floats:
        left = task.weights * (1 - held)
        if not (left[signs > 0].any() and left[signs < 0].any()):
            return start.values + bias  # a class's only row cannot be held out
        fold = trainer.solve(task._replace(weights=left), start, certified=False)
        return fold.values + fold.measurement.multipliers[0]

    scores = np.stack([decisions(held) for held in shares])
    folds, rows = np.nonzero(shares)
    # Platt's targets: a class of m copies is taken to be right (m + 1) / (m + 2) of the time.
    doubt = 1 / (np.where(signs > 0, copies[signs > 0].sum(), copies[signs < 0].sum()) + 2)
    targets = np.where(signs > 0, 1 - doubt, doubt)
    return fit_sigmoid(scores[folds, rows], targets[rows], importance[rows] * shares[folds, rows])


def _expit(z: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def fit_sigmoid(scores: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """The (slope, offset) of least weighted cross-entropy, by Newton's method.

    The slope is never negative: scores that look reversed in a few folds are only noise.
    """
    weights = weights / weights.sum()
    mean, prior = (weights * scores).sum(), (weights * targets).sum()
    spread = np.sqrt((weights * (scores - mean) ** 2).sum())
    line = np.array([0.0, np.log(prior / (1 - prior))])
    if not (spread > 1e-9 * abs(mean) and (weights * (scores - mean) * targets).sum() > 0):
        return 1e-9, float(line[1])
    design = np.stack([(scores - mean) / spread, np.ones(len(scores))])

    def loss(z: Floats) -> float:
        return (weights * (np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))) - targets * z)).sum()

    z = line[1] * design[1]
    best = loss(z)
    for _ in range(100):
        p = _expit(z)
        gradient = np.einsum("ij,j->i", design, weights * (p - targets))
        hessian = np.einsum("ij,kj->ik", design * (weights * p * (1 - p)), design)
        step = np.linalg.solve(hessian + 1e-14 * np.eye(2), gradient)
        change = step[0] * design[0] + step[1]
        while (trial := loss(z - change)) > best + 1e-15:
            step, change = step / 2, change / 2
        line, z, best = line - step, z - change, trial
        if step @ gradient < 1e-14:
            break
    return float(line[0] / spread), float(line[1] - line[0] * mean / spread)


def couple(decisions: Floats, sigmoids: Floats, pairs: Indices, n_classes: int) -> Floats:
    """Class probabilities, a row each, from decision values with a row for each pair.

    With r[i, j] the probability of i against j, p minimises Σ (r[j, i]·p[i] − r[i, j]·p[j])²
    and sums to one (Wu, Lin and Weng, 2004). A class in no pair gets none.
    """
    wins = _expit(sigmoids[:, :1] * decisions + sigmoids[:, 1:]).clip(_LEAST, 1 - _LEAST).T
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
    p = np.linalg.solve(system, np.ones((len(wins), k, 1)))[:, :, 0].clip(_LEAST**2)
    probabilities[:, present] = p / p.sum(axis=1, keepdims=True)
    return probabilities
