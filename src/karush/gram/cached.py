"""A row cache in 16 bits, for a search whose kernel values are dear.

A search moves each support vector several times. With its row of K kept, only the first move
computes anything. K(x, z) / (m(x)·m(z)) lies in [−1, 1], where m is `Gram.magnitudes`, and is kept
as a multiple of 1 / 32767.
"""

import numpy as np

from karush.costs import CACHE_SOURCES, CACHE_TARGETS, CACHED_COST, CACHED_ROW_CYCLES, THREAD_CYCLES
from karush.gram.base import Gram, Precision
from karush.gram.cpu import CpuGram
from karush.gram.stored import GramOfRows
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit

_ONE = np.float32(2**15 - 1)


@jit
def _keep(K: Floats, by_row: Floats, by_column: Floats, cache: Floats, first: int) -> None:
    """Scale the values, and round them into the columns of the cache from `first` on."""
    for row in range(len(by_row)):
        values, kept, factor = K[row], cache[row, first:], by_row[row] * _ONE
        for j in range(len(by_column)):
            scaled = np.rint(values[j] * by_column[j] * factor)
            kept[j] = np.int32(min(max(scaled, -_ONE), _ONE))


@jit
def _add_rows(cache: Floats, slots: Indices, terms: Floats, first: int, sums: Floats) -> None:
    """Add multiples of an even number of rows, from column `first` on."""
    for k in range(0, len(slots), 2):
        a, b, s, t = cache[slots[k], first:], cache[slots[k + 1], first:], terms[k], terms[k + 1]
        for j in range(len(sums)):
            sums[j] += s * np.float32(a[j]) + t * np.float32(b[j])


class CachedGram(GramOfRows):
    """See `Gram`. It is for one thread at a time. When it is full, other rows are computed."""

    def __init__(self, gram: Gram, rows: Indices, memory: float) -> None:
        super().__init__(gram, rows)
        n, self.cost = len(rows), gram.cost
        self._cache = np.empty((int(min(n, memory / (2 * n))), n), np.int16)
        #: Where each row is in the cache, or −1, and how many are there.
        self._slots, self._count = np.full(n, -1), 0
        self._sizes = np.maximum(gram.magnitudes[rows], 1e-15)
        self._inverses = (1 / self._sizes).astype(np.float32)

    @property
    def precision(self) -> Precision:
        return Precision.INT16

    @property
    def local(self) -> bool:
        """A fixed grid rounds small values by as much as large ones."""
        return False

    @cached_property
    def rounding(self) -> Floats:
        """Rounding to a grid errs by its spacing over √12."""
        return np.hypot(
            self._gram.rounding, np.maximum(self.magnitudes, 1e-15) * 0.29 / float(_ONE)
        )

    def block(self, rows: Indices) -> Floats:
        return self._gram.block(rows)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        if coefficients.ndim > 1 or not (len(targets) and len(sources)):
            return self._gram.accumulate(targets, sources, coefficients)
        places, first = self.places[sources], self._count
        new = np.unique(places[self._slots[places] < 0])[: len(self._cache) - first]
        self._count += len(new)
        self._slots[new] = np.arange(first, self._count)
        kept = self._slots[places] >= 0
        sums = self._sums(new, places[kept], coefficients[kept])[self.places[targets]]
        if not kept.all():
            sums += self._gram.accumulate(targets, sources[~kept], coefficients[~kept])
        return sums

    def _sums(self, new: Indices, places: Indices, coefficients: Floats) -> Floats:
        """Fill the last slots with the `new` rows, and add up those at `places` for every row."""
        n, count = len(self.rows), len(places)
        slots, terms = np.zeros(count + count % 2, np.intp), np.zeros(count + count % 2, np.float32)
        slots[:count], terms[:count] = self._slots[places], coefficients * self._sizes[places]
        sums, empty = np.zeros(n, np.float32), self._cache[self._count - len(new) : self._count]
        # Each column is summed by itself, so the pieces may depend on the number of threads.
        team, (fewest, most) = threads.available(), CACHE_TARGETS
        n_pieces = min(team * -(-n // (team * most)), -(-n // fewest))
        step = 64 * -(-n // (64 * n_pieces))

        def piece(first: int) -> None:
            columns = slice(first, first + step)
            for start in range(0, len(new), CACHE_SOURCES):
                some = new[start : start + CACHE_SOURCES]
                K = self._gram.rectangle(self.rows[columns], self.rows[some])
                _keep(K, self._inverses[some], self._inverses[columns], empty[start:], first)
            _add_rows(self._cache, slots, terms, first, sums[columns])

        cycles = n * (len(new) * self.cost + count / 4)
        threads.side_by_side(piece, range(0, n, step), 1 + int(cycles / THREAD_CYCLES))
        return sums * (self._sizes / _ONE)


def cache_bytes(gram: Gram, n_rows: int, memory: float) -> float:
    """The most that `cached` may take for so many rows."""
    dear = gram.cost > CACHED_COST and n_rows * gram.cost > CACHED_ROW_CYCLES
    suited = dear and type(gram) is CpuGram
    return min(2.0 * n_rows**2, memory) * (suited and memory > 100 * n_rows)


def cached(gram: Gram, rows: Indices, memory: float) -> Gram:
    """The fastest matrix of these rows, with a cache if that will pay."""
    fast = gram.at(Precision.INT16)
    if fast.precision <= Precision.FLOAT32 and cache_bytes(gram, len(rows), memory):
        return CachedGram(fast, rows, memory)
    return fast
