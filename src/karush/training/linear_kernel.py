"""A head start for the kernel solver when the kernel is linear.

The linear solvers find the same optimum, with a free intercept, in far less time on all but small
problems. The kernel solver then judges their multipliers by its own rules, and goes on if need be.
"""

import math
from dataclasses import replace

import numpy as np

from karush.gram import Gram
from karush.gram.linear import LinearGram
from karush.gram.rows import gathered
from karush.runtime import threads
from karush.solvers.limits import Limits
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.problem import Goal
from karush.solvers.linear.solve import solve
from karush.solvers.search import Start
from karush.training.formulations import EpsilonTube, Formulation, SoftMargin, Task
from karush.training.linear import LinearTask

#: With fewer rows, the kernel solver is as quick.
_FEWEST_ROWS = 1000
#: Iterations after which the kernel solver takes over regardless.
_MOST_ITERATIONS = 1000


def linear_start(
    formulation: Formulation, task: Task, gram: Gram, limits: Limits, given: Start | None
) -> tuple[Start | None, int]:
    """A start at or near the optimum and the iterations it took, or None if that would not pay.

    A `max_iter` counts the kernel solver's steps, so it keeps the problem with that solver.
    """
    if not (
        isinstance(gram, LinearGram)
        and isinstance(formulation, SoftMargin | EpsilonTube)
        and math.isfinite(formulation.C)
        and math.isinf(limits.max_iter)
        and len(task.rows) >= _FEWEST_ROWS
    ):
        return None, 0
    costs, regression = formulation.C * task.weights, isinstance(formulation, EpsilonTube)
    if isinstance(formulation, EpsilonTube):
        linear = LinearTask(
            task.targets - np.median(task.targets), costs, None, formulation.epsilon
        )
    else:
        linear = LinearTask((task.targets > 0).astype(np.intp), costs, np.ones(2))
    linear = replace(linear, intercept_scaling=math.inf)
    design = linear.design(gathered(gram.sources, task.rows), gram.layout.n_columns)
    problem = linear.problem(design, slice(1))
    budget = Budget(replace(limits, max_iter=_MOST_ITERATIONS))
    # The kernel solver's violation adds the worst breach on either side.
    goal = Goal(0.5 * limits.tol, 0.4 * limits.tol, tied=True)
    with threads.serial_blas(), np.errstate(all="ignore"):
        verdict = solve(problem, goal, budget)
    beta = costs * verdict.point.shares[:, 0]
    if not (verdict.dual[0] > 0 and np.isfinite(beta).all()):
        return None, budget.iterations
    if regression:
        beta = np.concatenate([np.maximum(beta, 0), np.minimum(beta, 0)])
    return Start(beta), budget.iterations
