"""A semismooth Newton augmented Lagrangian method, for the L2 penalty.

Each round smooths the corners of the loss over a width σ, the proximal parameter, about the present
u = β/C. The objective is then piecewise quadratic, and Newton's method minimises it in a few steps
whatever the columns' units. The dual update at that minimum is the next u. It converges to the
exact one, zeros and bounds included, without σ having to vanish. A squared loss needs no smoothing.

The end of the file has plain Newton steps for a batch of small problems with a squared loss, where
solving one problem at a time would spend nearly all of its time in Python.
"""

import math

import numpy as np

from karush.costs import (
    LINEAR_ARRAY_ITEM_CYCLES,
    LINEAR_ARRAY_STEP_CYCLES,
    LINEAR_BATCH_PRODUCTS,
    LINEAR_BATCH_VALUES,
    LINEAR_HINGE_NEWTON_STEPS,
    LINEAR_HINGE_UPDATE_CYCLES,
    LINEAR_JOINT_NEWTON_STEPS,
    LINEAR_JOINT_UPDATE_CYCLES,
    LINEAR_LU_CUBES_PER_CYCLE,
    LINEAR_LU_ITEM_CYCLES,
    LINEAR_NEWTON_STEP_CYCLES,
    LINEAR_NOMINAL_LANES,
    LINEAR_SAMPLE_ROWS,
    LINEAR_SAMPLE_ROWS_PER_COLUMN,
    LINEAR_SAMPLED_NEWTON_STEPS,
    LINEAR_SQUARED_NEWTON_STEPS,
    LINEAR_TYPICAL_CG_ITERATIONS,
)
from karush.linear.hessian import GeneralisedHessian, cholesky_cycles
from karush.linear.losses import DualUpdate, dual_update, dual_update_along
from karush.linear.problem import Budget, Evaluation, Goal, LinearProblem, PrimalDual
from karush.runtime.arrays import Floats
from karush.tolerances import (
    LINEAR_BATCH_BACKTRACKING,
    LINEAR_BATCH_JITTER,
    LINEAR_BEST_CG_ACCURACY,
    LINEAR_FIRST_CG_ACCURACY,
    LINEAR_FIRST_CURVATURE,
    LINEAR_INEXACT_ROUND,
    LINEAR_INTERCEPT_CURVATURE,
    LINEAR_LEAST_DIVISOR,
    LINEAR_LINE_SEARCH_AIM,
    LINEAR_LINE_SEARCH_BRACKET,
    LINEAR_LINE_SEARCH_OVERSHOOT,
    LINEAR_LINE_SEARCH_STEPS,
    LINEAR_LINE_SEARCH_UNDERSHOOT,
    LINEAR_MAX_BATCH_STEPS,
    LINEAR_MAX_NEWTON_STEPS,
    LINEAR_NEAR_START_GAP,
    LINEAR_NEGLIGIBLE_SIGMA,
    LINEAR_NEWTON_GAP_PROGRESS,
    LINEAR_NEWTON_PATIENCE,
    LINEAR_NEWTON_PRIMAL_PROGRESS,
    LINEAR_PENALTY_GAP_FRACTION,
    LINEAR_PENALTY_GAP_ROUNDING,
    LINEAR_SLOPE_ROUNDING,
    LINEAR_SMALL_SIGMA,
    LINEAR_ZERO_WEIGHTS_GAP,
)


def gains_by_sample(problem: LinearProblem) -> bool:
    """Whether a sample of the rows can take the first and dearest steps."""
    least = max(LINEAR_SAMPLE_ROWS_PER_COLUMN * problem.design.n_columns, LINEAR_SAMPLE_ROWS)
    return problem.design.n_rows >= least and problem.loss.squared and not problem.l1


def _expected_steps(problem: LinearProblem) -> int:
    if gains_by_sample(problem):
        return LINEAR_SAMPLED_NEWTON_STEPS
    steps = LINEAR_SQUARED_NEWTON_STEPS if problem.loss.squared else LINEAR_HINGE_NEWTON_STEPS
    steps = LINEAR_JOINT_NEWTON_STEPS if problem.joint else steps
    # In wide data, rows cross the margin for many steps.
    return 3 * steps if problem.design.n_rows < problem.design.n_columns else steps


def newton_cycles(problem: LinearProblem) -> float:
    """About how many cycles one of the separate problems would take."""
    design, steps = problem.design, _expected_steps(problem)
    n, count = design.n_rows, problem.n_functions if problem.joint else 1
    side = design.n_columns * count
    product = n * (design.row_length / 2 if design.narrow else design.row_cycles(count))
    direct = steps * cholesky_cycles(side) + 2 * n * design.outer_cycles * count
    iterative = LINEAR_TYPICAL_CG_ITERATIONS * steps * (product + LINEAR_ARRAY_ITEM_CYCLES * side)
    update = LINEAR_JOINT_UPDATE_CYCLES if problem.joint else LINEAR_HINGE_UPDATE_CYCLES
    # A step multiplies by A, and by the part of Aᵀ whose multipliers changed.
    step = LINEAR_NEWTON_STEP_CYCLES * count + 1.5 * product + update * n * count
    return steps * step + min(direct, iterative)


class _Subproblem:
    """One round's smoothed objective, and the weights on their way to its minimum.

    Residuals are updated and not recomputed, which keeps u accurate to its last digits even where
    it is a tiny residual over a tiny σ.
    """

    def __init__(
        self, problem: LinearProblem, hessian: GeneralisedHessian, start: Evaluation, sigma: float
    ) -> None:
        self.problem, self.hessian, self.budget = problem, hessian, hessian.budget
        self.weights, self.centre = start.point.weights.copy(), start.point.u
        self.sigma, self.scale = float(sigma), start.scale[0]
        #: The negative gradient, Aᵀβ − w.
        self.downhill = start.At_beta - self.weights
        #: The penalty's second derivatives, and those that Newton's equations take for them.
        self.penalty = self.regularised = np.ones((problem.design.n_columns, 1))
        if problem.free_intercept:
            self._free_intercept()
        z = problem.loss.targets - start.values
        if sigma:
            z += sigma * self.centre
        self._accept(dual_update(problem.loss, z, sigma, self.centre))

    def _free_intercept(self) -> None:
        loss, design = self.problem.loss, self.problem.design
        self.downhill[-1] = 0.0  # an evaluated point has Σβ = 0
        self.penalty[-1] = 0.0
        # The equations need some curvature along the intercept, even with no active row.
        one_row = loss.C.mean() * design.constant**2 / (self.sigma + 0.5)
        self.regularised = self.penalty.copy()
        self.regularised[-1] = LINEAR_INTERCEPT_CURVATURE * min(1.0, one_row)

    def _accept(self, update: DualUpdate) -> None:
        self.downhill += self.problem.design.transposed_times(update.change)
        self.update = update

    def minimise(self, accuracy: float, enough: float, thorough: bool) -> int:
        """Take Newton steps, and return how many. `accuracy` is that of conjugate gradients.

        The penalty gap, ½|gradient|², must be at most `enough` times the objective, or small beside
        the move of u. Unless `thorough`, it will also do that little is left to gain.
        """
        penalty_gap = math.inf
        for steps in range(1, LINEAR_MAX_NEWTON_STEPS + 1):
            # A round that drags on gets more accurate directions.
            tighter = accuracy * 0.7 ** max(steps - 4, 0)
            slope, length = self._step(max(tighter, LINEAR_BEST_CG_ACCURACY))
            if self.budget.spend(1) or not length:
                break
            before, penalty_gap = penalty_gap, 0.5 * float(np.vdot(self.downhill, self.downhill))
            small = LINEAR_INEXACT_ROUND * self._proximal_term() if self.sigma else 0.0
            # Only an exact step shows how little is left.
            near = self.hessian.exact and not thorough and length > 0.5 and slope <= 2 * small
            allowed = max(enough * self.scale, small if enough or not thorough else 0)
            if near or penalty_gap <= allowed:
                break
            falling = LINEAR_PENALTY_GAP_ROUNDING * self.scale < penalty_gap < 0.5 * before
            if slope < LINEAR_SLOPE_ROUNDING * self.scale and not falling:
                break  # only rounding is left
        return steps

    def _proximal_term(self) -> float:
        moved = self.update.u - self.centre
        return self.sigma * float(np.vdot(self.problem.loss.C * moved, moved))

    def _step(self, accuracy: float) -> tuple[float, float]:
        """Returns the objective's downward slope along the direction, and the step's length."""
        problem, curvature = self.problem, self.update.curvature
        direction = self.hessian.solve(self.regularised, curvature, self.downhill, accuracy)
        if problem.joint:  # a part common to all classes changes no loss, and is 0 at the optimum
            classes = direction[:, : problem.n_functions]
            classes -= classes.mean(axis=1, keepdims=True)
        slope = float(np.vdot(direction, self.downhill))
        if not 0 < slope < math.inf:
            return 0.0, 0.0
        values = problem.design.times(direction, problem.n_functions)
        penalised = self.penalty * direction
        length, update = self._line_search(slope, float(np.vdot(penalised, direction)), values)
        if not length:
            return slope, 0.0
        self.weights += length * direction
        self.downhill -= length * penalised
        self._accept(update)
        return slope, length

    def _line_search(
        self, first_slope: float, of_penalty: float, values: Floats
    ) -> tuple[float, DualUpdate]:
        """The length at which the downward slope has all but vanished, by safeguarded Newton steps.

        `values` are A·direction, and `of_penalty` is the penalty's second derivative in the length.
        """
        loss, last = self.problem.loss, self.update
        low, high, length, best = 0.0, math.inf, 1.0, last
        least, most = LINEAR_LINE_SEARCH_OVERSHOOT, LINEAR_LINE_SEARCH_UNDERSHOOT
        for _ in range(LINEAR_LINE_SEARCH_STEPS):
            update, slope, of_loss = dual_update_along(loss, last, values, length, self.sigma)
            slope += first_slope - length * of_penalty
            if -least * first_slope <= slope <= most * first_slope:
                return length, update
            if slope > 0:
                low, best = length, update
            else:
                high = length
            if high - low < LINEAR_LINE_SEARCH_BRACKET * low or self.budget.reached():
                break
            surplus = slope - LINEAR_LINE_SEARCH_AIM * first_slope
            length += surplus / max(of_penalty + of_loss, LINEAR_LEAST_DIVISOR)
            if not low < length < high:
                length = min(math.sqrt(low * high), 8 * low) if low else high / 4
        return low, best


class _BestBounds:
    """The best primal and dual objectives so far, and the rounds since the last progress."""

    def __init__(self, start: Evaluation) -> None:
        self.upper = self.lower = start
        self.idle, self._closest = 0, math.inf

    def add(self, now: Evaluation, distance: float, counts: bool) -> None:
        """Note a round. If it made no progress, it is idle only if it `counts`."""
        between = self.upper.primal - self.lower.dual
        fell = now.primal < self.upper.primal - LINEAR_NEWTON_PRIMAL_PROGRESS * between
        nearer = distance < LINEAR_NEWTON_GAP_PROGRESS * self._closest
        self.idle = 0 if fell or nearer else self.idle + counts
        self._closest = min(self._closest, distance)
        self.upper = now if now.primal < self.upper.primal else self.upper
        self.lower = now if now.dual > self.lower.dual else self.lower

    @property
    def point(self) -> PrimalDual:
        return PrimalDual(self.upper.point.weights, self.lower.point.u)


class _Schedule:
    """σ and the accuracy asked of a round, which both follow how the last round went."""

    def __init__(self, problem: LinearProblem, start: Evaluation, goal: Goal) -> None:
        loss = problem.loss
        self._squared, self._goal = loss.squared, goal
        #: The size of a typical residual.
        self._unit = (
            float(start.scale[0] / loss.C.sum()) if loss.two_sided and not loss.squared else 1.0
        )
        least = loss.C.mean() * problem.design.mean_norm / LINEAR_FIRST_CURVATURE
        # A start that is near the optimum needs less smoothing.
        remoteness = min(1.0, float(start.gap[0]) * (1 / LINEAR_NEAR_START_GAP))
        if loss.squared:
            self.sigma = least if least > 1 and start.gap[0] > LINEAR_NEAR_START_GAP else 0.0
        else:
            self.sigma = max(self._unit, least) * max(remoteness, LINEAR_SMALL_SIGMA)
        self.accuracy = LINEAR_FIRST_CG_ACCURACY
        # A violation must hold for w = Aᵀβ too, and so leaves no room for a penalty gap.
        self.enough = LINEAR_PENALTY_GAP_FRACTION * goal.gap if math.isinf(goal.violation) else 0.0
        #: Whether the rows' part of the gap is nearly within the goal.
        self.nearly = False

    def advance(self, now: Evaluation, steps: int, bounds: _BestBounds) -> None:
        """Note a round of so many steps in `bounds`, and prepare the next."""
        penalty_gap, absolute_gap, scale = now.penalty_gap[0], now.absolute_gap[0], now.scale[0]
        self.nearly = absolute_gap - penalty_gap <= 3 * self._goal.gap * scale
        unsolved = penalty_gap > 0.5 * absolute_gap
        # If only the penalty gap is left, a smaller σ cannot help.
        stuck = self.nearly and unsolved
        counts = stuck or not self.sigma > LINEAR_SMALL_SIGMA * self._unit
        bounds.add(now, float(self._goal.distance(now)[0]), bool(counts))
        if self.nearly:
            self.enough *= 0.01
        if unsolved:
            self.accuracy *= 0.1 if stuck or penalty_gap > scale else 0.5
        if stuck:
            self.sigma *= 4 if bounds.idle else 1  # smoother equations keep more digits
        else:  # the easier the round was, the faster σ may fall
            self.sigma *= 0.15 if steps <= 3 else 0.3 if steps < LINEAR_MAX_NEWTON_STEPS else 0.7
        if self._squared and self.sigma < LINEAR_NEGLIGIBLE_SIGMA:
            self.sigma = 0.0


def newton(problem: LinearProblem, start: Evaluation, goal: Goal, budget: Budget) -> Evaluation:
    """Go from a start to the goal, or as near as float64 and the budget allow."""
    hessian = GeneralisedHessian(problem.design, budget)
    schedule, bounds, now = _Schedule(problem, start, goal), _BestBounds(start), start
    while goal.distance(now)[0] > 1:
        if budget.reached() or bounds.idle >= LINEAR_NEWTON_PATIENCE:
            return problem.evaluate(bounds.point, goal)
        smoothed = _Subproblem(problem, hessian, now, schedule.sigma)
        steps = smoothed.minimise(schedule.accuracy, schedule.enough, thorough=schedule.nearly)
        now = problem.evaluate(PrimalDual(smoothed.weights, smoothed.update.u), goal)
        budget.report(now)
        schedule.advance(now, steps, bounds)
    return now


def batch_cycles(problem: LinearProblem) -> float:
    """About how many cycles each separate problem would take in `batched_newton`, if it can."""
    n, size, count = problem.design.n_rows, problem.design.n_columns, problem.n_problems
    small = n * size**2 <= LINEAR_BATCH_PRODUCTS and n * count <= LINEAR_BATCH_VALUES
    # The L1 penalty has no curvature, so only plenty of rows make the equations regular.
    suited = n >= 5 * size if problem.l1 else count > 1
    if not (small and suited and problem.loss.squared) or problem.free_intercept:
        return math.inf
    assembling = n * (LINEAR_HINGE_UPDATE_CYCLES + size + size**2 / LINEAR_NOMINAL_LANES)
    solving = size**3 / LINEAR_LU_CUBES_PER_CYCLE + LINEAR_LU_ITEM_CYCLES * size**2
    step = LINEAR_ARRAY_STEP_CYCLES / count + assembling + solving
    # Making the rows' outer products takes three cycles each, once for the batch.
    return (LINEAR_SQUARED_NEWTON_STEPS + 1) * step + 3 * n * size**2 / count


def batched_newton(
    problem: LinearProblem, start: PrimalDual | None, goal: Goal, budget: Budget
) -> Evaluation:
    """Newton steps for all the functions at once, with either penalty and a penalised intercept.

    Each steps from its best weights: in full, or less far if its last step failed. No care is taken
    over hard cases, as the other solvers finish whatever this leaves.
    """
    count, weights = problem.n_functions, problem.design.zeros(problem.n_functions)
    best = trial = (start.weights if start else weights)[:, :count].copy()
    steps, lowest = np.zeros(best.shape), np.full(count, np.inf)
    for taken in range(LINEAR_MAX_BATCH_STEPS + 1):
        now, At_beta, curvature = _evaluate_batch(problem, trial)
        budget.report(now)
        met = goal.distance(now) <= 1
        if problem.l1:
            met &= trial.any(axis=0) | (now.gap <= LINEAR_ZERO_WEIGHTS_GAP)
        better = met | (now.primal <= lowest)
        best, lowest = np.where(better, trial, best), np.where(better, now.primal, lowest)
        if met.all() or taken == LINEAR_MAX_BATCH_STEPS or budget.reached():
            break
        directions = _batch_directions(problem, trial, At_beta, curvature)
        steps = np.where(better, directions, LINEAR_BATCH_BACKTRACKING * steps)
        trial = best + steps
        if problem.l1:
            trial[trial * best < 0] = 0.0
        budget.spend(1)
    now = now if better.all() else _evaluate_batch(problem, best)[0]
    weights[:, :count] = best
    return now._replace(point=PrimalDual(weights, now.point.u))


def _evaluate_batch(problem: LinearProblem, weights: Floats) -> tuple[Evaluation, Floats, Floats]:
    """The figures of the weights and their dual update, with that update's Aᵀβ and curvature."""
    columns = problem.design.dense_columns
    values = columns.T @ weights
    update = dual_update(problem.loss, problem.loss.targets - values, 0.0)
    At_beta = columns @ (problem.loss.C * update.u)
    u, feasible_At_beta = problem.scaled_for_l1(update.u, At_beta)
    evaluation = problem.evaluate_feasible(PrimalDual(weights, u), feasible_At_beta, values)
    return evaluation, At_beta, update.curvature


def _batch_directions(
    problem: LinearProblem, weights: Floats, At_beta: Floats, curvature: Floats
) -> Floats:
    size, count = weights.shape
    hessians = (curvature.T @ problem.design.outer_products.T).reshape(count, size, size)
    diagonals = np.einsum("kii->ki", hessians)  # a view
    diagonals *= 1 + LINEAR_BATCH_JITTER

    def solved(downhill: Floats) -> Floats:
        return np.linalg.solve(hessians, downhill.T[:, :, None])[:, :, 0].T

    if not problem.l1:
        diagonals += 1
        return solved(At_beta - weights)
    # A weight at zero may leave it only downhill, and is otherwise held by a huge penalty.
    huge = 1e200
    downhill = At_beta - np.where(weights == 0, At_beta.clip(-1, 1), np.sign(weights))
    diagonals += np.where((weights == 0) & (downhill == 0), huge, 1 / huge).T
    steps = solved(downhill)
    uphill = (weights == 0) & (steps * downhill <= 0)
    if (uphill & (downhill != 0)).any():
        diagonals += huge * uphill.T
        steps = solved(downhill)
    return np.where(uphill, 0.0, steps)
