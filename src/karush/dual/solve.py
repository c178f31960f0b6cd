"""Solve a dual problem until its certificate holds, or it is clear that it will not.

The search runs in float32 where it can. After each descent the point is judged in float64, and
the next move is the cheapest that can help: a tighter target, float64, or a second-order step.
Effort is counted in steps and never in seconds, so a fit does not depend on the machine's load.
"""

import math
from functools import partial

import numpy as np

from karush.certificate import Status
from karush.costs import FACE_CYCLES, FACES, MANY_FREE, STUCK_GAP, STUCK_WORK, TINY_ROWS
from karush.dual.decomposition import descend
from karush.dual.search import Search
from karush.dual.solution import (
    Estimate,
    Iterate,
    Publish,
    Published,
    Solution,
    Start,
    tighter,
)
from karush.dual.working_set import free_among
from karush.gram import Gram, Precision
from karush.limits import Limits
from karush.measurement import judge, measure
from karush.problem import DualProblem
from karush.runtime import forks
from karush.runtime.ragged import Ragged
from karush.tolerances import PATIENCE, TINY_TOL


def estimate(
    problem: DualProblem, gram: Gram, limits: Limits, start: Start, fast: Gram | None = None
) -> Estimate:
    """Solve one problem of one group without a certificate, which is enough for a fold.

    The violation is within `tol` times the `fold_unit`. The search leaves float32 only if rounding
    could be several times as much. `fast` is a faster form of the matrix than its own float32 one,
    if there is one.
    """
    search = Search(problem, gram, fast or gram.at(Precision.FLOAT32), start)
    allowed, size = limits.tol * problem.fold_unit, problem.fold_unit / problem.unit
    target, reached = size * _first_target(problem, limits, 1.0), np.inf
    while True:
        lower = search.gram.precision < gram.precision
        if lower and (noise := search.sum_noise(search.gram, np.mean)) > 30 * allowed:
            if reached == np.inf:  # float32 still serves for the first part of the way
                descend(search, noise / 30, _first_budget(problem), limits)
            search.recompute()
            search.gram = gram
        elif reached <= target:
            bias = search.measured().multipliers[:, 0]
            return Estimate(search.beta[None], search.values[None], bias, np.ones(1, bool))
        reached = descend(search, target, _first_budget(problem), limits)
        if not reached <= target:
            break
    solution = _pursue(search, limits, partial(as_it_is, limits.tol), reached)
    _, beta, values, found, _ = solution.iterate
    return Estimate(beta, values, found.multipliers[:, 0], found.violation <= allowed)


def as_it_is(tol: float, iterate: Iterate) -> Published:
    """The function of a one-group problem's own β and multiplier, as if it had no rounding."""
    problem, beta, values, found, _ = iterate
    verdict = judge(
        partial(measure, problem, beta), problem.coefficients(beta), values, 0 * values, tol
    )
    return Published(np.ones(1), found.multipliers[:, 0], verdict)


def solve(
    problem: DualProblem,
    gram: Gram,
    limits: Limits,
    publish: Publish,
    start: Start | None = None,
) -> Solution:
    """Solve the problem until `publish` gives an optimal model, or it is clear that it will not."""
    search = Search(problem, gram, None, start or Start(), limits.memory)
    target = _first_target(problem, limits)
    # Catching up with a start costs about as much as a step for each support vector.
    limits = limits.resumed(16 + int(np.count_nonzero(search.beta)))
    return _pursue(search, limits, publish, descend(search, target, _first_budget(problem), limits))


def _first_target(problem: DualProblem, limits: Limits, share: float = 0.8) -> float:
    """A share of `tol` leaves room for what the float64 check will find."""
    return limits.tol * problem.unit * (TINY_TOL if problem.rows.shape[1] <= TINY_ROWS else share)


def _first_budget(problem: DualProblem) -> float:
    """A well-conditioned problem takes a few steps a row."""
    return 20_000 + 20 * problem.rows.shape[1]


def _pursue(search: Search, limits: Limits, publish: Publish, reached: float) -> Solution:
    """Judge the point after a first descent, and go on from it until there is a verdict."""
    problem = search.problem
    target, budget = _first_target(problem, limits), _first_budget(problem)
    progress, exhausted = _Progress(), False
    # As in iterative refinement, a short move from float64 values needs few digits of its own.
    refine_above = limits.tol * problem.unit if reached <= target else np.inf
    while True:
        finished, correction = reached <= target, search.recompute(refine_above)
        refine_above = np.inf
        if correction is None:
            reached = descend(search, target, budget, limits)
            continue
        now = _solution(search, publish, limits)
        # With fixed sums the objective only falls, so nothing can follow once it has vanished.
        if (
            (not finished or progress.idle)
            and not _ended(now)
            and not (problem.totals.any() and now.iterate.vanishes)
        ):
            exhausted = _second_order(search, now, progress.idle, limits)
            now = _solution(search, publish, limits)
        if _ended(now):
            return now
        violation, noise = now.iterate.measurement.violation[0], now.iterate.noise[0]
        at_floor = violation <= noise or now.iterate.vanishes[0]
        best = progress.enter(now, at_floor)
        if progress.idle >= PATIENCE or _hopeless(search, progress.least_gap):
            reason = Status.PRECISION_LIMIT if exhausted or finished or at_floor else Status.STALLED
            return best._replace(reason=reason, iterations=now.iterations, history=now.history)
        if finished:
            target = float(
                tighter(np.float64(max(reached, violation)), _distance(now), limits.tol, 0.01)
            )
        elif not exhausted:
            budget *= 2
        target = max(target, 0.01 * noise)
        if correction > 0.1 * (target if finished else violation):
            search.gram = search.exact
        reached = descend(search, target, budget, limits)


def _ended(now: Solution) -> bool:
    return bool(now.published.verdict.passed) or now.ran_out


def _distance(now: Solution) -> float:
    return now.published.verdict.measurement.distance[0]


class _Progress:
    """The best point so far, and how long it is since the search got anywhere."""

    def __init__(self) -> None:
        self.best: Solution | None = None
        self.idle, self.least_gap = 0, np.inf
        self._gap, self._distance, self._dual = np.inf, np.inf, -np.inf

    def enter(self, now: Solution, at_floor: bool) -> Solution:
        """Returns the best point. A violation at rounding level leaves one more try."""
        found, distance = now.iterate.measurement, _distance(now)
        gap, dual = (found.primal - found.dual)[0], found.dual[0]
        closer = gap < 0.9 * self._gap or distance < 0.5 * self._distance
        if at_floor:
            self.idle += 2
        else:
            self.idle = 0 if closer or dual - self._dual > 0.02 * self._gap else self.idle + 1
        if self.best is None or gap < self._gap:
            self.best = now
        self._gap, self._distance = min(self._gap, gap), min(self._distance, distance)
        self._dual = max(self._dual, dual)
        self.least_gap = min(self.least_gap, now.published.verdict.measurement.gap[0])
        return self.best


def _hopeless(search: Search, gap: float) -> bool:
    """Whether far more effort than a sound problem needs has left this relative gap so wide.

    Steady gains in the objective can go on for days without bringing the end in sight.
    """
    budgets = search.effort / max(4e5, _first_budget(search.problem))
    return budgets > (12 if gap > 0.99 else 400 if gap > 0.1 else 10_000)


def _solution(search: Search, publish: Publish, limits: Limits) -> Solution:
    """The point reached, stretched a little if that is all it lacks."""
    iterate = search.iterate()
    published = publish(iterate)
    if not published.verdict.optimal and (longer := _stretched(iterate, limits.tol)):
        again = publish(longer)
        if again.verdict.optimal:
            iterate, published = longer, again
    dual, violation = iterate.measurement.dual[0], published.verdict.measurement.violation[0]
    search.history.append(np.array([[search.iterations, dual, violation]]))
    history = Ragged.one(np.concatenate(search.history))
    reason = limits.reached(search.iterations) or Status.STALLED
    return Solution(iterate, published, reason, np.array([search.iterations]), history)


def _stretched(iterate: Iterate, tol: float) -> Iterate | None:
    """A slightly longer β, if that is feasible and may help.

    With a large C and no variable at C, the gap is C times the slack left by the tolerance or by
    rounding. Scaling β up removes that slack, at a cost that does not depend on C.
    """
    problem, beta, values, found, noise = iterate
    stretch = 1 + min(tol / 4, 1e-12 + 100 * (found.violation + noise)[0])
    if not found.violation < tol or problem.totals.any():
        return None
    beta, values = stretch * beta, stretch * values
    if not ((problem.lower <= beta) & (beta <= problem.upper)).all():
        return None
    return Iterate(problem, beta, values, measure(problem, beta, values), noise)


def _second_order(search: Search, now: Solution, idle: int, limits: Limits) -> bool:
    """Spend as much on second-order steps as SMO has had, and more once SMO is stuck."""
    with forks.importing:  # SciPy's LAPACK is slow to import
        from karush.dual.second_order import finish

    work = max(2 * search.work, 1e8) * 16**idle
    violation = now.published.verdict.measurement.violation[0]
    gap_share = limits.tol / min(max(_distance(now), limits.tol), 1e100)
    if finish(search, min(limits.tol, violation * gap_share) / 100, work, limits):
        return True
    n_free = len(free_among(search.variables, np.arange(len(search.beta))))
    ahead = _work_ahead(float(now.iterate.measurement.gap[0]), limits.tol)
    affordable = FACES * FACE_CYCLES * n_free**3 < work * ahead
    if search.face is None and n_free > MANY_FREE and affordable:
        search.face, search.gram = np.empty(0, np.intp), search.exact
    return False


def _work_ahead(gap: float, tol: float) -> float:
    """SMO's work to come, as a multiple of that so far, which took the relative gap down from 1.

    The gap is taken to fall at a steady rate, unless it has hardly moved: the slowest part is then
    still to come. However small it is, as much work again may follow.
    """
    if gap > STUCK_GAP:
        return STUCK_WORK
    return max(1.0, math.log(tol / gap) / math.log(gap)) if gap > tol > 0 else 1.0
