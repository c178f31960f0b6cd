"""The linear kernel, whose sums go through w = Σ c·z and cost n + m rows instead of n·m."""

from typing import Any, TypeGuard

import numpy as np

from karush.gram.cpu import CpuGram
from karush.gram.rows import DenseRows, Layout, Rows, SparseRows, as_matrix
from karush.kernels import Kernel
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.jit import by_type, inner, jit


@inner
def _upper_half(x: float) -> float:
    """x rounded to 26 bits, so that the product of two such numbers is exact."""
    scaled = 134217729.0 * x
    return scaled - (scaled - x)


@inner
def _add_product(c: float, x: float, column: int, w: Floats, lost: Floats) -> None:
    """w[column] += c·x, with what rounding loses added to lost[column]."""
    c_upper, x_upper = _upper_half(c), _upper_half(x)
    term, before = c_upper * x_upper, w[column]
    w[column] = after = before + term
    added = after - before
    rest = c_upper * (x - x_upper) + (c - c_upper) * x
    lost[column] += (before - (after - added)) + (term - added) + rest


def _add_dense(rows: DenseRows, row: int, c: float, w: Floats, lost: Floats) -> None:
    for column in range(rows.values.shape[1]):
        _add_product(c, rows.values[row, column], column, w, lost)


def _add_sparse(rows: SparseRows, row: int, c: float, w: Floats, lost: Floats) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        _add_product(c, rows.values[entry], rows.columns[entry], w, lost)


_add_row = by_type({DenseRows: _add_dense, SparseRows: _add_sparse})


@jit
def _add_rows(rows: Rows, sources: Indices, coefficients: Floats, w: Floats, lost: Floats) -> None:
    for j in range(len(sources)):
        _add_row(rows, sources[j], coefficients[j], w, lost)


class LinearGram(CpuGram):
    """See `Gram`. It is for training only: a linear model predicts with w itself."""

    def __init__(self, kernel: Kernel, layout: Layout, rows: Rows) -> None:
        super().__init__(kernel, layout, rows)
        self.features = as_matrix(rows, layout.n_columns)

    @property
    def rough(self) -> Any:
        return self

    def rows_of(self, rows: Indices) -> Matrix:
        """A copy of some rows, measured from the layout's centre."""
        return self.features[rows]

    def weights(self, sources: Indices, coefficients: Floats) -> Floats:
        """w, summed in twice the working precision.

        A column in large units has a tiny weight, which is the difference of huge sums.
        """
        w, lost = np.zeros(self.layout.n_columns), np.zeros(self.layout.n_columns)
        _add_rows(self.sources, sources, coefficients, w, lost)
        return w + lost

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1:
            return super().accumulate(targets, sources, coefficients)
        w = self.weights(sources, coefficients)
        if 4 * len(targets) < self.features.shape[0]:
            return _products(self.features[targets], w)
        return _products(self.features, w)[targets]

    def rounding(self, targets: Indices, sources: Indices) -> Floats:
        """Nothing that grows with the coefficients is left, since w is exact."""
        return np.zeros(len(targets))


def is_linear(gram: Any) -> TypeGuard["LinearGram"]:
    """Whether the matrix has `weights`, `rows_of` and a `layout`, wherever its rows are."""
    return isinstance(gram, CpuGram) and gram.kernel.name == "linear"


def _products(X: Matrix, w: Floats) -> Floats:
    # Not BLAS, whose sums vary with its thread count.
    return np.einsum("ij,j->i", X, w) if isinstance(X, np.ndarray) else X @ w
