"""Dual coordinate descent with shrinking, for the L2 penalty (Hsieh and others, 2008).

It visits the rows in random order, gives each the u = β/C that is best while the others stay as
they are, and keeps w = Aᵀβ up to date. A pass costs little more than reading X, and on
well-conditioned data a few dozen are enough. Separate functions share each pass, in SIMD lanes.

Passes come in rounds. A round drops the rows that are far from moving, and ends by measuring all
of them. If the rounds show that Newton's method would be quicker, the descent stops for it.
"""

import math
from typing import NamedTuple

import numpy as np

from karush.costs import (
    LINEAR_CACHE_MISS_CYCLES,
    LINEAR_CALL_CYCLES,
    LINEAR_DESCENT_TRIAL,
    LINEAR_EASY_PASSES,
    LINEAR_HINGE_STEP_CYCLES,
    LINEAR_JOINT_STEP_CYCLES,
    LINEAR_LAST_CACHE_VALUES,
    LINEAR_LEAST_DESCENT_CYCLES,
    LINEAR_MAX_REVISITS,
    LINEAR_MEASURING_PASSES,
    LINEAR_NOMINAL_LANES,
    LINEAR_OVER_RELAXATION,
    LINEAR_REVISIT_VIOLATION,
    LINEAR_ROUND_ALLOWANCE,
    LINEAR_ROUND_CYCLES,
    LINEAR_SHRINKING_MARGIN,
    LINEAR_VISIT_CYCLES,
)
from karush.data.rows import Rows
from karush.linear.losses import GAP, VIOLATION, Loss, assess, coordinate_step, zero_totals
from karush.linear.problem import Budget, Evaluation, Goal, LinearProblem, PrimalDual
from karush.linear.products import Packing, add_row, prefetch_rows, prefetch_weights, row_times
from karush.runtime.arrays import Floats, Indices
from karush.runtime.intrinsics import always_inline, prefetch
from karush.runtime.jit import inner, jit
from karush.tolerances import (
    LINEAR_FLOAT32_GAP,
    LINEAR_LEAST_DIVISOR,
    LINEAR_LEAST_TIGHTENING,
    LINEAR_MAX_PASSES,
    LINEAR_ROUND_AIM,
    LINEAR_ROUND_REDUCTION,
    LINEAR_TIGHTENING,
)


class _Round(NamedTuple):
    """Where a round has got to, so that compiled code can stop and resume at any row."""

    #: The active rows, then extra visits to the worst violators, and the violations found there.
    queue: Indices
    violations: Floats
    #: The next place in the queue, the end of the active rows, and the end of the extra visits.
    cursor: Indices
    seed: Indices
    #: What `assess` has found in this pass.
    totals: Floats
    #: The centre of a free intercept's penalty, or else empty.
    centre: Floats
    #: One row's decision values, and working space for its step.
    values: Floats
    scratch: Floats


@inner
def shuffle(order: Indices, start: int, stop: int, seed: Indices) -> None:
    """Fisher and Yates's shuffle of order[start:stop], by Knuth's 64-bit congruential generator."""
    state = seed[0]
    for last in range(stop - 1, start, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.intp((state >> np.uint64(32)) * np.uint64(last + 1 - start) >> np.uint64(32))
        order[last], order[start + other] = order[start + other], order[last]
    seed[0] = state


@inner
def _shrink(state: _Round, active: int, max_gaps: Floats, max_violation: float) -> tuple[int, int]:
    """After a pass, the ends of the active rows and of the extra visits. Both are 0 when done."""
    worst, done = 0.0, True
    for j in range(len(max_gaps)):
        worst = max(worst, state.totals[VIOLATION, j])
        done &= state.totals[GAP, j] <= max_gaps[j]
    if done and worst <= max_violation:
        return 0, 0
    kept, n_violators, large = 0, 0, LINEAR_REVISIT_VIOLATION * worst
    for place in range(active):
        violation = state.violations[place]
        state.queue[kept], state.violations[kept] = state.queue[place], violation
        kept += violation > -LINEAR_SHRINKING_MARGIN * worst
        n_violators += violation > large
    # A few rows, such as near copies with opposite labels, can need most of the steps.
    end, visits = kept, min(active // (2 * n_violators + 1), LINEAR_MAX_REVISITS)
    for place in range(kept if visits > 2 else 0):
        for _ in range(visits if state.violations[place] > large else 0):
            state.queue[end] = state.queue[place]
            end += 1
    return kept, end


@inner
def _look_ahead(rows: Rows, loss: Loss, u: Floats, soon: int, later: int) -> None:
    always_inline()
    prefetch_rows(rows, soon, later)
    prefetch(rows.norms, soon)
    count = u.shape[1]
    for array in (u, loss.targets, loss.C):
        prefetch(array, soon * count)
        prefetch(array, soon * count + count - 1)


@inner
def _recentre(weights: Floats, centre: Floats) -> None:
    """Move a free intercept's penalty halfway to the intercept, which drives Σβ to zero."""
    first = len(weights) - len(centre)
    for j in range(len(centre)):
        shift = 0.5 * (weights[first + j] - centre[j])
        weights[first + j] += shift
        centre[j] += shift


@jit
def _visit_rows(
    packing: Packing,
    rows: Rows,
    loss: Loss,
    weights: Floats,
    u: Floats,
    state: _Round,
    max_gaps: Floats,
    max_violation: float,
    max_visits: int,
) -> int:
    """Visit rows until a pass finds the absolute gaps and the violation within their limits.

    Returns the number of visits. No row is left active once the round is over.
    """
    queue, violations, cursor, seed, totals, centre, values, scratch = state
    place, active, end, visits = cursor[0], cursor[1], cursor[2], 0
    while active and visits < max_visits:
        stop = active if place < active else end
        if place == 0 or place == active:
            shuffle(queue, place, stop, seed)
            for j in range(totals.size):
                totals.flat[j] = 0.0
        last = min(stop, place + max_visits - visits) - 1
        for at in range(place, last + 1):
            row = queue[at]
            _look_ahead(rows, loss, u, queue[min(at + 4, last)], queue[min(at + 8, last)])
            if len(packing.width) == 1:
                prefetch_weights(rows, queue[min(at + 1, last)], weights)
            row_times(packing, rows, row, weights, values)
            violations[at] = violation = assess(loss, row, u, values, totals, packing.width)
            if violation > 0:
                norm = rows.norms[row] + packing.constant * packing.constant
                norm *= LINEAR_OVER_RELAXATION
                coordinate_step(loss, row, norm, u, values, scratch, packing.width)
                add_row(packing, rows, row, values, weights)
        place, visits = last + 1, visits + last + 1 - place
        if place < stop:
            break
        _recentre(weights, centre)
        place = 0
        if stop == active:
            active, end = _shrink(state, active, max_gaps, max_violation)
            place = active if end > active else 0
    cursor[0], cursor[1], cursor[2] = place, active, end
    return visits


def _pass_cycles(problem: LinearProblem) -> float:
    """About how many cycles a pass over every row takes."""
    design, count = problem.design, problem.n_functions
    if problem.joint:
        step = LINEAR_JOINT_STEP_CYCLES * count
    else:
        step = LINEAR_HINGE_STEP_CYCLES * -(-count // LINEAR_NOMINAL_LANES)
    # A row's state is its target, C and u for each function, and five numbers of bookkeeping.
    uncached = design.n_rows * (design.row_length + 3 * count + 5) > LINEAR_LAST_CACHE_VALUES
    visit = LINEAR_VISIT_CYCLES + LINEAR_CACHE_MISS_CYCLES * uncached
    return design.n_rows * (2 * design.row_cycles(count) + step + visit)


def descent_cycles(problem: LinearProblem) -> float:
    """About how many cycles a descent takes if it goes well.

    Passes grow with C·|x|², which is about the dual's condition number. Only rows in excess of the
    columns make the dual ill-conditioned, so wide data need few passes at any C.
    """
    design, C = problem.design, problem.loss.C
    sample = C[:: 1 + len(C) // 64]
    condition = float(sample.sum()) / sample.size * design.mean_norm
    passes = LINEAR_EASY_PASSES + min(2 * condition, 15 + 4 * design.n_rows / design.n_columns)
    cycles = passes * _pass_cycles(problem) + 3 * LINEAR_ROUND_CYCLES
    return max(cycles, LINEAR_LEAST_DESCENT_CYCLES)


class _Descent:
    """u, the weights Aᵀβ that go with it, and the cycles spent on them.

    A free intercept is a penalised one whose penalty is centred on its last value, which is the
    method of multipliers for Σβ = 0.
    """

    def __init__(
        self, problem: LinearProblem, start: Evaluation | None, budget: Budget, dtype: type
    ) -> None:
        self.problem, self.budget = problem, budget
        #: The last figures, as if the weights were free of rounding and Σβ as it should be.
        self.estimate = problem.at_origin(dtype)
        self.weights, self.u = self.estimate.point
        self.cycles, self.pass_cycles = 0.0, _pass_cycles(problem)
        # A start is no help if its dual objective is worse than that of u = 0.
        if start is not None and start.dual.sum() > 0:
            self._resume(start)
        n, intercepts = problem.design.n_rows, self.weights[-1]
        self._round = _Round(
            queue=np.empty(n + n // 2, np.intp),
            violations=np.empty(n + n // 2),
            cursor=np.zeros(3, np.intp),
            seed=np.array([budget.seed], np.uint64),
            totals=zero_totals(problem.loss),
            centre=intercepts[: len(intercepts) * problem.free_intercept].copy(),
            values=np.zeros_like(intercepts),
            scratch=np.empty(problem.n_functions),
        )

    def _resume(self, start: Evaluation) -> None:
        count = self.problem.n_functions
        self.weights[:, :count], self.u[:] = start.At_beta[:, :count], start.point.u
        if self.problem.free_intercept:
            self.weights[-1, :count] = start.point.weights[-1, :count]
        self._measure()

    def _measure(self) -> None:
        self.cycles += LINEAR_MEASURING_PASSES * self.pass_cycles + LINEAR_ROUND_CYCLES
        point = PrimalDual(self.weights, self.u)
        self.estimate = self.problem.evaluate_feasible(point, self.weights)

    def evaluate(self, goal: Goal) -> Evaluation:
        """The true figures, in float64."""
        if self.weights.dtype != np.float64:
            return self.problem.evaluate(self.estimate.point, goal, weights_from_u=True)
        return self.problem.evaluate(self.estimate.point, goal, values=self.estimate.values)

    def run_round(self, goal: Goal, tightening: float, max_cycles: float) -> None:
        """Passes over the rows that may move, towards the goal times `tightening`."""
        design, state, budget, last = self.problem.design, self._round, self.budget, self.estimate
        aim = LINEAR_ROUND_AIM * tightening
        max_gaps = np.maximum(
            LINEAR_ROUND_REDUCTION * last.absolute_gap, aim * goal.gap * last.scale
        )
        max_violation = aim * goal.violation if last.gap.max() < goal.gap else np.inf
        (active,) = (
            last.row_violations > -LINEAR_SHRINKING_MARGIN * last.violation.max()
        ).nonzero()
        state.queue[: len(active)], state.cursor[:] = active, (0, len(active), len(active))
        packing = design.packing(self.problem.n_functions)
        arrays = packing, design.rows, self.problem.loss, self.weights.ravel(), self.u, state
        passes = max(max_cycles / self.pass_cycles, 1.0)
        while state.cursor[1] and passes > 0 and not budget.reached():
            in_one_call = min(passes, budget.left, LINEAR_CALL_CYCLES / self.pass_cycles)
            max_visits = math.ceil(design.n_rows * in_one_call)
            made = _visit_rows(*arrays, max_gaps, max_violation, max_visits) / design.n_rows
            budget.spend(made)
            passes -= made
            self.cycles += made * self.pass_cycles
        self._measure()

    def should_stop(self, distance: float, before: float, cycles: float, allowed: float) -> bool:
        """Whether to give up, after a round of `cycles` that began at the distance `before`."""
        pace = math.log(max(1.001, before / max(distance, LINEAR_LEAST_DIVISOR))) / cycles
        # At the pace of that round, the rest would take more than twice what is allowed.
        too_slow = math.log(max(distance, 1.0)) > 2 * allowed * pace
        if self.cycles > (LINEAR_DESCENT_TRIAL * allowed if too_slow else allowed):
            return True
        return bool(self.budget.reached()) or self.budget.spent > LINEAR_MAX_PASSES


def _weight_dtype(problem: LinearProblem, goal: Goal) -> type:
    """Many functions' weights for sparse rows miss the cache, and float32 halves that traffic."""
    scattered = problem.n_functions > 1 and not problem.design.dense
    return np.float32 if scattered and goal.gap >= LINEAR_FLOAT32_GAP else np.float64


def coordinate_descent(
    problem: LinearProblem, start: PrimalDual | None, goal: Goal, budget: Budget, alternative: float
) -> Evaluation:
    """Descend to the goal, or until a method of `alternative` cycles a problem seems quicker."""
    given = problem.evaluate(start) if start else None
    if given and goal.distance(given).max() <= 1:
        return given
    descent = _Descent(problem, given, budget, _weight_dtype(problem, goal))
    max_cycles = LINEAR_MAX_PASSES * descent.pass_cycles + 8 * LINEAR_ROUND_CYCLES
    distances, tightening = goal.distance(descent.estimate).tolist(), 1.0
    while True:
        began, before = descent.cycles, max(distances)
        allowed = min(alternative * max(1, sum(each > 1 for each in distances)), max_cycles)
        descent.run_round(goal, tightening, LINEAR_ROUND_ALLOWANCE * allowed)
        budget.report(descent.estimate)
        distances = goal.distance(descent.estimate).tolist()
        if (distance := max(distances)) <= tightening:
            evaluation = descent.evaluate(goal)
            if goal.distance(evaluation).max() <= 1:
                return evaluation
            # The estimate was too hopeful, so ask more of it.
            tightening = LINEAR_TIGHTENING * min(tightening, max(distance, LINEAR_LEAST_TIGHTENING))
        if descent.should_stop(distance, before, descent.cycles - began, allowed):
            return descent.evaluate(goal)
