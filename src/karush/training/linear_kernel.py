"""A head start for the kernel solver when the kernel is linear.

The linear solvers find the same optimum, with a free intercept, in far less time on all but small
problems. The kernel solver then judges their multipliers by its own rules, and goes on if need be.
"""

import math
from dataclasses import replace

import numpy as np

from karush.data.rows import Layout, gathered
from karush.dual.search import Start
from karush.gram import Gram
from karush.gram.linear import LinearGram
from karush.limits import Limits
from karush.linear.budget import Budget
from karush.linear.losses import feasible
from karush.linear.problem import Goal, LinearProblem, Point
from karush.linear.solve import solve
from karush.linear.task import LinearTask
from karush.runtime import threads
from karush.training.formulations import EpsilonTube, Formulation, SoftMargin, Task

#: Iterations after which the kernel solver takes over regardless.
_MOST_ITERATIONS = 1000


def _pays(n_rows: int, layout: Layout) -> bool:
    """The kernel solver is as quick, unless the data are tall, or as wide and sparse as text."""
    if layout.sparse and layout.n_columns > 2000:
        return n_rows >= 1000
    return n_rows >= max(2000, (50 if layout.sparse else 10) * layout.n_columns)


def _resumed(problem: LinearProblem, given: Start | None) -> Point | None:
    """The kernel solver's starting point, with the weights and intercept that go with it."""
    if given is None or given.beta is None or not given.beta.any():
        return None
    loss, design = problem.loss, problem.design
    beta = given.beta.reshape(-1, design.n_rows).sum(axis=0)[:, None]
    shares = feasible(loss, beta / np.where(loss.costs > 0, loss.costs, np.inf))
    verdict = problem.judge(Point(design.zeros(1), shares), tied=True)
    asked = loss.targets - verdict.values - loss.epsilon * np.sign(shares)
    free = (shares != 0) & (np.abs(shares) < 1)
    verdict.point.weights[-1] = np.median(asked[free] if free.any() else asked) / design.constant
    return verdict.point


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
        and _pays(len(task.rows), gram.layout)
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
    goal = Goal(0.5 * limits.tol, 0.4 * limits.tol)
    with threads.serial_blas(), np.errstate(all="ignore"):
        verdict = solve(problem, _resumed(problem, given), goal, budget)
    beta = costs * verdict.point.shares[:, 0]
    if not (verdict.dual[0] > 0 and np.isfinite(beta).all()):
        return None, budget.iterations
    if regression:
        beta = np.concatenate([np.maximum(beta, 0), np.minimum(beta, 0)])
    return Start(beta), budget.iterations
