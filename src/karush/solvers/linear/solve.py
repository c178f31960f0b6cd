"""Choose between the linear solvers. Effort is counted in cycles and never in seconds, so a fit
does not depend on the machine's load.
"""

from dataclasses import replace

import numpy as np

from karush.gram.rows import gathered
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.descent import descend, pass_cost
from karush.solvers.linear.design import Design
from karush.solvers.linear.newton import newton, newton_cost
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict

#: Coordinate descent is not tried if Newton's method costs fewer passes than this.
_FEWEST_PASSES = 30
#: Nor does it go on for more, which leaves Newton's method room within the default `max_iter`.
_MOST_PASSES = 400
#: A sample takes one row in so many.
_STRIDE = 11


def attempt(
    problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget
) -> Verdict | None:
    """Coordinate descent, for as long as it seems the quicker way. None if it never does."""
    parts = problem.n_parts
    one_pass, rival = pass_cost(problem), newton_cost(problem)
    if problem.lasso or parts * rival < _FEWEST_PASSES * one_pass:
        return None
    return descend(problem, start, goal, budget, min(rival, _MOST_PASSES * one_pass / parts))


def best_start(problem: LinearProblem, starts: list[Point]) -> Verdict:
    """The start with the lowest objective, the origin included."""
    return min(map(problem.judge, [problem.origin(), *starts]), key=lambda each: each.primal[0])


def finish(problem: LinearProblem, starts: list[Point], goal: Goal, budget: Budget) -> Verdict:
    """Newton's method, from the best of the starts.

    With none, and a squared loss, a sample of the rows takes the first and dearest steps.
    """
    design, loss = problem.design, problem.loss
    tall = design.n_rows >= max(100 * design.n_columns, 30_000)
    if loss.squared and tall and not starts:
        rows = np.arange(0, design.n_rows, _STRIDE)
        # Low costs keep the sample from overfitting, and make it quick to solve.
        sample = replace(
            problem,
            design=Design(gathered(design.rows, rows), design.n_columns - 1, design.constant),
            loss=loss._replace(targets=loss.targets[rows], costs=0.3 * loss.costs[rows]),
        )
        if sample.loss.costs.any():
            aside = Budget(replace(budget.limits, report=None))
            weights = finish(sample, [], Goal(0.1), aside).point.weights
            starts = [Point(weights, np.zeros_like(loss.targets))]
    return newton(problem, best_start(problem, starts), goal, budget)


def solve(problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget) -> Verdict:
    """Solve one problem with the L2 penalty."""
    reached = attempt(problem, start, goal, budget)
    if reached and (goal.distance(reached)[0] <= 1 or budget.reached()):
        return reached
    starts = [point for point in (start, reached and reached.point) if point]
    return finish(problem, starts, goal, budget)
