"""Wide dense rows as 16-bit integers, whose inner products are quicker than those of floats."""

import math
from typing import NamedTuple

import numpy as np

from karush.data.rows import DenseRows, pieces
from karush.runtime import threads
from karush.runtime.arrays import Floats, frozen
from karush.runtime.jit import inner, jit, summing
from karush.runtime.simd import WIDE, Vector, lanes, largest, load, maximum, zeros

#: Two rows of integers no longer than this have an inner product that fits in 32 bits.
_LONGEST = 46_340
_LARGEST = 2**15 - 2


class QuantisedRows(NamedTuple):
    """A row is its scale times its integers."""

    #: The integers in pairs: see `runtime/pairs.py`.
    values: Floats
    #: Squared, and those of the rows before rounding.
    norms: Floats
    scales: Floats


@inner
def _largest(row: Floats, zero: Vector) -> float:
    whole, most = len(row) - len(row) % lanes(zero), zero
    for column in range(0, whole, lanes(zero)):
        most = maximum(abs(load(zero, row, column)), most)
    return largest(maximum(abs(load(zero, row, len(row) - lanes(zero))), most))


@summing
def _round(row: Floats, factor: float, dither: Floats, integers: Floats) -> float:
    """Returns the inner product of the row with its integers."""
    product = 0.0
    for column in range(len(row)):
        whole = np.floor(row[column] * factor + dither[column])
        integers[column] = np.int32(whole)
        product += whole * row[column]
    return product


@jit
def _quantise(rows: DenseRows, dither: Floats, integers: Floats, scales: Floats) -> None:
    room = _LONGEST - math.sqrt(len(dither))  # rounding can lengthen a row by so much
    for i in range(len(scales)):
        row, norm = rows.values[i], rows.norms[i]
        step = max(math.sqrt(norm) / room, _largest(row, zeros(row, WIDE)) / _LARGEST, 1e-150)
        product = _round(row, 1 / step, dither, integers[i])
        # With this scale the error is at right angles to the row, and so to its near neighbours.
        scales[i] = norm / product if product > 0 else 0.0


def quantised(rows: DenseRows) -> QuantisedRows:
    """Each column rounds up from a point of its own, so that equal entries do not err alike."""
    n, n_columns = rows.values.shape
    dither = (0.5 + 0.6180339887 * np.arange(n_columns)) % 1
    integers, scales = np.empty((n, n_columns + n_columns % 2), np.int16), np.empty(n, np.float32)
    integers[:, n_columns:] = 0

    def convert(piece: slice) -> None:
        part = DenseRows(rows.values[piece], rows.norms[piece])
        _quantise(part, dither, integers[piece], scales[piece])

    threads.side_by_side(convert, pieces(rows.values))
    pairs = frozen(integers.view(np.float32), np.float32)
    return QuantisedRows(pairs, rows.norms.astype(np.float32), scales)
