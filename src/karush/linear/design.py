"""The training rows with a constant feature appended, and the products that solvers need."""

import numpy as np

from karush.data.rows import DenseRows, Rows, as_matrix, gathered
from karush.linear import products
from karush.linear.pieces import in_pieces, slices, summed
from karush.linear.row_algebra import One, Several, Way
from karush.linear.transpose import transposed
from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property
from karush.runtime.simd import NARROW, aligned, lane_count

#: Dense data with no more columns are also kept transposed, so that a vector holds several rows.
_FEW_COLUMNS = 16
#: Rows that the dense normal matrix takes at a time, and the columns of one of its tiles.
_BLOCK, _TILE = 64, lane_count(np.dtype(np.float64), products.TILE)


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
    def table(self) -> tuple[Floats, Floats]:
        """Aᵀ as an array, and the product of every pair of its rows. It is for small data."""
        columns = as_matrix(self.columns, self.n_rows)
        columns = columns if self.dense else columns.toarray()
        return columns, (columns[:, None] * columns).reshape(-1, self.n_rows)

    def transposed(self) -> "Design":
        """Aᵀ, whose own constant is zero."""
        return Design(self.columns, self.n_rows, 0.0)

    def of_rows(self, chosen: Indices) -> "Design":
        return Design(gathered(self.rows, chosen), self.n_columns - 1, self.constant)

    def way(self, n_functions: int) -> Way:
        return (One if n_functions == 1 else Several)(self.constant)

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
        return self._zeros(self.n_columns, -(-n_functions // lanes) * lanes, dtype)

    def _zeros(self, n_rows: int, n_columns: int, dtype: type = np.float64) -> Floats:
        """Aligned to a cache line, unless it and the data are too small to repay that."""
        if self.rows.values.size + n_rows * n_columns < 20_000:
            return np.zeros((n_rows, n_columns), dtype)
        array = aligned(n_rows * n_columns, np.dtype(dtype))
        array.fill(0.0)
        return array.reshape(n_rows, n_columns)

    def times(self, weights: Floats, n_functions: int, chosen: Indices | None = None) -> Floats:
        """A·weights."""
        if self.narrow and chosen is None:
            return self.columns.values.T @ weights[:, :n_functions]
        chosen = self.everything if chosen is None else chosen
        out, flat = np.empty((len(chosen), n_functions)), weights.reshape(-1)

        def fill(part: slice) -> None:
            scratch = np.empty(weights.shape[1], weights.dtype)
            products.times(self.way(n_functions), self.rows, chosen[part], flat, scratch, out[part])

        in_pieces(fill, len(chosen), self.row_cost(n_functions))
        return out

    def magnitudes(self, weights: Floats) -> Floats:
        """|A|·|weights|, to which the rounding of `times` is proportional."""
        sizes, out = np.abs(weights), np.empty((self.n_rows, weights.shape[1]))
        for part in slices(0, self.n_rows, 2**18 / self.row_length):
            block = as_matrix(gathered(self.rows, self.everything[part]), self.n_columns - 1)
            out[part] = abs(block) @ sizes[:-1] + self.constant * sizes[-1]
        return out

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
                self.way(count), self.rows, chosen[part], factors[part], *room, out.reshape(-1)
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
        """Aᵀ·diag(factors)·A. Only its upper triangle is meaningful."""
        size = side = self.n_columns
        if self.dense:
            side = -(-size // _TILE) * _TILE

        def add(part: slice, out: Floats) -> None:
            given = chosen[part], self.constant, factors[part]
            if isinstance(self.rows, DenseRows):
                # Rows that are a power of two apart would compete for their places in the cache.
                products.add_dense_outer(self.rows, *given, self._zeros(_BLOCK, side + 8), out)
            else:
                products.add_sparse_outer(self.rows, *given, out)

        total = summed(add, len(chosen), self.outer_cost, lambda: self._zeros(side, side))
        return total[:size, :size]
