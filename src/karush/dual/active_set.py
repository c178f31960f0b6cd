"""Solve one working set by Newton's method on its free variables, where SMO would crawl.

A Newton step goes to the optimum over the free variables, or as far as the first bound, which
fixes that variable. At that optimum the worst violators are freed. Each change costs the square
of the number of free variables, whatever the conditioning.

The factored matrix is K, plus a constant within each group, which changes nothing while the
groups' sums are kept, plus a ridge that only shortens steps along flat directions.
"""

import math
from typing import NamedTuple

import numpy as np

from karush.costs import ACTIVE_SET_CYCLES, MOST_FREE
from karush.dual.working_set import Variables, count_free, free_among
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.runtime.loops import add_multiple, dot


@inner
def solve_lower(U: Floats, size: int, x: Floats) -> None:
    """x ← U⁻ᵀx."""
    for row in range(size):
        x[row] /= U[row, row]
        add_multiple(x[row + 1 : size], -x[row], U[row, row + 1 : size])


@inner
def solve_upper(U: Floats, size: int, x: Floats) -> None:
    """x ← U⁻¹x."""
    for row in range(size - 1, -1, -1):
        x[row] = (x[row] - dot(U[row, row + 1 : size], x[row + 1 : size])) / U[row, row]


@inner
def append(U: Floats, size: int, column: Floats, least: float) -> float:
    """Border the matrix with a column, whose diagonal entry is last.

    That entry is raised to keep the matrix safely definite. Returns by how much: at least `least`.
    """
    solve_lower(U, size, column)
    pivot = column[size] - dot(column[:size], column[:size])
    for row in range(size):
        U[row, size] = column[row]
    U[size, size] = math.sqrt(abs(pivot) + least)
    return abs(pivot) - pivot + least


@inner
def remove(U: Floats, size: int, place: int) -> None:
    """Take out a row and column of the matrix, and rotate the factor back to a triangle."""
    for row in range(size):
        for column in range(np.uintp(max(place, row - 1)), np.uintp(size - 1)):
            U[row, column] = U[row, column + np.uintp(1)]
    for row in range(place, size - 1):
        upper, lower = U[row, row : size - 1], U[row + 1, row : size - 1]
        length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cosine, sine = upper[0] / length, lower[0] / length
        for k in range(len(upper)):
            a, b = upper[k], lower[k]
            upper[k], lower[k] = cosine * a + sine * b, cosine * b - sine * a


class _Block(NamedTuple):
    """The working set."""

    K: Floats
    beta: Floats
    lower: Floats
    upper: Floats
    group: Indices
    gradient: Floats
    #: The β that `gradient` belongs to.
    known: Floats


class _Free(NamedTuple):
    """The free variables, in the order of the factor's rows."""

    U: Floats
    places: Indices
    ridge: Floats
    gradient: Floats
    direction: Floats
    #: U⁻ᵀ times each group's indicator vector. There are at most two groups.
    members: Floats


@inner
def _free(block: _Block, free: _Free, size: int, place: int, precision: float, level: float) -> int:
    """Free a variable, if it is not free and there is room. Returns the new size."""
    for k in range(size):
        if free.places[k] == place:
            return size
    if size == len(free.places):
        return size
    free.places[size], column = place, free.direction
    for k in range(size + 1):
        other = free.places[k]
        column[k] = block.K[place, other] + level * (block.group[other] == block.group[place])
    free.ridge[size] = append(free.U, size, column, precision * abs(column[size]))
    return size + 1


@inner
def _fix(free: _Free, size: int, position: int) -> int:
    remove(free.U, size, position)
    for k in range(position, size - 1):
        free.places[k], free.ridge[k] = free.places[k + 1], free.ridge[k + 1]
        free.gradient[k] = free.gradient[k + 1]
    return size - 1


@inner
def _find_direction(block: _Block, free: _Free, size: int, n_groups: int) -> None:
    """The Newton step that keeps the groups' sums. The gradient takes on their multipliers."""
    d, a, b = free.direction[:size], free.members[0, :size], free.members[1, :size]
    for k in range(size):
        second = block.group[free.places[k]]
        d[k], a[k], b[k] = -free.gradient[k], 1 - second, second
    solve_lower(free.U, size, d)
    solve_lower(free.U, size, a)
    if n_groups > 1:
        solve_lower(free.U, size, b)
    # Project d off a and b. An empty group's vector is zero, and gets the multiplier zero.
    aa, ab, bb, ad, bd = dot(a, a) or 1.0, dot(a, b), dot(b, b) or 1.0, dot(a, d), dot(b, d)
    determinant = aa * bb - ab * ab
    multipliers = (ad * bb - bd * ab) / determinant, (bd * aa - ad * ab) / determinant
    add_multiple(d, -multipliers[0], a)
    add_multiple(d, -multipliers[1], b)
    solve_upper(free.U, size, d)
    for group in range(n_groups):
        excess, count = 0.0, 0
        for k in range(size):
            if block.group[free.places[k]] == group:
                excess, count = excess + d[k], count + 1
        for k in range(size):
            if block.group[free.places[k]] == group:
                d[k] -= excess / count
                free.gradient[k] += multipliers[group]


@inner
def _advance(block: _Block, free: _Free, size: int) -> int:
    """Step along the direction. Returns the position of the variable that stopped it, or −1."""
    step, blocking = 1.0, -1
    for k in range(size):
        place, d = free.places[k], free.direction[k]
        room = (block.upper[place] if d > 0 else block.lower[place]) - block.beta[place]
        if not abs(d) < np.inf:
            return -1
        if abs(room) < step * abs(d):
            step, blocking = room / d, k
    for k in range(size):
        place, d = free.places[k], free.direction[k]
        moved = block.beta[place] + step * d if k != blocking else d * np.inf
        block.beta[place] = min(max(moved, block.lower[place]), block.upper[place])
        free.gradient[k] -= step * (free.gradient[k] + free.ridge[k] * d)
    return blocking


@inner
def _refresh(block: _Block) -> None:
    for place in range(len(block.beta)):
        change = block.beta[place] - block.known[place]
        if change != 0:
            add_multiple(block.gradient, change, block.K[place, : len(block.beta)])
            block.known[place] = block.beta[place]


@inner
def _ends(block: _Block, group: int) -> tuple[int, int, float]:
    """The places of the variables that most want to rise and to fall, and their violation."""
    least, greatest, rising, falling = np.inf, -np.inf, 0, 0
    for place in range(len(block.beta)):
        gradient = block.gradient[place]
        if block.group[place] != group:
            continue
        if gradient < least and block.beta[place] < block.upper[place]:
            least, rising = gradient, place
        if gradient > greatest and block.beta[place] > block.lower[place]:
            greatest, falling = gradient, place
    return rising, falling, greatest - least


@inner
def _solve(
    block: _Block, free: _Free, n_groups: int, target: float, precision: float, most: int
) -> int:
    size, level, steps = len(free.places[:0]), np.inf, 0
    for place in range(len(block.beta)):
        if block.K[place, place] != 0:
            level = min(level, abs(block.K[place, place]))
    for place in range(len(block.beta)):
        if block.lower[place] < block.beta[place] < block.upper[place]:
            size = _free(block, free, size, place, precision, level)
    idle = 0
    while True:
        _refresh(block)
        violation, before = 0.0, size
        for group in range(n_groups):
            rising, falling, own = _ends(block, group)
            violation = max(violation, own)
            if own > target and steps:
                size = _free(block, free, size, rising, precision, level)
                size = _free(block, free, size, falling, precision, level)
        idle = 0 if size > before else idle + 1
        if violation <= target or steps >= most or idle > 30:
            return steps
        for k in range(size):
            free.gradient[k] = block.gradient[free.places[k]]
        while steps < most:
            steps += 1
            _find_direction(block, free, size, n_groups)
            blocking = _advance(block, free, size)
            if blocking < 0:
                break
            size = _fix(free, size, blocking)


@inner
def step_cost(n_free: int, size: int) -> float:
    """About how many cycles a step takes, in a working set of that size."""
    return 2000 + 4 * size + n_free * (100 + 0.6 * n_free + 0.1 * size)


@inner
def steps_worth_newton(n_free: int, size: int) -> float:
    """The SMO steps that take as long as Newton's method would, on a working set of that size."""
    if n_free > 0.8 * MOST_FREE:
        return math.inf
    return max(1000.0, (10 + n_free / 3) * step_cost(n_free, size) / (200 + size / 2))


@inner
def _room(size: int, n_free: int) -> int:
    """For the variables that may become free. An odd width suits the cache."""
    return min(size, MOST_FREE, 2 * n_free + 60) | 7


class NewtonMemory(NamedTuple):
    #: For the arrays of a `_Block`, and for those of a `_Free`.
    rows: Floats
    group: Indices
    factor: Floats
    places: Indices

    @classmethod
    def empty(cls, size: int, n_free: int) -> "NewtonMemory":
        """For a working set that has at most so many variables, and so many free ones."""
        room = _room(size, n_free)
        free = np.empty((5 + room) * room), np.empty(room, np.intp)
        return cls(np.empty((5, size)), np.empty(size, np.intp), *free)


@jit
def newton_steps(
    v: Variables,
    chosen: Indices,
    K: Floats,
    known: Floats,
    target: float,
    max_steps: float,
    memory: NewtonMemory,
) -> tuple[int, float]:
    """`solve_by_newton`, in the caller's memory."""
    size, rows, n_groups = len(chosen), memory.rows, 1
    beta, lower, upper, gradient = rows[0, :size], rows[1, :size], rows[2, :size], rows[3, :size]
    block = _Block(K, beta, lower, upper, memory.group[:size], gradient, rows[4, :size])
    for place in range(size):
        i = chosen[place]
        beta[place], lower[place], upper[place] = v.beta[i], v.lower[i], v.upper[i]
        gradient[place], block.known[place] = v.values[v.row[i]] + v.linear[i], known[place]
        block.group[place], n_groups = v.group[i], max(n_groups, v.group[i] + 1)
    room = _room(size, count_free(v, chosen))
    U = memory.factor[: (5 + room) * room].reshape(5 + room, room)
    free = _Free(U[5:], memory.places[:room], U[0], U[1], U[2], U[3:5])
    most = int(min(max_steps, ACTIVE_SET_CYCLES / step_cost(room, size)))
    precision = 2.0**-22 if K.itemsize == 4 else 2.0**-51
    steps, gained = _solve(block, free, n_groups, target, precision, most), 0.0
    for place in range(size):
        i = chosen[place]
        slope = 0.5 * (v.values[v.row[i]] + v.linear[i] + gradient[place])
        v.beta[i], gained = beta[place], gained - (beta[place] - known[place]) * slope
    return steps, gained


def solve_by_newton(
    v: Variables, chosen: Indices, K: Floats, known: Floats, target: float, max_steps: float
) -> tuple[int, float]:
    """Move the chosen variables until their violation falls to `target`.

    `K` holds their kernel values. `v.values` belongs to the time when they were at `known`, and
    is left for the caller to update. Returns the steps taken and the objective gained since then.
    """
    memory = NewtonMemory.empty(len(chosen), len(free_among(v, chosen)))
    return newton_steps(v, chosen, K, known.copy(), float(target), float(max_steps), memory)
