"""Solves the validation folds of kernel searches and of calibration.

A fold's functions are scored and then thrown away, so they need no certificate, and few digits.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from karush.costs import ONE_BLOCK_ROWS
from karush.dual.batch import estimate_batch
from karush.dual.path import solve_paths
from karush.dual.solution import Estimate, Start
from karush.dual.solve import estimate
from karush.gram import Gram, Precision, screening
from karush.gram.shared import SharedMatrix
from karush.gram.stored import StoredGram, stored
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Mask
from karush.tolerances import FLOAT32_RANGE, FOLD_NOISE
from karush.training.formulations import Penalised
from karush.training.tasks import Task
from karush.training.warm import along_path


class Along(NamedTuple):
    """Solutions, by C and then by task."""

    coefficients: Floats
    bias: Floats
    converged: Mask
    #: Whether the shared matrix's values are fine enough for the solution.
    resolved: Mask


def fold_solver(task: Task, gram: Gram, block: Gram, memory: float) -> Callable[..., Estimate]:
    """The function that solves a problem of this batch of tasks, given `limits` and a `start`.

    `block` is the quickest form of the matrix that the caller has, which other folds may share. For
    several tasks it must cover all their rows.
    """
    if len(task.rows) > 1:
        return partial(estimate_batch, gram=StoredGram.of(block, task.rows[0]))
    if task.rows.size <= ONE_BLOCK_ROWS:
        block = stored(block, task.rows[0], memory)
    return partial(estimate, gram=gram, fast=block.at(Precision.FLOAT32))


def solve_along_path(
    task: Task,
    formulations: Sequence[Penalised],
    first: Callable[[DualProblem], Start],
    gram: Gram,
    matrix: SharedMatrix | None,
    limits: Limits,
) -> Along:
    """Solve a batch of tasks for each formulation, in order of rising C. The limits are for each.

    Without a shared matrix there must be one task.
    """
    problem = formulations[0].problem(task)
    start, shape = first(problem), (len(formulations), len(task.rows))
    found = Along(
        np.empty(shape + task.rows.shape[1:]), np.empty(shape), *np.ones((2, *shape), bool)
    )

    def by_whole_solver(k: int, costs: range, start: Start, steps: int = 0) -> None:
        """For one task. So many steps have been taken at the first of these values of C."""
        own = Task._make(array[k : k + 1] for array in task)
        solve, fit = fold_solver(own, gram, gram, limits.memory), None
        for c in costs:
            problem = formulations[c].problem(own)
            if fit:
                growth = formulations[c].bound / formulations[c - 1].bound
                start, steps = along_path(fit, problem, growth), 0
            left = replace(limits, max_iter=max(0, limits.max_iter - steps)).from_now()
            fit = solve(problem, limits=left, start=start)
            found.coefficients[c, k] = problem.coefficients(fit.beta)[0]
            found.bias[c, k], found.converged[c, k] = fit.bias[0], fit.converged[0]
            found.resolved[c, k] = False

    if matrix is None:
        by_whole_solver(0, range(len(formulations)), start)
        return found
    unit = replace(formulations[0], C=1.0).problem(task)._replace(rows=matrix.places[task.rows])
    bounds = np.array([formulation.bound for formulation in formulations], float)
    beta = None if start.beta is None else problem.feasible(start.beta)
    paths = solve_paths(unit, matrix.kernel, bounds, beta, limits)
    paths.beta.reshape(*shape, -1, task.rows.shape[1]).sum(axis=2, out=found.coefficients)
    found.bias[:] = paths.bias
    sizes = screening.size(found.coefficients * gram.magnitudes[task.rows])
    harmless = FOLD_NOISE * limits.tol * problem.fold_unit
    noisy = ~(sizes * matrix.rounding[task.rows].mean(axis=1) <= harmless)
    noisy |= (sizes > 0) & (sizes < 1 / FLOAT32_RANGE)  # such coefficients would underflow
    numbers = np.arange(len(bounds))[:, None]
    for c, k in np.argwhere(noisy & (numbers < paths.solved)).tolist():
        by_whole_solver(k, range(c, c + 1), Start(np.nan_to_num(paths.beta[c, k : k + 1])))
    for c, k in np.argwhere(numbers == paths.solved).tolist():
        reached = Start(np.nan_to_num(paths.beta[c, k : k + 1]))
        by_whole_solver(k, range(c, len(bounds)), reached, paths.steps[k])
    return found
