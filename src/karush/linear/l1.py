"""The squared hinge loss with the L1 penalty.

Coordinate descent on the weights, with a Newton step in each, finds which of them are zero. Where
it is slow, because columns are correlated, damped Newton steps in all the non-zero weights take
over. The multipliers β = 2·C·y·max(slack, 0), scaled down until |Aᵀβ| ≤ 1, give the duality gap.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from karush.costs import (
    LINEAR_ARRAY_STEP_CYCLES,
    LINEAR_CALL_CYCLES,
    LINEAR_L1_COLUMN_CYCLES,
    LINEAR_L1_DENSE_ENTRY_CYCLES,
    LINEAR_L1_MAX_PASSES,
    LINEAR_L1_MIN_PASSES,
    LINEAR_L1_NEWTON_STEPS,
    LINEAR_L1_PASS_CYCLES,
    LINEAR_L1_PATH_END,
    LINEAR_L1_PATH_GROWTH,
    LINEAR_L1_PATH_START,
    LINEAR_L1_SHRINKING_MARGIN,
    LINEAR_L1_SOLVE_PASSES,
    LINEAR_L1_SPARSE_ENTRY_CYCLES,
    LINEAR_L1_WORKING_SET,
)
from karush.data.rows import Rows, gathered
from karush.linear.coordinate_descent import shuffle
from karush.linear.design import Design, slices, transposed
from karush.linear.hessian import GeneralisedHessian, cholesky_cycles
from karush.linear.losses import dual_update
from karush.linear.problem import Budget, Evaluation, Goal, LinearProblem, PrimalDual
from karush.linear.products import entry, span
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit, summing
from karush.tolerances import (
    LINEAR_L1_CG_ACCURACY,
    LINEAR_L1_FIRST_DAMPING,
    LINEAR_L1_GAP_PROGRESS,
    LINEAR_L1_MAX_DAMPING,
    LINEAR_L1_MIN_DAMPING,
    LINEAR_L1_PATH_GAP,
    LINEAR_L1_PATIENCE,
    LINEAR_L1_PRIMAL_PROGRESS,
    LINEAR_L1_ROUNDING,
    LINEAR_L1_SHORTEST_STEP,
    LINEAR_LEAST_DIVISOR,
    LINEAR_NEAR_START_GAP,
    LINEAR_OBJECTIVE_ROUNDING,
    LINEAR_ROUND_REDUCTION,
    LINEAR_ZERO_WEIGHTS_GAP,
)


class _Margins(NamedTuple):
    """Each row's label ±1, its C, and its slack 1 − y·f(x), which may be negative."""

    y: Floats
    C: Floats
    slacks: Floats


@inner
def _square_change(slack: float, change: float) -> float:
    """max(slack + change, 0)² − max(slack, 0)², without cancellation."""
    before = max(slack, 0.0)
    difference = max(change + min(slack, 0.0), -before)
    return difference * (2 * before + difference)


@summing
def _derivatives(columns: Rows, column: int, margins: _Margins) -> tuple[float, float, float]:
    """The loss's downward slope and curvature in one weight, and the most its curvature can be."""
    slope, curvature, max_curvature = 0.0, LINEAR_LEAST_DIVISOR, 0.0
    start, stop = span(columns, column)
    for place in range(start, stop):
        row, value = entry(columns, column, place)
        scaled, slack = 2 * margins.C[row] * value, margins.slacks[row]
        counted = scaled if slack > 0 else 0.0
        slope += counted * margins.y[row] * slack
        curvature += counted * value
        max_curvature += scaled * value
    return slope, curvature, max_curvature


@summing
def _loss_change_along(columns: Rows, column: int, margins: _Margins, step: float) -> float:
    """The change of the loss for a step in one weight."""
    total = 0.0
    start, stop = span(columns, column)
    for place in range(start, stop):
        row, value = entry(columns, column, place)
        change = -step * margins.y[row] * value
        total += margins.C[row] * _square_change(margins.slacks[row], change)
    return total


@jit
def _loss_change(margins: _Margins, changes: Floats) -> float:
    """The change of the loss for these changes of the decision values."""
    total = 0.0
    for row in range(len(changes)):
        change = -margins.y[row] * changes[row]
        total += margins.C[row] * _square_change(margins.slacks[row], change)
    return total


@jit
def _visit_columns(
    columns: Rows,
    order: Indices,
    penalties: Floats,
    margins: _Margins,
    weights: Floats,
    seed: Indices,
) -> float:
    """A Newton step in each weight, halved until it gains. Returns the largest violation met."""
    worst = 0.0
    shuffle(order, 0, len(order), seed)
    for column in order:
        slope, curvature, max_curvature = _derivatives(columns, column, margins)
        old, penalty = weights[column], penalties[column]
        if old == 0 and abs(slope) <= penalty * (1 + LINEAR_L1_ROUNDING):
            continue
        # Soft thresholding minimises the quadratic model plus the penalty.
        at_zero = slope + curvature * old
        step = (at_zero - min(max(at_zero, -penalty), penalty)) / curvature - old
        worst, length = max(worst, abs(step) * curvature), 1.0
        # A step gains for certain if the curvature cannot double along it.
        while step and length * max_curvature > 1.9 * curvature:
            change = _loss_change_along(columns, column, margins, step)
            if change + penalty * (abs(old + step) - abs(old)) <= 0:
                break
            step, length = 0.5 * step * (length > LINEAR_L1_SHORTEST_STEP), 0.5 * length
        weights[column] += step
        start, stop = span(columns, column)
        for place in range(start, stop):
            row, value = entry(columns, column, place)
            margins.slacks[row] -= step * margins.y[row] * value
    return worst


class _L1Solver:
    """The weights of one function, and the slacks that go with them."""

    def __init__(self, problem: LinearProblem, start: Evaluation, budget: Budget) -> None:
        self.problem, self.budget = problem, budget
        self.columns = problem.design.transposed()
        self.weights = start.point.weights[:, 0].copy()
        y = problem.loss.targets[:, 0]
        self.margins = _Margins(y, problem.loss.C[:, 0], 1 - y * start.values[:, 0])
        #: The factor of each |weight| in the penalty.
        self.penalties = np.ones(len(self.weights))
        self.penalties[-1] = not problem.free_intercept
        self.seed, self.damping = np.array([budget.seed], np.uint64), LINEAR_L1_FIRST_DAMPING

    def point(self) -> PrimalDual:
        residuals = (self.margins.y * self.margins.slacks)[:, None]
        u = dual_update(self.problem.loss, residuals, 0.0).u
        return PrimalDual(self.weights[:, None].copy(), u)

    def _working_set(self, n_nonzero: int) -> Indices:
        """The weights that are not zero, and those whose slope is most likely to move them."""
        y, C, slacks = self.margins
        beta = 2 * C * y * np.maximum(slacks, 0)
        At_beta = self.problem.design.transposed_times(beta[:, None])[:, 0]
        violations = np.where(self.weights != 0, np.inf, np.abs(At_beta) - self.penalties)
        (order,) = (violations > -LINEAR_L1_SHRINKING_MARGIN).nonzero()
        if len(order) > (most := LINEAR_L1_WORKING_SET + 2 * n_nonzero):
            return order[np.argpartition(-violations[order], most)[:most]]
        return order

    def _column_cycles(self) -> float:
        design = self.problem.design
        # The columns in use tend to be the long ones.
        length = min(design.n_rows, 3 * self.columns.row_length)
        each = LINEAR_L1_DENSE_ENTRY_CYCLES if design.dense else LINEAR_L1_SPARSE_ENTRY_CYCLES
        return LINEAR_L1_COLUMN_CYCLES + length * each

    def _affordable_passes(self, n_nonzero: int, n_working: int, column_cycles: float) -> int:
        """Passes that cost about what `newton_steps` would."""
        iterative = LINEAR_L1_SOLVE_PASSES * n_nonzero * column_cycles
        step = LINEAR_ARRAY_STEP_CYCLES + min(cholesky_cycles(n_nonzero), iterative)
        passes = LINEAR_L1_NEWTON_STEPS * step / (LINEAR_L1_PASS_CYCLES + n_working * column_cycles)
        return int(min(LINEAR_L1_MIN_PASSES + passes, LINEAR_L1_MAX_PASSES))

    def coordinate_passes(self) -> bool:
        """Passes over a working set. Returns whether they lowered its violation far enough."""
        n_nonzero, cycles = int(np.count_nonzero(self.weights)), self._column_cycles()
        order = self._working_set(n_nonzero)
        state = self.penalties, self.margins, self.weights, self.seed
        # A column can be far longer than the estimate, so calls are kept short.
        parts, aim = slices(len(order), 0.1 * LINEAR_CALL_CYCLES / cycles), math.nan
        for _ in range(self._affordable_passes(n_nonzero, len(order), cycles)):
            worst = 0.0
            for part in parts:
                worst = max(worst, _visit_columns(self.columns.rows, order[part], *state))
                if self.budget.reached():
                    return True
            if worst <= aim:
                return True
            aim = LINEAR_ROUND_REDUCTION * worst if math.isnan(aim) else aim
        return False

    def newton_steps(self) -> None:
        """Damped Newton steps in the weights that are not zero, none of which may change sign."""
        (used,) = ((self.weights != 0) | (self.penalties == 0)).nonzero()
        if not len(used):
            return
        y, C, slacks = self.margins
        design = Design(transposed(gathered(self.columns.rows, used), len(y)), len(used), 0.0)
        # That design's own constant column is zero, and gets a weight that never moves.
        weights, penalties = (
            np.append(self.weights[used], 0.0),
            np.append(self.penalties[used], 1.0),
        )
        hessian, first = GeneralisedHessian(design, self.budget), 0.0
        positive = 2 * C * ((slacks > 0) + LINEAR_L1_ROUNDING)
        diagonal = design.normal_diagonal(positive[:, None], design.all_rows) + LINEAR_LEAST_DIVISOR
        for _ in range(LINEAR_L1_NEWTON_STEPS):
            curvature = (2 * C * (slacks > 0))[:, None]
            downhill = design.transposed_times(curvature * (y * slacks)[:, None])
            downhill[:, 0] -= penalties * np.sign(weights)
            # A weight that has reached zero is held there by an overwhelming penalty.
            held = ((weights == 0) & (penalties > 0))[:, None]
            downhill[held] = 0.0
            left = float(np.vdot(downhill, downhill / diagonal))
            if left <= LINEAR_L1_ROUNDING * (first := first or left):
                break
            damping = np.where(held, 1e24 * diagonal + 1, self.damping * diagonal)
            direction = hessian.solve(damping, curvature, downhill, LINEAR_L1_CG_ACCURACY) * ~held
            length = self._line_search(design, weights, penalties, direction[:, 0])
            self._adapt_damping(length)
            if not length or self.budget.reached():
                break
        self.weights[used] = weights[:-1]

    def _adapt_damping(self, length: float) -> None:
        """As in Levenberg and Marquardt's method: far less after a full step, or else more."""
        damping = self.damping * (0.03 if length == 1 else 2)
        self.damping = min(max(damping, LINEAR_L1_MIN_DAMPING), LINEAR_L1_MAX_DAMPING)

    def _line_search(
        self, design: Design, weights: Floats, penalties: Floats, direction: Floats
    ) -> float:
        """Move along the direction, with weights stopping at zero. Returns the length taken."""
        to_zero = np.where(
            (weights * direction < 0) & (penalties > 0), -weights / direction, np.inf
        )
        first, sizes = min(float(to_zero.min()), 1.0), np.abs(weights)
        # Try lengths that zero many weights at once, then backtrack from the first zero.
        longer = [length for length in (1.0, 0.3, 0.1, 0.01) if length > first]
        for length in longer + [first * 0.3**power for power in range(8)]:
            moved = np.where(to_zero <= length, 0.0, weights + length * direction)
            changes = design.times((moved - weights)[:, None], 1)[:, 0]
            if _loss_change(self.margins, changes) + penalties @ (np.abs(moved) - sizes) < 0:
                weights[:] = moved
                self.margins.slacks[:] -= self.margins.y * changes
                return length
        return 0.0


def solve_l1(problem: LinearProblem, start: Evaluation, goal: Goal, budget: Budget) -> Evaluation:
    """Go from a start to the goal, or as near as float64 and the budget allow.

    With a large C, weights that the first steps make non-zero are slow to return. A fit from zero
    therefore follows a path of growing C.
    """
    loss, now = problem.loss, start
    if not start.point.weights[:-1].any():
        # All weights are zero if C is multiplied by less than 1 / steepest.
        steepest = np.abs(problem.design.transposed_times(2 * loss.C * loss.targets)).max()
        factor = LINEAR_L1_PATH_START / steepest
        while factor < LINEAR_L1_PATH_END and not budget.reached():
            easier = replace(problem, loss=loss._replace(C=loss.C.clip(max=factor * loss.C.max())))
            now = _iterate(easier, easier.evaluate(now.point), Goal(LINEAR_L1_PATH_GAP), budget)
            factor *= LINEAR_L1_PATH_GROWTH
    return _iterate(problem, now if now is start else problem.evaluate(now.point), goal, budget)


def _iterate(problem: LinearProblem, start: Evaluation, goal: Goal, budget: Budget) -> Evaluation:
    """Rounds of coordinate descent, each followed by Newton steps if it needs them."""
    solver, now = _L1Solver(problem, start, budget), start
    best, idle, slow = start, 0, False
    tol = goal.gap if start.point.weights.any() else LINEAR_ZERO_WEIGHTS_GAP
    least_fall = 1 - LINEAR_L1_PRIMAL_PROGRESS * goal.gap - LINEAR_OBJECTIVE_ROUNDING
    while now.gap > tol:
        if budget.reached():
            return now
        if idle >= LINEAR_L1_PATIENCE:
            return best
        if not solver.coordinate_passes() or slow:
            solver.newton_steps()
        budget.spend(1)
        before, now, tol = now, problem.evaluate(solver.point()), goal.gap
        budget.report(now)
        slow = now.gap[0] > 0.5 * before.gap[0] and before.gap[0] < LINEAR_NEAR_START_GAP
        fell = now.primal < least_fall * before.primal
        idle = 0 if fell or now.gap < LINEAR_L1_GAP_PROGRESS * best.gap else idle + 1
        best = now if now.gap < best.gap else best
    return now
