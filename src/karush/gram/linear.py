"""The linear kernel, whose sums go through w = Σ c·z and cost n + m rows instead of n·m."""

from typing import Any, TypeGuard

import numpy as np

from karush.data.exact_sums import exact_sums
from karush.data.rows import DenseRows, Layout, Rows, SparseRows, as_matrix
from karush.gram.cpu import CpuGram
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.jit import by_type, jit
from karush.runtime.loops import dot
from karush.runtime.ragged import Ragged

#: Values multiplied in one compiled call.
_PIECE = 2**19


def _dot_dense(rows: DenseRows, row: int, w: Floats) -> float:
    return dot(rows.values[row], w)


def _dot_sparse(rows: SparseRows, row: int, w: Floats) -> float:
    total = 0.0
    for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
        total += rows.values[entry] * w[rows.columns[entry]]
    return total


_dot_row = by_type({DenseRows: _dot_dense, SparseRows: _dot_sparse})


@jit
def _multiply_rows(rows: Rows, targets: Indices, w: Floats, products: Floats) -> None:
    for i in range(len(targets)):
        products[i] = _dot_row(rows, targets[i], w)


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
        return self.all_weights(Ragged.one(sources), coefficients)[0]

    def all_weights(self, sources: Ragged, coefficients: Floats) -> Floats:
        return exact_sums(self.sources, self.layout.n_columns, sources, coefficients)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1:
            return super().accumulate(targets, sources, coefficients)
        w, sums = self.weights(sources, coefficients), np.empty(len(targets))
        step = 1 + int(_PIECE / self._row_length)
        threads.side_by_side(
            lambda part: _multiply_rows(self.sources, targets[part], w, sums[part]),
            [slice(first, first + step) for first in range(0, len(targets), step)],
        )
        return sums


def is_linear(gram: Any) -> TypeGuard["LinearGram"]:
    """Whether the matrix has `weights`, `rows_of` and a `layout`, wherever its rows are."""
    return isinstance(gram, CpuGram) and gram.kernel.name == "linear"


def rounding_of_products(gram: LinearGram, rows: Indices, coefficients: Floats) -> float:
    """The likely error of w·x from the true origin, for the w that these rows give.

    Nothing that grows with the coefficients is left, since w is summed exactly.
    """
    support, terms = rows[coefficients != 0], coefficients[coefficients != 0]
    if not len(support):
        return 0.0
    sizes = np.abs(gram.weights(support, terms))
    centre = 0.0 if gram.layout.centre is None else np.abs(gram.layout.centre) @ sizes
    sample = gram.rows_of(support[:: 1 + len(support) // 256])
    return float(np.finfo(np.float64).eps * ((abs(sample) @ sizes).max() + centre))
