"""Comparisons of a panel of targets with a batch of sources, other than their inner products.

Each comparison is a class of its own, because Numba compiles by type: a user of one kernel never
waits for another's code. A distance D is a sum of one `term` for each column, and is left in the
tile as −½D, which is how `products.py` leaves the squared Euclidean distance.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from karush.costs import PANEL_COLUMNS
from karush.data.rows import DenseRows, Rows, SparseRows
from karush.gram.products import Scratch, multiply
from karush.kernels import Comparison
from karush.runtime.arrays import Indices
from karush.runtime.jit import by_type
from karush.runtime.simd import Vector, lanes, load, store


class Euclidean(NamedTuple):
    """Σ (x − z)²."""


class Manhattan(NamedTuple):
    """Σ |x − z|."""


class ChiSquared(NamedTuple):
    """Σ (x − z)² / (x + z)."""

    #: The least normal number. Added to the divisor, it makes 0 / 0 come out as 0.
    tiny: float


class Tanimoto(NamedTuple):
    """x·z / (|x|² + |z|² − x·z)."""

    #: As for `ChiSquared`.
    tiny: float


Distance: TypeAlias = Euclidean | Manhattan | ChiSquared


def compiled_form(comparison: Comparison, dtype: np.dtype) -> Distance | Tanimoto | None:
    """The comparison as a value for compiled code, or None if it is the rows' inner product."""
    if comparison in ("chi2", "tanimoto"):
        return (ChiSquared if comparison == "chi2" else Tanimoto)(float(np.finfo(dtype).tiny))
    return Manhattan() if comparison == "manhattan" else None


def _euclidean_term(distance: Euclidean, x: Vector, z: float) -> Vector:
    return (x - z) * (x - z)


def _manhattan_term(distance: Manhattan, x: Vector, z: float) -> Vector:
    return abs(x - z)


def _chi_squared_term(distance: ChiSquared, x: Vector, z: float) -> Vector:
    # Dividing first keeps the square of a very large or small difference within range.
    return (x - z) * ((x - z) / (x + distance.tiny + z))


#: One column's share of a distance. x is a vector or a number.
term = by_type(
    {Euclidean: _euclidean_term, Manhattan: _manhattan_term, ChiSquared: _chi_squared_term}
)


def _distances_dense(
    rows: DenseRows, sources: Indices, distance: Distance, scratch: Scratch, zero: Vector
) -> None:
    panel, tile, values = scratch.panel, scratch.tile, rows.values
    count, last, n_columns = lanes(zero), len(sources) - 1, values.shape[1]
    for first in range(0, n_columns, PANEL_COLUMNS):
        # Two sums at a time hide the latency of their additions.
        for j in range(0, len(sources), 2):
            a, b, sum_a, sum_b = sources[j], sources[min(j + 1, last)], zero, zero
            for column in range(np.uintp(first), np.uintp(min(first + PANEL_COLUMNS, n_columns))):
                x = load(zero, panel, (2 + np.intp(column)) * count)
                sum_a = sum_a + term(distance, x, values[a, column])
                sum_b = sum_b + term(distance, x, values[b, column])
            before_a = load(zero, tile, j * count) if first else zero
            before_b = load(zero, tile, (j + 1) * count) if first else zero
            store(before_a - sum_a * 0.5, tile, j * count)
            store(before_b - sum_b * 0.5, tile, (j + 1) * count)


def _distances_sparse(
    rows: SparseRows, sources: Indices, distance: Distance, scratch: Scratch, zero: Vector
) -> None:
    """Where z is 0 the term is |x|. So start from x's norm Σ|x|, and correct it where z is not."""
    panel, places, count = scratch.panel, scratch.places, lanes(zero)
    for j in range(len(sources)):
        row, total = sources[j], load(zero, panel, 0)
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            x = load(zero, panel, (1 + places[rows.columns[entry]]) * count)
            total = total + (term(distance, x, rows.values[entry]) - abs(x))
        store(total * -0.5, scratch.tile, j * count)


_distances = by_type({DenseRows: _distances_dense, SparseRows: _distances_sparse})


def _compare_by_distance(
    comparison: Distance, rows: Rows, sources: Indices, scratch: Scratch, zero: Vector
) -> None:
    _distances(rows, sources, comparison, scratch, zero)


def _compare_by_tanimoto(
    comparison: Tanimoto, rows: Rows, sources: Indices, scratch: Scratch, zero: Vector
) -> None:
    multiply(rows, sources, 0.0, scratch, zero)
    norms = load(zero, scratch.panel, 0) + comparison.tiny
    for j in range(len(sources)):
        products = load(zero, scratch.tile, j * lanes(zero))
        store(products / (norms + rows.norms[sources[j]] - products), scratch.tile, j * lanes(zero))


#: Fill the tile with the comparisons of the panel and the sources.
compare = by_type(
    {
        Manhattan: _compare_by_distance,
        ChiSquared: _compare_by_distance,
        Tanimoto: _compare_by_tanimoto,
    }
)


def _one_distance_dense(
    rows: DenseRows, row: int, others: DenseRows, other: int, distance: Distance
) -> float:
    total = 0.0
    for column in range(rows.values.shape[1]):
        total += term(distance, rows.values[row, column], others.values[other, column])
    return total


def _one_distance_sparse(
    rows: SparseRows, row: int, others: SparseRows, other: int, distance: Distance
) -> float:
    total, j, stop = 0.0, others.starts[other], others.starts[other + 1]
    for i in range(rows.starts[row], rows.starts[row + 1]):
        z = 0.0
        while j < stop and others.columns[j] <= rows.columns[i]:
            if others.columns[j] == rows.columns[i]:
                z = others.values[j]
            else:
                total += term(distance, 0.0, others.values[j])
            j += 1
        total += term(distance, rows.values[i], z)
    for rest in range(j, stop):
        total += term(distance, 0.0, others.values[rest])
    return total


#: The distance of two rows from the differences themselves: slow, and free of cancellation.
one_distance = by_type({DenseRows: _one_distance_dense, SparseRows: _one_distance_sparse})
