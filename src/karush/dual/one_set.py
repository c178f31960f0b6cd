"""Solve one working set of `path.py` without Python: by SMO, and then by Newton's method."""

from typing import NamedTuple

import numpy as np

from karush.costs import ACTIVE_SET_CYCLES, MOST_FREE, MOST_SMO_STEPS
from karush.dual.active_set import _Block, _Free, _solve, step_cost
from karush.dual.smo import take_steps, trace_rows, work_array
from karush.dual.working_set import Variables
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner

inner(step_cost)


class SetMemory(NamedTuple):
    #: SMO's arrays. The first is flat, since its width follows the working set's.
    work: Floats
    trace: Floats
    #: β before SMO, and the other rows that Newton's method has for the variables.
    rows: Floats
    #: Its factor, after five rows for the free variables, and their places.
    factor: Floats
    places: Indices

    @classmethod
    def empty(cls, block: Floats) -> "SetMemory":
        """For any working set that fits in the block."""
        room, trace = min(len(block), MOST_FREE) | 7, np.empty((trace_rows(2**31), 3))
        newton = np.empty((5, len(block))), np.empty((5 + room) * room), np.empty(room, np.intp)
        return cls(work_array(block, 1).ravel(), trace, *newton)


@inner
def count_free(v: Variables, chosen: Indices) -> int:
    count = 0
    for i in chosen:
        count += (v.lower[i] < v.beta[i]) & (v.beta[i] < v.upper[i])
    return count


@inner
def _steps_worth_newton(n_free: int, size: int) -> int:
    if n_free > 0.8 * MOST_FREE:
        return MOST_SMO_STEPS
    return int(max(200, (3 + n_free / 10) * step_cost(n_free, size) / (200 + size / 2)))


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
def _newton(v: Variables, chosen: Indices, K: Floats, goal: float, most: int, m: SetMemory) -> int:
    """As `solve_by_newton`, but it spoils the block. Returns the steps taken."""
    size, rows = len(chosen), m.rows
    beta, lower, upper, gradient = rows[1, :size], rows[2, :size], rows[3, :size], rows[4, :size]
    _recentre(K, size, beta)
    for place in range(size):
        i = chosen[place]
        beta[place], lower[place], upper[place] = v.beta[i], v.lower[i], v.upper[i]
        gradient[place] = v.values[v.row[i]] + v.linear[i]
    room = min(size, MOST_FREE, 2 * count_free(v, chosen) + 60) | 7
    U = m.factor[: (5 + room) * room].reshape(5 + room, room)
    for k in range(room):
        U[4, k] = 0.0  # the second group is empty
    free = _Free(U[5:], m.places[:room], U[0], U[1], U[2], U[3:5])
    block = _Block(K, beta, lower, upper, v.group[:size], gradient, rows[0, :size])
    steps = _solve(block, free, 1, goal, 2.4e-7 if K.itemsize == 4 else 4.4e-16, most)
    for place in range(size):
        v.beta[chosen[place]] = beta[place]
    return steps


@inner
def solve_set(
    v: Variables, chosen: Indices, K: Floats, ends: Floats, goal: float, most: int, m: SetMemory
) -> tuple[int, float]:
    """Returns the steps taken, and the cycles of Newton's method. If it ran, `K` is spoilt."""
    size, violation = len(chosen), ends[0, 1] - ends[0, 0]
    for place in range(size):
        m.rows[0, place] = v.beta[chosen[place]]
    patience = _steps_worth_newton(count_free(v, chosen), size)
    work, allowed = m.work[: 4 * len(K)].reshape(4, len(K)), min(patience, most)
    noted = take_steps(v, chosen, K, None, work, ends, violation, goal, allowed, m.trace)
    steps, n_free = int(m.trace[noted - 1, 0]), count_free(v, chosen)
    few = n_free <= 0.8 * MOST_FREE and _steps_worth_newton(n_free, size) <= 3 * patience
    if steps < patience or not few:
        return steps, 0.0
    cost = step_cost(n_free, size)
    more = _newton(v, chosen, K, goal, min(most - steps, int(ACTIVE_SET_CYCLES / cost)), m)
    return steps + more, 1 + more * cost
