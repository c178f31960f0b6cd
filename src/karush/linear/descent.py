"""Dual coordinate descent: visit the rows in random order, and give each its best shares.

A pass costs little more than reading the data, and on well-conditioned data a few dozen are
enough. Separate functions share each pass, one to a vector lane.
"""

import math

import numpy as np

from karush.linear.budget import Budget
from karush.linear.losses import no_totals
from karush.linear.pieces import CALL_WORK
from karush.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.linear.sweeps import CLEAR, Walk, sweep
from karush.runtime.arrays import Floats

#: Cycles that Python spends on a round.
_ROUND_OVERHEAD = 1.2e5
#: No descent counts as cheaper than this, so a small fit compiles one method and not two.
_LEAST_COST = 2e6
#: A round ends when the gap among its rows has fallen by this factor.
_ROUND = 0.03
#: Passes after which Newton's method takes over, with room left within the default `max_iter`.
_MOST_PASSES = 500
#: Values that the last cache holds.
_CACHED = 8e5
#: The smallest gap that weights in float32 are trusted to reach.
_ROUGH_GAP = 1e-5


def pass_cost(problem: LinearProblem) -> float:
    """About how many cycles a pass over every row takes."""
    design, count = problem.design, problem.n_functions
    loss_cost = 60 * count if problem.joint else 25 * -(-count // 8)
    # Rows are read out of order, which is slow once they and their state outgrow the cache.
    waiting = 80 * (design.n_rows * (design.row_length + 3 * count + 5) > _CACHED)
    return design.n_rows * (2 * design.row_cost(count) + loss_cost + 20 + waiting)


def likely_cost(problem: LinearProblem) -> float:
    """The cycles of a descent that goes well.

    Passes grow with cost·|x|², the ratio of the stiffest direction to the slackest. Only rows in
    excess of the columns make slack directions, so wide data need few passes at any cost.
    """
    design, costs = problem.design, problem.loss.costs
    sample = costs[:: 1 + len(costs) // 64]
    stiffness = float(sample.sum()) / sample.size * design.mean_norm
    passes = 8 + min(2 * stiffness, 15 + 4 * design.n_rows / design.n_columns)
    return max(passes * pass_cost(problem) + 3 * _ROUND_OVERHEAD, _LEAST_COST)


class _Descent:
    """Shares, and the weights Aᵀβ that go with them.

    A free intercept is a penalised one whose penalty is centred on its last value, which is the
    method of multipliers for Σβ = 0.
    """

    def __init__(
        self, problem: LinearProblem, start: Verdict | None, budget: Budget, dtype: type
    ) -> None:
        self.problem, self.budget = problem, budget
        #: The last figures, as if the weights were free of rounding and Σβ as it should be.
        self.verdict = problem.at_origin(dtype)
        self.weights, self.shares = self.verdict.point
        self.work, self._pass_cost = 0.0, pass_cost(problem)
        # A start is no help if its dual objective is worse than that of no shares.
        if start is not None and start.dual.sum() > 0:
            self._resume(start)
        n, intercepts = problem.design.n_rows, self.weights[-1]
        self._walk = Walk(
            queue=np.empty(n + n // 2, np.intp),
            breaches=np.empty(n + n // 2),
            marks=np.zeros(3, np.intp),
            seed=np.array([budget.seed], np.uint64),
            totals=no_totals(problem.loss),
            centre=intercepts[: len(intercepts) * problem.free_intercept].copy(),
            values=np.zeros_like(intercepts),
            room=np.empty(problem.n_functions),
        )

    def _resume(self, start: Verdict) -> None:
        count = self.problem.n_functions
        self.weights[:, :count], self.shares[:] = start.image[:, :count], start.point.shares
        if self.problem.free_intercept:
            self.weights[-1, :count] = start.point.weights[-1, :count]
        self._measure()

    def _measure(self) -> None:
        self.work += 0.3 * self._pass_cost + _ROUND_OVERHEAD
        self.verdict = self.problem.measure(Point(self.weights, self.shares), self.weights)

    def judged(self, goal: Goal) -> Verdict:
        """The true figures, in float64."""
        if self.weights.dtype != np.float64:
            return self.problem.judge(self.verdict.point, goal, tied=True)
        return self.problem.judge(self.verdict.point, goal, values=self.verdict.values)

    def round(self, aim: Floats, violation: float, work: float) -> None:
        """Passes over the rows that may move, until their gap and violation are as asked."""
        design, loss, walk, budget = self.problem.design, self.problem.loss, self._walk, self.budget
        (active,) = (self.verdict.breaches > -CLEAR * self.verdict.violation.max()).nonzero()
        walk.queue[: len(active)], walk.marks[:] = active, (0, len(active), len(active))
        way = design.way(self.problem.n_functions)
        state = way, design.rows, loss, self.weights.ravel(), self.shares
        passes = max(work / self._pass_cost, 1.0)
        while walk.marks[1] and passes > 0 and not budget.reached():
            most = math.ceil(design.n_rows * min(passes, budget.left, CALL_WORK / self._pass_cost))
            made = sweep(*state, walk, aim, violation, most) / design.n_rows
            budget.spend(made)
            passes, self.work = passes - made, self.work + made * self._pass_cost
        self._measure()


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
    distance, strictness = goal.distance(descent.verdict).tolist(), 1.0
    while True:
        before, began, furthest = descent.verdict, descent.work, max(distance)
        allowed = rival * max(1, sum(each > 1 for each in distance))
        allowed = min(allowed, _MOST_PASSES * pass_cost(problem) + 8 * _ROUND_OVERHEAD)
        aim = np.maximum(_ROUND * before.excess, 0.7 * strictness * goal.gap * before.scale)
        violation = goal.violation * strictness * 0.7 if before.gap.max() < goal.gap else np.inf
        descent.round(aim, violation, 0.25 * allowed)
        budget.report(descent.verdict)
        left = max(distance := goal.distance(descent.verdict).tolist())
        if left <= strictness:
            full = descent.judged(goal)
            if goal.distance(full).max() <= 1:
                return full
            strictness = 0.3 * min(strictness, max(left, 1e-6))
        # At the pace of the last round, the work that is left.
        pace = math.log(max(1.001, furthest / max(left, 1e-300))) / (descent.work - began)
        hopeless = math.log(max(left, 1.0)) > 2 * allowed * pace and descent.work > 0.2 * allowed
        if budget.reached() or hopeless or descent.work > allowed or budget.spent > _MOST_PASSES:
            return descent.judged(goal)
