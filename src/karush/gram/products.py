"""Inner products between a panel of target rows and a batch of source rows.

A panel holds one target in each lane of a vector, and one vector for each column. A source's
values are broadcast against it, so the zeros of a sparse source cost nothing.

Each product starts at `shift`·(|x|² + |z|²). A shift of −½ gives −½|x − z|².
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from karush.costs import PANEL_COLUMNS
from karush.data.quantised import QuantisedRows
from karush.data.rows import DenseRows, Rows, SparseRows
from karush.gram.inverted import IndexedRows, fill_products
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import by_type, inner
from karush.runtime.pairs import add_products, as_floats
from karush.runtime.simd import (
    NARROW,
    WIDE,
    Vector,
    aligned,
    fma,
    lane_count,
    lanes,
    load,
    store,
    transpose,
    zeros,
)

#: Sources in a batch. Their values stay in the first-level cache, and their sum keeps its digits.
BATCH = 64

_Dense: TypeAlias = DenseRows | QuantisedRows
#: Rows in any form that a tile can be made from.
TileRows: TypeAlias = Rows | QuantisedRows | IndexedRows


class Scratch(NamedTuple):
    """One thread's working memory."""

    width: tuple[int, ...]
    #: Vector 0 holds the targets' norms, vector 1 zeros or their scales, the rest their columns.
    panel: Floats
    #: One vector of results for each source in a batch.
    tile: Floats
    #: For sparse rows, each column's place after vector 1. It is 0 if no target has the column.
    #: Indexed rows have the lane numbers here, and a row of products in the panel for each lane.
    places: Indices


_NO_PLACES: Indices = np.zeros(0, np.uint32)


def make_scratch(rows: TileRows, n_columns: int, width: tuple[int, ...]) -> Scratch:
    dtype = rows.values.dtype
    count = lane_count(dtype, width)
    places = _NO_PLACES
    if isinstance(rows, SparseRows):
        places = np.zeros(n_columns, np.uint32)
        n_columns = min(n_columns, len(rows.values))
    elif isinstance(rows, IndexedRows):
        places = np.arange(count)
        # An odd number of cache lines to a target keeps them from all falling in the same sets.
        n_columns = -(-len(rows.source_norms) // BATCH) * BATCH + 64 // dtype.itemsize
    memory = aligned((BATCH + 2 + n_columns) * count, dtype)
    return Scratch(width, memory[BATCH * count :], memory[: BATCH * count], places)


@inner
def _pack_dense(rows: _Dense, targets: Indices, scratch: Scratch, zero: Vector) -> None:
    panel, count, n_columns = scratch.panel, lanes(zero), rows.values.shape[1]
    side = lanes(zeros(panel, NARROW))
    in_squares = n_columns - n_columns % side
    for column in range(in_squares, n_columns):
        store(zero, panel, (2 + column) * count)
    for lane in range(0, count, side):
        some = targets[min(lane, len(targets) - 1) :]
        for column in range(0, in_squares, side):
            transpose(rows.values, some, column, panel, (2 + column) * count + lane, count)
    for lane in range(len(targets)):
        for column in range(in_squares, n_columns):
            value = rows.values[targets[lane], np.uintp(column)]
            panel[np.uintp((2 + column) * count + lane)] = value


def _pack_quantised(rows: QuantisedRows, targets: Indices, scratch: Scratch, zero: Vector) -> None:
    store(zero, scratch.panel, lanes(zero))
    for lane in range(len(targets)):
        scratch.panel[lanes(zero) + lane] = rows.scales[targets[lane]]
    _pack_dense(rows, targets, scratch, zero)


def _pack_sparse(rows: SparseRows, targets: Indices, scratch: Scratch, zero: Vector) -> None:
    panel, places, count = scratch.panel, scratch.places, lanes(zero)
    store(zero, panel, count)
    used = 0
    for lane in range(len(targets)):
        row = targets[lane]
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            column = rows.columns[entry]
            if places[column] == 0:
                used += 1
                places[column] = used
                store(zero, panel, (1 + used) * count)
            panel[(1 + places[column]) * count + lane] = rows.values[entry]


def _pack_indexed(rows: IndexedRows, targets: Indices, scratch: Scratch, zero: Vector) -> None:
    products = scratch.panel[2 * lanes(zero) :].reshape(lanes(zero), -1)
    for lane in range(lanes(zero)):
        fill_products(rows, targets[min(lane, len(targets) - 1)], products[lane])


def _clear_dense(rows: _Dense, targets: Indices, scratch: Scratch) -> None:
    pass


def _clear_sparse(rows: SparseRows, targets: Indices, scratch: Scratch) -> None:
    for row in targets:
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            scratch.places[rows.columns[entry]] = 0


def _add_floats(rows: DenseRows, x: Vector, z: float, total: Vector) -> Vector:
    return fma(x, z, total)


def _add_pairs(rows: QuantisedRows, x: Vector, z: float, total: Vector) -> Vector:
    return add_products(x, z, total)


_add = by_type({DenseRows: _add_floats, QuantisedRows: _add_pairs})


@inner
def _multiply_dense(
    rows: _Dense, sources: Indices, shift: float, scratch: Scratch, zero: Vector
) -> None:
    panel, tile, values = scratch.panel, scratch.tile, rows.values
    count, last, n_columns = lanes(zero), len(sources) - 1, values.shape[1]
    start = load(zero, panel, 0) * shift
    # Four sources share each load from the panel, or two if the registers have no room for more.
    together = 4 if len(scratch.width) <= len(WIDE) else 2
    for first in range(0, n_columns, PANEL_COLUMNS):
        for j in range(0, len(sources), together):  # a short batch repeats its last source
            a, b = sources[j], sources[min(j + 1, last)]
            c, d = sources[min(j + 2, last)], sources[min(j + 3, last)]
            if first:
                sum_a, sum_b = load(zero, tile, j * count), load(zero, tile, (j + 1) * count)
                sum_c, sum_d = load(zero, tile, (j + 2) * count), load(zero, tile, (j + 3) * count)
            else:
                sum_a, sum_b = start + rows.norms[a] * shift, start + rows.norms[b] * shift
                sum_c, sum_d = start + rows.norms[c] * shift, start + rows.norms[d] * shift
            for column in range(np.uintp(first), np.uintp(min(first + PANEL_COLUMNS, n_columns))):
                x = load(zero, panel, (2 + np.intp(column)) * count)
                sum_a = _add(rows, x, values[a, column], sum_a)
                sum_b = _add(rows, x, values[b, column], sum_b)
                sum_c = _add(rows, x, values[c, column], sum_c)
                sum_d = _add(rows, x, values[d, column], sum_d)
            store(sum_a, tile, j * count)
            store(sum_b, tile, (j + 1) * count)
            if together == 4:  # or else the compiler drops these two sums
                store(sum_c, tile, (j + 2) * count)
                store(sum_d, tile, (j + 3) * count)


def _multiply_quantised(
    rows: QuantisedRows, sources: Indices, shift: float, scratch: Scratch, zero: Vector
) -> None:
    _multiply_dense(rows, sources, 0.0, scratch, zero)  # a float's 0 is an integer's too
    start, scales = load(zero, scratch.panel, 0) * shift, load(zero, scratch.panel, lanes(zero))
    for j in range(len(sources)):
        row, products = sources[j], as_floats(load(zero, scratch.tile, j * lanes(zero))) * scales
        total = fma(products, rows.scales[row], start + rows.norms[row] * shift)
        store(total, scratch.tile, j * lanes(zero))


def _multiply_sparse(
    rows: SparseRows, sources: Indices, shift: float, scratch: Scratch, zero: Vector
) -> None:
    panel, places, count = scratch.panel, scratch.places, lanes(zero)
    start = load(zero, panel, 0) * shift
    for j in range(len(sources)):
        row = sources[j]
        total = start + rows.norms[row] * shift
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            x = load(zero, panel, (1 + places[rows.columns[entry]]) * count)
            total = fma(x, rows.values[entry], total)
        store(total, scratch.tile, j * count)


def _multiply_indexed(
    rows: IndexedRows, sources: Indices, shift: float, scratch: Scratch, zero: Vector
) -> None:
    """The products are ready, and need only be transposed. The sources are consecutive."""
    count, side = lanes(zero), lanes(zeros(scratch.tile, NARROW))
    products = scratch.panel[2 * count :].reshape(count, -1)
    for lane in range(0, count, side):
        some = scratch.places[lane : lane + side]
        for j in range(0, len(sources), side):
            transpose(products, some, sources[0] + j, scratch.tile, j * count + lane, count)


_pack_columns = by_type(
    {
        DenseRows: _pack_dense,
        QuantisedRows: _pack_quantised,
        SparseRows: _pack_sparse,
        IndexedRows: _pack_indexed,
    }
)
#: Make the scratch ready for another panel.
clear = by_type(
    {
        DenseRows: _clear_dense,
        QuantisedRows: _clear_dense,
        SparseRows: _clear_sparse,
        IndexedRows: _clear_dense,
    }
)
#: Fill the tile with the products of the panel and the sources.
multiply = by_type(
    {
        DenseRows: _multiply_dense,
        QuantisedRows: _multiply_quantised,
        SparseRows: _multiply_sparse,
        IndexedRows: _multiply_indexed,
    }
)


@inner
def pack(rows: TileRows, targets: Indices, scratch: Scratch, zero: Vector) -> None:
    """Fill the panel with the targets, and its spare lanes with any finite numbers."""
    store(zero, scratch.panel, 0)
    for lane in range(len(targets)):
        scratch.panel[lane] = rows.norms[targets[lane]]
    _pack_columns(rows, targets, scratch, zero)
