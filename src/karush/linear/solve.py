"""Choose between the linear solvers. Effort is counted in cycles and never in seconds, so a fit
does not depend on the machine's load.
"""

from dataclasses import replace

import numpy as np

from karush.linear.batch import batch_cost, step_together
from karush.linear.budget import Budget
from karush.linear.descent import descend, likely_cost
from karush.linear.design import Design
from karush.linear.lasso import lasso
from karush.linear.newton import gains_by_sample, newton, newton_cost
from karush.linear.problem import Goal, LinearProblem, Point, Verdict

#: Cycles that a pass may take for a group that is wider than a cache line.
_GROUP_WORK = 1e6
#: How many times as long as Newton's method the L1 solver takes.
_LASSO_COST = 3
#: A sample takes one row in so many.
_STRIDE = 11


def group_size(design: Design) -> int:
    """How many functions are to share their passes over the rows.

    A feature's weights for a group fill a cache line, in float32 if the rows are sparse. Small
    problems take several lines, and so share Python's time too.
    """
    line = 8 if design.dense else 16
    work = design.n_rows * (50 + 2 * design.row_cost(line)) + 4 * line * design.n_columns
    return line * max(1, int(_GROUP_WORK / work))


def attempt(
    problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget
) -> Verdict | None:
    """The methods that serve a group, for as long as they seem the quicker way. None if never."""
    alone = (_LASSO_COST if problem.lasso else 1) * newton_cost(problem)
    together, reached = batch_cost(problem), None
    if not problem.lasso and problem.n_parts * min(alone, together) > likely_cost(problem):
        reached = descend(problem, start, goal, budget, min(alone, together))
    left = (goal.distance(reached) > 1).sum() if reached else problem.n_parts
    if together * problem.n_parts < alone * left and not budget.reached():
        return step_together(problem, reached.point if reached else start, goal, budget)
    return reached


def finish(problem: LinearProblem, starts: list[Point], goal: Goal, budget: Budget) -> Verdict:
    """Solve one function, or a joint problem, from the best of the starts and the origin.

    With none, and a squared loss, a sample of the rows takes the first and dearest steps.
    """
    design, loss = problem.design, problem.loss
    if gains_by_sample(problem) and not starts:
        rows = np.arange(0, design.n_rows, _STRIDE)
        # Low costs keep the sample from overfitting, and make it quick to solve.
        sample = replace(
            problem,
            design=design.of_rows(rows),
            loss=loss._replace(targets=loss.targets[rows], costs=0.3 * loss.costs[rows]),
        )
        if sample.loss.costs.any():
            aside = Budget(replace(budget.limits, report=None))
            weights = finish(sample, [], Goal(0.1), aside).point.weights
            starts = [Point(weights, np.zeros_like(loss.targets))]
    best = min([problem.at_origin(), *map(problem.judge, starts)], key=lambda each: each.primal[0])
    return (lasso if problem.lasso else newton)(problem, best, goal, budget)


def solve(problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget) -> Verdict:
    """Solve one problem with the L2 penalty."""
    reached = attempt(problem, start, goal, budget)
    if reached and (goal.distance(reached)[0] <= 1 or budget.reached()):
        return reached
    starts = [point for point in (start, reached and reached.point) if point]
    return finish(problem, starts, goal, budget)
