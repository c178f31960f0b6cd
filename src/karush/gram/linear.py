"""The linear kernel's matrix, whose sums go through w = Σ c·z and so cost n + m rows, not n·m."""

from functools import partial

import numpy as np

from karush.costs import (
    PRODUCT_VALUES,
)
from karush.data.exact_sums import exact_sums
from karush.data.rows import (
    DenseRows,
    Rows,
    SparseRows,
    as_matrix,
    gathered,
)
from karush.gram.base import FeatureSpace
from karush.gram.cpu import CpuGram
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.jit import by_type, jit
from karush.runtime.loops import dot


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
    """See `Gram`."""

    @property
    def features(self) -> FeatureSpace:
        sums = partial(exact_sums, self.sources, self.layout.n_columns)
        return FeatureSpace(self.layout, self._take, sums, self.sources)

    def _take(self, rows: Indices) -> Matrix:
        return as_matrix(gathered(self.sources, rows), self.layout.n_columns)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1:
            return super().accumulate(targets, sources, coefficients)
        w, sums = self.features.w(sources, coefficients), np.empty(len(targets))
        step = 1 + int(PRODUCT_VALUES / self._row_length)
        threads.side_by_side(
            lambda part: _multiply_rows(self.targets, targets[part], w, sums[part]),
            [slice(first, first + step) for first in range(0, len(targets), step)],
        )
        return sums
