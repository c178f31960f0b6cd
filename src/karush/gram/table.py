"""A precomputed Gram matrix, and the compiled loops that read one."""

import numpy as np

from karush.gram.blocks import empty_block
from karush.gram.protocol import ROUND_OVERHEAD
from karush.gram.tiles import Terms
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.jit import jit

#: Entries read in one compiled call.
_PIECE = 2**19


@jit
def gather(K: Floats, rows: Indices, block: Floats) -> None:
    """Copy K[rows, rows] into a block, and zero its padding."""
    for i in range(len(rows)):
        source, target = K[rows[i]], block[i]
        for j in range(len(rows)):
            target[j] = source[np.uintp(rows[j])]
        for j in range(len(rows), len(target)):
            target[j] = 0


@jit
def _sum_by_target(
    K: Floats, targets: Indices, columns: Indices, terms: Terms, sums: Floats, span: tuple[int, int]
) -> None:
    for i in range(*span):
        row = K[targets[i]]
        for output in range(len(sums)):
            total = 0.0
            for entry in range(np.uintp(terms.starts[output]), np.uintp(terms.starts[output + 1])):
                total += terms.values[entry] * row[np.uintp(columns[entry])]
            sums[output, i] = total


@jit
def _sum_by_source(
    K: Floats, targets: Indices, sources: Indices, coefficients: Floats, sums: Floats
) -> None:
    for j in range(len(sources)):
        row, coefficient = K[sources[j]], coefficients[j]
        for i in range(len(targets)):
            sums[i] += coefficient * row[np.uintp(targets[i])]


def _spans(count: int, work_each: int) -> list[tuple[int, int]]:
    step = 64 + _PIECE // (1 + work_each)
    return [(first, min(first + step, count)) for first in range(0, count, step)]


def supplied_rounding(targets_diagonal: Floats, sources_diagonal: Floats) -> Floats:
    typical = np.abs(sources_diagonal).mean()
    return 2 * np.finfo(np.float64).eps * np.sqrt(np.abs(targets_diagonal) * typical)


class TableGram:
    """See `Gram`. K has a row for each target and a column for each training row."""

    cost = 5.0

    def __init__(self, K: Floats) -> None:
        self._K = frozen(K, np.float32 if K.dtype == np.float32 else np.float64)
        self.rough: TableGram = self

    @classmethod
    def square(cls, K: Floats) -> "TableGram":
        """The matrix of a training set with itself."""
        gram = cls(K)
        gram.rough = _MirroredTable(gram._K)
        return gram

    def facing(self, X: Matrix) -> "TableGram":
        return TableGram(X)

    def overhead(self, n_targets: int) -> float:
        return ROUND_OVERHEAD

    def diagonal(self, rows: Indices) -> Floats:
        return self._K[rows, rows].astype(np.float64)

    def rounding(self, targets: Indices, sources: Indices) -> Floats:
        return supplied_rounding(self.diagonal(targets), self.diagonal(sources))

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), np.dtype(np.float64))
        gather(self._K, rows, block)
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        terms = Terms.of(coefficients, np.dtype(np.float64))
        sums, columns = np.empty((len(terms.starts) - 1, len(targets))), sources[terms.positions]
        threads.side_by_side(
            lambda span: _sum_by_target(self._K, targets, columns, terms, sums, span),
            _spans(len(targets), len(columns)),
        )
        return sums[0] if coefficients.ndim == 1 else sums


class _MirroredTable(TableGram):
    """Reads K[source, target], so that a few sources are a few whole rows.

    It is only rough in that nobody has checked that the user's matrix is symmetric.
    """

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1:
            return super().accumulate(targets, sources, coefficients)
        sums = np.zeros(len(targets))

        def add(span: tuple[int, int]) -> None:
            part = slice(*span)
            _sum_by_source(self._K, targets[part], sources, coefficients, sums[part])

        threads.side_by_side(add, _spans(len(targets), len(sources)))
        return sums
