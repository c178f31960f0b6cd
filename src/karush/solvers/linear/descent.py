"""Dual coordinate descent: visit the rows in random order, and give each its best shares.

A pass costs little more than reading the data, and on well-conditioned data a few dozen are
enough. Separate functions share each pass, one to a vector lane.
"""

import math

import numpy as np

from karush.gram.rows import Rows
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import jit
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.design import CALL_WORK, slices
from karush.solvers.linear.losses import GAP, VIOLATION, Loss, assess, step
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.solvers.linear.row_algebra import add_row, fetch, prefetch, row_times

#: Cycles that Python spends on a pass.
_PASS_OVERHEAD = 4e4
#: A round ends when the gap among its rows has fallen by this factor.
_ROUND = 0.03
#: Rows are set aside when they are further from moving than this share of the largest violation.
_CLEAR = 0.1
#: Rows whose breach is above this share of the largest get up to half a pass to themselves.
_HOT = 0.3
#: The smallest gap that weights in float32 are trusted to reach.
_ROUGH_GAP = 1e-5
#: Steps are taken as if rows were this much shorter. Any factor above ½ converges.
_RELAX = 0.75


@jit
def shuffle(order: Indices, seed: Indices) -> None:
    """Fisher and Yates's shuffle, by Knuth's 64-bit congruential generator."""
    state = seed[0]
    for last in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(last + 1) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]
    seed[0] = state


@jit
def _sweep(
    rows: Rows,
    constant: float,
    loss: Loss,
    weights: Floats,
    shares: Floats,
    order: Indices,
    breaches: Floats,
    scratch: Floats,
    values: Floats,
    totals: Floats,
) -> None:
    """Visit the rows in order, and note the breach that each is found with."""
    count, last = len(values), len(order) - 1
    for place in range(len(order)):
        row, soon = order[place], order[min(place + 4, last)]
        fetch(rows, soon, order[min(place + 8, last)])
        prefetch(rows.norms, soon)
        prefetch(shares, soon * count)
        prefetch(loss.targets, soon * count)
        prefetch(loss.costs, soon * count)
        row_times(rows, row, constant, weights, scratch)
        for j in range(count):
            values[j] = scratch[j]
        breaches[place] = assess(loss, row, shares, values, totals)
        if breaches[place] > 0:
            step(loss, row, _RELAX * (rows.norms[row] + constant * constant), shares, values)
            for j in range(count):
                scratch[j] = loss.costs[row, j] * (values[j] - shares[row, j])
                shares[row, j] = values[j]
            add_row(rows, row, constant, scratch, weights)


def pass_cost(problem: LinearProblem) -> float:
    """About how many cycles a pass over every row takes."""
    design, count = problem.design, problem.n_functions
    return _PASS_OVERHEAD + design.n_rows * (2 * design.row_cost(count) + 25 * count + 20)


class _Descent:
    """Shares, and the weights Aᵀβ that go with them.

    A free intercept is a penalised one whose penalty is centred on its last value, which is the
    method of multipliers for Σβ = 0.
    """

    def __init__(
        self, problem: LinearProblem, start: Verdict | None, budget: Budget, dtype: type
    ) -> None:
        self.problem, self.budget = problem, budget
        self.weights, self.shares = problem.origin(dtype)
        self.centre = self.weights[-1].copy()
        self.seed, self.work = np.array([budget.seed], np.uint64), 0.0
        self.row_cost = (pass_cost(problem) - _PASS_OVERHEAD) / problem.design.n_rows
        if start is not None:
            self._resume(start)

    def _resume(self, start: Verdict) -> None:
        """Take the start's shares, unless their dual objective is worse than that of none."""
        if start.dual.sum() > 0:
            count = self.problem.n_functions
            self.weights[:, :count], self.shares[:] = start.image[:, :count], start.point.shares
            if self.problem.free_intercept:
                self.weights[-1, :count] = self.centre[:count] = start.point.weights[-1, :count]

    def verdict(self) -> Verdict:
        """The figures if no rounding has crept into the weights, and Σβ is as it should be."""
        self.work += 0.4 * pass_cost(self.problem) + 2 * _PASS_OVERHEAD
        return self.problem.measure(Point(self.weights, self.shares), self.weights)

    def judged(self, goal: Goal) -> Verdict:
        """The true figures, in float64."""
        rough = self.weights.dtype != np.float64
        return self.problem.judge(Point(self.weights, self.shares), goal, tied=rough)

    def sweep(self, order: Indices) -> tuple[Floats, Floats]:
        """Shuffle the rows and visit them. Returns the breaches and totals that they had."""
        problem, design = self.problem, self.problem.design
        state = design.rows, design.constant, problem.loss, self.weights.ravel(), self.shares
        totals, breaches = np.zeros((3, problem.n_parts)), np.zeros(len(order))
        room = np.zeros_like(self.weights[0]), np.empty(problem.n_functions), totals
        shuffle(order, self.seed)
        for part in slices(0, len(order), CALL_WORK / self.row_cost):
            if self.budget.reached():
                break
            _sweep(*state, order[part], breaches[part], *room)
            self.budget.spend((part.stop - part.start) / design.n_rows)
        if problem.free_intercept:
            shift = 0.5 * (self.weights[-1] - self.centre)
            self.weights[-1] += shift
            self.centre += shift
        self.work += _PASS_OVERHEAD + len(order) * self.row_cost
        return breaches, totals

    def round(self, verdict: Verdict, aim: Floats, violation: float, most_work: float) -> None:
        """Passes over the rows that may move, until their gap and violation are as asked."""
        order = np.flatnonzero(verdict.breaches > -_CLEAR * verdict.violation.max())
        while len(order) and self.work < most_work and not self.budget.reached():
            breaches, totals = self.sweep(order)
            worst = float(totals[VIOLATION].max())
            if worst <= violation and (totals[GAP] <= aim).all():
                return
            # A few rows, such as near copies with opposite labels, can need most of the steps.
            hot = order[breaches > _HOT * worst]
            if (visits := min(len(order) // (2 * len(hot) + 1), 100)) > 2:
                self.sweep(np.repeat(hot, visits))
            order = order[breaches > -_CLEAR * worst]


def descend(
    problem: LinearProblem, start: Point | None, goal: Goal, budget: Budget, rival: float
) -> Verdict:
    """Descend to the goal, or until a method that takes `rival` cycles a part is quicker."""
    given = problem.judge(start) if start else None
    if given and goal.distance(given).max() <= 1:
        return given
    # Weights for many sparse columns are fetched from far away, and float32 halves that.
    rough = problem.n_functions > 1 and not problem.design.dense and goal.gap >= _ROUGH_GAP
    descent = _Descent(problem, given, budget, np.float32 if rough else np.float64)
    verdict, strictness = descent.verdict(), 1.0
    while True:
        before, began = verdict, descent.work
        distance = goal.distance(before)
        allowed = rival * max(1, int((distance > 1).sum()))
        aim = np.maximum(_ROUND * before.excess, 0.7 * strictness * goal.gap * before.primal)
        violation = goal.violation * strictness * 0.7 if before.gap.max() < goal.gap else np.inf
        descent.round(before, aim, violation, began + max(0.25 * allowed, 1.0))
        verdict = descent.verdict()
        left = float(goal.distance(verdict).max())
        budget.report(verdict)
        if left <= strictness:
            full = descent.judged(goal)
            if (goal.distance(full) <= 1).all():
                return full
            strictness = 0.3 * min(strictness, max(left, 1e-6))
        # At the pace of the last round, the work that is left.
        pace = math.log(max(distance.max() / max(left, 1e-300), 1.001)) / (descent.work - began)
        hopeless = math.log(max(left, 1.0)) > 2 * allowed * pace and descent.work > 0.2 * allowed
        if budget.reached() or hopeless or descent.work > allowed:
            return descent.judged(goal)
