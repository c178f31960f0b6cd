"""Solve one working set by sequential minimal optimisation, a vector of variables at a time.

Each step raises a variable i and lowers a variable j of the same group by the same amount. i has
the least gradient. j gains most: with b = g_j − g_i and a = K_ii + K_jj − 2 K_ij, the best step is
b / a and it gains b² / 2a (Fan, Chen and Lin, 2005). Groups take turns.
"""

from typing import NamedTuple

import numpy as np

from karush.dual.working_set import Survey, Variables
from karush.gram.stored import gather_row
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.jit import inner, jit
from karush.runtime.simd import (
    WIDE,
    Vector,
    aligned,
    fma,
    if_greater,
    lane_numbers,
    lanes,
    largest,
    load,
    maximum,
    repeat,
    store,
    zeros,
)

# The rows of the work array. Two rows of barriers follow for each group: 0 where a variable of
# the group can rise (then: can fall), and −∞ elsewhere.
_GRADIENT, _DIAGONAL, _BARRIERS = range(3)


class LazyRows(NamedTuple):
    """Where a block's rows come from, if it starts with only its diagonal: most are never used."""

    K: Floats
    #: Each variable's place in K.
    places: Indices
    fetched: Mask


@inner
def fetch(lazy: LazyRows | None, block: Floats, row: int) -> None:
    if lazy is not None:  # noqa: SIM102 (Numba drops only a branch that tests nothing else)
        if not lazy.fetched[row]:
            lazy.fetched[row] = True
            gather_row(lazy.K[lazy.places[row]], lazy.places, block[row])


@inner
def _set_barriers(v: Variables, variable: int, work: Floats, place: int) -> None:
    row = _BARRIERS + 2 * v.group[variable]
    work[row, place] = 0.0 if v.beta[variable] < v.upper[variable] else -np.inf
    work[row + 1, place] = 0.0 if v.beta[variable] > v.lower[variable] else -np.inf


@inner
def _best_lane(scores: Vector, offsets: Vector) -> tuple[float, int]:
    """The highest score and its place, given the offset at which each lane had its best."""
    best = largest(scores)
    places = if_greater(repeat(scores, best), scores, 0.0, offsets + lane_numbers(scores))
    return best, int(largest(places))


@inner
def _update_and_find_first(
    block: Floats, work: Floats, i: int, j: int, step: float, group: int, zero: Vector
) -> tuple[float, int]:
    """Apply the last step to the gradient. Returns −g and the place of the next i."""
    width, barriers = work.shape[1], (_BARRIERS + 2 * group) * work.shape[1]
    best, offsets, here = repeat(zero, -np.inf), zero, zero
    for k in range(0, width, lanes(zero)):
        change = load(zero, block, i * block.shape[1] + k) - load(
            zero, block, j * block.shape[1] + k
        )
        gradient = fma(change, step, load(zero, work, k))
        store(gradient, work, k)
        score = load(zero, work, barriers + k) - gradient
        best, offsets = maximum(score, best), if_greater(score, best, here, offsets)
        here = here + lanes(zero)
    return _best_lane(best, offsets)


@inner
def _find_second(
    block: Floats, work: Floats, i: int, flat: float, group: int, zero: Vector
) -> tuple[float, int]:
    """The group's violation, and the place of the best partner for i."""
    width, barriers = work.shape[1], (_BARRIERS + 2 * group + 1) * work.shape[1]
    least, own = work[_GRADIENT, i], work[_DIAGONAL, i]
    violation, best, offsets, here = zero, zero, zero, zero
    for k in range(0, width, lanes(zero)):
        b = maximum(load(zero, work, k) - least + load(zero, work, barriers + k), zero)
        a = fma(load(zero, block, i * block.shape[1] + k), -2.0, load(zero, work, width + k) + own)
        gain = b * b / maximum(a, flat)
        violation = maximum(b, violation)
        best, offsets = maximum(gain, best), if_greater(gain, best, here, offsets)
        here = here + lanes(zero)
    gain, j = _best_lane(best, offsets)
    return largest(violation) if gain > 0 else 0.0, j


@inner
def _move(v: Variables, up: int, down: int, step: float) -> float:
    """Take as much of the step as the bounds allow. Returns how much that was."""
    room_up, room_down = v.upper[up] - v.beta[up], v.beta[down] - v.lower[down]
    step = min(step, min(room_up, room_down))
    # Rounding must not leave a variable a hair from its bound, where it would count as free.
    reach = step * (1 + 1e-13)
    v.beta[up] = v.upper[up] if room_up <= reach else v.beta[up] + step
    v.beta[down] = v.lower[down] if room_down <= reach else v.beta[down] - step
    return step


@jit
def take_steps(
    v: Variables,
    chosen: Indices,
    block: Floats,
    lazy: LazyRows | None,
    work: Floats,
    ends: Floats,
    violation: float,
    target: float,
    max_steps: int,
    trace: Floats,
) -> int:
    """`solve_by_smo`, in the caller's memory. Returns the number of rows written to `trace`."""
    zero, n_groups = zeros(block, WIDE), len(ends)
    precision = 1.2e-7 if block.itemsize == 4 else 2.3e-16
    reduction = max(target / violation, 300 * precision)
    for row in range(len(work)):
        for place in range(work.shape[1]):
            work[row, place] = 0.0 if row < _BARRIERS else -np.inf
    for place in range(len(chosen)):
        variable = chosen[place]
        # Centred and scaled, the gradient keeps its digits in float32.
        middle = 0.5 * (ends[v.group[variable], 0] + ends[v.group[variable], 1])
        gradient = v.values[v.row[variable]] + v.linear[variable] - middle
        work[_GRADIENT, place] = gradient / violation if abs(gradient) < np.inf else 0.0
        work[_DIAGONAL, place] = block[place, place]
        _set_barriers(v, variable, work, place)
    i = j = len(chosen) - 1
    fetch(lazy, block, i)
    steps, resting, group, step = 0, 0, n_groups - 1, 0.0
    gained, noted, next_note = 0.0, 0, 1 if lazy is None else 0
    while resting < n_groups and steps < max_steps:
        group = group + 1 if group + 1 < n_groups else 0
        score, i = _update_and_find_first(block, work, i, j, step / violation, group, zero)
        step, resting = 0.0, resting + 1
        if score == -np.inf:
            continue
        # Curvature below this is rounding, or an indefinite kernel: the step is then long.
        flat = precision * abs(work[_DIAGONAL, i]) + precision**4
        fetch(lazy, block, i)
        left, partner = _find_second(block, work, i, flat, group, zero)
        if left > reduction:
            if steps >= next_note:
                trace[noted, 0], trace[noted, 1], trace[noted, 2] = steps, gained, left * violation
                noted, next_note = noted + 1, steps + 1 + steps // 3
            j = partner
            fetch(lazy, block, j)
            b = (np.float64(work[_GRADIENT, j]) - work[_GRADIENT, i]) * violation
            a = np.float64(work[_DIAGONAL, i]) + work[_DIAGONAL, j] - 2.0 * block[i, j]
            step = _move(v, chosen[i], chosen[j], b / max(a, flat))
            _set_barriers(v, chosen[i], work, i)
            _set_barriers(v, chosen[j], work, j)
            steps, resting, gained = steps + 1, 0, gained + step * (b - 0.5 * a * step)
    trace[noted, 0], trace[noted, 1], trace[noted, 2] = steps, gained, np.nan
    return noted + 1


def work_array(block: Floats, n_groups: int) -> Floats:
    return aligned((_BARRIERS + 2 * n_groups) * len(block), block.dtype).reshape(-1, len(block))


def trace_rows(max_steps: int) -> int:
    """The most rows that a trace of so many steps can have."""
    return 4 * max_steps.bit_length() + 2


def solve_by_smo(
    v: Variables,
    chosen: Indices,
    block: Floats,
    survey: Survey,
    target: float,
    max_steps: int,
) -> Floats:
    """Move the chosen variables until their violation falls to `target`.

    `block` holds their kernel values. `v.values` is left for the caller to update. Returns rows of
    (steps, objective gained, violation) at growing intervals. The last row has only the totals.
    """
    ends, trace = survey.ends, np.empty((trace_rows(max_steps), 3))
    violation = max(greatest - least for least, greatest in ends.tolist())
    work = work_array(block, len(ends))
    count = take_steps(v, chosen, block, None, work, ends, violation, target, max_steps, trace)
    return trace[:count]
