"""Newton's method on the weights, inside the method of multipliers.

Rounding a loss's corners over a width `softness`, about the present shares, makes the objective
piecewise quadratic, and Newton's method minimises that in a few steps whatever the columns' units.
The response at the minimum gives the next shares. They converge to the exact ones, zeros and bounds
included, without the softness having to vanish. A squared loss needs no softness at all.
"""

import math

import numpy as np

from karush.linear.budget import Budget
from karush.linear.hessian import Hessian, factor_cost
from karush.linear.loss_types import TINY, Response
from karush.linear.losses import respond, respond_along
from karush.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.runtime.arrays import Floats

#: Cycles that Python spends on a step.
_STEP_OVERHEAD = 1.5e5
#: The most that a typical row's stiffness·|x|² starts at. Separable classes need no more, however
#: large C is, and far more would cost the equations their digits.
_FIRST_STIFFNESS = 1e4
#: Rounds without progress before giving up.
_PATIENCE = 6
_MOST_STEPS = 50
#: A round may end when what is left of it is this small beside the move of the shares.
_INEXACT = 3e-3


def gains_by_sample(problem: LinearProblem) -> bool:
    """Whether a sample of the rows can take the first and dearest steps."""
    tall = problem.design.n_rows >= max(100 * problem.design.n_columns, 30_000)
    return tall and problem.loss.squared and not problem.lasso


def newton_cost(problem: LinearProblem) -> float:
    """About how many cycles one of the problem's separate parts would take."""
    design = problem.design
    count = problem.n_functions if problem.joint else 1
    steps = 35 if problem.joint else 25 if not problem.loss.squared else 8
    n = design.n_rows
    # In wide data, rows cross the margin for many steps.
    steps = 4 if gains_by_sample(problem) else 3 * steps if n < design.n_columns else steps
    one_pass = n * (design.row_length / 2 if design.narrow else design.row_cost(count))
    direct = steps * factor_cost(design.n_columns * count) + 2 * n * design.outer_cost * count
    iterative = 25 * steps * (one_pass + 6 * design.n_columns * count)
    return steps * (
        _STEP_OVERHEAD * count + 1.5 * one_pass + (200 if problem.joint else 8) * n * count
    ) + min(direct, iterative)


class _Newton:
    """The weights, and the pull on each row.

    The pull is updated and not recomputed, which keeps the shares accurate to their last digits
    even where they are a tiny residual times a huge stiffness.
    """

    def __init__(self, problem: LinearProblem, budget: Budget) -> None:
        self.problem, self.budget = problem, budget
        self.hessian = Hessian(problem.design, budget)
        #: How far conjugate gradients are to lower their residual.
        self.accuracy = 0.1
        self.penalty = np.ones((problem.design.n_columns, 1))
        self.penalty[-1] = not problem.free_intercept

    def centre(self, verdict: Verdict, softness: float) -> None:
        """Begin a round at the verdict's point."""
        loss, (weights, self.anchor) = self.problem.loss, verdict.point
        self.weights, self.softness = weights.copy(), float(softness)
        pull = loss.targets - verdict.values
        if softness:
            pull += softness * self.anchor
        self.downhill = verdict.image - weights
        if self.problem.free_intercept:
            self.downhill[-1] = 0.0  # a judged point's multipliers sum to zero
        self._take(respond(loss, pull, softness, self.anchor))
        # The equations need some curvature along a free intercept, even with no stiff row.
        self.curvature = self.penalty.copy()
        if self.problem.free_intercept:
            stiffness = loss.costs.mean() * self.problem.design.constant**2 / (softness + 0.5)
            self.curvature[-1] = 1e-6 * min(1.0, stiffness)

    def _take(self, response: Response) -> None:
        self.downhill += self.problem.design.transposed_times(response.change)
        self.response = response

    def minimise(self, objective: float, enough: float, thorough: bool) -> int:
        """Step until the mismatch is small beside the move, or the share `enough` of the objective.

        Unless `thorough`, it will also do that little is left to gain. Returns the steps.
        """
        mismatch = math.inf
        for steps in range(1, _MOST_STEPS + 1):
            slope, length = self._step(max(self.accuracy * 0.7 ** max(steps - 4, 0), 1e-8))
            if self.budget.spend(1) or not length:
                break
            before, mismatch = mismatch, 0.5 * float(np.vdot(self.downhill, self.downhill))
            small = _INEXACT * self._move() if self.softness else 0.0
            # Only an exact step shows how little is left.
            near = self.hessian.exact and not thorough and length > 0.5 and slope <= 2 * small
            if near or mismatch <= max(enough * objective, small if enough or not thorough else 0):
                break
            if slope < 1e-15 * objective and not 1e-24 * objective < mismatch < 0.5 * before:
                break  # only rounding is left
        return steps

    def _move(self) -> float:
        moved = self.response.shares - self.anchor
        return self.softness * float(np.vdot(self.problem.loss.costs * moved, moved))

    def _step(self, accuracy: float) -> tuple[float, float]:
        """Returns the objective's downward slope along the direction, and the step's length."""
        problem, stiffness = self.problem, self.response.stiffness
        direction = self.hessian.solve(self.curvature, stiffness, self.downhill, accuracy)
        if problem.joint:  # what all classes share changes no loss, and is zero at the optimum
            classes = direction[:, : problem.n_functions]
            classes -= classes.mean(axis=1, keepdims=True)
        slope = float(np.vdot(direction, self.downhill))
        if not 0 < slope < math.inf:
            return 0.0, 0.0
        fall = problem.design.times(direction, problem.n_functions)
        penalised = self.penalty * direction
        length, response = self._search(slope, float(np.vdot(penalised, direction)), fall)
        if not length:
            return slope, 0.0
        self.weights += length * direction
        self.downhill -= length * penalised
        self._take(response)
        return slope, length

    def _search(self, first: float, curvature: float, fall: Floats) -> tuple[float, Response]:
        """The length at which the downward slope, `first` at the start, has all but vanished."""
        loss, last = self.problem.loss, self.response
        low, high, length, best = 0.0, math.inf, 1.0, last
        for _ in range(60):
            response, slope, bending = respond_along(loss, last, fall, length, self.softness)
            slope += first - length * curvature
            if -1e-3 * first <= slope <= 0.1 * first:
                return length, response
            if slope > 0:
                low, best = length, response
            else:
                high = length
            if high - low < 1e-6 * low or self.budget.reached():
                break
            length += (slope - 0.02 * first) / max(curvature + bending, TINY)
            if not low < length < high:
                length = min(math.sqrt(low * high), 8 * low) if low else high / 4
        return low, best


def _first_softness(problem: LinearProblem, start: Verdict) -> tuple[float, float]:
    """The softness to start with, and the size of a typical residual."""
    loss = problem.loss
    unit = float(start.scale[0] / loss.costs.sum()) if loss.two_sided and not loss.squared else 1.0
    least = loss.costs.mean() * problem.design.mean_norm / _FIRST_STIFFNESS
    if loss.squared:
        return (least if least > 1 and start.gap[0] > 0.1 else 0.0), unit
    nearness = min(1.0, 10 * float(start.gap[0]))
    return max(unit, least) * max(nearness, 1e-3), unit


class _Record:
    """The best primal and dual objectives so far, and how long the goal has come no nearer."""

    def __init__(self, start: Verdict) -> None:
        self.lowest = self.highest = start
        self.idle, self._closest = 0, math.inf

    def enter(self, now: Verdict, distance: float, excused: bool) -> None:
        fell = now.primal < self.lowest.primal - 0.1 * (self.lowest.primal - self.highest.dual)
        self.idle = 0 if fell or distance < 0.7 * self._closest else self.idle + (not excused)
        self._closest = min(self._closest, distance)
        self.lowest = now if now.primal < self.lowest.primal else self.lowest
        self.highest = now if now.dual > self.highest.dual else self.highest


def newton(problem: LinearProblem, start: Verdict, goal: Goal, budget: Budget) -> Verdict:
    """Go from a judged point to the goal, or as near as float64 and the budget allow."""
    state, record, now = _Newton(problem, budget), _Record(start), start
    softness, unit = _first_softness(problem, start)
    distance, nearly = float(goal.distance(start)[0]), False
    # A violation must hold for Aᵀβ too, and so leaves no room for a mismatch.
    enough = 0.3 * goal.gap if math.isinf(goal.violation) else 0.0
    while distance > 1:
        if budget.reached() or record.idle >= _PATIENCE:
            best = Point(record.lowest.point.weights, record.highest.point.shares)
            return problem.judge(best, goal)
        state.centre(now, softness)
        steps = state.minimise(now.scale[0], enough, thorough=nearly)
        now = problem.judge(Point(state.weights, state.response.shares), goal)
        budget.report(now)
        nearly = (now.excess - now.mismatch)[0] <= 3 * goal.gap * now.scale[0]
        distance, unsolved = float(goal.distance(now)[0]), now.mismatch[0] > 0.5 * now.excess[0]
        stuck = nearly and unsolved
        record.enter(now, distance, excused=softness > 1e-3 * unit and not stuck)
        if nearly:
            enough *= 0.01
        if unsolved:
            state.accuracy *= 0.1 if stuck or now.mismatch[0] > now.scale[0] else 0.5
        if stuck:
            softness *= 4 if record.idle else 1  # softer equations keep more digits
        else:
            softness *= 0.15 if steps <= 3 else 0.3 if steps < _MOST_STEPS else 0.7
        if problem.loss.squared and softness < 0.1:
            softness = 0.0
    return now
