"""Solve a dual problem until its certificate holds, or it is clear that it will not.

The search runs in float32 where it can. After each descent the point is judged in float64, and
the next move is the cheapest that can help: a tighter target, float64, or a second-order step.
Effort is counted in steps and never in seconds, so a fit does not depend on the machine's load.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from karush.certificate import Status
from karush.gram import Gram
from karush.measurement import measure
from karush.problem import DualProblem
from karush.runtime.ragged import Ragged
from karush.solvers.decomposition import descend
from karush.solvers.limits import Limits
from karush.solvers.search import Search, Start
from karush.solvers.solution import EXACT, TINY, Estimate, Judge, Solution, tighter, verdict

#: Descents without progress before giving up.
_PATIENCE = 3


def estimate(
    problem: DualProblem, gram: Gram, limits: Limits, start: Start, rough: Gram | None = None
) -> Estimate:
    """Solve a one-group problem without a certificate, which is enough for a validation fold.

    The violation is within `tol`, of the linear term's size if that is below one. The search
    leaves float32 only if rounding could be several times as much. `rough` is a faster form of
    the matrix than `gram.rough`, if there is one.
    """
    search = Search(problem, gram, rough, start)
    target = _first_target(problem, limits, 1.0) * min(1.0, np.abs(problem.linear).mean())
    reached = np.inf
    while True:
        if search.gram is not gram and search.sum_noise(search.gram, np.mean) > 10 * limits.tol:
            search.settle()
            search.gram = gram
        elif reached <= target:
            bias = measure(problem, search.beta, search.values).multipliers[0]
            return Estimate(search.beta, search.values, bias, True)
        reached = descend(search, target, _first_budget(problem), limits)
        if not reached <= target:
            break
    solution = _pursue(search, limits, partial(measure, problem), reached)
    converged = solution.measurement.violation <= limits.tol
    return Estimate(solution.beta, solution.values, solution.measurement.multipliers[0], converged)


def solve(
    problem: DualProblem,
    gram: Gram,
    limits: Limits,
    judge: Judge,
    start: Start | None = None,
) -> Solution:
    """Solve the problem until `judge` is satisfied, or it is clear that it will not be."""
    search = Search(problem, gram, None, start or Start(), limits.memory)
    target = _first_target(problem, limits)
    return _pursue(search, limits, judge, descend(search, target, _first_budget(problem), limits))


def _first_target(problem: DualProblem, limits: Limits, share: float = 0.8) -> float:
    """A share of `tol` leaves room for what the float64 check will find."""
    return limits.tol * (EXACT if len(problem.rows) <= TINY else share)


def _first_budget(problem: DualProblem) -> float:
    """A well-conditioned problem takes a few steps a row."""
    return 20_000 + 20 * len(problem.rows)


def _pursue(search: Search, limits: Limits, judge: Judge, reached: float) -> Solution:
    """Judge the point after a first descent, and go on from it until there is a verdict."""
    problem = search.problem
    target, budget = _first_target(problem, limits), _first_budget(problem)
    record, exhausted = _Record(), False
    while True:
        finished, rough_error = reached <= target, search.settle()
        now = _solution(search, judge, limits)
        # With fixed sums the objective only falls, so nothing can follow once it has vanished.
        spent = problem.totals.any() and now.vanishes
        if (not finished or record.idle) and now.status is Status.STALLED and not spent:
            exhausted = _second_order(search, now, record.idle, limits)
            now = _solution(search, judge, limits)
        if now.status is not Status.STALLED:
            return now
        violation = measure(problem, now.beta, now.values).violation
        at_floor = violation <= now.noise or now.vanishes
        best = record.enter(now, at_floor)
        if record.idle >= _PATIENCE or _hopeless(search, record.least_gap):
            status = Status.PRECISION_LIMIT if exhausted or finished or at_floor else Status.STALLED
            return replace(best, status=status, iterations=now.iterations, history=now.history)
        if finished:
            target = tighter(reached, now.measurement, limits.tol, 0.01)
        elif not exhausted:
            budget *= 2
        target = max(target, 0.01 * now.noise)
        if rough_error > 0.1 * (target if finished else violation):
            search.gram = search.exact
        reached = descend(search, target, budget, limits)


class _Record:
    """The best point so far, and how long it is since the search got anywhere."""

    def __init__(self) -> None:
        self.best: Solution | None = None
        self.idle, self.least_gap = 0, np.inf
        self._gap, self._distance, self._dual = np.inf, np.inf, -np.inf

    def enter(self, now: Solution, at_floor: bool) -> Solution:
        """Returns the best point. A violation at rounding level leaves one more try."""
        found = now.measurement
        gap = found.primal - found.dual
        closer = gap < 0.9 * self._gap or found.distance < 0.5 * self._distance
        if at_floor:
            self.idle += 2
        else:
            self.idle = 0 if closer or found.dual - self._dual > 0.02 * self._gap else self.idle + 1
        if self.best is None or gap < self._gap:
            self.best = now
        self._gap, self._distance = min(self._gap, gap), min(self._distance, found.distance)
        self._dual, self.least_gap = max(self._dual, found.dual), min(self.least_gap, found.gap)
        return self.best


def _hopeless(search: Search, gap: float) -> bool:
    """Whether far more effort than a sound problem needs has left this relative gap so wide.

    Steady gains in the objective can go on for days without bringing the end in sight.
    """
    budgets = search.effort / max(4e5, _first_budget(search.problem))
    return budgets > (12 if gap > 0.99 else 400 if gap > 0.1 else 10_000)


def _solution(search: Search, judge: Judge, limits: Limits) -> Solution:
    """The point reached, stretched a little if that is all it lacks. It is `STALLED` if unfinished.

    With a large C and no variable at C, the gap is C times the slack left by the tolerance or by
    rounding. Scaling β up removes that slack, at a cost that does not depend on C.
    """
    problem, tol, noise = search.problem, limits.tol, search.sum_noise(search.exact)
    beta, values = search.beta.copy(), search.values.copy()
    found, passed, doubtful = verdict(problem, judge, beta, values, noise, tol)
    if (doubtful or not passed) and found.violation < tol and not problem.totals.any():
        stretch = 1 + min(tol / 4, 1e-12 + 100 * (found.violation + noise))
        longer = stretch * beta, stretch * values
        if ((problem.lower <= longer[0]) & (longer[0] <= problem.upper)).all():
            stretched = verdict(problem, judge, *longer, noise, tol)
            if stretched.optimal:
                (beta, values), (found, passed, doubtful) = longer, stretched
    if passed:
        status = Status.PRECISION_LIMIT if doubtful else Status.OPTIMAL
    else:
        status = limits.reached(search.iterations) or Status.STALLED
    search.history.append(np.array([[search.iterations, found.dual, found.violation]]))
    history, noise = Ragged.one(np.concatenate(search.history)), max(noise, search.grain())
    return Solution(problem, beta, values, found, status, search.iterations, noise, history)


def _second_order(search: Search, now: Solution, idle: int, limits: Limits) -> bool:
    """Spend as much on second-order steps as SMO has had, and more once SMO is stuck."""
    from karush.solvers.second_order import finish  # SciPy's LAPACK is slow to import

    work = max(2 * search.work, 1e8) * 16**idle
    gap_share = limits.tol / max(now.measurement.distance, limits.tol)
    return finish(
        search, min(limits.tol, now.measurement.violation * gap_share) / 100, work, limits
    )
