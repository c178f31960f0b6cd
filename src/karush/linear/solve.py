"""Choose between the linear solvers, by an estimate of the cycles that each would take.

Coordinate descent and batched Newton steps serve a group of functions together, but may stop short.
The augmented Lagrangian method and the L1 solver take one problem alone, and finish it. Effort is
never counted in seconds, so a fit does not depend on the machine's load.
"""

from dataclasses import replace

import numpy as np

from karush.costs import (
    LINEAR_CACHE_LINE_VALUES,
    LINEAR_GROUP_CYCLES,
    LINEAR_GROUP_WEIGHT_CYCLES,
    LINEAR_HINGE_STEP_CYCLES,
    LINEAR_L1_SLOWDOWN,
    LINEAR_SAMPLE_C_FACTOR,
    LINEAR_SAMPLE_STRIDE,
)
from karush.linear.coordinate_descent import coordinate_descent, descent_cycles
from karush.linear.design import Design
from karush.linear.l1 import solve_l1
from karush.linear.newton import (
    batch_cycles,
    batched_newton,
    gains_by_sample,
    newton,
    newton_cycles,
)
from karush.linear.problem import Budget, Evaluation, Goal, LinearProblem, PrimalDual
from karush.tolerances import LINEAR_NEAR_START_GAP


def group_size(design: Design) -> int:
    """How many functions are to share their passes over the rows.

    A feature's weights for a group fill a cache line, in float32 if the rows are sparse. Small
    problems take several lines, and so share Python's time too.
    """
    line = LINEAR_CACHE_LINE_VALUES * (1 if design.dense else 2)
    rows = design.n_rows * (2 * LINEAR_HINGE_STEP_CYCLES + 2 * design.row_cycles(line))
    weights = LINEAR_GROUP_WEIGHT_CYCLES * line * design.n_columns
    return line * max(1, int(LINEAR_GROUP_CYCLES / (rows + weights)))


def solve_together(
    problem: LinearProblem, start: PrimalDual | None, goal: Goal, budget: Budget
) -> Evaluation | None:
    """The methods that serve a group, for as long as they seem the quicker way. None if never."""
    alone = (LINEAR_L1_SLOWDOWN if problem.l1 else 1) * newton_cycles(problem)
    batched, reached = batch_cycles(problem), None
    if not problem.l1 and problem.n_problems * min(alone, batched) > descent_cycles(problem):
        reached = coordinate_descent(problem, start, goal, budget, min(alone, batched))
    left = (goal.distance(reached) > 1).sum() if reached else problem.n_problems
    if batched * problem.n_problems < alone * left and not budget.reached():
        return batched_newton(problem, reached.point if reached else start, goal, budget)
    return reached


def solve_alone(
    problem: LinearProblem, starts: list[PrimalDual], goal: Goal, budget: Budget
) -> Evaluation:
    """Solve one function, or a joint problem, from the best of the starts and the origin."""
    if gains_by_sample(problem) and not starts:
        starts = _starts_from_sample(problem, budget)
    candidates = [problem.at_origin(), *map(problem.evaluate, starts)]
    best = min(candidates, key=lambda each: each.primal[0])
    return (solve_l1 if problem.l1 else newton)(problem, best, goal, budget)


def _starts_from_sample(problem: LinearProblem, budget: Budget) -> list[PrimalDual]:
    """Weights that roughly solve a sample of the rows, unless none of those has any weight."""
    loss, rows = problem.loss, np.arange(0, problem.design.n_rows, LINEAR_SAMPLE_STRIDE)
    sampled = loss._replace(targets=loss.targets[rows], C=LINEAR_SAMPLE_C_FACTOR * loss.C[rows])
    if not sampled.C.any():
        return []
    sample = replace(problem, design=problem.design.of_rows(rows), loss=sampled)
    uncounted = Budget(replace(budget.limits, report=None))
    weights = solve_alone(sample, [], Goal(LINEAR_NEAR_START_GAP), uncounted).point.weights
    return [PrimalDual(weights, np.zeros_like(loss.targets))]


def solve(
    problem: LinearProblem, start: PrimalDual | None, goal: Goal, budget: Budget
) -> Evaluation:
    """Solve one problem with the L2 penalty."""
    reached = solve_together(problem, start, goal, budget)
    if reached and (goal.distance(reached)[0] <= 1 or budget.reached()):
        return reached
    starts = [point for point in (start, reached and reached.point) if point]
    return solve_alone(problem, starts, goal, budget)
