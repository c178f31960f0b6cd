"""Solve the problems of a fold along rising C in compiled code, from a shared matrix.

This is the method of `decomposition.py` without Python, whose time would be most of a small
search's, and would keep the threads waiting for each other. It makes no certificate, and it gives
up on a problem at the first C that proves hard. Each problem has one group, which sums to zero.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from karush.costs import (
    COMPLETE_REDUCTION,
    HARD_STEPS,
    LEFT_OUT_BEYOND,
    MANY_AT_BOUND,
    MOST_SMO_STEPS,
    NEWTON_SOONER,
    PARTIAL_REDUCTION,
    ROOM_FOR_FREE,
    ROUND_STEPS,
    SET_SIZES,
    SWEEP_CYCLES,
)
from karush.dual.active_set import NewtonMemory, newton_steps, step_cost, steps_worth_newton
from karush.dual.smo import take_steps, trace_rows, work_array
from karush.dual.working_set import Survey, Variables, count_free, fill_set, take_survey
from karush.gram.shared import SharedKernel, add_rows, extend
from karush.gram.stored import empty_block
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.runtime.simd import WIDE, lane_count, lanes, zeros
from karush.tolerances import AT_BOUND


class Paths(NamedTuple):
    """Solutions, by C and then by problem."""

    beta: Floats
    bias: Floats
    #: For each problem, how many values of C are solved, and the steps taken at the next.
    solved: Indices
    steps: Indices


class _Aims(NamedTuple):
    """The violation to reach at each C, and what may be spent on it."""

    target: float
    effort: int
    steps: int
    largest_set: int


class _Scratch(NamedTuple):
    """Working memory for one problem at a time, which lasts from one compiled call to the next."""

    #: The problem in hand; the effort spent on its present C, or −1 before that is begun; how many
    #: variables the block holds; and the steps taken on the last working set.
    cursor: Indices
    #: Rows as long as the variables. Their names are below.
    numbers: Floats
    indices: Indices
    #: Kβ at each place of the matrix, and where the vectors begin that hold the problem's places.
    values: Floats
    columns: Indices
    #: What it takes to choose a working set, to hold it and to solve it.
    survey: Survey
    cuts: Indices
    block: Floats
    work: Floats
    trace: Floats
    newton: NewtonMemory


# The bounds at this C, β before a move, and two rows that hold nothing for long.
_LOWER, _UPPER, _BEFORE, _SPARE = range(4)
_EVERYONE, _CHOSEN, _SOURCES, _TAKEN, _HELD, _IN_BLOCK = range(6)


@inner
def _cover(places: Indices, width: int, columns: Indices) -> int:
    """List where the vectors begin that hold any of the places. Returns how many there are."""
    for k in range(len(columns)):
        columns[k] = 0
    for place in places:
        columns[np.uintp(place // width)] = 1
    count = 0
    for k in range(len(columns)):
        used, columns[count] = columns[k], k * width
        count += used
    return count


@inner
def _follow(v: Variables, last: Floats, growth: float, lower: Floats, upper: Floats) -> float:
    """Start from the last solution, for bounds that grow. Returns the multiple that was taken.

    It scales more readily than `training/warm.py` does. Either only changes where a search starts.
    """
    n_bound = n_support = 0
    for i in range(len(last)):
        n_support += last[i] != 0
        n_bound += (last[i] != 0) & ((last[i] == v.lower[i]) | (last[i] == v.upper[i]))
    scaled = n_bound > MANY_AT_BOUND * n_support and growth < np.inf
    for i in range(len(last)):
        inside = min(max(growth * last[i], lower[i]), upper[i])
        moved = lower[i] if last[i] == v.lower[i] else upper[i] if last[i] == v.upper[i] else inside
        v.beta[i] = moved if scaled else last[i]
    return growth if scaled else 1.0


@inner
def _snap(v: Variables) -> None:
    """A variable that is a hair from its bound would count as free, and so set the bias."""
    for i in range(len(v.beta)):
        beta, lower, upper = v.beta[i], v.lower[i], v.upper[i]
        beta = upper if upper - beta < AT_BOUND * upper else beta
        v.beta[i] = lower if beta - lower < -AT_BOUND * lower else beta


@inner
def _begin(
    v: Variables, problems: DualProblem, k: int, bounds: Floats, paths: Paths, s: _Scratch
) -> float:
    """Pose a problem's next C. Returns what to multiply Kβ by, or 0 to sum it afresh."""
    c, lower, upper, growth = paths.solved[k], s.numbers[_SPARE], s.numbers[_SPARE + 1], 0.0
    for i in range(len(v.beta)):
        lower[i], upper[i] = bounds[c] * problems.lower[k, i], bounds[c] * problems.upper[k, i]
    if c:
        growth = _follow(v, paths.beta[c - 1, k], bounds[c] / bounds[c - 1], lower, upper)
    for i in range(len(v.beta)):
        v.lower[i], v.upper[i], s.numbers[_BEFORE, i] = lower[i], upper[i], 0.0
    return growth


@inner
def _update(
    v: Variables, chosen: Indices, kernel: SharedKernel, columns: Indices, s: _Scratch
) -> int:
    """Bring Kβ up to date with the chosen variables. Returns how many had moved."""
    sources, changes, count = s.indices[_SOURCES], s.numbers[_SPARE], 0
    for place in range(len(chosen)):
        i = np.uintp(chosen[place])
        sources[count], changes[count] = v.row[i], v.beta[i] - s.numbers[_BEFORE, place]
        count += changes[count] != 0
    add_rows(kernel, sources[:count], changes, columns, v.values)
    return count


@inner
def _choose(v: Variables, s: _Scratch, largest: int) -> tuple[int, bool]:
    """List a working set in rising order. Returns its size, and whether it has all violators."""
    chosen, taken, n, count = s.indices[_CHOSEN], s.indices[_TAKEN], len(v.beta), 0
    for i in range(n):
        chosen[count] = i
        count += s.survey.scores[i] > -LEFT_OUT_BEYOND
    size = min(max(ROOM_FOR_FREE * s.survey.n_free[0], SET_SIZES[0]), largest)
    if count <= size:
        return count, True
    fill_set(s.indices[_EVERYONE, :n], s.survey, taken, chosen[:size], s.cuts)
    count = 0
    for i in range(n):
        chosen[count] = i
        count, taken[i] = count + taken[i], 0
    return count, False


@inner
def _hold(v: Variables, kernel: SharedKernel, wanted: Indices, s: _Scratch, largest: int) -> int:
    """Add the wanted variables to those in the block. Returns how many it then holds.

    It starts afresh if the others would slow SMO by more than filling it again would cost.
    """
    held, in_block, count, new = s.indices[_HELD], s.indices[_IN_BLOCK], s.cursor[2], 0
    for i in range(0 if count else len(v.beta)):
        in_block[i] = 0
    for i in wanted:
        new += 1 - in_block[i]
    burden = (count + new - len(wanted)) * (0.4 * s.cursor[3] + 0.2 * len(wanted))
    if count + new > largest or burden > (len(wanted) - new) ** 2:
        for i in held[:count]:
            in_block[i] = 0
        count = 0
    known, sources = count, s.indices[_SOURCES]
    for i in wanted:
        held[count] = i
        count, in_block[i] = count + 1 - in_block[i], 1
    for place in range(count):
        sources[place], s.numbers[_BEFORE, place] = v.row[held[place]], v.beta[held[place]]
    if count > known:
        extend(kernel, sources[:count], known, s.indices[_EVERYONE], s.block)
    return count


@inner
def _recentre(K: Floats, size: int, first: Floats) -> None:
    """Make a block of K − 1 definite, by measuring from its first point and adding a constant.

    Neither changes the effect of a move whose sum is zero, except by a constant gradient.
    """
    level = 0.0
    for i in range(size):
        first[i] = K[0, i] - 0.5 * K[0, 0]
        level += abs(K[i, i] - 2 * first[i]) / size
    for i in range(size):
        row, own = K[i], first[i] - level
        for j in range(size):
            row[j] -= first[j] + own


@inner
def _solve_set(
    v: Variables, chosen: Indices, K: Floats, goal: float, most: int, s: _Scratch
) -> tuple[int, float]:
    """Returns the steps taken, and the cycles of Newton's method. If that ran, `K` is spoilt."""
    size, ends, work = len(chosen), s.survey.ends, s.work[: 4 * len(K)].reshape(4, len(K))
    worth = steps_worth_newton(count_free(v, chosen), size)
    patience, violation = int(min(NEWTON_SOONER * worth, MOST_SMO_STEPS)), ends[0, 1] - ends[0, 0]
    noted = take_steps(
        v, chosen, K, None, work, ends, violation, goal, min(patience, most), s.trace
    )
    steps, n_free = int(s.trace[noted - 1, 0]), count_free(v, chosen)
    if steps < patience or NEWTON_SOONER * steps_worth_newton(n_free, size) > 3 * patience:
        return steps, 0.0
    _recentre(K, size, s.numbers[_SPARE])
    more = newton_steps(v, chosen, K, s.numbers[_BEFORE], goal, float(most - steps), s.newton)[0]
    return steps + more, 1 + more * step_cost(n_free, size)


@jit
def _walk(
    problems: DualProblem,
    kernel: SharedKernel,
    bounds: Floats,
    aims: _Aims,
    paths: Paths,
    s: _Scratch,
) -> None:
    """Go on from the cursor, for about as long as Ctrl-C can wait. The `rows` are places."""
    n, width, cursor = problems.linear.shape[1], lanes(zeros(s.block, WIDE)), s.cursor
    lower, upper, everyone = s.numbers[_LOWER, :n], s.numbers[_UPPER, :n], s.indices[_EVERYONE, :n]
    cycles, in_hand, n_columns = 0.0, -1, 0
    while cursor[0] < len(paths.solved) and cycles < SWEEP_CYCLES:
        k = cursor[0]
        c, places = paths.solved[k], problems.rows[k]
        if k != in_hand:
            in_hand, n_columns = k, _cover(places, width, s.columns)
        columns, linear, group = s.columns[:n_columns], problems.linear[k], problems.group[k]
        v = Variables(paths.beta[c, k], lower, upper, linear, group, places, s.values)
        if cursor[1] < 0:
            growth = _begin(v, problems, k, bounds, paths, s)
            cursor[1], cursor[2], paths.steps[k] = 0, cursor[2] if c else 0, 0
            for column in columns:
                for j in range(np.uintp(column), np.uintp(column + width)):
                    s.values[j] = growth * s.values[j] if growth else 0.0
            if not growth:
                cycles += _update(v, everyone, kernel, columns, s) * n
        _snap(v)
        violation, cycles = take_survey(v, everyone, s.survey), cycles + 20 * n
        if violation <= aims.target:
            paths.bias[c, k] = -0.5 * (s.survey.ends[0, 0] + s.survey.ends[0, 1])
            paths.solved[k], cursor[0], cursor[1] = c + 1, k + (c + 1 == len(bounds)), -1
            continue
        if cursor[1] >= aims.effort or paths.steps[k] >= aims.steps or not violation < np.inf:
            cursor[0], cursor[1] = k + 1, -1
            continue
        size, complete = _choose(v, s, aims.largest_set)
        size = _hold(v, kernel, s.indices[_CHOSEN, :size], s, aims.largest_set)
        chosen, K = s.indices[_HELD, :size], s.block[: -(-size // width) * width]
        reduction = 0.0 if size == n else COMPLETE_REDUCTION if complete else PARTIAL_REDUCTION
        goal, most = max(0.8 * aims.target, reduction * violation), aims.steps - paths.steps[k]
        steps, newton = _solve_set(v, chosen, K, goal, most, s)
        moved = _update(v, chosen, kernel, columns, s)
        paths.steps[k], cursor[2], cursor[3] = paths.steps[k] + steps, 0 if newton else size, steps
        cursor[1] += max(steps, ROUND_STEPS) + int(newton / (400 + size)) if moved else aims.effort
        cycles += size * (size + steps) + 150 * steps + newton + moved * n


def _scratch(n: int, largest_set: int, stored: Floats) -> _Scratch:
    block, width = empty_block(largest_set, stored.dtype), lane_count(stored.dtype)
    indices = np.zeros((6, n + 64), np.intp)
    indices[_EVERYONE] = np.arange(n + 64)
    return _Scratch(
        np.array([0, -1, 0, 0]),
        np.empty((_SPARE + 2, n)),
        indices,
        np.empty(len(stored)),
        np.empty(len(stored) // width, np.intp),
        Survey.empty(n, 1),
        np.empty((2, 3), np.intp),
        block,
        work_array(block, 1).ravel(),
        np.empty((trace_rows(MOST_SMO_STEPS), 3)),
        NewtonMemory.empty(largest_set, largest_set),
    )


def solve_paths(
    problem: DualProblem, kernel: SharedKernel, bounds: Floats, first: Floats | None, limits: Limits
) -> Paths:
    """Solve a batch with its bounds times each of `bounds`, which must not fall.

    The `rows` are places in the kernel's matrix. `first` is a feasible start, if there is one. The
    violation reached is that of `estimate`. A problem is left unfinished at a C that is hard, or at
    which it runs out of steps or time.
    """
    (count, n), n_rows = problem.linear.shape, problem.rows.shape[1]
    shape = len(bounds), count
    paths = Paths(np.zeros((*shape, n)), np.zeros(shape), *np.zeros((2, count), np.intp))
    if first is not None:
        paths.beta[0] = first
    aims = _Aims(
        float(limits.tol * problem.fold_unit),
        HARD_STEPS[0] + HARD_STEPS[1] * n_rows,
        int(min(limits.max_iter, 2**62)),
        int(min(n, SET_SIZES[1], max(64, math.sqrt(limits.memory / 8)))),
    )
    if n > n_rows:
        problem = problem._replace(rows=np.tile(problem.rows, n // n_rows))
    scratch, cell, since = _scratch(n, aims.largest_set, kernel.stored), (0, 0), time.monotonic()
    while True:
        _walk(problem, kernel, bounds, aims, paths, scratch)
        if (k := scratch.cursor[0]) == count:
            return paths
        threads.checkpoint()
        if cell != (cell := (k, paths.solved[k])):
            since = time.monotonic()
        elif time.monotonic() - since > limits.max_time:
            paths.steps[k] = aims.steps
