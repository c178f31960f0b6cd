"""A block of kernel values kept in memory, for solving several problems on the same rows."""

import math
from typing import Any

import numpy as np

from karush.gram.blocks import empty_block, gather
from karush.gram.linear import is_linear
from karush.gram.protocol import ROUND_OVERHEAD, Gram
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit
from karush.runtime.simd import WIDE, add_to, fma, lanes, load, zeros

#: Rows added in the block's own precision, and read side by side.
_BATCH = 8
#: A problem of no more rows is solved on one block, which is then always worth keeping.
SMALL = 1536
#: A block of no more rows is kept in float64, which then costs next to nothing.
EXACT_ROWS = 300
#: Cycles that a kernel value must cost for a large block to be quicker read than computed: in
#: float32 for several problems, and in float64 for one.
DEAR, VERY_DEAR = 1.5, 6


@jit
def _add_rows(K: Floats, sources: Indices, coefficients: Floats, sums: Floats) -> None:
    zero = zeros(K, WIDE)
    for first in range(0, len(sources), _BATCH):
        for column in range(0, len(sums), lanes(zero)):
            total = zero
            for j in range(np.uintp(first), np.uintp(min(first + _BATCH, len(sources)))):
                total = fma(load(zero, K, sources[j] * K.shape[1] + column), coefficients[j], total)
            add_to(total, sums, column)


class StoredGram:
    """See `Gram`. It answers only for the rows that it was made for."""

    cost, most_stored = 1.0, math.inf

    def __init__(self, gram: Gram, rows: Indices) -> None:
        self._gram, self.rows, self.K = gram, rows, gram.block(rows)
        self.places = np.zeros(rows.max() + 1, np.intp)
        self.places[rows] = np.arange(len(rows))
        self.diagonal, self.facing, self.local = gram.diagonal, gram.facing, gram.local
        self.rounding, self.magnitudes = gram.rounding, gram.magnitudes

    @cached_property
    def stored_diagonal(self) -> Floats:
        return self.K.diagonal().copy()

    @property
    def rough(self) -> "StoredGram":
        return self

    def overhead(self, n_targets: int) -> float:
        return ROUND_OVERHEAD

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


def storing_cost(gram: Gram, n_rows: Any, memory: float) -> Any:
    """The cycles that storing all of a float64 matrix takes, or infinity if that can never pay.

    Symmetry makes up for the precision, and the rest is for writing and reading the values.
    """
    possible = (gram.cost > VERY_DEAR) & (n_rows <= most_rows(gram, memory))
    return np.where(possible, n_rows**2 * (gram.cost + 10), np.inf)


def stored(gram: Gram, rows: Indices, memory: float) -> Gram:
    """The rough matrix of these rows: kept, if it fits and reading it beats computing it."""
    rough, n = gram.rough, len(rows)
    cheap = is_linear(gram) or (n > SMALL and gram.cost < DEAR)
    if cheap or (8 if rough is gram else 4) * n * n > memory:
        return rough
    return StoredGram(gram if n <= EXACT_ROWS else rough, rows)
