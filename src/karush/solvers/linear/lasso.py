"""The squared hinge with the L1 penalty.

Coordinate descent on the weights finds which are zero. Where it crawls, because columns are
correlated, Newton steps on the others take over.
"""

from dataclasses import replace

import numpy as np

from karush.gram.rows import Rows, gathered
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.design import Design
from karush.solvers.linear.hessian import Hessian
from karush.solvers.linear.losses import respond
from karush.solvers.linear.pieces import CALL_WORK, slices
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.solvers.linear.row_algebra import entry, span
from karush.solvers.linear.sweeps import shuffle
from karush.solvers.linear.transpose import transposed

_PASSES, _NEWTON_STEPS, _PATIENCE = 3, 5, 15
#: The first costs, over those at which all weights are zero, and their growth at each stage.
_FIRST, _GROWTH = 100, 20


@inner
def _rise(slack: float, change: float) -> float:
    """max(slack + change, 0)² − max(slack, 0)², without cancellation."""
    before = max(slack, 0.0)
    difference = max(change + min(slack, 0.0), -before)
    return difference * (2 * before + difference)


@jit
def _sweep(
    columns: Rows,
    order: Indices,
    prices: Floats,
    signs: Floats,
    costs: Floats,
    slacks: Floats,
    weights: Floats,
    seed: Indices,
) -> None:
    """A Newton step in each weight, halved until it pays. A row's slack is 1 − sign·f(x)."""
    shuffle(order, 0, len(order), seed)
    for column in order:
        start, stop = span(columns, column)
        pull, curvature = 0.0, 1e-300
        for place in range(start, stop):
            row, value = entry(columns, column, place)
            scaled = 2 * costs[row] * value * (slacks[row] > 0)
            pull += scaled * signs[row] * slacks[row]
            curvature += scaled * value
        old, price = weights[column], prices[column]
        if old == 0 and abs(pull) <= price * (1 + 1e-12):
            continue
        pull += curvature * old
        step = (pull - min(max(pull, -price), price)) / curvature - old
        for _ in range(30 if step else 0):
            change = price * (abs(old + step) - abs(old))
            for place in range(start, stop):
                row, value = entry(columns, column, place)
                change += costs[row] * _rise(slacks[row], -step * signs[row] * value)
            if change <= 0:
                weights[column] += step
                for place in range(start, stop):
                    row, value = entry(columns, column, place)
                    slacks[row] -= step * signs[row] * value
                break
            step *= 0.5


class _Lasso:
    def __init__(self, problem: LinearProblem, start: Verdict, budget: Budget):
        self.problem, self.budget = problem, budget
        self.columns = Design(problem.design.columns, problem.design.n_rows, 0.0)
        self.signs, self.costs = problem.loss.targets[:, 0], problem.loss.costs[:, 0]
        self.weights = start.point.weights[:, 0].copy()
        self.slacks = 1 - self.signs * start.values[:, 0]
        self.prices = np.ones(len(self.weights))
        self.prices[-1] = not problem.free_intercept
        self.seed, self.damping = np.array([budget.seed], np.uint64), 1e-4

    def point(self) -> Point:
        pull = (self.signs * self.slacks)[:, None]
        return Point(self.weights[:, None].copy(), respond(self.problem.loss, pull, 0.0).shares)

    def descend(self) -> None:
        """Passes over the weights that are not zero, and those that most want to leave it."""
        problem = self.problem
        image = problem.design.transposed_times(problem.loss.costs * self.point().shares)[:, 0]
        urge = np.where(self.weights != 0, np.inf, np.abs(image) - self.prices)
        order = np.flatnonzero(urge > -0.05)
        if len(order) > (most := 100 + 2 * np.count_nonzero(self.weights)):
            order = order[np.argpartition(-urge[order], most)[:most]]
        state = self.prices, self.signs, self.costs, self.slacks, self.weights
        # The columns in use tend to be the long ones.
        length = min(self.problem.design.n_rows, 30 * self.columns.row_length)
        for _ in range(_PASSES):
            for part in slices(0, len(order), CALL_WORK / (5 * length)):
                _sweep(self.columns.rows, order[part], *state, self.seed)
                if self.budget.reached():
                    return

    def polish(self) -> None:
        """Damped Newton steps in the weights that are not zero, none of which may change sign."""
        support = np.flatnonzero((self.weights != 0) | (self.prices == 0))
        if not len(support):
            return
        design = Design(
            transposed(gathered(self.columns.rows, support), len(self.slacks)), len(support), 0.0
        )
        hessian, prices = Hessian(design, self.budget), np.append(self.prices[support], 1.0)
        weights = np.append(self.weights[support], 0.0)
        least = 1e-12 * design.squares(self.costs[:, None], design.everything) + 1e-300
        for _ in range(_NEWTON_STEPS):
            stiffness = (2 * self.costs * (self.slacks > 0))[:, None]
            scales = least + design.squares(stiffness, design.everything)
            downhill = design.transposed_times(stiffness * (self.signs * self.slacks)[:, None])
            downhill[:, 0] -= prices * np.sign(weights)
            # A weight that has reached zero is held there by an overwhelming penalty.
            held = ((weights == 0) & (prices > 0))[:, None]
            penalty = np.where(held, 1e12 * scales + 1, self.damping * scales)
            direction = hessian.solve(penalty, stiffness, downhill * ~held, 0.01) * ~held
            length = self._search(design, weights, prices, direction[:, 0])
            self.damping = min(max(self.damping * (0.03 if length == 1 else 2), 1e-15), 1e-2)
            if not length or self.budget.reached():
                break
        self.weights[support] = weights[:-1]

    def _search(self, design: Design, weights: Floats, prices: Floats, direction: Floats) -> float:
        """Move along the direction, with weights stopping at zero. Returns the length taken."""
        room = np.where((weights * direction < 0) & (prices > 0), -weights / direction, np.inf)
        first = min(room.min(), 1.0)
        shorter = [length for length in (1.0, 0.3, 0.1, 0.01) if length > first]
        for length in [*shorter, *first * 0.3 ** np.arange(8)]:
            moved = np.where(room <= length, 0.0, weights + length * direction)
            change = -self.signs * design.times((moved - weights)[:, None], 1)[:, 0]
            before = np.maximum(self.slacks, 0)
            difference = np.maximum(change + np.minimum(self.slacks, 0), -before)
            rise = self.costs @ (difference * (2 * before + difference))
            if rise + prices @ (np.abs(moved) - np.abs(weights)) < 0:
                weights[:] = moved
                self.slacks += change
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
        state.descend()
        if crawling:
            state.polish()
        budget.spend(1)
        before, now = now, problem.judge(state.point())
        budget.report(now)
        crawling = crawling or now.gap[0] > 0.5 * before.gap[0]
        fell = now.primal < (1 - 1e-3 * goal.gap - 1e-14) * before.primal
        idle = 0 if fell or now.gap < 0.9 * best.gap else idle + 1
        best = now if now.gap < best.gap else best
    return now
