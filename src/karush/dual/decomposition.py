"""Descend by solving one working set after another, and shrink the problem on the way.

A working set is solved by SMO, and then by Newton's method once SMO has spent what that costs.
"""

import math

import numpy as np

from karush.costs import (
    FACE_CYCLES,
    FACE_GROWTH,
    LEAST_WORKING_SET,
    MANY_FREE,
    MOST_SMO_STEPS,
    ONE_BLOCK_ROWS,
    ROUND_STEPS,
    SHRINK_BEYOND,
    SHRINK_TO,
    WHOLE_WORKING_SETS,
    WORKING_SET_REDUCTION,
)
from karush.dual.active_set import solve_by_newton, step_cost, steps_worth_newton
from karush.dual.search import Search
from karush.dual.smo import solve_by_smo
from karush.dual.working_set import Survey, free_among, next_working_set, take_survey
from karush.gram import Gram
from karush.limits import Limits
from karush.runtime import forks
from karush.runtime.arrays import Floats, Indices, Mask


def solve_working_set(
    search: Search,
    survey: Survey,
    chosen: Indices,
    goal: float,
    max_steps: float,
    *,
    complete: bool,
    newton_first: bool,
) -> None:
    """Move the chosen variables until their violation falls to `goal`, leaving `values` stale.

    A `complete` set has all the active variables. `newton_first` skips SMO if it can.
    """
    v, size, before = search.variables, len(chosen), search.beta[chosen]
    block = search.gram.block(search.rows[v.row[chosen]])
    patience = steps_worth_newton(min(survey.n_free[0], size), size)
    allowed = 0 if newton_first and patience < math.inf else int(min(patience, MOST_SMO_STEPS))
    trace = solve_by_smo(v, chosen, block, survey, goal, int(min(allowed, max_steps)))
    if complete:  # else the set's violation is not the problem's
        search.history.append(trace[:-1] + np.array([search.iterations, search.dual, 0.0]))
    steps, gained = int(trace[-1, 0]), trace[-1, 1]
    search.work += size * (steps + size * search.gram.cost)
    search.effort += max(steps, ROUND_STEPS)
    if steps == allowed:
        n_free = len(free_among(v, chosen))
        if steps_worth_newton(n_free, size) <= 3 * (allowed or patience):
            more, gained = solve_by_newton(v, chosen, block, before, goal, max_steps - steps)
            steps, work = steps + more, more * step_cost(n_free, size)
            search.work, search.effort = search.work + work, search.effort + work / (400 + size)
    search.iterations, search.dual = search.iterations + steps, search.dual + gained


def _solve_face(search: Search, chosen: Indices, max_steps: float) -> bool:
    """As `solve_working_set`. Returns whether it gained anything. If not, SMO takes over again."""
    with forks.importing:  # SciPy's LAPACK is slow to import
        from karush.dual.faces import solve_on_faces

    v, size = search.variables, len(chosen)
    K = search.exact.block(search.rows[v.row[chosen]])
    steps, gained = solve_on_faces(v, chosen, K, max_steps)
    search.face, work = chosen if gained else None, FACE_CYCLES * size**3
    search.work, search.effort = search.work + work, search.effort + work / (400 + size)
    search.iterations, search.dual = search.iterations + steps, search.dual + gained
    return gained > 0


def _face_size(search: Search, n_kept: int, n_free: int, memory: float) -> int:
    """The size of the next working set if it is to be solved as a face, or else 0."""
    size = int(FACE_GROWTH * max(n_kept, MANY_FREE))
    # A face takes its block, its factor, and perhaps half as much again.
    size = min(size, int(math.sqrt(memory / 20)))
    return size if search.face is not None and n_free > MANY_FREE and size > 1.1 * n_kept else 0


class _Shrinking:
    """The variables that are still in play. The values of other rows are left to go stale."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._reset()

    def _reset(self) -> None:
        self.variables = np.arange(len(self._search.beta))
        self.rows = self.variables[: len(self._search.values)]
        # For each cut: the rows dropped, the rows kept, and the coefficients of those then.
        self._cuts: list[tuple[Indices, Indices, Floats]] = []

    @property
    def whole(self) -> bool:
        return not self._cuts

    def shrink(self, keep: Mask) -> bool:
        """Keep only those variables, if that drops enough. Returns whether it did."""
        if np.count_nonzero(keep) >= SHRINK_TO * len(keep):
            return False
        search, before = self._search, self.rows
        self.variables = self.variables[keep]
        in_play = np.zeros(len(search.values), bool)
        in_play[search.variables.row[self.variables]] = True
        stays = in_play[before]
        self.rows = before[stays]
        coefficients = search.coefficients()
        self._cuts.append((before[~stays], self.rows, coefficients[self.rows]))
        return True

    def restore(self) -> None:
        """Bring each dropped row up to date, from only what has changed since it was dropped."""
        search = self._search
        if self.whole:
            return
        coefficients, stale = search.coefficients(), ~search.refresh()
        for dropped, kept, then in self._cuts:
            change = coefficients[kept] - then
            moved = np.flatnonzero(change)
            search.catch_up(dropped[stale[dropped]], kept[moved], change[moved])
        self._reset()


def _working_set_size(n_active: int, n_free: int, gram: Gram, memory: float) -> int:
    """Room for the free variables twice over, and enough work to be worth a round."""
    wanted = min(2 * n_free, 1024 if n_free < 2048 else 2048)
    size = max(math.sqrt(gram.overhead(n_active) / gram.cost), LEAST_WORKING_SET, wanted)
    # One block of everything saves the last rounds. It makes each SMO step longer, though, which
    # matters where kernel values are cheap.
    if n_active <= min(
        WHOLE_WORKING_SETS * size, max(1.6 * size, ONE_BLOCK_ROWS if gram.cost < 2 else 2560)
    ):
        size = n_active
    return 64 * max(1, math.ceil(min(size, math.sqrt(memory / 8)) / 64))


def _consider_storing(search: Search, scores: Floats) -> None:
    """At first every row is a violator, so a little is spent before they are counted."""
    one_block = len(search.values) <= LEAST_WORKING_SET * WHOLE_WORKING_SETS
    if search.storing_cost < math.inf and (one_block or search.work > search.storing_cost / 8):
        search.expect(np.count_nonzero(search.beta) + np.count_nonzero(scores > 0))


def descend(
    search: Search, target: float, budget: float, limits: Limits, newton_first: bool = False
) -> float:
    """Lower the violation to `target`, within a `budget` of effort. Returns the violation reached.

    `newton_first` is for a problem on which SMO is known to crawl.
    """
    v, active = search.variables, _Shrinking(search)
    survey = Survey.empty(len(v.beta), search.problem.totals.shape[1])
    chosen = active.variables[:0] if search.face is None else search.face
    last_effort = search.effort + budget
    search.dual = -(v.beta * (search.gradient() + v.linear)).sum() / 2
    while True:
        violation, n_active = take_survey(v, active.variables, survey), len(active.variables)
        if limits.report:
            limits.report(violation)
        if violation <= target and not active.whole:
            active.restore()
            continue
        spent = search.effort >= last_effort or limits.reached(search.iterations)
        if spent or not target < violation < math.inf:
            active.restore()
            return violation
        _consider_storing(search, survey.scores[:n_active])
        kept = free_among(v, chosen)
        face = _face_size(search, len(kept), survey.n_free[0], limits.memory)
        size = face or _working_set_size(n_active, survey.n_free[0], search.gram, limits.memory)
        if complete := n_active <= size:
            # Extra digits are nearly free here, and leave room for rounding and for the gap.
            chosen, goal = active.variables, 0.25 * target
        elif limits.shrinking and active.shrink(survey.scores[:n_active] > -SHRINK_BEYOND):
            continue
        else:
            # For SMO, up to half of a set is the last one's newest free variables.
            kept = kept if face else kept[-(size // 2) :]
            chosen = next_working_set(v, active.variables, survey, kept, size, search.gram.cost < 8)
            goal = max(0.9 * target, WORKING_SET_REDUCTION * violation)
        search.history.append(np.array([[search.iterations, search.dual, violation]]))
        before, most = v.beta[chosen], limits.max_iter - search.iterations
        if not face:
            solve_working_set(
                search, survey, chosen, goal, most, complete=complete, newton_first=newton_first
            )
        elif not _solve_face(search, chosen, most):
            continue
        change = v.beta[chosen] - before
        moved = change.nonzero()[0]
        search.update(active.rows, v.row[chosen[moved]], change[moved])
        last_effort = last_effort if len(moved) else 0
