"""The design matrix A = [X, constant], and the products with it that the solvers need.

The constant column is never stored. Each product is cut into pieces by its size alone, counted in
cycles, so that sums do not depend on the number of threads and no compiled call delays Ctrl-C.
"""

from collections.abc import Callable

import numpy as np

from karush.costs import (
    LINEAR_CACHE_LINE_VALUES,
    LINEAR_CALL_CYCLES,
    LINEAR_CORE_CACHE_VALUES,
    LINEAR_DENSE_ENTRY_CYCLES,
    LINEAR_DENSE_OUTER_CYCLES,
    LINEAR_DENSE_PAIRS_PER_CYCLE,
    LINEAR_DENSE_VECTOR_CYCLES,
    LINEAR_NARROW_COLUMNS,
    LINEAR_NOMINAL_LANES,
    LINEAR_NORMAL_BLOCK_ROWS,
    LINEAR_PARTIAL_SUM_CYCLES,
    LINEAR_PIECES,
    LINEAR_ROW_CYCLES,
    LINEAR_SPARSE_ENTRY_CYCLES,
    LINEAR_SPARSE_OUTER_CYCLES,
    LINEAR_SPARSE_PAIR_CYCLES,
    LINEAR_SPARSE_VECTOR_CYCLES,
    LINEAR_THREAD_CYCLES,
    LINEAR_TRANSPOSE_ENTRIES,
)
from karush.data.rows import DenseRows, Rows, SparseRows, as_matrix, gathered
from karush.linear import products
from karush.linear.products import ManyFunctions, OneFunction, Packing
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, frozen
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit
from karush.runtime.simd import NARROW, aligned, lane_count

_TILE_COLUMNS = lane_count(np.dtype(np.float64), products.TILE)


class Design:
    """The matrix A. Methods that take `chosen` use only those rows."""

    def __init__(self, rows: Rows, n_features: int, constant: float) -> None:
        self.rows, self.constant = rows, float(constant)
        self.n_rows, self.n_columns = len(rows.norms), n_features + 1
        self.all_rows = np.arange(self.n_rows)
        self.dense = isinstance(rows, DenseRows)
        #: The mean number of stored values in a row, and the mean of its squared norm.
        self.row_length = 1 + rows.values.size / self.n_rows
        self.mean_norm = float(rows.norms.sum()) / self.n_rows + self.constant**2
        #: Whether rows are too short to fill SIMD vectors, so that products go by `columns`.
        self.narrow = self.dense and self.n_columns <= LINEAR_NARROW_COLUMNS

    @cached_property
    def row_norms(self) -> Floats:
        """The Euclidean norm of each row of A."""
        return np.sqrt(self.rows.norms + self.constant**2)

    @cached_property
    def columns(self) -> Rows:
        """A copy of A with a row for each column."""
        return transposed(self.rows, self.n_columns - 1, self.constant)

    @cached_property
    def dense_columns(self) -> Floats:
        """Aᵀ as an array. It is for small data."""
        columns = as_matrix(self.columns, self.n_rows)
        return columns if self.dense else columns.toarray()

    @cached_property
    def outer_products(self) -> Floats:
        """Each row's outer product with itself, flattened into a column. It is for small data."""
        return (self.dense_columns[:, None] * self.dense_columns).reshape(-1, self.n_rows)

    def transposed(self) -> "Design":
        """Aᵀ, whose own constant is zero."""
        return Design(self.columns, self.n_rows, 0.0)

    def of_rows(self, chosen: Indices) -> "Design":
        return Design(gathered(self.rows, chosen), self.n_columns - 1, self.constant)

    def packing(self, n_functions: int) -> Packing:
        return (OneFunction if n_functions == 1 else ManyFunctions)(self.constant)

    def row_cycles(self, n_functions: int = 1) -> float:
        """About how many cycles a row's product with the weights takes."""
        if n_functions == 1:
            entry = LINEAR_DENSE_ENTRY_CYCLES if self.dense else LINEAR_SPARSE_ENTRY_CYCLES
            return LINEAR_ROW_CYCLES + self.row_length * entry
        entry = LINEAR_DENSE_VECTOR_CYCLES if self.dense else LINEAR_SPARSE_VECTOR_CYCLES
        return LINEAR_ROW_CYCLES + self.row_length * entry * -(-n_functions // LINEAR_NOMINAL_LANES)

    @cached_property
    def outer_cycles(self) -> float:
        """About how many cycles a row's part of `normal` takes."""
        if isinstance(self.rows, DenseRows):
            copying = LINEAR_DENSE_OUTER_CYCLES + LINEAR_DENSE_VECTOR_CYCLES * self.row_length
            return copying + self.row_length**2 / LINEAR_DENSE_PAIRS_PER_CYCLE
        pairs = float(np.square(np.diff(self.rows.starts) + 1.0).mean())
        return LINEAR_SPARSE_OUTER_CYCLES + LINEAR_SPARSE_PAIR_CYCLES * pairs

    def zeros(self, n_functions: int, dtype: type = np.float64) -> Floats:
        """Weights for so many functions, with spare columns to fill the last vector."""
        lanes = 1 if n_functions == 1 else lane_count(np.dtype(dtype), NARROW)
        return _aligned_zeros(self.n_columns, -(-n_functions // lanes) * lanes, dtype)

    def times(self, weights: Floats, n_functions: int, chosen: Indices | None = None) -> Floats:
        """A·weights."""
        if self.narrow and chosen is None:
            return self.columns.values.T @ weights[:, :n_functions]
        chosen = self.all_rows if chosen is None else chosen
        packing, flat = self.packing(n_functions), weights.reshape(-1)
        out = np.empty((len(chosen), n_functions))

        def fill(part: slice) -> None:
            scratch = np.empty(weights.shape[1], weights.dtype)
            products.times(packing, self.rows, chosen[part], flat, scratch, out[part])

        _fill_in_pieces(fill, len(chosen), self.row_cycles(n_functions))
        return out

    def absolute_times(self, weights: Floats) -> Floats:
        """|A|·|weights|, to which the rounding of `times` is proportional."""
        sizes, out = np.abs(weights), np.empty((self.n_rows, weights.shape[1]))
        for part in slices(self.n_rows, LINEAR_CORE_CACHE_VALUES / self.row_length):
            block = as_matrix(gathered(self.rows, self.all_rows[part]), self.n_columns - 1)
            out[part] = abs(block) @ sizes[:-1] + self.constant * sizes[-1]
        return out

    def transposed_times(self, factors: Floats, chosen: Indices | None = None) -> Floats:
        """Aᵀ·factors, in the shape of weights."""
        count = factors.shape[1]
        if self.narrow and chosen is None:
            out = self.zeros(count)
            out[:, :count] = self.columns.values @ factors
            return out
        chosen = self.all_rows if chosen is None else chosen

        def add(part: slice, out: Floats) -> None:
            scratch = np.zeros(out.shape[1]), np.empty(part.stop - part.start, np.intp)
            products.add_transposed_times(
                self.packing(count),
                self.rows,
                chosen[part],
                factors[part],
                *scratch,
                out.reshape(-1),
            )

        return _sum_in_pieces(add, len(chosen), self.row_cycles(count), lambda: self.zeros(count))

    def normal_diagonal(self, factors: Floats, chosen: Indices) -> Floats:
        """The diagonal of Aᵀ·diag(f)·A for each column f of the factors."""
        count = factors.shape[1]

        def add(part: slice, out: Floats) -> None:
            products.add_squares(self.rows, chosen[part], factors[part], out)
            out[-1, :count] += self.constant**2 * factors[part].sum(axis=0)

        cycles = LINEAR_SPARSE_ENTRY_CYCLES * self.row_length * count
        return _sum_in_pieces(add, len(chosen), cycles, lambda: self.zeros(count))

    def normal(self, factors: Floats, chosen: Indices) -> Floats:
        """The normal matrix Aᵀ·diag(factors)·A. Only its upper triangle is meaningful."""
        size = side = self.n_columns
        if self.dense:
            side = -(-size // _TILE_COLUMNS) * _TILE_COLUMNS

        def add(part: slice, out: Floats) -> None:
            given = chosen[part], self.constant, factors[part]
            if isinstance(self.rows, DenseRows):
                # Rows that are a power of two apart would compete for their places in the cache.
                block = _aligned_zeros(LINEAR_NORMAL_BLOCK_ROWS, side + LINEAR_CACHE_LINE_VALUES)
                products.add_dense_outer(self.rows, *given, block, out)
            else:
                products.add_sparse_outer(self.rows, *given, out)

        total = _sum_in_pieces(
            add, len(chosen), self.outer_cycles, lambda: _aligned_zeros(side, side)
        )
        return total[:size, :size]


def _aligned_zeros(n_rows: int, n_columns: int, dtype: type = np.float64) -> Floats:
    array = aligned(n_rows * n_columns, np.dtype(dtype))
    array.fill(0.0)
    return array.reshape(n_rows, n_columns)


def slices(stop: int, step: float, start: int = 0) -> list[slice]:
    step = max(1, int(step))
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def _fill_in_pieces(fill: Callable[[slice], None], count: int, cycles: float) -> None:
    """Call `fill` on pieces of `count` rows of so many cycles each, side by side."""
    if count * cycles < 2 * LINEAR_THREAD_CYCLES:
        return fill(slice(0, count))
    piece = min(max(count * cycles / LINEAR_PIECES, LINEAR_THREAD_CYCLES), LINEAR_CALL_CYCLES)
    threads.side_by_side(fill, slices(count, 1 + piece / cycles))


def _sum_in_pieces(
    add: Callable[[slice, Floats], None], count: int, cycles: float, zeros: Callable[[], Floats]
) -> Floats:
    """The sum over `count` rows of so many cycles each, which `add` takes a piece at a time."""
    total = zeros()
    if count * cycles < 2 * LINEAR_THREAD_CYCLES:
        add(slice(0, count), total)
        return total
    least = max(LINEAR_THREAD_CYCLES, LINEAR_PARTIAL_SUM_CYCLES * total.size)
    n_pieces = int(min(LINEAR_PIECES, count * cycles / least))
    n_pieces = max(1, n_pieces - n_pieces % 2)  # an even number keeps two threads equally busy
    rows_per_call = max(LINEAR_CALL_CYCLES / cycles, LINEAR_NORMAL_BLOCK_ROWS)

    def partial_sum(piece: slice) -> Floats:
        out = zeros() if piece.start else total
        for part in slices(piece.stop, rows_per_call, piece.start):
            threads.checkpoint()
            add(part, out)
        return out

    for other in threads.side_by_side(partial_sum, slices(count, -(-count // n_pieces)))[1:]:
        total += other
    return total


def transposed(rows: Rows, n_columns: int, constant: float | None = None) -> Rows:
    """A copy with a row for each column, and a `constant` one last if that is given.

    SciPy's transposition would make a second copy to add the constant, and cannot be interrupted.
    """
    n, size = len(rows.norms), n_columns + (constant is not None)
    pieces = slices(n, 1 + LINEAR_TRANSPOSE_ENTRIES * n / max(rows.values.size, 1))
    norms = np.zeros(size)  # nothing reads them
    if isinstance(rows, DenseRows):
        values = np.empty((size, n))
        values[n_columns:] = constant or 0.0
        threads.side_by_side(lambda p: np.copyto(values[:n_columns, p], rows.values[p].T), pieces)
        return DenseRows(frozen(values, np.float64), norms)
    starts, total = np.zeros(size + 1, np.intp), rows.starts[-1]
    for part in slices(total, LINEAR_TRANSPOSE_ENTRIES):
        _count_columns(rows.columns[part], starts[1:])
    starts[n_columns + 1 :] = n
    places = np.cumsum(starts, out=starts).copy()
    values, numbers = np.empty(starts[-1]), np.empty(starts[-1], np.uint32)
    # Touch the new memory in pieces, or the first scatter would wait for every page of it.
    for part in slices(total, LINEAR_TRANSPOSE_ENTRIES):
        values[part], numbers[part] = 0.0, 0
    for part in pieces:
        threads.checkpoint()
        _scatter(rows, part.start, part.stop, places, values, numbers)
    values[total:], numbers[total:] = constant or 0.0, np.arange(starts[-1] - total)
    indices = frozen(numbers, np.uint32), frozen(starts, np.intp)
    return SparseRows(frozen(values, np.float64), norms, *indices)


@jit
def _count_columns(columns: Indices, counts: Indices) -> None:
    for column in columns:
        counts[column] += 1


@jit
def _scatter(
    rows: SparseRows, first: int, stop: int, places: Indices, values: Floats, numbers: Indices
) -> None:
    """Write each entry of some rows, and its row's number, at the next place of its column."""
    for row in range(first, stop):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place = places[rows.columns[at]]
            values[place], numbers[place] = rows.values[at], row
            places[rows.columns[at]] = place + 1
