"""One feature row times a matrix of weights, in compiled code, whatever the row's form.

Weights have a row for each feature and a last one for the constant feature. They have one column,
or else a whole number of vectors of columns: each function then rides in a lane of its own.
"""

import numpy as np

from karush.gram.rows import DenseRows, Rows, SparseRows
from karush.runtime.arrays import Floats
from karush.runtime.jit import by_type, inner
from karush.runtime.simd import NARROW, fma, lanes, load, store, zeros
from karush.solvers.linear.intrinsics import inlined, lane_sum, prefetch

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


def _dot_dense(rows: DenseRows, row: int, weights: Floats) -> float:
    inlined()
    x = rows.values[row]
    total = zeros(x, NARROW)
    whole = len(x) - len(x) % lanes(total)
    for place in range(0, whole, lanes(total)):
        total = fma(load(total, x, place), load(total, weights, place), total)
    rest = lane_sum(total)
    for tail in range(np.uintp(whole), np.uintp(len(x))):
        rest += x[tail] * weights[tail]
    return rest


def _dot_sparse(rows: SparseRows, row: int, weights: Floats) -> float:
    inlined()
    total = 0.0
    for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        total += rows.values[place] * weights[rows.columns[place]]
    return total


_dot = by_type({DenseRows: _dot_dense, SparseRows: _dot_sparse})


@inner
def row_times(rows: Rows, row: int, constant: float, weights: Floats, out: Floats) -> None:
    """out = (row, constant)·weights, where the weights are flat and have len(out) columns."""
    inlined()
    width = len(out)
    if width == 1:
        out[0] = _dot(rows, row, weights) + constant * weights[len(weights) - 1]
        return
    like = zeros(weights, NARROW)
    start, stop = span(rows, row)
    for lane in range(0, width, lanes(like)):
        # Two sums take turns, so that neither waits for its last addition.
        total, other = load(like, weights, len(weights) - width + lane) * constant, like
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            term = load(like, weights, np.intp(column) * width + lane)
            total, other = other, fma(term, value, total)
        store(total + other, out, lane)


@inner
def add_row(rows: Rows, row: int, constant: float, factors: Floats, weights: Floats) -> None:
    """Add the outer product of (row, constant) and `factors` to the flat weights."""
    inlined()
    width = len(factors)
    start, stop = span(rows, row)
    if width == 1:
        factor = factors[0]
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            weights[column] += factor * value
        weights[len(weights) - 1] += factor * constant
        return
    like = zeros(weights, NARROW)
    for lane in range(0, width, lanes(like)):
        vector = load(like, factors, lane)
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            at = np.intp(column) * width + lane
            store(fma(vector, value, load(like, weights, at)), weights, at)
        last = len(weights) - width + lane
        store(fma(vector, constant, load(like, weights, last)), weights, last)
