"""One feature row times a matrix of weights, in compiled code, whatever the row's form.

Weights have a row for each feature and a last one for the constant feature. They have one column,
or else a whole number of vectors of columns: each function then rides in a lane of its own.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from karush.data.rows import DenseRows, Rows, SparseRows
from karush.linear.intrinsics import inlined, lane_sum, prefetch, rolled
from karush.runtime.arrays import Floats
from karush.runtime.jit import by_type
from karush.runtime.simd import NARROW, fma, lane_count, lanes, load, store, zeros

#: Weights that a core's own cache holds.
_NEAR_WEIGHTS = 2**18


class One(NamedTuple):
    """How a row meets one column of weights. Its type keeps the code for several uncompiled."""

    #: The value of the constant feature.
    constant: float
    #: An item for each function in a float64 vector.
    width: tuple[int, ...] = (0,)


class Several(NamedTuple):
    """The same, for whole vectors of columns."""

    constant: float
    width: tuple[int, ...] = (0,) * lane_count(np.dtype(np.float64), NARROW)


Way: TypeAlias = One | Several

# A row's entries are `entry(rows, row, place)` for each place in `range(*span(rows, row))`.
# Unsigned places spare every access Numba's test for a negative index.
span = by_type(
    {
        DenseRows: lambda rows, row: (np.uintp(0), np.uintp(rows.values.shape[1])),
        SparseRows: lambda rows, row: (np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])),
    }
)
entry = by_type(
    {
        DenseRows: lambda rows, row, place: (place, rows.values[row, place]),
        SparseRows: lambda rows, row, place: (np.uintp(rows.columns[place]), rows.values[place]),
    }
)


def _fetch_dense(rows: DenseRows, soon: int, later: int) -> None:
    inlined()
    width = rows.values.shape[1]
    for place in range(0, min(width + 7, 128), 8):
        prefetch(rows.values, soon * width + place)


def _fetch_sparse(rows: SparseRows, soon: int, later: int) -> None:
    inlined()
    prefetch(rows.starts, later)
    start = rows.starts[soon]
    for place in range(start, min(rows.starts[soon + 1] + 7, start + 200), 8):
        prefetch(rows.values, place)
        prefetch(rows.columns, place)


#: Prepare for two rows that will be read out of order.
fetch = by_type({DenseRows: _fetch_dense, SparseRows: _fetch_sparse})


def _fetch_weights(rows: SparseRows, row: int, weights: Floats) -> None:
    inlined()
    if len(weights) > _NEAR_WEIGHTS:
        for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            prefetch(weights, rows.columns[place])


#: Prepare one column of weights, which a fetched row will meet, if it lies far away.
fetch_weights = by_type({DenseRows: lambda rows, row, weights: None, SparseRows: _fetch_weights})


def _dot_dense(rows: DenseRows, row: int, weights: Floats) -> float:
    inlined()
    x = rows.values[row]
    total = zeros(x, NARROW)
    whole = len(x) - len(x) % lanes(total)
    for place in range(0, whole, lanes(total)):
        total = fma(load(total, x, place), load(total, weights, place), total)
    rest = lane_sum(total)
    for tail in range(np.uintp(whole), np.uintp(len(x))):
        rolled()
        rest += x[tail] * weights[tail]
    return rest


def _dot_sparse(rows: SparseRows, row: int, weights: Floats) -> float:
    inlined()
    total = 0.0
    for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        rolled()
        total += rows.values[place] * weights[rows.columns[place]]
    return total


def _add_dense(rows: DenseRows, row: int, factor: float, weights: Floats) -> None:
    inlined()
    x = rows.values[row]
    like = zeros(x, NARROW)
    whole = len(x) - len(x) % lanes(like)
    for place in range(0, whole, lanes(like)):
        store(fma(load(like, x, place), factor, load(like, weights, place)), weights, place)
    for tail in range(np.uintp(whole), np.uintp(len(x))):
        rolled()
        weights[tail] += factor * x[tail]


def _add_sparse(rows: SparseRows, row: int, factor: float, weights: Floats) -> None:
    inlined()
    for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        rolled()
        weights[rows.columns[place]] += factor * rows.values[place]


#: A row's product with one column of weights, and adding a multiple of the row to them. Neither
#: counts the constant feature.
dot = by_type({DenseRows: _dot_dense, SparseRows: _dot_sparse})
add_multiple = by_type({DenseRows: _add_dense, SparseRows: _add_sparse})


def _times_one(way: Way, rows: Rows, row: int, weights: Floats, out: Floats) -> None:
    inlined()
    out[0] = dot(rows, row, weights) + way.constant * weights[len(weights) - 1]


def _times_lanes(way: Way, rows: Rows, row: int, weights: Floats, out: Floats) -> None:
    inlined()
    like, width = zeros(weights, NARROW), len(out)
    start, stop = span(rows, row)
    for lane in range(0, width, lanes(like)):
        # Two sums take turns, so that neither waits for its last addition.
        total, other = load(like, weights, len(weights) - width + lane) * way.constant, like
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            term = load(like, weights, np.intp(column) * width + lane)
            total, other = other, fma(term, value, total)
        store(total + other, out, lane)


def _add_one(way: Way, rows: Rows, row: int, factors: Floats, weights: Floats) -> None:
    inlined()
    weights[len(weights) - 1] += factors[0] * way.constant
    add_multiple(rows, row, factors[0], weights)


def _add_lanes(way: Way, rows: Rows, row: int, factors: Floats, weights: Floats) -> None:
    inlined()
    like, width = zeros(weights, NARROW), len(factors)
    start, stop = span(rows, row)
    for lane in range(0, width, lanes(like)):
        vector = load(like, factors, lane)
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            at = np.intp(column) * width + lane
            store(fma(vector, value, load(like, weights, at)), weights, at)
        last = len(weights) - width + lane
        store(fma(vector, way.constant, load(like, weights, last)), weights, last)


#: out = (row, constant)·weights, where the weights are flat and have len(out) columns.
row_times = by_type({One: _times_one, Several: _times_lanes})
#: Add the outer product of (row, constant) and `factors` to the flat weights.
add_row = by_type({One: _add_one, Several: _add_lanes})
