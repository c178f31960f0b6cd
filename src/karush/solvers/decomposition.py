"""Descend by solving one working set after another, and shrink the problem on the way."""

import math
import os

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.solvers.limits import Limits
from karush.solvers.search import Search
from karush.solvers.smo import solve_block
from karush.solvers.working_set import Survey, fill_working_set, take_survey

T = {k[2:]: float(v) for k, v in os.environ.items() if k.startswith("T_")}
#: A variable at a bound is set aside when it is this share of the violation from the middle.
_SHRINK_BEYOND = 0.4
#: A working set is solved until its violation is this share of the whole problem's.
_BLOCK_REDUCTION = 0.1
#: SMO steps in one compiled call, and the steps that a round's overhead is worth.
_MOST_STEPS, _ROUND_STEPS = 50_000, 100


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

    def shrink(self, keep: Indices) -> None:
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
            search.update(dropped, kept[moved], change[moved])
        self._reset()


def _working_set_size(n_active: int, n_free: int, cost: float, memory: float) -> int:
    """Large enough to hold the free variables twice over, and to be worth a round."""
    least = math.sqrt(T.get("MINW", 3e5) / cost)
    least = max(least, min(T.get("MINQ", 256), n_active))
    size = min(max(least, T.get("FREE", 2) * n_free), T.get("MAXQ", 1024))
    if n_active <= T.get("ALL", 1.3) * size:
        size = n_active
    return 64 * max(1, math.ceil(min(size, math.sqrt(memory / 8)) / 64))


def _next_working_set(
    search: Search, active: Indices, survey: Survey, last: Indices, size: int
) -> Indices:
    """Up to half from the last set's newest free variables, and the rest from both ends."""
    if size >= len(active):
        return active
    v = search.variables
    beta = v.beta[last]
    kept = last[(beta > v.lower[last]) & (beta < v.upper[last])][-int(size * T.get("KEEP", 0.5)) :]
    chosen, taken = np.empty(size, np.intp), np.zeros(len(v.beta), bool)
    chosen[: len(kept)], taken[kept] = kept, True
    cuts = np.empty((len(survey.histogram), 3), np.intp)
    return chosen[: fill_working_set(active, survey, taken, chosen, len(kept), cuts)]


def descend(search: Search, target: float, budget: float, limits: Limits) -> bool:
    """Lower the violation to `target`, within `budget` steps. Returns whether that was done."""
    v, active = search.variables, _ActiveSet(search)
    survey = Survey.empty(len(v.beta), len(search.problem.totals))
    chosen = active.variables[:0]
    while True:
        violation, n_free = take_survey(v, active.variables, survey)
        if limits.report:
            limits.report(violation)
        if violation <= target and not active.whole:
            if T.get("LOG"):
                print("restore")
            active.restore()
            continue
        if not target < violation < math.inf or budget <= 0 or limits.reached(search.iterations):
            active.restore()
            return violation <= target
        size = _working_set_size(len(active.variables), n_free, search.gram.cost, limits.memory)
        chosen = _next_working_set(search, active.variables, survey, chosen, size)
        complete = len(chosen) == len(active.variables)
        if limits.shrinking and not complete:
            keep = survey.scores[: len(active.variables)] > -T.get("SHR", _SHRINK_BEYOND)
            if np.count_nonzero(keep) < T.get("CUT", 0.8) * len(keep):
                v_keep = np.zeros(len(v.beta), bool)
                v_keep[chosen] = True
                active.shrink(keep | v_keep[active.variables])
        goal = (
            0.9 * target
            if complete
            else max(0.9 * target, T.get("RED", _BLOCK_REDUCTION) * violation)
        )
        most = min(_MOST_STEPS, budget, limits.max_iter - search.iterations)
        block, before = search.gram.block(search.problem.rows[v.row[chosen]]), v.beta[chosen]
        steps = solve_block(v, chosen, block, survey.ends, violation, goal, math.ceil(most))
        del block
        change = v.beta[chosen] - before
        moved = np.flatnonzero(change)
        search.update(active.rows, v.row[chosen[moved]], change[moved])
        search.iterations += steps
        search.work += len(chosen) * (steps + len(chosen) * search.gram.cost)
        if T.get("LOG"):
            print(
                f"viol {violation:.4f} active {len(active.variables)} free {n_free} q {len(chosen)} steps {steps} moved {len(moved)} work {search.work / 1e6:.0f}"
            )
        budget = budget - max(steps, _ROUND_STEPS) if len(moved) else 0
