"""A cross-validated sigmoid for each pair of classes, which turns its values into chances."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.gram import Gram
from karush.gram.remote import RemoteMatrix
from karush.gram.stored import EXACT_ROWS, StoredGram, stored
from karush.runtime.arrays import Floats, Indices
from karush.solvers.limits import Limits
from karush.solvers.search import Start
from karush.solvers.solution import Estimate, Solution
from karush.solvers.solve import estimate
from karush.solvers.stack import estimate_stack
from karush.training.formulations import Task, class_problem
from karush.training.sigmoid import fit_sigmoids
from karush.training.trainer import Trainer

_FOLDS = 5
#: The sigmoid averages over many decision values, so the folds need few digits.
_FOLD_TOL = 5e-2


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


def calibrate(trainer: Trainer, task: Task, solution: Solution, folds: Folds) -> Floats:
    """The (slope, offset) of a solved pair's sigmoid, or of each in a stack that has weights."""
    scale, bias = trainer.formulation.scale_and_bias(task, solution)
    scale, problem = np.asarray(scale)[..., None], solution.problem
    whole = Estimate(scale * solution.beta, scale * solution.values, bias, True)
    # Every classifier is a soft-margin one for some C, whose folds are always feasible.
    soft = task._replace(weights=scale * (problem.upper - problem.lower) * (task.weights > 0))
    limits = replace(trainer.limits, tol=max(trainer.limits.tol, _FOLD_TOL), report=None)
    held_out, gram = folds.held_out[:, task.rows], trainer.gram
    bounds = _fold_bounds(soft, held_out)
    small = task.rows.shape[-1] <= EXACT_ROWS or task.rows.ndim > 1
    scores = (_scores_in_a_stack if small else _scores_near_the_margin)(
        soft, whole, bounds, gram, limits
    )
    # Platt's targets: a class of m copies is taken to be right (m + 1) / (m + 2) of the time.
    copies, positive = folds.copies[task.rows] * (task.weights > 0), task.targets > 0
    doubts = [
        1 / (2 + (copies * side).sum(axis=-1, keepdims=True)) for side in (positive, ~positive)
    ]
    targets = np.where(positive, 1 - doubts[0], doubts[1])
    return fit_sigmoids(scores, targets, task.weights * held_out)


def _fold_bounds(task: Task, held_out: Floats) -> Floats:
    """The task's weights in each fold. A class's only row stays in."""
    bounds = task.weights * (1 - held_out)
    signed = bounds * task.targets
    both = (signed > 0).any(axis=-1) & (signed < 0).any(axis=-1)
    return np.where(both[..., None], bounds, task.weights)


def _scores_in_a_stack(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> Floats:
    """Each fold's decision values, starting from the whole solution."""
    block = gram if isinstance(gram, StoredGram) else StoredGram(gram, task.rows)
    rows, signs, beta = (np.tile(a, (_FOLDS, 1)) for a in (task.rows, task.targets, whole.beta))
    problem = class_problem(Task(rows, signs, bounds.reshape(rows.shape)))
    found = estimate_stack(problem, block, limits, Start(beta))
    return (found.values + found.bias[:, None]).reshape(bounds.shape)


def _scores_near_the_margin(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> Floats:
    """Each fold's decision values, which are right for the rows that it holds out.

    A fold is solved on the support vectors and as many again of the rows nearest the margin: the
    rest would hardly ever become support vectors.
    """
    beta, values = whole.beta, whole.values
    margins = np.where(beta == 0, task.targets * (values + whole.bias), -np.inf)
    count = min(len(beta), 2 * int(np.count_nonzero(beta)) + 100)
    near = np.sort(margins.argpartition(count - 1)[:count])
    rows, signs, start = task.rows[near], task.targets[near], Start(beta[near], values[near])
    rough, scores = stored(gram, rows, limits.memory), np.tile(values, (_FOLDS, 1))
    problems = (class_problem(Task(rows, signs, left)) for left in bounds[:, near])
    found = [estimate(problem, gram, limits, start, rough) for problem in problems]
    scores[:, near] = [fold.values for fold in found]
    if count < len(beta):
        changes = np.array([fold.beta - beta[near] for fold in found])
        far, moved = np.delete(np.arange(len(beta)), near), changes.any(axis=0)
        scores[:, far] += gram.rough.accumulate(task.rows[far], rows[moved], changes[:, moved])
    return scores + np.array([[fold.bias] for fold in found])
