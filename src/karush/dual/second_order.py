"""Finish a problem that is too ill-conditioned for SMO.

Huge C, mixed units and small gamma all give a kernel matrix of low numerical rank, or leave few
variables in doubt. Either way a factor of it is small, and Newton's method is cheap.
"""

import math
from collections.abc import Callable

import numpy as np

from karush.dual.decomposition import descend
from karush.dual.interior_point import interior_point
from karush.dual.search import Search
from karush.gram.factor import factor
from karush.limits import Limits
from karush.measurement import measure
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices

#: Above this rank, one call to LAPACK would keep Ctrl-C waiting.
_MAX_RANK = 1000
#: A solve takes about this many cycles × variables × rank².
_CYCLES = 3.0
_POLISH_STEPS = 10_000


def _carry_on(search: Search, limits: Limits) -> Callable[[], bool]:
    """A test to make before each iteration, which counts it."""

    def carry_on() -> bool:
        threads.checkpoint()
        if limits.reached(search.iterations):
            return False
        search.iterations += 1
        return True

    return carry_on


def _restricted(search: Search, chosen: Indices) -> DualProblem:
    """The problem in the chosen variables, whose linear term is the gradient where it stands."""
    problem, group = search.problem, search.problem.group[chosen]
    totals = np.bincount(group, search.beta[chosen], len(problem.totals))
    return DualProblem(
        rows=chosen,
        linear=problem.gradient(search.values)[chosen],
        lower=problem.lower[chosen],
        upper=problem.upper[chosen],
        group=group,
        totals=totals - problem.excess(search.beta),
    )


def _solve_exactly(
    search: Search, chosen: Indices, F: Floats, target: float, limits: Limits
) -> None:
    """Optimise the chosen variables, given the factor of their kernel matrix."""
    start = search.beta.copy()
    before = measure(search.problem, start, search.values)
    part, origin = _restricted(search, chosen), start[chosen]
    bounds = np.stack([part.lower, part.upper])
    x, at_bound = interior_point(
        F, part.linear, bounds - origin, part.group, -before.dual, _carry_on(search, limits)
    )
    beta = start.copy()
    beta[chosen] = part.feasible(np.select(list(at_bound), list(bounds), origin + x))
    search.jump(beta)
    search.settle()
    # The bounds are now nearly right. Newton's method on the free variables makes it exact.
    descend(search, target, _POLISH_STEPS, limits, stiff=True)
    search.settle()
    after = measure(search.problem, search.beta, search.values)
    if not (after.dual >= before.dual or after.primal - after.dual < before.primal - before.dual):
        search.jump(start)
        search.settle()


def _factor(search: Search, chosen: Indices, work: float, limits: Limits) -> Floats | None:
    """A factor for the chosen variables, if solving with it fits the work and memory allowed."""
    affordable = math.sqrt(work / (_CYCLES * len(chosen))), limits.memory / (32 * len(chosen))
    rows, places = np.unique(search.variables.row[chosen], return_inverse=True)
    F = factor(search.exact, search.problem.rows[rows], int(min(*affordable, _MAX_RANK)))
    return None if F is None else F[places]


def finish(search: Search, target: float, work: float, limits: Limits) -> bool:
    """Try to solve the problem outright, in about `work` cycles at a time.

    Returns whether that was affordable. If so, only rounding keeps the violation above `target`.
    If the whole problem is too large, the variables in doubt are solved, then those together with
    any that came into doubt, and so on.
    """
    problem = search.problem
    with threads.serial_blas(), np.errstate(all="ignore"):
        chosen = problem.lower < problem.upper
        F = _factor(search, np.flatnonzero(chosen), work, limits)
        if F is None:
            free = (search.beta > problem.lower) & (search.beta < problem.upper)
            chosen = free | (search.clearance() <= 0)
        while chosen.any() and not limits.reached(search.iterations):
            places = np.flatnonzero(chosen)
            if F is None and (F := _factor(search, places, work, limits)) is None:
                return False
            search.gram = search.exact
            _solve_exactly(search, places, F, target, limits)
            in_doubt = ~chosen & (search.clearance() < -0.5 * target)
            if not in_doubt.any():
                return True
            chosen, F, work = chosen | in_doubt, None, 0.8 * work
    return False
