"""The Gram matrix of rows that are too many to copy, such as those of a memory-mapped file.

Every use reads the rows that it needs from the caller's array, a piece at a time. That is a small
part of the work when each row meets hundreds of others, as in a restricted fit.
"""

from typing import NamedTuple, Self

import numpy as np

from karush.costs import STREAMED_VALUES
from karush.data.moments import PreparedRows, Summary, summarise
from karush.data.rows import DenseRows, Layout, Rows, only_norms, single_precision
from karush.gram.cpu import CpuGram
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property


class StreamedMatrix(NamedTuple):
    """A dense array that is not to be copied."""

    array: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def take(self, rows: Indices) -> Floats:
        """NumPy's `take` is several times quicker than indexing, but would copy another layout."""
        plain = self.array.flags.c_contiguous and self.array.flags.aligned
        return self.array.take(rows, axis=0) if plain else self.array[rows]

    def pieces(self, n_rows: int) -> list[slice]:
        step = max(STREAMED_VALUES // self.shape[1], 1024)
        return [slice(first, first + step) for first in range(0, n_rows, step)]


def copied_bytes(X: Floats) -> int:
    """What `CpuGram` would take for its float32 rows, and for float64 ones unless X is those."""
    return X.size * (4 if X.dtype == np.float64 and X.flags.c_contiguous else 12)


class StreamedRows(PreparedRows):
    """`PreparedRows` of a `StreamedMatrix`, which is also its `rows`."""

    def _choose(self, X: StreamedMatrix) -> Layout:
        return Layout.choose(X.array)

    def _lay_out(self, X: StreamedMatrix, layout: Layout) -> tuple[Matrix, Summary]:
        def summary(piece: slice) -> Summary:
            return summarise(X.array[piece], layout, self._shares[piece])[1]

        norms, square, sums, filled = zip(
            *threads.side_by_side(summary, X.pieces(X.shape[0])), strict=True
        )
        return X, Summary(np.concatenate(norms), sum(square), np.sum(sums, 0), np.sum(filled, 0))


class StreamedGram(CpuGram):
    """See `Gram`. Of the rows it keeps only the norms, which settle all but the kernel values."""

    def __init__(self, kernel: Kernel, prepared: StreamedRows) -> None:
        norms, self._matrix = prepared.summary.norms, prepared.rows
        super().__init__(
            kernel, prepared.layout, only_norms(norms), int(prepared.summary.filled.sum())
        )
        self._targets = self._matrix

    def against(self, X: Matrix) -> Self:
        other = super().against(X)
        other._targets = StreamedMatrix(X)
        return other

    @cached_property
    def rounding(self) -> Floats:
        """It is made in pieces too, since its formula takes several temporary arrays."""
        (values, norms, *_), errors = self.targets, np.empty(len(self.targets.norms))
        for piece in self._matrix.pieces(len(norms)):
            rows = DenseRows(values[piece], norms[piece])
            n_entries = round(self._row_length * len(rows.norms))
            errors[piece] = CpuGram(self.kernel, self.layout, rows, n_entries).rounding
        return errors

    def _read(self, matrix: StreamedMatrix, rows: Indices) -> Rows:
        found = self.layout.rows(matrix.take(rows))
        return single_precision(found) if self._in_float32 else found

    def _local(self, sources: Indices) -> CpuGram:
        return CpuGram(self.kernel, self.layout, self._read(self._matrix, sources))

    def block(self, rows: Indices) -> Floats:
        return self._local(rows).block(np.arange(len(rows)))

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        gram = self._local(sources).aimed_at(self._read(self._targets, targets))
        return gram.rectangle(np.arange(len(targets)), np.arange(len(sources)))

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        sums = np.zeros((*coefficients.shape[:-1], len(targets)))

        parts = self._matrix.pieces(len(sources))
        only = self._local(sources) if len(parts) == 1 else None  # which is then read once

        def fill(piece: slice) -> None:
            rows = self._read(self._targets, targets[piece])

            def part(some: slice) -> Floats:
                gram = (only or self._local(sources[some])).aimed_at(rows)
                own, others = np.arange(len(rows.norms)), np.arange(len(gram.sources.norms))
                return gram.accumulate(own, others, coefficients[..., some])

            sums[..., piece] = sum(threads.side_by_side(part, parts))

        threads.side_by_side(fill, self._matrix.pieces(len(targets)))
        return sums
