"""Products with the chosen rows of A = [X, constant], in compiled code. `Design` calls them."""

import numpy as np

from karush.data.rows import DenseRows, Rows, SparseRows
from karush.linear.intrinsics import load_some, rolled
from karush.linear.row_algebra import Way, add_row, entry, fetch, row_times, span
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.runtime.simd import fma, lanes, load, store, zeros

#: A tile of a dense normal matrix is four lines of this width, and stays in registers.
TILE = (0, 0)


@inner
def _streamed(rows: Rows) -> bool:
    """Whether reading the rows in order outruns the CPU's own prefetcher."""
    return rows.values.ndim == 2 and rows.values.size > 10**6


@jit
def times(
    way: Way, rows: Rows, chosen: Indices, weights: Floats, scratch: Floats, out: Floats
) -> None:
    count = 1 if len(way.width) == 1 else out.shape[1]
    for place in range(len(chosen)):
        if _streamed(rows):
            fetch(rows, chosen[min(place + 8, len(chosen) - 1)], 0)
        row_times(way, rows, chosen[place], weights, scratch)
        for function in range(count):
            out[place, function] = scratch[function]


@jit
def add_rows(
    way: Way,
    rows: Rows,
    chosen: Indices,
    factors: Floats,
    scratch: Floats,
    needed: Indices,
    out: Floats,
) -> None:
    """Rows that have a factor are listed first, as a branch for each would be unpredictable."""
    count, end = 1 if len(way.width) == 1 else factors.shape[1], 0
    for place in range(len(chosen)):
        needed[end], wanted = place, False
        for function in range(count):
            wanted |= factors[place, function] != 0
        end += wanted
    for at in range(end):
        if 2 * end < len(chosen) or _streamed(rows):
            fetch(rows, chosen[needed[min(at + 4, end - 1)]], chosen[needed[min(at + 8, end - 1)]])
        for function in range(count):
            scratch[function] = factors[needed[at], function]
        add_row(way, rows, chosen[needed[at]], scratch, out)


@jit
def add_squares(rows: Rows, chosen: Indices, factors: Floats, out: Floats) -> None:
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
        fetch(rows, chosen[min(place + 2, end)], chosen[min(place + 6, end)])
        start, stop = span(rows, chosen[place])
        for at in range(start, stop):
            scaled, line = factors[place] * rows.values[at], out[rows.columns[at]]
            for after in range(at, stop):
                rolled()
                line[rows.columns[after]] += scaled * rows.values[after]
            line[last] += scaled * constant
        out[last, last] += factors[place] * constant * constant


@inner
def _add_tile(block: Floats, factors: Floats, line: int, column: int, out: Floats) -> None:
    like, stride = zeros(out, TILE), out.shape[1]
    at = line * stride + column
    a, b = load(like, out, at), load(like, out, at + stride)
    c, d = load(like, out, at + 2 * stride), load(like, out, at + 3 * stride)
    for place in range(len(factors)):
        x = block[place, np.uintp(line) :]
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
    """The same, a `block` of rows at a time. It and `out` are padded with zeros to whole tiles."""
    like, width = zeros(out, TILE), rows.values.shape[1]
    for first in range(0, len(chosen), len(block)):
        some = factors[first : first + len(block)]
        for place in range(len(some)):
            fetch(rows, chosen[min(first + place + 8, len(chosen) - 1)], 0)
            for column in range(0, width, lanes(like)):
                x = load_some(
                    like, rows.values, chosen[first + place] * width + column, width - column
                )
                store(x, block, place * block.shape[1] + column)
            block[place, width] = constant
        for column in range(0, width + 1, lanes(like)):
            for line in range(0, min(column + lanes(like), width + 1), 4):
                _add_tile(block, some, line, column, out)
