"""Solve one working set: by SMO, then by Newton's method once SMO has spent what that costs."""

import math

import numpy as np

from karush.dual.active_set import MOST_FREE, solve_by_newton, step_cost
from karush.dual.search import Search
from karush.dual.smo import solve_by_smo
from karush.dual.working_set import Survey
from karush.runtime.arrays import Indices

#: SMO steps in one compiled call, and the steps that a round's overhead is worth.
_MOST_STEPS, _ROUND_STEPS = 50_000, 100


def _steps_worth_newton(n_free: int, size: int) -> float:
    if n_free > 0.8 * MOST_FREE:
        return math.inf
    return max(1000, (10 + n_free / 3) * step_cost(n_free, size) / (200 + size / 2))


def solve_working_set(
    search: Search,
    survey: Survey,
    chosen: Indices,
    goal: float,
    max_steps: float,
    *,
    complete: bool,
    stiff: bool,
) -> None:
    """Move the chosen variables until their violation falls to `goal`, leaving `values` stale.

    A `complete` set has all the active variables. On a `stiff` one, SMO is known to crawl.
    """
    v, size, before = search.variables, len(chosen), search.beta[chosen]
    block = search.gram.block(search.problem.rows[v.row[chosen]])
    patience = _steps_worth_newton(min(survey.n_free[0], size), size)
    allowed = 0 if stiff and patience < math.inf else int(min(patience, _MOST_STEPS))
    trace = solve_by_smo(v, chosen, block, survey, goal, int(min(allowed, max_steps)))
    if complete:  # else the set's violation is not the problem's
        search.history.append(trace[:-1] + np.array([search.iterations, search.dual, 0.0]))
    steps, gained = int(trace[-1, 0]), trace[-1, 1]
    search.work += size * (steps + size * search.gram.cost)
    search.effort += max(steps, _ROUND_STEPS)
    if steps == allowed:
        beta = v.beta[chosen]
        n_free = int(np.count_nonzero((beta > v.lower[chosen]) & (beta < v.upper[chosen])))
        if _steps_worth_newton(n_free, size) <= 3 * (allowed or patience):
            more, gained = solve_by_newton(v, chosen, block, before, goal, max_steps - steps)
            steps, work = steps + more, more * step_cost(n_free, size)
            search.work, search.effort = search.work + work, search.effort + work / (400 + size)
    search.iterations, search.dual = search.iterations + steps, search.dual + gained
