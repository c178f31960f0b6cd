"""Products of the design matrix A = [X, constant] with weights, in compiled code.

The first half of the file works on one row, dense or sparse, and serves coordinate descent. The
second half loops over chosen rows, and serves `Design`.

Weights have a row for each feature and a last one for the constant feature. They have one column,
or else a whole number of SIMD vectors of columns. Each decision function then has a lane of its
own, so that many functions share one reading of X.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from karush.costs import (
    LINEAR_CACHE_LINE_VALUES,
    LINEAR_CORE_CACHE_VALUES,
    LINEAR_PREFETCH_ENTRIES,
    LINEAR_PREFETCH_VALUES,
    LINEAR_STREAMED_VALUES,
)
from karush.data.rows import DenseRows, Rows, SparseRows
from karush.runtime.arrays import Floats, Indices
from karush.runtime.intrinsics import always_inline, lane_sum, load_partial, never_unroll, prefetch
from karush.runtime.jit import by_type, inner, jit
from karush.runtime.simd import NARROW, fma, lane_count, lanes, load, store, zeros

#: An item for each function in a vector, so that their number is part of a compiled type.
Width: TypeAlias = tuple[int, ...]

#: The width of a float64 vector that fills one register.
FULL_WIDTH = (0,) * lane_count(np.dtype(np.float64), NARROW)
#: A tile of AᵀA is four rows of so many registers, and stays in them while it is summed.
TILE = (0, 0)


class OneFunction(NamedTuple):
    """Weights in one column. Being a type, it keeps the code for many columns from compiling."""

    #: The value of the constant feature.
    constant: float
    width: Width = (0,)


class ManyFunctions(NamedTuple):
    """Weights in whole vectors of columns."""

    constant: float
    width: Width = FULL_WIDTH


Packing: TypeAlias = OneFunction | ManyFunctions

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


def _prefetch_dense(rows: DenseRows, soon: int, later: int) -> None:
    always_inline()
    width = rows.values.shape[1]
    for place in range(0, min(width + 7, LINEAR_PREFETCH_VALUES), LINEAR_CACHE_LINE_VALUES):
        prefetch(rows.values, soon * width + place)


def _prefetch_sparse(rows: SparseRows, soon: int, later: int) -> None:
    always_inline()
    prefetch(rows.starts, later)
    start = rows.starts[soon]
    for place in range(
        start,
        min(rows.starts[soon + 1] + 7, start + LINEAR_PREFETCH_ENTRIES),
        LINEAR_CACHE_LINE_VALUES,
    ):
        prefetch(rows.values, place)
        prefetch(rows.columns, place)


#: Prefetch the entries of the row that is needed `soon`, and the start of one needed `later`.
prefetch_rows = by_type({DenseRows: _prefetch_dense, SparseRows: _prefetch_sparse})


def _prefetch_weights(rows: SparseRows, row: int, weights: Floats) -> None:
    always_inline()
    if len(weights) > LINEAR_CORE_CACHE_VALUES:
        for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            prefetch(weights, rows.columns[place])


#: Prefetch the weights that a row will meet, if one function's weights outgrow the core's cache.
prefetch_weights = by_type(
    {DenseRows: lambda rows, row, weights: None, SparseRows: _prefetch_weights}
)


def _dot_dense(rows: DenseRows, row: int, weights: Floats) -> float:
    always_inline()
    x = rows.values[row]
    total = zeros(x, NARROW)
    whole = len(x) - len(x) % lanes(total)
    for place in range(0, whole, lanes(total)):
        total = fma(load(total, x, place), load(total, weights, place), total)
    rest = lane_sum(total)
    for tail in range(np.uintp(whole), np.uintp(len(x))):
        never_unroll()
        rest += x[tail] * weights[tail]
    return rest


def _dot_sparse(rows: SparseRows, row: int, weights: Floats) -> float:
    always_inline()
    total = 0.0
    for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        never_unroll()
        total += rows.values[place] * weights[rows.columns[place]]
    return total


def _add_dense(rows: DenseRows, row: int, factor: float, weights: Floats) -> None:
    always_inline()
    x = rows.values[row]
    like = zeros(x, NARROW)
    whole = len(x) - len(x) % lanes(like)
    for place in range(0, whole, lanes(like)):
        store(fma(load(like, x, place), factor, load(like, weights, place)), weights, place)
    for tail in range(np.uintp(whole), np.uintp(len(x))):
        never_unroll()
        weights[tail] += factor * x[tail]


def _add_sparse(rows: SparseRows, row: int, factor: float, weights: Floats) -> None:
    always_inline()
    for place in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        never_unroll()
        weights[rows.columns[place]] += factor * rows.values[place]


#: A row's product with one column of weights, and adding a multiple of the row to them. Neither
#: counts the constant feature.
_dot = by_type({DenseRows: _dot_dense, SparseRows: _dot_sparse})
_add_multiple = by_type({DenseRows: _add_dense, SparseRows: _add_sparse})


def _times_one(packing: Packing, rows: Rows, row: int, weights: Floats, out: Floats) -> None:
    always_inline()
    out[0] = _dot(rows, row, weights) + packing.constant * weights[len(weights) - 1]


def _times_many(packing: Packing, rows: Rows, row: int, weights: Floats, out: Floats) -> None:
    always_inline()
    like, width = zeros(weights, NARROW), len(out)
    start, stop = span(rows, row)
    for lane in range(0, width, lanes(like)):
        # Two sums take turns, so that neither waits for its last addition.
        total, other = load(like, weights, len(weights) - width + lane) * packing.constant, like
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            term = load(like, weights, np.intp(column) * width + lane)
            total, other = other, fma(term, value, total)
        store(total + other, out, lane)


def _add_one(packing: Packing, rows: Rows, row: int, factors: Floats, weights: Floats) -> None:
    always_inline()
    weights[len(weights) - 1] += factors[0] * packing.constant
    _add_multiple(rows, row, factors[0], weights)


def _add_many(packing: Packing, rows: Rows, row: int, factors: Floats, weights: Floats) -> None:
    always_inline()
    like, width = zeros(weights, NARROW), len(factors)
    start, stop = span(rows, row)
    for lane in range(0, width, lanes(like)):
        vector = load(like, factors, lane)
        for place in range(start, stop):
            column, value = entry(rows, row, place)
            at = np.intp(column) * width + lane
            store(fma(vector, value, load(like, weights, at)), weights, at)
        last = len(weights) - width + lane
        store(fma(vector, packing.constant, load(like, weights, last)), weights, last)


#: out = (row, constant)·weights, where the weights are flat and have len(out) columns.
row_times = by_type({OneFunction: _times_one, ManyFunctions: _times_many})
#: Add the outer product of (row, constant) and `factors` to the flat weights.
add_row = by_type({OneFunction: _add_one, ManyFunctions: _add_many})


@inner
def _outruns_prefetcher(rows: Rows) -> bool:
    """Whether the rows need prefetching even when they are read in order."""
    return rows.values.ndim == 2 and rows.values.size > LINEAR_STREAMED_VALUES


@jit
def times(
    packing: Packing, rows: Rows, chosen: Indices, weights: Floats, scratch: Floats, out: Floats
) -> None:
    """out = A[chosen]·weights."""
    count = 1 if len(packing.width) == 1 else out.shape[1]
    for place in range(len(chosen)):
        if _outruns_prefetcher(rows):
            prefetch_rows(rows, chosen[min(place + 8, len(chosen) - 1)], 0)
        row_times(packing, rows, chosen[place], weights, scratch)
        for function in range(count):
            out[place, function] = scratch[function]


@jit
def add_transposed_times(
    packing: Packing,
    rows: Rows,
    chosen: Indices,
    factors: Floats,
    scratch: Floats,
    needed: Indices,
    out: Floats,
) -> None:
    """Add A[chosen]ᵀ·factors to `out`.

    The rows with a non-zero factor are first listed in `needed`, as a branch on each row would be
    unpredictable.
    """
    count, end = 1 if len(packing.width) == 1 else factors.shape[1], 0
    for place in range(len(chosen)):
        needed[end], wanted = place, False
        for function in range(count):
            wanted |= factors[place, function] != 0
        end += wanted
    for at in range(end):
        if 2 * end < len(chosen) or _outruns_prefetcher(rows):
            prefetch_rows(
                rows, chosen[needed[min(at + 4, end - 1)]], chosen[needed[min(at + 8, end - 1)]]
            )
        for function in range(count):
            scratch[function] = factors[needed[at], function]
        add_row(packing, rows, chosen[needed[at]], scratch, out)


@jit
def add_squares(rows: Rows, chosen: Indices, factors: Floats, out: Floats) -> None:
    """Add the squares of each row's entries, times its factor, to each function's column."""
    for function in range(factors.shape[1]):
        for place in range(len(chosen)):
            factor = factors[place, function]
            if factor != 0:
                start, stop = span(rows, chosen[place])
                for at in range(start, stop):
                    column, value = entry(rows, chosen[place], at)
                    out[np.intp(column), function] += factor * value * value


@jit
def add_sparse_outer(
    rows: SparseRows, chosen: Indices, constant: float, factors: Floats, out: Floats
) -> None:
    """Add each row's outer product, times its factor, into the upper triangle."""
    last, end = len(out) - 1, len(chosen) - 1
    for place in range(len(chosen)):
        prefetch_rows(rows, chosen[min(place + 2, end)], chosen[min(place + 6, end)])
        start, stop = span(rows, chosen[place])
        for at in range(start, stop):
            scaled, out_row = factors[place] * rows.values[at], out[rows.columns[at]]
            for after in range(at, stop):
                never_unroll()
                out_row[rows.columns[after]] += scaled * rows.values[after]
            out_row[last] += scaled * constant
        out[last, last] += factors[place] * constant * constant


@inner
def _add_tile(block: Floats, factors: Floats, i: int, column: int, out: Floats) -> None:
    """Add the block's outer products to rows i to i + 3 of `out`, in one vector of columns."""
    like, stride = zeros(out, TILE), out.shape[1]
    at = i * stride + column
    a, b = load(like, out, at), load(like, out, at + stride)
    c, d = load(like, out, at + 2 * stride), load(like, out, at + 3 * stride)
    for place in range(len(factors)):
        x = block[place, np.uintp(i) :]
        scaled = load(like, block, place * block.shape[1] + column) * factors[place]
        a, b, c, d = (
            fma(scaled, x[0], a),
            fma(scaled, x[1], b),
            fma(scaled, x[2], c),
            fma(scaled, x[3], d),
        )
    store(a, out, at)
    store(b, out, at + stride)
    store(c, out, at + 2 * stride)
    store(d, out, at + 3 * stride)


@jit
def add_dense_outer(
    rows: DenseRows, chosen: Indices, constant: float, factors: Floats, block: Floats, out: Floats
) -> None:
    """Add each row's outer product, times its factor, into the upper triangle.

    Rows are copied into `block`, a few at a time. It and `out` are zero-padded to whole tiles.
    """
    like, width = zeros(out, TILE), rows.values.shape[1]
    for first in range(0, len(chosen), len(block)):
        some = factors[first : first + len(block)]
        for place in range(len(some)):
            prefetch_rows(rows, chosen[min(first + place + 8, len(chosen) - 1)], 0)
            for column in range(0, width, lanes(like)):
                x = load_partial(
                    like, rows.values, chosen[first + place] * width + column, width - column
                )
                store(x, block, place * block.shape[1] + column)
            block[place, width] = constant
        for column in range(0, width + 1, lanes(like)):
            for i in range(0, min(column + lanes(like), width + 1), 4):
                _add_tile(block, some, i, column, out)
