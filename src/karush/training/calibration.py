"""A cross-validated sigmoid for each pair of classes, which turns its values into chances."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.dual.search import Start
from karush.dual.solution import Estimate, Solution
from karush.dual.solve import estimate
from karush.dual.stack import estimate_stack
from karush.gram import Gram
from karush.gram.remote import RemoteMatrix
from karush.gram.stored import EXACT_ROWS, StoredGram, stored
from karush.limits import Limits
from karush.runtime.arrays import Floats, Indices, Mask
from karush.training.formulations import Task, class_problem
from karush.training.sigmoid import fit_sigmoids
from karush.training.trainer import Trainer

FOLDS = 5
#: The sigmoid averages over many decision values, so the folds need few digits.
_FOLD_TOL = 5e-2


class Folds(NamedTuple):
    """How the training rows are split for calibration. Each array has an item for each row."""

    #: The fold that holds the row out.
    numbers: Indices
    #: Its sample weight. Class weights move the boundary, but change no class's real share.
    weights: Floats
    #: Whether it is the first of its copies in its class.
    distinct: Mask

    @classmethod
    def deal(cls, X: Any, codes: Indices, weights: Floats, seed: int) -> "Folds":
        """Deal each class's distinct rows into folds like cards.

        Copies of a row stay together, as does a row's whole weight. A fold would otherwise be
        scored on rows that it was trained on, and the probabilities would be overconfident.
        """
        (rows,) = weights.nonzero()
        copies = _copies(fold_order(X, seed)[rows])
        firsts = np.unique(copies * (codes.max() + 1) + codes[rows], return_index=True)[1]
        # Copies that differ in class are dealt with the first of their classes.
        dealt_as = np.full(copies.max() + 1, codes.max())
        np.minimum.at(dealt_as, copies, codes[rows])
        numbers, distinct = np.zeros(len(codes), np.intp), np.zeros(len(codes), bool)
        numbers[rows] = dealt_as.argsort(kind="stable").argsort()[copies] % FOLDS
        distinct[rows[firsts]] = True
        return cls(numbers, weights, distinct)


def _copies(keys: Floats) -> Indices:
    """Number the keys in rising order, giving one number to those equal but for rounding."""
    order, numbers = keys.argsort(), np.zeros(len(keys), np.intp)
    rounding = 1e-11 * np.median(np.abs(keys - np.median(keys)))
    numbers[order[1:]] = np.cumsum(np.diff(keys[order]) > rounding)
    return numbers


def fold_order(X: Any, seed: int) -> Floats:
    """A seeded order that depends on a row's content and not its place: copies come together."""
    if isinstance(X, RemoteMatrix):
        return np.concatenate(X.run(partial(fold_order, seed=seed), X.shards))
    random = np.random.default_rng(seed)
    if not sp.issparse(X):
        X = X.to_numpy() if hasattr(X, "iloc") else X
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2:
            return np.einsum("ij,j->i", X, random.normal(size=X.shape[1]))
        import joblib  # slow to import

        contents, places = np.unique([joblib.hash(row) for row in X], return_inverse=True)
        return random.random(len(contents))[places]
    if X.shape[1] > max(X.nnz, 2**20):  # nothing is allocated by the number of columns
        kept, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], len(kept) + 1))
    return X @ random.normal(size=X.shape[1])


def calibrate(
    trainer: Trainer, task: Task, solution: Solution, folds: Folds
) -> tuple[Floats, bool]:
    """The (slope, offset) of a solved pair's sigmoid, or of each in a stack that has weights.

    With it comes whether a limit cut the folds short.
    """
    (problem, beta, values, *_), (scale, bias, _) = solution.iterate, solution.published
    scale, present = np.asarray(scale)[..., None], task.weights > 0
    whole = Estimate(scale * beta, scale * values, bias, True)
    # Every classifier is a soft-margin one for some C, whose folds are always feasible.
    soft = task._replace(weights=scale * (problem.upper - problem.lower) * present)
    limits = replace(trainer.limits, tol=max(trainer.limits.tol, _FOLD_TOL), report=None)
    held_out = np.equal.outer(np.arange(FOLDS), folds.numbers[task.rows])
    small = task.rows.shape[-1] <= EXACT_ROWS or task.rows.ndim > 1
    scores, solved = (_scores_in_a_stack if small else _scores_near_the_margin)(
        soft, whole, _fold_bounds(soft, held_out), trainer.gram, limits
    )
    # Platt's targets: a class of m distinct rows is right (m + 1) / (m + 2) of the time.
    distinct, positive = folds.distinct[task.rows] & present, task.targets > 0
    doubts = [
        1 / (2 + (distinct & side).sum(axis=-1, keepdims=True)) for side in (positive, ~positive)
    ]
    targets = np.where(positive, 1 - doubts[0], doubts[1])
    sigmoids = fit_sigmoids(scores, targets, folds.weights[task.rows] * present * held_out)
    return sigmoids, not solved and (limits.reached(0) is not None or limits.max_iter < np.inf)


def _fold_bounds(task: Task, held_out: Mask) -> Floats:
    """The task's weights in each fold. A class's only row stays in."""
    bounds = task.weights * ~held_out
    signed = bounds * task.targets
    both = (signed > 0).any(axis=-1) & (signed < 0).any(axis=-1)
    return np.where(both[..., None], bounds, task.weights)


def _scores_in_a_stack(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> tuple[Floats, bool]:
    """Each fold's decision values, starting from the whole solution, and if all were solved."""
    block = gram if isinstance(gram, StoredGram) else StoredGram(gram, task.rows)
    rows, signs, beta = (np.tile(a, (FOLDS, 1)) for a in (task.rows, task.targets, whole.beta))
    problem = class_problem(Task(rows, signs, bounds.reshape(rows.shape)))
    found = estimate_stack(problem, block, limits, Start(beta))
    return (found.values + found.bias[:, None]).reshape(bounds.shape), bool(found.converged.all())


def _scores_near_the_margin(
    task: Task, whole: Estimate, bounds: Floats, gram: Gram, limits: Limits
) -> tuple[Floats, bool]:
    """Each fold's decision values, which are right for the rows that it holds out.

    A fold is solved on the support vectors and as many again of the rows nearest the margin: the
    rest would hardly ever become support vectors.
    """
    beta, values = whole.beta, whole.values
    margins = np.where(beta == 0, task.targets * (values + whole.bias), -np.inf)
    count = min(len(beta), 2 * int(np.count_nonzero(beta)) + 100)
    near = np.sort(margins.argpartition(count - 1)[:count])
    rows, signs, start = task.rows[near], task.targets[near], Start(beta[near], values[near])
    rough, scores = stored(gram, rows, limits.memory), np.tile(values, (FOLDS, 1))
    problems = (class_problem(Task(rows, signs, left)) for left in bounds[:, near])
    found = [estimate(problem, gram, limits, start, rough) for problem in problems]
    scores[:, near] = [fold.values for fold in found]
    if count < len(beta):
        changes = np.array([fold.beta - beta[near] for fold in found])
        far, moved = np.delete(np.arange(len(beta)), near), changes.any(axis=0)
        scores[:, far] += gram.rough.accumulate(task.rows[far], rows[moved], changes[:, moved])
    scores += np.array([[fold.bias] for fold in found])
    return scores, all(fold.converged for fold in found)
