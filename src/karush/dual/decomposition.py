"""Descend by solving one working set after another, and shrink the problem on the way."""

import math

import numpy as np

from karush.dual.block import solve_working_set
from karush.dual.search import Search
from karush.dual.working_set import Survey, next_working_set, take_survey
from karush.gram import Gram
from karush.gram.stored import SMALL
from karush.limits import Limits
from karush.runtime.arrays import Floats, Indices, Mask

#: A variable at a bound is set aside when it is this share of the violation from the middle,
#: provided that no more than the second share of the variables would then be left.
_SHRINK_BEYOND, _SHRINK_TO = 0.4, 0.85
#: A working set is solved until its violation is this share of the whole problem's.
_BLOCK_REDUCTION = 0.1
#: The smallest working set, and the multiple of one up to which all the variables are taken.
_LEAST_SIZE, _WHOLE = 256, 2.5


class _ActiveSet:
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

    def shrink(self, keep: Mask) -> None:
        search, before = self._search, self.rows
        self.variables = self.variables[keep]
        in_play = np.zeros(len(search.values), bool)
        in_play[search.variables.row[self.variables]] = True
        stays = in_play[before]
        self.rows = before[stays]
        coefficients = search.problem.coefficients(search.beta)
        self._cuts.append((before[~stays], self.rows, coefficients[self.rows]))

    def restore(self) -> None:
        """Bring each dropped row up to date, from only what has changed since it was dropped."""
        search = self._search
        coefficients = search.problem.coefficients(search.beta)
        for dropped, kept, then in self._cuts:
            change = coefficients[kept] - then
            moved = np.flatnonzero(change)
            search.catch_up(dropped, kept[moved], change[moved])
        self._reset()


def _working_set_size(n_active: int, n_free: int, gram: Gram, memory: float) -> int:
    """Room for the free variables twice over, and enough work to be worth a round."""
    wanted = min(2 * n_free, 1024 if n_free < 2048 else 2048)
    size = max(math.sqrt(gram.overhead(n_active) / gram.cost), _LEAST_SIZE, wanted)
    # One block of everything saves the last rounds. It makes each SMO step longer, though, which
    # matters where kernel values are cheap.
    if n_active <= min(_WHOLE * size, max(1.6 * size, SMALL if gram.cost < 2 else 2560)):
        size = n_active
    return 64 * max(1, math.ceil(min(size, math.sqrt(memory / 8)) / 64))


def _consider_storing(search: Search, scores: Floats) -> None:
    """At first every row is a violator, so a little is spent before they are counted."""
    one_block = len(search.values) <= _LEAST_SIZE * _WHOLE
    if search.storing_cost < math.inf and (one_block or search.work > search.storing_cost / 8):
        search.expect(np.count_nonzero(search.beta) + np.count_nonzero(scores > 0))


def descend(
    search: Search, target: float, budget: float, limits: Limits, stiff: bool = False
) -> float:
    """Lower the violation to `target`, within a `budget` of effort. Returns the violation reached.

    On a `stiff` problem, SMO is known to crawl.
    """
    v, active = search.variables, _ActiveSet(search)
    survey = Survey.empty(len(v.beta), len(search.problem.totals))
    chosen, last_effort = active.variables[:0], search.effort + budget
    search.dual = -(v.beta * search.problem.gradient(v.values / 2)).sum()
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
        size = _working_set_size(n_active, survey.n_free[0], search.gram, limits.memory)
        if complete := n_active <= size:
            # Extra digits are nearly free here, and leave room for rounding and for the gap.
            chosen, goal = active.variables, 0.25 * target
        else:
            keep = survey.scores[:n_active] > -_SHRINK_BEYOND
            if limits.shrinking and np.count_nonzero(keep) < _SHRINK_TO * n_active:
                active.shrink(keep)
                continue
            chosen = next_working_set(
                v, active.variables, survey, chosen, size, search.gram.cost < 8
            )
            goal = max(0.9 * target, _BLOCK_REDUCTION * violation)
        search.history.append(np.array([[search.iterations, search.dual, violation]]))
        before, most = v.beta[chosen], limits.max_iter - search.iterations
        solve_working_set(search, survey, chosen, goal, most, complete=complete, stiff=stiff)
        change = v.beta[chosen] - before
        moved = change.nonzero()[0]
        search.update(active.rows, v.row[chosen[moved]], change[moved])
        last_effort = last_effort if len(moved) else 0
