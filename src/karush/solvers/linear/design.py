"""The training rows with a constant feature appended, and the products that solvers need."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from karush.gram.rows import DenseRows, Rows, as_matrix, gathered
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.simd import NARROW, aligned, lane_count
from karush.solvers.linear import products
from karush.solvers.linear.pieces import in_pieces, slices, summed
from karush.solvers.linear.transpose import transposed

#: Dense data with no more columns are also kept transposed, so that a vector holds several rows.
_FEW_COLUMNS = 16
#: Rows that the dense normal matrix takes at a time, and the columns of one of its tiles.
_BLOCK, _TILE = 64, lane_count(np.dtype(np.float64), products.TILE)


def _zeros(n_rows: int, n_columns: int, dtype: type = np.float64) -> Floats:
    """Aligned to a cache line, if the array is large enough to repay that."""
    if n_rows * n_columns <= 256:
        return np.zeros((n_rows, n_columns), dtype)
    array = aligned(n_rows * n_columns, np.dtype(dtype))
    array.fill(0.0)
    return array.reshape(n_rows, n_columns)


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
        self.narrow = self.dense and self.n_columns <= _FEW_COLUMNS

    @cached_property
    def columns(self) -> Rows:
        """A copy of A with a row for each column."""
        return transposed(self.rows, self.n_columns - 1, self.constant)

    @cached_property
    def outer_products(self) -> Floats:
        """Each row's product with itself, flattened."""
        A = self.matrix(self.rows)
        columns = np.ascontiguousarray(A.T) if self.dense else A.T.toarray("C")
        return (columns[:, None] * columns).reshape(-1, self.n_rows).T

    def row_cost(self, n_functions: int = 1) -> float:
        """About how many cycles a row's product with the weights takes."""
        if n_functions == 1:
            return 15 + self.row_length * (0.6 if self.dense else 2.0)
        return 15 + self.row_length * (1.5 if self.dense else 3.0) * -(-n_functions // 8)

    @cached_property
    def outer_cost(self) -> float:
        """The same, for a row's share of `normal`."""
        if isinstance(self.rows, DenseRows):
            return 10 + 1.5 * self.row_length + self.row_length**2 / 22
        return 20 + 1.5 * float(np.square(np.diff(self.rows.starts) + 1.0).mean())

    def zeros(self, n_functions: int, dtype: type = np.float64) -> Floats:
        """Weights for so many functions, with spare columns to fill the last vector."""
        lanes = 1 if n_functions == 1 else lane_count(np.dtype(dtype), NARROW)
        return _zeros(self.n_columns, -(-n_functions // lanes) * lanes, dtype)

    def matrix(self, rows: Rows) -> Matrix:
        """Some gathered rows, with the constant, as NumPy or SciPy would hold them."""
        parts = [as_matrix(rows, self.n_columns - 1), np.full((len(rows.norms), 1), self.constant)]
        return np.hstack(parts) if self.dense else sp.hstack([parts[0], sp.csr_array(parts[1])])

    def times(self, weights: Floats, n_functions: int, chosen: Indices | None = None) -> Floats:
        """A·weights."""
        if self.narrow and chosen is None:
            return self.columns.values.T @ weights[:, :n_functions]
        chosen = self.everything if chosen is None else chosen
        out, flat = np.empty((len(chosen), n_functions)), weights.reshape(-1)

        def fill(part: slice) -> None:
            scratch = np.empty(weights.shape[1], weights.dtype)
            products.times(self.rows, chosen[part], self.constant, flat, scratch, out[part])

        in_pieces(fill, len(chosen), self.row_cost(n_functions))
        return out

    def magnitudes(self, weights: Floats) -> Floats:
        """|A|·|weights|, to which the rounding of `times` is proportional."""
        parts, sizes = slices(0, self.n_rows, 2**20 / self.row_length), np.abs(weights)
        blocks = (self.matrix(gathered(self.rows, self.everything[part])) for part in parts)
        return np.concatenate([abs(block) @ sizes for block in blocks])

    def transposed_times(self, factors: Floats, chosen: Indices | None = None) -> Floats:
        """Aᵀ·factors, in the shape of weights."""
        count = factors.shape[1]
        if self.narrow and chosen is None:
            out = self.zeros(count)
            out[:, :count] = self.columns.values @ factors
            return out
        chosen = self.everything if chosen is None else chosen

        def add(part: slice, out: Floats) -> None:
            room = np.zeros(out.shape[1]), np.empty(part.stop - part.start, np.intp)
            products.add_rows(
                self.rows, chosen[part], self.constant, factors[part], *room, out.reshape(-1)
            )

        return summed(add, len(chosen), self.row_cost(count), lambda: self.zeros(count))

    def squares(self, factors: Floats, chosen: Indices) -> Floats:
        """The diagonal of Aᵀ·diag(f)·A for each column f of the factors."""

        def add(part: slice, out: Floats) -> None:
            products.add_squares(self.rows, chosen[part], factors[part], out)
            out[-1, :count] += self.constant**2 * factors[part].sum(axis=0)

        count = factors.shape[1]
        return summed(add, len(chosen), 2 * self.row_length * count, lambda: self.zeros(count))

    def normal(self, factors: Floats, chosen: Indices) -> Floats:
        """Aᵀ·diag(factors)·A. Only its lower triangle is meaningful."""
        size = side = self.n_columns
        if self.dense:
            side = -(-size // _TILE) * _TILE

        def add(part: slice, out: Floats) -> None:
            given = self.rows, chosen[part], self.constant, factors[part]
            if self.dense:
                # Rows that are a power of two apart would compete for their places in the cache.
                products.add_dense_outer(*given, _zeros(_BLOCK, side + 8), out)
            else:
                products.add_sparse_outer(*given, out)

        return summed(add, len(chosen), self.outer_cost, lambda: _zeros(side, side))[:size, :size]
