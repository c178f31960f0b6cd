"""Feature rows in the two forms that compiled code reads.

The form follows the share of zeros, not the caller's container, so dense and sparse copies of
the same data give the same model.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.costs import CACHED_VALUES, SPARSE_SHARE
from karush.kernels import Comparison, norm_power, require_domain
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.jit import jit


class DenseRows(NamedTuple):
    values: Floats
    norms: Floats  # see `Layout.power`


class SparseRows(NamedTuple):
    values: Floats
    norms: Floats
    columns: Indices  # rising within a row
    starts: Indices


Rows: TypeAlias = DenseRows | SparseRows


def only_norms(norms: Floats) -> DenseRows:
    """Stands for rows whose values are kept elsewhere."""
    return DenseRows(np.empty((len(norms), 0)), norms)


def pieces(X: Matrix, least: int = 1) -> list[slice]:
    step = max(least, CACHED_VALUES // max(1, X.shape[1]))
    return [slice(start, start + step) for start in range(0, X.shape[0], step)]


@jit
def _compress(X: Floats, values: Floats, columns: Indices, starts: Indices) -> None:
    count = 0
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            # Always write, and keep only a non-zero: a branch here would be unpredictable.
            values[count] = X[row, column]
            columns[count] = column
            count += X[row, column] != 0
        starts[row + 1] = count


@jit
def _sparse_norms(values: Floats, starts: Indices, norms: Floats) -> None:
    for row in range(len(norms)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * values[entry]
        norms[row] = total


def _entries(X: Matrix) -> tuple[Floats, Indices, Indices]:
    """The values, columns and row starts of the non-zeros."""
    if sp.issparse(X):
        return X.data, X.indices, X.indptr
    X = frozen(X, np.float64)
    count = np.count_nonzero(X != 0)
    values, columns = np.empty(count + 1), np.empty(count + 1, np.uint32)
    starts = np.zeros(len(X) + 1, np.intp)
    _compress(X, values, columns, starts)
    return values[:count], columns[:count], starts


def _owners(starts: Indices) -> Indices:
    """The row of each entry."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@np.errstate(over="ignore")
def power_sums(rows: Rows, power: int) -> Floats:
    """Σ |x|^power for each row."""
    values = rows.values
    if isinstance(rows, SparseRows):
        totals = np.bincount(_owners(rows.starts), np.abs(values) ** power, len(rows.norms))
        return totals.astype(np.float64, copy=False)  # it has integers if there are no entries
    sums = np.empty(len(values))
    for piece in pieces(values):
        np.einsum("ij->i", np.abs(values[piece]) ** power, out=sums[piece])
    return sums


@np.errstate(invalid="ignore")
def _normalise(rows: Floats) -> None:
    """Give dense rows unit length. Dividing by the largest entry first keeps squares in range."""
    largest = np.abs(rows).max(axis=1, initial=0.0)
    rows /= np.where(largest, largest, 1.0)[:, None]
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1.0)[:, None]


@np.errstate(invalid="ignore")
def _normalised_entries(values: Floats, starts: Indices) -> Floats:
    """The same for the entries of sparse rows."""
    owners, largest = _owners(starts), np.zeros(len(starts) - 1)
    np.maximum.at(largest, owners, np.abs(values, dtype=np.float64))
    values = values / np.where(largest, largest, 1.0)[owners]
    return values / np.sqrt(np.bincount(owners, values * values)).clip(min=1.0)[owners]


def _dense_rows(X: Floats, centre: Floats | None, unit: bool) -> DenseRows:
    copy = unit or centre is not None or X.dtype != np.float64 or not X.flags.c_contiguous
    values, norms = np.empty(X.shape) if copy else X, np.empty(len(X))

    def prepare(piece: slice) -> None:
        if copy:
            values[piece] = X[piece]
        if unit:
            _normalise(values[piece])
        if centre is not None:
            values[piece] -= centre
        np.einsum("ij,ij->i", values[piece], values[piece], out=norms[piece])

    threads.side_by_side(prepare, pieces(X))
    return DenseRows(frozen(values, np.float64), norms)


def as_compared(X: Matrix, comparison: Comparison) -> Matrix:
    """X itself, or for "cosine" a copy whose rows have unit length. Rows of zeros stay so."""
    if comparison != "cosine":
        return X
    if sp.issparse(X):
        return sp.csr_array((_normalised_entries(X.data, X.indptr), X.indices, X.indptr), X.shape)
    return _dense_rows(X, None, unit=True).values


@jit
def _gather(rows: SparseRows, chosen: Indices, values: Floats, columns: Indices) -> None:
    count = np.uintp(0)
    for row in chosen:
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            values[count], columns[count] = rows.values[entry], rows.columns[entry]
            count += np.uintp(1)


def dense_copy(X: Floats, chosen: Indices) -> Floats:
    """X[chosen] in float64. Threads share the cost of touching new memory."""
    copy = np.empty((len(chosen), X.shape[1]))
    threads.side_by_side(lambda piece: np.copyto(copy[piece], X[chosen[piece]]), pieces(copy))
    return copy


def gathered(rows: Rows, chosen: Indices) -> Rows:
    """A compact copy of some rows."""
    dtype, norms = rows.values.dtype, rows.norms[chosen]
    if isinstance(rows, DenseRows):
        return DenseRows(frozen(rows.values.take(chosen, axis=0), dtype), norms)
    starts = np.zeros(len(chosen) + 1, np.intp)
    np.cumsum(rows.starts[chosen + 1] - rows.starts[chosen], out=starts[1:])
    values, columns = np.empty(starts[-1], dtype), np.empty(starts[-1], np.uint32)
    _gather(rows, chosen, values, columns)
    return SparseRows(
        frozen(values, dtype), norms, frozen(columns, np.uint32), frozen(starts, np.intp)
    )


def as_matrix(rows: Rows, n_columns: int) -> Matrix:
    """The rows as NumPy or SciPy would hold them."""
    if isinstance(rows, DenseRows):
        return rows.values
    parts = rows.values, rows.columns.view(np.int32), rows.starts
    return sp.csr_array(parts, shape=(len(rows.norms), n_columns))


def single_precision(rows: Rows) -> Rows:
    values, flat = np.empty(rows.values.shape, np.float32), rows.values.reshape(-1, 1)
    target = values.reshape(-1, 1)
    threads.side_by_side(lambda piece: np.copyto(target[piece], flat[piece]), pieces(flat))
    return rows._replace(values=frozen(values, np.float32), norms=rows.norms.astype(np.float32))


@dataclass(frozen=True)
class Layout:
    """How the rows of a training set, and any later rows, are laid out."""

    sparse: bool
    n_columns: int
    #: The columns that are used, where most are empty. The rest share one last column.
    kept: Indices | None = None
    #: Subtracted from every row. In the sparse form, it is zero for most columns.
    centre: Floats | None = None
    #: How the rows will be compared. For "cosine" they are scaled to unit length.
    comparison: Comparison = "product"

    @property
    def power(self) -> int:
        """A row's norm is Σ |x|^power."""
        return norm_power(self.comparison)

    @classmethod
    def choose(cls, X: Matrix) -> "Layout":
        n, d = X.shape
        if not sp.issparse(X):
            sample = X[:: 1 + X.size // CACHED_VALUES]
            return cls(np.count_nonzero(sample != 0) < SPARSE_SHARE * sample.size, d)
        if d > max(X.nnz, CACHED_VALUES):
            kept = np.unique(X.indices)
            return cls(True, len(kept) + 1, kept)
        return cls(np.count_nonzero(X.data != 0) < SPARSE_SHARE * n * d, d)

    def rows(self, X: Matrix) -> Rows:
        """The float64 rows of an array, or of a CSR matrix in canonical form."""
        require_domain(self.comparison, X.data if sp.issparse(X) else X)
        rows = self._with_squared_norms(X)
        return rows if self.power == 2 else rows._replace(norms=power_sums(rows, self.power))

    def _with_squared_norms(self, X: Matrix) -> Rows:
        unit = self.comparison == "cosine"
        if not self.sparse:
            if sp.issparse(X):
                X = X.astype(np.float64, copy=False).toarray()
            return _dense_rows(X, self.centre, unit)
        values, columns, starts = _entries(X)
        if unit:
            values = _normalised_entries(values, starts)
        if self.kept is not None:
            values, columns, starts = self._renumbered(values, columns, starts)
        if self.centre is not None:
            values, columns, starts = self._centred(values, columns, starts)
        values, starts = frozen(values, np.float64), frozen(starts, np.intp)
        norms = np.empty(len(starts) - 1)
        _sparse_norms(values, starts, norms)
        if columns.dtype == np.int32:
            columns = columns.view(np.uint32)
        return SparseRows(values, norms, frozen(columns, np.uint32), starts)

    def widened(self, matrix: Floats, width: int) -> Matrix:
        """A matrix with a column for each of this layout's, in the caller's `width` columns."""
        if self.kept is None:
            return matrix
        some = sp.csr_array(matrix[:, :-1])
        return sp.csr_array((some.data, self.kept[some.indices], some.indptr), (len(matrix), width))

    def _renumbered(
        self, values: Floats, columns: Indices, starts: Indices
    ) -> tuple[Floats, Indices, Indices]:
        """The entries in the kept columns. A row's others become one last entry of equal norm."""
        assert self.kept is not None
        places = np.searchsorted(self.kept, columns)
        unseen = np.append(self.kept, -1)[places] != columns
        if not unseen.any():
            return values, places, starts
        n, last, owners = len(starts) - 1, len(self.kept), _owners(starts)
        values = values.astype(np.float64)
        values[unseen] = np.abs(values[unseen]) ** self.power
        X = sp.csr_array((values, (owners, np.where(unseen, last, places))), shape=(n, last + 1))
        X.data[X.indices == last] **= 1 / self.power  # the constructor has added up each row's
        return _entries(X)

    def _centred(
        self, values: Floats, columns: Indices, starts: Indices
    ) -> tuple[Floats, Indices, Indices]:
        assert self.centre is not None
        n = len(starts) - 1
        X = sp.csr_array((values, columns, starts), shape=(n, self.n_columns))
        X = X - sp.csr_array(np.ones((n, 1))) @ sp.csr_array(self.centre[None, :])
        X.sort_indices()
        return _entries(X)
