"""Weighted sums of rows, such as w = Σ c·x, in twice the working precision.

A column in large units has a tiny weight, which is the difference of huge sums.
"""

import numpy as np

from karush.data.rows import DenseRows, Rows, SparseRows
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import by_type, inner, jit
from karush.runtime.ragged import Ragged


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
def _add_rows(
    rows: Rows, sources: Indices, coefficients: Floats, starts: Indices, ws: Floats, lost: Floats
) -> None:
    for k in range(len(ws)):
        w = ws[k]
        for column in range(len(w)):
            w[column] = lost[column] = 0.0
        for j in range(starts[k], starts[k + 1]):
            _add_row(rows, sources[j], coefficients[j], w, lost)
        for column in range(len(w)):
            w[column] += lost[column]


def exact_sums(rows: Rows, n_columns: int, sources: Ragged, coefficients: Floats) -> Floats:
    """A sum for each array of row numbers, whose coefficients lie end to end."""
    sums, lost = np.empty((len(sources), n_columns)), np.empty(n_columns)
    _add_rows(rows, sources.joined, coefficients, sources.starts, sums, lost)
    return sums
