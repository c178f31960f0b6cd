"""Newton steps for many small problems at once, which share Python's time as well as their rows.

This is only for a squared loss and a penalised intercept, and takes no care over hard cases:
`newton` finishes whatever it leaves.
"""

import math

import numpy as np

from karush.runtime.arrays import Floats
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.losses import respond
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict

_MOST_STEPS = 30
#: The most numbers that the rows' outer products may take.
_MOST_PRODUCTS = 2e6


def batch_cost(problem: LinearProblem) -> float:
    """About how many cycles each of the problem's parts would take."""
    n, size = problem.design.n_rows, problem.design.n_columns
    suited = problem.loss.squared and problem.n_parts > 1 and not problem.free_intercept
    if not suited or n * size**2 > _MOST_PRODUCTS:
        return math.inf
    return 8 * (2e5 / problem.n_parts + n * (8 + size + size**2 / 10) + size**3 / 10 + 15 * size**2)


def _judged(problem: LinearProblem, weights: Floats) -> tuple[Verdict, Floats]:
    """The verdict on weights and the shares that answer them, and the rows' stiffness."""
    values = problem.design.times(weights, problem.n_functions)
    response = respond(problem.loss, problem.loss.targets - values, 0.0)
    image = problem.design.transposed_times(problem.loss.costs * response.shares)
    return problem.measure(Point(weights, response.shares), image, values), response.stiffness


def _directions(problem: LinearProblem, verdict: Verdict, stiffness: Floats) -> Floats:
    size, count = problem.design.n_columns, problem.n_functions
    hessians = stiffness.T @ problem.design.outer_products
    # The small factor keeps a matrix regular where rounding swallows the penalty.
    hessians[:, :: size + 1] = (1 + 1e-12) * hessians[:, :: size + 1] + 1
    downhill = (verdict.image - verdict.point.weights).T[:count, :, None]
    return np.linalg.solve(hessians.reshape(count, size, size), downhill)[:, :, 0].T


def step_together(
    problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget
) -> Verdict:
    """Each function takes a full step from its best weights, or a shorter one if its last failed."""
    count = problem.n_functions
    best = start.weights.copy() if start else problem.design.zeros(count)
    now, stiffness = _judged(problem, best)
    lowest, steps = now.primal, np.zeros((len(best), count))
    better = np.ones(count, bool)
    for _ in range(_MOST_STEPS):
        if goal.distance(now).max() <= 1:
            return now
        if budget.reached():
            break
        steps = np.where(better, _directions(problem, now, stiffness), 0.4 * steps)
        trial = best.copy()
        trial[:, :count] += steps
        now, stiffness = _judged(problem, trial)
        better = (now.primal <= lowest) | (goal.distance(now) <= 1)
        np.copyto(best[:, :count], trial[:, :count], where=better)
        lowest = np.where(better, now.primal, lowest)
        budget.spend(1)
        budget.report(now)
    return _judged(problem, best)[0]
