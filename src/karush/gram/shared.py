"""One stored matrix that serves every fold of a search, and if it can every gamma too.

A kernel exp(−γ·D) is stored as its distances, which do not depend on γ, and the exponential is
taken as they are read. It is then read as K − 1. That changes no sum whose coefficients add up to
zero, and it keeps float32's digits where a small γ puts every value close to 1.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from karush.costs import ONE_BLOCK_ROWS
from karush.gram.base import Gram, Precision
from karush.gram.cpu import CpuGram
from karush.gram.stored import StoredGram, gather_row, padded
from karush.kernels import Comparison, Kernel, Transform
from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property
from karush.runtime.jit import inner, jit
from karush.runtime.ragged import Ragged
from karush.runtime.simd import (
    BROAD,
    NARROW,
    WIDE,
    Vector,
    add_to,
    aligned,
    exp2_parts,
    fma,
    lane_count,
    lanes,
    load,
    store,
    transpose,
    zeros,
)
from karush.tolerances import FLOAT32_TOL

#: Rows that are read side by side, and added in the matrix's own precision.
_ROWS_TOGETHER = 8
#: Terms of a prediction that are added in that precision.
_TERMS_TOGETHER = 32


class SharedKernel(NamedTuple):
    """Kernel values at one gamma, for compiled code. Its rows are counted by their place."""

    stored: Floats
    #: A value is 2^(rate·stored) − 1, or if the rate is 0 it is stored as it is.
    rate: float


class SharedMatrix(NamedTuple):
    """The same, with what else is known of each row of the data."""

    kernel: SharedKernel
    places: Indices
    #: See `Gram.rounding`.
    rounding: Floats

    def sums(self, targets: Indices, support: Ragged, coefficients: Floats) -> Floats:
        """Σ β·K by function and target. Each function's coefficients must add up to zero."""
        dtype, places = self.kernel.stored.dtype, self.places[support.joined]
        positions, width = np.bincount(places, minlength=1), lane_count(dtype, BROAD)
        (sources,) = positions.nonzero()
        positions[sources] = np.arange(len(sources))
        panel = aligned(len(sources) * width, dtype).reshape(-1, width)
        sums = np.zeros((len(support), padded(len(targets), width)))
        terms = coefficients.astype(dtype), positions[places], support.starts
        _sum_panels(self.kernel, sources, self.places[targets], terms, panel, sums)
        return sums[:, : len(targets)]


@dataclass(frozen=True)
class _Distances(Kernel):
    """Leaves a distance D as a tile first has it, which is −½D."""

    comparison: Comparison = "euclidean"  # type: ignore[misc]

    @property
    def transform(self) -> Transform:
        return Transform("identity")

    def log_size(self, norm: float) -> float:
        return 0.0


class Sharing:
    """How a matrix is to be stored for a search. Those with the same `key` can share one copy."""

    def __init__(self, gram: Gram, n_rows: int, tol: float) -> None:
        self.gram, fast = gram, gram.at(Precision.FLOAT32)
        # Rows that are far from the origin have no float32 form, and distances mended for each γ.
        self._by_distance = type(fast) is CpuGram and gram.kernel.local and fast is not gram
        narrow = tol >= FLOAT32_TOL and (self._by_distance or n_rows > ONE_BLOCK_ROWS)
        self._source = fast if narrow and isinstance(gram, CpuGram) else gram
        self.key = None if self._by_distance else gram.kernel.gamma
        self.value_bytes = 4 if self._source.precision is Precision.FLOAT32 else 8

    def store(self, rows: Indices) -> StoredGram:
        gram = self._source
        if self._by_distance:
            assert isinstance(gram, CpuGram)
            kernel = _Distances(gram.kernel.gamma, comparison=gram.kernel.comparison)
            gram = CpuGram(kernel, gram.layout, gram.sources)
        return StoredGram(gram, rows)

    def read(self, stored: StoredGram) -> SharedMatrix:
        rate = 2 * self.gram.kernel.gamma / math.log(2) if self._by_distance else 0.0
        return SharedMatrix(SharedKernel(stored.K, rate), stored.places, self._rounding)

    @cached_property
    def _rounding(self) -> Floats:
        """`Gram.rounding`, for the values as they are read."""
        gram = self._source
        if not self._by_distance:
            return gram.rounding
        # The part that a value of 1 would have falls in proportion to |K − 1|.
        assert isinstance(gram, CpuGram)
        size = min(1.0, 2 * gram.kernel.gamma * float(gram.sources.norms.mean()))
        return gram.rounding - (1 - size) * gram.with_gamma(0.0).rounding


@inner
def _values(rate: float, stored: Vector) -> Vector:
    if rate == 0:
        return stored
    power, fraction = exp2_parts(stored * rate)
    return fma(power, fraction, power - 1.0)


@inner
def _fill_row(kernel: SharedKernel, source: int, targets: Indices, row: Floats) -> None:
    """The row is whole vectors long, and gets finite padding."""
    zero = zeros(row, WIDE)
    gather_row(kernel.stored[source], targets, row)
    for k in range(0, len(row), lanes(zero)):
        store(_values(kernel.rate, load(zero, row, k)), row, k)


@inner
def extend(kernel: SharedKernel, places: Indices, known: int, count: Indices, K: Floats) -> None:
    """Make a block the matrix of these places, if it is that of the first `known` already.

    New rows are read up to the diagonal, and copied over it in squares. `count` is 0, 1, 2, ...
    """
    width, side, stride = lanes(zeros(K, WIDE)), lanes(zeros(K, NARROW)), K.shape[1]
    for first in range(known - known % side, -(-len(places) // width) * width, side):
        end = (first // width + 1) * width
        for i in range(max(first, known), first + side):  # the padding repeats the last row
            _fill_row(kernel, places[min(i, len(places) - 1)], places[:end], K[i, :end])
        for column in range(0, first, side):
            transpose(K, count[first : first + side], column, K, column * stride + first, stride)
        for i in range(first, known):
            for j in range(known, first + side):
                K[i, j] = K[j, i]


@inner
def add_rows(
    kernel: SharedKernel, sources: Indices, coefficients: Floats, columns: Indices, sums: Floats
) -> None:
    """Add multiples of the sources' rows to `sums`, in the vectors that begin at `columns`."""
    stored, zero = kernel.stored, zeros(kernel.stored, WIDE)
    for first in range(0, len(sources), _ROWS_TOGETHER):
        for column in columns:
            total = zero
            for j in range(np.uintp(first), np.uintp(min(first + _ROWS_TOGETHER, len(sources)))):
                own = load(zero, stored, sources[j] * stored.shape[1] + column)
                total = fma(_values(kernel.rate, own), coefficients[j], total)
            add_to(total, sums, column)


@jit
def _sum_panels(
    kernel: SharedKernel,
    sources: Indices,
    targets: Indices,
    terms: tuple[Floats, Indices, Indices],
    panel: Floats,
    sums: Floats,
) -> None:
    zero, (coefficients, positions, starts) = zeros(panel, BROAD), terms
    for column in range(0, len(targets), lanes(zero)):
        for j in range(len(sources)):
            _fill_row(kernel, sources[j], targets[column : column + lanes(zero)], panel[j])
        for k in range(len(sums)):
            for first in range(starts[k], starts[k + 1], _TERMS_TOGETHER):
                total, last = zero, min(first + _TERMS_TOGETHER, starts[k + 1])
                for j in range(np.uintp(first), np.uintp(last)):
                    total = fma(
                        load(zero, panel, positions[j] * lanes(zero)), coefficients[j], total
                    )
                add_to(total, sums, k * sums.shape[1] + column)
