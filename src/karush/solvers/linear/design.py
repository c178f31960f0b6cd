"""The training rows with a constant feature appended, and the products that solvers need.

Work is cut into pieces by its size alone, so sums do not depend on the number of threads, and no
compiled call keeps Ctrl-C waiting.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from karush.gram.rows import DenseRows, Rows, SparseRows, as_matrix, gathered
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.jit import jit
from karush.runtime.simd import NARROW, aligned, lane_count
from karush.solvers.linear.row_algebra import add_row, entry, row_times, span

#: Cycles of work that are worth a thread, and that one compiled call may take.
_THREAD_WORK, CALL_WORK = 6e5, 3e7
#: Values in a block of dense rows that BLAS multiplies by itself.
_BLOCK = 2**16


@jit
def _times(
    rows: Rows, chosen: Indices, constant: float, weights: Floats, scratch: Floats, out: Floats
) -> None:
    for place in range(len(chosen)):
        row_times(rows, chosen[place], constant, weights, scratch)
        for function in range(out.shape[1]):
            out[place, function] = scratch[function]


@jit
def _add_rows(
    rows: Rows, chosen: Indices, constant: float, factors: Floats, scratch: Floats, out: Floats
) -> None:
    for place in range(len(chosen)):
        needed = False
        for function in range(factors.shape[1]):
            scratch[function] = factors[place, function]
            needed |= scratch[function] != 0
        if needed:
            add_row(rows, chosen[place], constant, scratch, out)


@jit
def _add_squares(rows: Rows, chosen: Indices, factors: Floats, out: Floats) -> None:
    for function in range(factors.shape[1]):
        for place in range(len(chosen)):
            factor = factors[place, function]
            if factor != 0:
                start, stop = span(rows, chosen[place])
                for at in range(start, stop):
                    column, value = entry(rows, chosen[place], at)
                    out[np.intp(column), function] += factor * value * value


@jit
def _add_outer_products(
    rows: SparseRows, chosen: Indices, constant: float, factors: Floats, out: Floats
) -> None:
    """Into the lower triangle."""
    last = out[len(out) - 1]
    for place in range(len(chosen)):
        start, stop = span(rows, chosen[place])
        for at in range(start, stop):
            scaled, line = factors[place] * rows.values[at], out[rows.columns[at]]
            for before in range(start, at + np.uintp(1)):
                line[rows.columns[before]] += scaled * rows.values[before]
            last[rows.columns[at]] += scaled * constant
        last[len(out) - 1] += factors[place] * constant * constant


@jit
def _scale_rows(
    rows: DenseRows, chosen: Indices, constant: float, factors: Floats, out: Floats
) -> None:
    for place in range(len(chosen)):
        root, row = np.sqrt(factors[place]), rows.values[chosen[place]]
        for column in range(len(row)):
            out[place, column] = root * row[column]
        out[place, len(row)] = root * constant


def slices(start: int, stop: int, step: float) -> list[slice]:
    step = max(1, int(step))
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


class Design:
    """The matrix A = [X, constant]. Methods that take `chosen` use only those rows."""

    def __init__(self, rows: Rows, n_features: int, constant: float) -> None:
        self.rows, self.constant = rows, float(constant)
        self.n_rows, self.n_columns = len(rows.norms), n_features + 1
        self.everything = np.arange(self.n_rows)
        self.dense = isinstance(rows, DenseRows)
        #: The mean number of stored values in a row, and of its squared norm.
        self.row_length = 1 + rows.values.size / self.n_rows
        self.mean_norm = float(rows.norms.sum()) / self.n_rows + self.constant**2

    def row_cost(self, n_functions: int = 1) -> float:
        """About how many cycles a row's product with the weights takes."""
        if n_functions == 1:
            return 15 + self.row_length * (0.6 if self.dense else 2.0)
        return 15 + self.row_length * (2.0 if self.dense else 3.0) * -(-n_functions // 8)

    @cached_property
    def outer_cost(self) -> float:
        """The same, for a row's share of `normal`."""
        if isinstance(self.rows, DenseRows):
            return 2 * self.row_length + self.row_length**2 / 16
        return 20 + 1.5 * float(np.square(np.diff(self.rows.starts) + 1.0).mean())

    def zeros(self, n_functions: int, dtype: type = np.float64) -> Floats:
        """Weights for so many functions, with spare columns to fill the last vector."""
        lanes = 1 if n_functions == 1 else lane_count(np.dtype(dtype), NARROW)
        weights = aligned(self.n_columns * -(-n_functions // lanes) * lanes, np.dtype(dtype))
        weights.fill(0.0)
        return weights.reshape(self.n_columns, -1)

    def matrix(self, rows: Rows) -> Matrix:
        """Some gathered rows, with the constant, as NumPy or SciPy would hold them."""
        parts = [as_matrix(rows, self.n_columns - 1), np.full((len(rows.norms), 1), self.constant)]
        return np.hstack(parts) if self.dense else sp.hstack([parts[0], sp.csr_array(parts[1])])

    def times(self, weights: Floats, n_functions: int, chosen: Indices | None = None) -> Floats:
        """A·weights."""
        chosen = self.everything if chosen is None else chosen
        if not (weights[-1].any() or weights.any()):
            return np.zeros((len(chosen), n_functions))
        out, flat = np.empty((len(chosen), n_functions)), weights.reshape(-1)

        def fill(part: slice) -> None:
            scratch = np.empty_like(weights[0])
            _times(self.rows, chosen[part], self.constant, flat, scratch, out[part])

        cost = self.row_cost(n_functions)
        work = min(max(len(chosen) * cost / 8, _THREAD_WORK), CALL_WORK)
        threads.side_by_side(fill, slices(0, len(chosen), 1 + work / cost))
        return out

    def magnitudes(self, weights: Floats) -> Floats:
        """|A|·|weights|, to which the rounding of `times` is proportional."""
        parts, sizes = slices(0, self.n_rows, 2**20 / self.row_length), np.abs(weights)
        blocks = (self.matrix(gathered(self.rows, self.everything[part])) for part in parts)
        return np.concatenate([abs(block) @ sizes for block in blocks])

    def transposed_times(self, factors: Floats, chosen: Indices | None = None) -> Floats:
        """Aᵀ·factors, in the shape of weights."""
        chosen, count = self.everything if chosen is None else chosen, factors.shape[1]

        def add(part: slice, out: Floats) -> None:
            scratch = np.zeros(out.shape[1])
            _add_rows(self.rows, chosen[part], self.constant, factors[part], scratch, out.ravel())

        cost = self.row_cost(count)
        return _summed(add, len(chosen), cost, CALL_WORK / cost, lambda: self.zeros(count))

    def squares(self, factors: Floats, chosen: Indices) -> Floats:
        """The diagonal of Aᵀ·diag(f)·A for each column f of the factors."""

        def add(part: slice, out: Floats) -> None:
            _add_squares(self.rows, chosen[part], factors[part], out)
            out[-1, :count] += self.constant**2 * factors[part].sum(axis=0)

        count = factors.shape[1]
        cost = 2 * self.row_length * count
        return _summed(add, len(chosen), cost, CALL_WORK / cost, lambda: self.zeros(count))

    def normal(self, factors: Floats, chosen: Indices) -> Floats:
        """Aᵀ·diag(factors)·A for positive factors. Only its lower triangle is meaningful."""

        def add(part: slice, out: Floats) -> None:
            if isinstance(self.rows, SparseRows):
                _add_outer_products(self.rows, chosen[part], self.constant, factors[part], out)
            else:
                block = np.empty((part.stop - part.start, size))
                _scale_rows(self.rows, chosen[part], self.constant, factors[part], block)
                out += block.T @ block

        size, cost = self.n_columns, self.outer_cost
        step = max(_BLOCK / size, size) if self.dense else CALL_WORK / cost
        return _summed(
            add,
            len(chosen),
            cost,
            min(step, 1000 + CALL_WORK / cost),
            lambda: np.zeros((size, size)),
        )


def _summed(
    add: Callable[[slice, Floats], None],
    count: int,
    cost: float,
    step: float,
    zeros: Callable[[], Floats],
) -> Floats:
    """The sum over `count` rows of `cost` cycles each, which `add` takes `step` at a time."""
    total = zeros()
    n_shares = int(min(8, count * cost / max(_THREAD_WORK, 30 * total.size)))
    n_shares = max(1, n_shares - n_shares % 2)

    def partial_sum(share: slice) -> Floats:
        out = zeros() if share.start else total
        for part in slices(share.start, share.stop, step):
            threads.checkpoint()
            add(part, out)
        return out

    for other in threads.side_by_side(partial_sum, slices(0, count, -(-count // n_shares)))[1:]:
        total += other
    return total
