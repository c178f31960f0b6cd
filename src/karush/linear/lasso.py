"""The squared hinge with the L1 penalty.

Coordinate descent on the weights finds which are zero. Where it crawls, because columns are
correlated, Newton steps on the others take over.
"""

import math
from dataclasses import replace

import numpy as np

from karush.data.rows import gathered
from karush.linear.budget import Budget
from karush.linear.design import Design
from karush.linear.hessian import Hessian, factor_cost
from karush.linear.lasso_sweeps import Slacks, sweep, total_rise
from karush.linear.losses import respond
from karush.linear.pieces import CALL_WORK, slices
from karush.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.linear.transpose import transposed
from karush.runtime.arrays import Floats

_NEWTON_STEPS, _PATIENCE = 5, 15
#: A round of descent has so many passes, and ends early once its violation falls by this factor.
_FEWEST_PASSES, _MOST_PASSES, _ROUND = 3, 100, 0.03
#: The first costs, over those at which all weights are zero, and their growth at each stage.
_FIRST, _GROWTH = 100, 20


class _Lasso:
    def __init__(self, problem: LinearProblem, start: Verdict, budget: Budget):
        self.problem, self.budget = problem, budget
        self.columns = problem.design.transposed()
        self.signs, self.costs = problem.loss.targets[:, 0], problem.loss.costs[:, 0]
        self.weights = start.point.weights[:, 0].copy()
        self.slacks = 1 - self.signs * start.values[:, 0]
        self.state = Slacks(self.signs, self.costs, self.slacks)
        self.prices = np.ones(len(self.weights))
        self.prices[-1] = not problem.free_intercept
        self.seed, self.damping = np.array([budget.seed], np.uint64), 1e-4

    def point(self) -> Point:
        pull = (self.signs * self.slacks)[:, None]
        return Point(self.weights[:, None].copy(), respond(self.problem.loss, pull, 0.0).shares)

    def descend(self) -> bool:
        """Passes over the weights that are not zero, and those that most want to leave it.

        They may cost about what `polish` would. Returns whether that was enough for a round.
        """
        problem, count = self.problem, int(np.count_nonzero(self.weights))
        beta = 2 * self.costs * self.signs * np.maximum(self.slacks, 0)
        image = problem.design.transposed_times(beta[:, None])[:, 0]
        urge = np.where(self.weights != 0, np.inf, np.abs(image) - self.prices)
        (order,) = (urge > -0.05).nonzero()
        if len(order) > (most := 100 + 2 * count):
            order = order[np.argpartition(-urge[order], most)[:most]]
        # The columns in use tend to be the long ones.
        length = min(len(beta), 3 * self.columns.row_length)
        column_cost = 100 + length * (1.5 if problem.design.dense else 8)
        rival = _NEWTON_STEPS * (2e5 + min(factor_cost(count), 30 * count * column_cost))
        passes = rival / (2e4 + len(order) * column_cost)
        state = self.prices, self.state, self.weights, self.seed
        parts, aim = slices(0, len(order), 0.1 * CALL_WORK / column_cost), math.nan
        for _ in range(int(min(_FEWEST_PASSES + passes, _MOST_PASSES))):
            worst = 0.0
            for part in parts:
                worst = max(worst, sweep(self.columns.rows, order[part], *state))
                if self.budget.reached():
                    return True
            if worst <= aim:
                return True
            aim = _ROUND * worst if math.isnan(aim) else aim
        return False

    def polish(self) -> None:
        """Damped Newton steps in the weights that are not zero, none of which may change sign."""
        (support,) = ((self.weights != 0) | (self.prices == 0)).nonzero()
        if not len(support):
            return
        columns = gathered(self.columns.rows, support)
        design = Design(transposed(columns, len(self.slacks)), len(support), 0.0)
        hessian, prices = Hessian(design, self.budget), np.append(self.prices[support], 1.0)
        weights, first = np.append(self.weights[support], 0.0), 0.0
        curving = 2 * self.costs * ((self.slacks > 0) + 1e-12)
        scales = design.squares(curving[:, None], design.everything) + 1e-300
        for _ in range(_NEWTON_STEPS):
            stiffness = (2 * self.costs * (self.slacks > 0))[:, None]
            downhill = design.transposed_times(stiffness * (self.signs * self.slacks)[:, None])
            downhill[:, 0] -= prices * np.sign(weights)
            # A weight that has reached zero is held there by an overwhelming penalty.
            held = ((weights == 0) & (prices > 0))[:, None]
            downhill[held] = 0.0
            left = float(np.vdot(downhill, downhill / scales))
            if left <= 1e-12 * (first := first or left):
                break
            penalty = np.where(held, 1e24 * scales + 1, self.damping * scales)
            direction = hessian.solve(penalty, stiffness, downhill, 0.01) * ~held
            length = self._search(design, weights, prices, direction[:, 0])
            self.damping = min(max(self.damping * (0.03 if length == 1 else 2), 1e-15), 1e-2)
            if not length or self.budget.reached():
                break
        self.weights[support] = weights[:-1]

    def _search(self, design: Design, weights: Floats, prices: Floats, direction: Floats) -> float:
        """Move along the direction, with weights stopping at zero. Returns the length taken."""
        room = np.where((weights * direction < 0) & (prices > 0), -weights / direction, np.inf)
        first, sizes = min(float(room.min()), 1.0), np.abs(weights)
        longer = [length for length in (1.0, 0.3, 0.1, 0.01) if length > first]
        for length in longer + [first * 0.3**power for power in range(8)]:
            moved = np.where(room <= length, 0.0, weights + length * direction)
            changes = design.times((moved - weights)[:, None], 1)[:, 0]
            if total_rise(self.state, changes) + prices @ (np.abs(moved) - sizes) < 0:
                weights[:] = moved
                self.slacks -= self.signs * changes
                return length
        return 0.0


def lasso(problem: LinearProblem, start: Verdict, goal: Goal, budget: Budget) -> Verdict:
    """Go from a judged point to the goal.

    With a large C, weights that the first steps make non-zero are slow to return. A fit from zero
    therefore comes by way of smaller costs.
    """
    loss, now = problem.loss, start
    if not start.point.weights[:-1].any():
        # At costs below 1 / steepest, all weights are zero.
        steepest = np.abs(problem.design.transposed_times(2 * loss.costs * loss.targets)).max()
        share = _FIRST / steepest
        while share < 1 / 3 and not budget.reached():
            easier = replace(
                problem, loss=loss._replace(costs=loss.costs.clip(max=share * loss.costs.max()))
            )
            now = _pursue(easier, easier.judge(now.point), Goal(0.3), budget)
            share *= _GROWTH
    return _pursue(problem, now if now is start else problem.judge(now.point), goal, budget)


def _pursue(problem: LinearProblem, start: Verdict, goal: Goal, budget: Budget) -> Verdict:
    state, now = _Lasso(problem, start, budget), start
    best, idle, crawling = start, 0, False
    # Zero weights can be within the gap, yet a path over C should show where they end.
    while now.gap > (goal.gap if now is not start or start.point.weights.any() else 1e-14):
        if budget.reached():
            return now
        if idle >= _PATIENCE:
            return best
        if not state.descend() or crawling:
            state.polish()
        budget.spend(1)
        before, now = now, problem.judge(state.point())
        budget.report(now)
        crawling = now.gap[0] > 0.5 * before.gap[0] and before.gap[0] < 0.1
        fell = now.primal < (1 - 1e-3 * goal.gap - 1e-14) * before.primal
        idle = 0 if fell or now.gap < 0.9 * best.gap else idle + 1
        best = now if now.gap < best.gap else best
    return now
