"""A copy of the data with a row for each column.

SciPy's transposition would make a second copy to add the constant, and cannot be interrupted.
"""

import numpy as np

from karush.data.rows import DenseRows, Rows, SparseRows
from karush.linear.pieces import slices
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, frozen
from karush.runtime.jit import jit

#: Entries that are moved in one compiled call.
_PIECE = 2**20


@jit
def _count(columns: Indices, counts: Indices) -> None:
    for column in columns:
        counts[column] += 1


@jit
def _deal(
    rows: SparseRows, first: int, stop: int, places: Indices, values: Floats, numbers: Indices
) -> None:
    for row in range(first, stop):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place = places[rows.columns[at]]
            values[place], numbers[place] = rows.values[at], row
            places[rows.columns[at]] = place + 1


def transposed(rows: Rows, n_columns: int, constant: float | None = None) -> Rows:
    """The columns, and a `constant` one last if that is given."""
    n, size = len(rows.norms), n_columns + (constant is not None)
    pieces = slices(0, n, 1 + _PIECE * n / max(rows.values.size, 1))
    unmeasured = np.zeros(size)  # nothing reads the norms
    if isinstance(rows, DenseRows):
        values = np.empty((size, n))
        values[n_columns:] = constant or 0.0
        threads.side_by_side(lambda p: np.copyto(values[:n_columns, p], rows.values[p].T), pieces)
        return DenseRows(frozen(values, np.float64), unmeasured)
    starts, total = np.zeros(size + 1, np.intp), rows.starts[-1]
    for part in slices(0, total, _PIECE):
        _count(rows.columns[part], starts[1:])
    starts[n_columns + 1 :] = n
    places = np.cumsum(starts, out=starts).copy()
    values, numbers = np.empty(starts[-1]), np.empty(starts[-1], np.uint32)
    for part in slices(0, total, _PIECE):  # or the first call would wait for every new page
        values[part], numbers[part] = 0.0, 0
    for part in pieces:
        threads.checkpoint()
        _deal(rows, part.start, part.stop, places, values, numbers)
    values[total:], numbers[total:] = constant or 0.0, np.arange(starts[-1] - total)
    indices = frozen(numbers, np.uint32), frozen(starts, np.intp)
    return SparseRows(frozen(values, np.float64), unmeasured, *indices)
