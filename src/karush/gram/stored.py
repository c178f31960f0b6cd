"""Square blocks of kernel values, and a `Gram` that keeps one for several problems to share."""

import math

import numpy as np

from karush.costs import DEAR, FLOAT64_BLOCK_ROWS, ONE_BLOCK_ROWS, VERY_DEAR
from karush.gram.base import Gram, Precision
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.runtime.jit import inner, jit
from karush.runtime.simd import (
    WIDE,
    add_to,
    aligned,
    fma,
    lane_count,
    lanes,
    load,
    zeros,
)


def padded(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


def empty_block(count: int, dtype: np.dtype, vector: tuple[int, ...] = WIDE) -> Floats:
    """An aligned square of whole vectors. The first `count` rows must be given finite padding."""
    width = padded(count, lane_count(dtype, vector))
    # One more cache line to a row keeps the rows from all falling in the same cache sets.
    stride = width + 64 // dtype.itemsize
    return aligned(width * stride, dtype).reshape(width, stride)


@inner
def gather_row(source: Floats, places: Indices, target: Floats) -> None:
    """Fill a row of a block with source[places], and its padding with zeros."""
    for j in range(len(places)):
        target[j] = source[np.uintp(places[j])]
    for j in range(np.uintp(len(places)), np.uintp(len(target))):
        target[j] = 0


@jit
def gather(K: Floats, rows: Indices, block: Floats) -> None:
    """Copy K[rows, rows] into a block."""
    for i in range(len(rows)):
        gather_row(K[rows[i]], rows, block[i])


#: Rows added in the block's own precision, and read side by side.
_BATCH = 8


@jit
def _add_rows(K: Floats, sources: Indices, coefficients: Floats, sums: Floats) -> None:
    zero = zeros(K, WIDE)
    for first in range(0, len(sources), _BATCH):
        for column in range(0, len(sums), lanes(zero)):
            total = zero
            for j in range(np.uintp(first), np.uintp(min(first + _BATCH, len(sources)))):
                total = fma(load(zero, K, sources[j] * K.shape[1] + column), coefficients[j], total)
            add_to(total, sums, column)


class GramOfRows(Gram):
    """Another matrix, with some of its values kept. It answers only for these rows."""

    def __init__(self, gram: Gram, rows: Indices) -> None:
        self._gram, self.kernel, self.rows = gram, gram.kernel, rows
        self.places = np.zeros(rows.max() + 1, np.intp)
        self.places[rows] = np.arange(len(rows))

    @property
    def precision(self) -> Precision:
        return min(self._gram.precision, Precision.FLOAT64)

    @property
    def rounding(self) -> Floats:
        return self._gram.rounding

    @property
    def magnitudes(self) -> Floats:
        return self._gram.magnitudes

    def diagonal(self, rows: Indices) -> Floats:
        return self._gram.diagonal(rows)

    def with_gamma(self, gamma: float) -> Gram:
        return self._gram.with_gamma(gamma)

    def against(self, X: Given) -> Gram:
        return self._gram.against(X)


class StoredGram(GramOfRows):
    """See `Gram`. It keeps all the values."""

    cost = 1.0

    def __init__(self, gram: Gram, rows: Indices) -> None:
        super().__init__(gram, rows)
        self.K = gram.block(rows)

    @classmethod
    def of(cls, gram: Gram, rows: Indices) -> "StoredGram":
        """The matrix itself if it is already stored, which it must then be for these rows."""
        return gram if isinstance(gram, cls) else cls(gram, rows)

    @cached_property
    def stored_diagonal(self) -> Floats:
        return self.K.diagonal().copy()

    def block(self, rows: Indices) -> Floats:
        if len(rows) == len(self.rows) and (rows == self.rows).all():
            return self.K
        block = empty_block(len(rows), self.K.dtype)
        gather(self.K, self.places[rows], block)
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        # Whole rows are read, so a few targets are cheaper to compute afresh.
        if coefficients.ndim > 1 or len(targets) * self._gram.cost < 0.3 * len(self.rows) - 500:
            return self._gram.accumulate(targets, sources, coefficients)
        sums = np.zeros(len(self.K))
        _add_rows(self.K, self.places[sources], coefficients, sums)
        return sums[self.places[targets]]


def most_rows(gram: Gram, memory: float) -> float:
    """How many rows' float64 matrix may be stored in so many bytes."""
    return min(math.sqrt(memory / 8), gram.most_stored)


def storing_cost(gram: Gram, n_rows: int, memory: float) -> float:
    """The cycles that storing all of a float64 matrix takes, or infinity if that can never pay.

    Symmetry makes up for the precision, and the rest is for writing and reading the values.
    """
    possible = gram.cost > VERY_DEAR and n_rows <= most_rows(gram, memory)
    return n_rows**2 * (gram.cost + 10) if possible else math.inf


def stored(gram: Gram, rows: Indices, memory: float) -> Gram:
    """The fast matrix of these rows: kept, if it fits and reading it beats computing it."""
    fast, n = gram.at(Precision.FLOAT32), len(rows)
    cheap = gram.precision is Precision.THROUGH_W or (n > ONE_BLOCK_ROWS and gram.cost < DEAR)
    if cheap or (8 if fast is gram else 4) * n * n > memory:
        return fast
    return StoredGram(gram if n <= FLOAT64_BLOCK_ROWS else fast, rows)
