"""Inner products of very sparse rows, from an index of the sources by column.

A sparse panel spends a whole vector on each non-zero of a source, though most lanes hold zero.
Here a target visits only the sources that share a column with it, so the work is the number of
matching non-zeros. A *common* column, such as a frequent word, is held whole and added in vectors.
The terms are added in the same order as in a panel.
"""

from typing import NamedTuple, cast

import numpy as np

from karush.costs import (
    COMMON_BYTE_CYCLES,
    FREQUENCY_ROWS,
    INDEXED_SOURCES,
    MATCH_CYCLES,
    PANEL_BYTE_CYCLES,
)
from karush.data.rows import SparseRows, gathered
from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property
from karush.runtime.intrinsics import never_unroll, prefetch
from karush.runtime.jit import jit, summing


class IndexedRows(NamedTuple):
    """Sparse targets, and then the sources that they will meet."""

    values: Floats
    norms: Floats
    columns: Indices
    starts: Indices
    #: A product starts at `shift`·(|x|² + |z|²).
    shift: np.floating
    source_norms: Floats
    #: Where each column's entries begin, and for each entry its source and its value. A common
    #: column has an entry for every source, in order.
    heads: Indices
    sources: Indices
    entries: Floats


class IndexCosts:
    """Estimates for some rows, of the cycles that one product takes."""

    def __init__(self, rows: SparseRows, n_columns: int) -> None:
        self._rows, self._n_columns = rows, n_columns

    @cached_property
    def _in_columns(self) -> dict[int, float]:
        """By the bytes of a value, those for the columns that two rows share."""
        n = len(self._rows.norms)
        sample = cast(SparseRows, gathered(self._rows, np.arange(0, n, 1 + n // FREQUENCY_ROWS)))
        counts, n = np.unique(sample.columns, return_counts=True)[1], len(sample.norms)
        matching = MATCH_CYCLES * (counts - 1) / n
        return {b: (counts * matching.clip(max=COMMON_BYTE_CYCLES * b)).sum() / n for b in (4, 8)}

    def repaid(self, n_targets: int, n_sources: int, values: Floats) -> bool:
        """Whether an index is quicker than panels, for values of this type."""
        length = len(self._rows.values) / len(self._rows.norms)
        n_sources = min(max(n_sources, 1), INDEXED_SOURCES)
        building = 20 * length + (4 * self._n_columns + 5e4) / n_sources
        fixed = 1.4 + 8 * length / n_sources + building / max(n_targets, 1)
        left = length * values.itemsize * PANEL_BYTE_CYCLES - fixed
        return left > 0 and left > self._in_columns[values.itemsize]


@jit
def _count(rows: SparseRows, common: float, heads: Indices) -> None:
    for column in rows.columns:
        heads[column + np.uintp(1)] += 1
    for column in range(1, len(heads)):
        count = len(rows.norms) if heads[column] > common else heads[column]
        heads[column] = heads[column - 1] + count


@jit
def _scatter(
    rows: SparseRows, heads: Indices, sources: Indices, entries: Floats, filled: Indices
) -> None:
    for row in range(len(rows.norms)):
        for entry in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            column = rows.columns[entry]
            common = heads[column + np.uintp(1)] - heads[column] == len(rows.norms)
            place = np.uintp(heads[column] + (row if common else filled[column]))
            sources[place], entries[place] = row, rows.values[entry]
            filled[column] += 1


def indexed(targets: SparseRows, sources: SparseRows, n_columns: int, shift: float) -> IndexedRows:
    """A counting sort of the sources' entries by column."""
    dtype, heads = sources.values.dtype, np.zeros(n_columns + 1, np.intp)
    _count(sources, len(sources.norms) * COMMON_BYTE_CYCLES * dtype.itemsize / MATCH_CYCLES, heads)
    index = heads, np.empty(heads[-1], np.uint16), np.zeros(heads[-1], dtype)
    _scatter(sources, *index, np.zeros(n_columns, np.int16))
    return IndexedRows(*targets, dtype.type(shift), sources.norms, *index)


@summing
def fill_products(rows: IndexedRows, target: int, products: Floats) -> None:
    """One target's products with all the sources."""
    own, count = rows.norms[target] * rows.shift, np.uintp(len(rows.source_norms))
    for source in range(count):
        products[source] = own + rows.source_norms[source] * rows.shift
    last = np.uintp(len(rows.columns) - 1)
    for entry in range(np.uintp(rows.starts[target]), np.uintp(rows.starts[target + 1])):
        soon = rows.heads[rows.columns[min(entry + np.uintp(4), last)]]
        prefetch(rows.sources, soon)
        prefetch(rows.entries, soon)
        prefetch(rows.entries, soon + 16)
        column, value = rows.columns[entry], rows.values[entry]
        first, stop = np.uintp(rows.heads[column]), np.uintp(rows.heads[column + np.uintp(1)])
        if stop - first == count:
            for source in range(count):
                products[source] += value * rows.entries[first + source]
        else:
            for match in range(first, stop):
                never_unroll()
                products[rows.sources[match]] += value * rows.entries[match]
