"""Choose between the linear solvers. Effort is counted in cycles and never in seconds, so a fit
does not depend on the machine's load.
"""

from karush.solvers.linear.budget import Budget
from karush.solvers.linear.descent import descend, pass_cost
from karush.solvers.linear.newton import newton, newton_cost
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict

#: Coordinate descent is not tried if Newton's method costs fewer passes than this.
_FEWEST_PASSES = 30
#: Nor does it go on for more, which leaves Newton's method room within the default `max_iter`.
_MOST_PASSES = 400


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


def solve(problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget) -> Verdict:
    """Solve one problem with the L2 penalty."""
    reached = attempt(problem, start, goal, budget)
    if reached and (goal.distance(reached)[0] <= 1 or budget.reached()):
        return reached
    starts = [point for point in (start, reached and reached.point) if point]
    return newton(problem, best_start(problem, starts), goal, budget)
