"""Newton steps for many small problems at once, which share Python's time as well as their rows.

This is for a squared loss and a penalised intercept only, and takes no care over hard cases:
`newton` finishes whatever it leaves.
"""

import math

import numpy as np

from karush.linear.budget import Budget
from karush.linear.losses import respond
from karush.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.runtime.arrays import Floats

_MOST_STEPS = 30
#: The most numbers in the rows' outer products, and in the values of all the functions.
_MOST_PRODUCTS, _MOST_VALUES = 2e6, 2e5


def batch_cost(problem: LinearProblem) -> float:
    """About how many cycles each of the problem's parts would take."""
    n, size, count = problem.design.n_rows, problem.design.n_columns, problem.n_parts
    small = n * size**2 <= _MOST_PRODUCTS and n * count <= _MOST_VALUES
    # Without a penalty that curves, only plenty of rows make the equations regular.
    regular = n >= 5 * size if problem.lasso else count > 1
    if not (small and regular and problem.loss.squared) or problem.free_intercept:
        return math.inf
    step = 2e5 / count + n * (8 + size + size**2 / 8) + size**3 / 10 + 15 * size**2
    return 9 * step + 3 * n * size**2 / count


def _judged(problem: LinearProblem, weights: Floats) -> tuple[Verdict, Floats, Floats]:
    """The verdict on weights and the shares that answer them, with their Aᵀβ and stiffness."""
    columns = problem.design.table[0]
    values = columns.T @ weights
    response = respond(problem.loss, problem.loss.targets - values, 0.0)
    image = columns @ (problem.loss.costs * response.shares)
    shares, feasible_image = problem.shrunk(response.shares, image)
    return (
        problem.measure(Point(weights, shares), feasible_image, values),
        image,
        response.stiffness,
    )


def _directions(
    problem: LinearProblem, weights: Floats, image: Floats, stiffness: Floats
) -> Floats:
    size, count = weights.shape
    hessians = (stiffness.T @ problem.design.table[1].T).reshape(count, size, size)
    diagonals = np.einsum("kii->ki", hessians)
    # The small factor keeps a matrix regular where rounding swallows the penalty.
    diagonals *= 1 + 1e-12
    if not problem.lasso:
        diagonals += 1
        return np.linalg.solve(hessians, (image - weights).T[:, :, None])[:, :, 0].T
    # A weight at zero may leave it only downhill, and is otherwise held by a huge penalty.
    downhill = image - np.where(weights == 0, image.clip(-1, 1), np.sign(weights))
    diagonals += np.where((weights == 0) & (downhill == 0), 1e200, 1e-200).T
    steps = np.linalg.solve(hessians, downhill.T[:, :, None])[:, :, 0].T
    wrong = (weights == 0) & (steps * downhill <= 0)
    if (wrong & (downhill != 0)).any():
        diagonals += 1e200 * wrong.T
        steps = np.linalg.solve(hessians, downhill.T[:, :, None])[:, :, 0].T
    return np.where(wrong, 0.0, steps)


def step_together(
    problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget
) -> Verdict:
    """Each function steps from its best weights: in full, or less far if its last step failed."""
    count, weights = problem.n_functions, problem.design.zeros(problem.n_functions)
    best = trial = (start.weights if start else weights)[:, :count].copy()
    steps, lowest = np.zeros(best.shape), np.full(count, np.inf)
    for taken in range(_MOST_STEPS + 1):
        now, image, stiffness = _judged(problem, trial)
        budget.report(now)
        met = goal.distance(now) <= 1
        if problem.lasso:  # see `lasso`
            met &= trial.any(axis=0) | (now.gap <= 1e-14)
        better = met | (now.primal <= lowest)
        best, lowest = np.where(better, trial, best), np.where(better, now.primal, lowest)
        if met.all() or taken == _MOST_STEPS or budget.reached():
            break
        steps = np.where(better, _directions(problem, trial, image, stiffness), 0.4 * steps)
        trial = best + steps
        if problem.lasso:
            trial[trial * best < 0] = 0.0
        budget.spend(1)
    now = now if better.all() else _judged(problem, best)[0]
    weights[:, :count] = best
    return now._replace(point=Point(weights, now.point.shares))
