"""A precomputed Gram matrix, and the compiled loops that read one."""

import math

import numpy as np

from karush.data.moments import require_finite_values
from karush.data.rows import pieces
from karush.gram.blocks import empty_block, gather
from karush.gram.protocol import ROUND_OVERHEAD
from karush.gram.tiles import Terms
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit
from karush.runtime.loops import add_multiple, dot

#: Entries read in one compiled call.
_PIECE = 2**18
#: Rows that are read side by side: a cache line of float64 values when they are turned.
_ABREAST = 8
#: An asymmetry up to this is the rounding of float32 values.
SYMMETRIC = 1e-5


def symmetric_part(K: Floats, mirrored: Floats) -> Floats:
    """The mean of K(x, z) and K(z, x), given a matrix of each."""
    total = np.add(K, mirrored.T, dtype=np.float64, order="C")
    total /= 2
    return total


@jit
def _gather_turned(K: Floats, rows: Indices, block: Floats) -> None:
    """Copy the transpose of K[rows, rows] into a block."""
    for first in range(0, block.shape[1], _ABREAST):
        for j in range(len(rows)):
            for i in range(np.uintp(first), np.uintp(min(first + _ABREAST, block.shape[1]))):
                block[j, i] = K[np.uintp(rows[i]), np.uintp(rows[j])] if i < len(rows) else 0.0


@jit
def _sum_by_target(
    K: Floats, targets: Indices, columns: Indices, terms: Terms, sums: Floats, span: tuple[int, int]
) -> None:
    # Four targets share each term, and their sums do not wait for each other.
    for i in range(span[0], span[1], 4):
        j, k, m = min(i + 1, span[1] - 1), min(i + 2, span[1] - 1), min(i + 3, span[1] - 1)
        a, b, c, d = K[targets[i]], K[targets[j]], K[targets[k]], K[targets[m]]
        for output in range(len(sums)):
            sum_a = sum_b = sum_c = sum_d = 0.0
            for entry in range(np.uintp(terms.starts[output]), np.uintp(terms.starts[output + 1])):
                value, column = terms.values[entry], np.uintp(columns[entry])
                sum_a, sum_b = sum_a + value * a[column], sum_b + value * b[column]
                sum_c, sum_d = sum_c + value * c[column], sum_d + value * d[column]
            own = sums[output]
            own[i], own[j], own[k], own[m] = sum_a, sum_b, sum_c, sum_d


@jit
def _sum_by_source(
    K: Floats, targets: Indices, columns: Indices, terms: Terms, sums: Floats, span: tuple[int, int]
) -> None:
    some = targets[span[0] : span[1]]
    for output in range(len(sums)):
        own = sums[output, span[0] : span[1]]
        for entry in range(terms.starts[output], terms.starts[output + 1]):
            row, value = K[columns[entry]], terms.values[entry]
            for i in range(len(some)):
                own[i] += value * row[np.uintp(some[i])]


@jit
def _from_both_sides(K: Floats, v: Floats, u: Floats, Kv: Floats, uK: Floats) -> None:
    for i in range(len(K)):
        Kv[i] = dot(K[i], v)
        add_multiple(uK, u[i], K[i])


class SuppliedGram:
    """What matrices from the user share: only the diagonal tells how large their values are."""

    most_stored, local = math.inf, False
    #: Whether the matrix was symmetric as given. If not, this is its symmetric part.
    symmetric = True
    #: The relative error of a value.
    precision = 2 * float(np.finfo(np.float64).eps)
    _diagonal: Floats

    def overhead(self, n_targets: int) -> float:
        return ROUND_OVERHEAD

    def diagonal(self, rows: Indices) -> Floats:
        return self._diagonal[rows]

    @cached_property
    def magnitudes(self) -> Floats:
        return np.sqrt(np.abs(self._diagonal))

    @cached_property
    def rounding(self) -> Floats:
        return self.precision * self.magnitudes


def _asymmetry(K: Floats) -> float:
    """The typical size of K − Kᵀ beside K, once the diagonal is scaled to one.

    Products with one vector from both sides tell, and show any NaN or infinity too.
    """
    n, scales = len(K), np.sqrt(np.abs(K.diagonal().astype(np.float64)))
    scales = np.maximum(scales, 1e-3 * np.partition(scales, n // 2)[n // 2])
    scales = 1 / np.where((scales > 0) & (scales < np.inf), scales, 1.0)
    probe, right = scales * np.sin(np.arange(n) ** 2 + 1.0), np.empty(n)

    def multiply(part: slice) -> Floats:
        _from_both_sides(K[part], probe, probe[part], right[part], left := np.zeros(n))
        return left

    left = sum(threads.side_by_side(multiply, pieces(K, least=256)))
    size = np.abs(scales * require_finite_values(K, right)).max() + K.diagonal().any() * n**0.5
    return float(np.abs(scales * (right - left)).max() / size) if size else 0.0


class TableGram(SuppliedGram):
    """See `Gram`. K has a row for each target and a column for each training row."""

    cost = 5.0

    def __init__(self, K: Floats) -> None:
        #: Whether the values of a source lie together, so that a few sources are quickly read.
        self._by_source = K.flags.f_contiguous and not K.flags.c_contiguous
        dtype = np.float32 if K.dtype == np.float32 else np.float64
        self._K = frozen(K.T if self._by_source else K, dtype)
        self._diagonal = self._K.diagonal().astype(np.float64)
        self._turned: TableGram | None = None

    @property
    def rough(self) -> "TableGram":
        return self._turned or self

    @classmethod
    def square(cls, K: Floats) -> "TableGram":
        """The matrix of a training set with itself, whose rows a search reads as its columns."""
        gram = cls(K)
        if (asymmetry := _asymmetry(gram._K)) > SYMMETRIC:
            gram = cls(symmetric_part(gram._K, gram._K).T)
            gram.symmetric = False
        else:  # the difference is rounding, and shows how much of that there is
            gram.precision = max(gram.precision, asymmetry)
            if not gram._by_source:
                gram._turned = cls(gram._K.T)
                gram._turned.precision = gram.precision
        return gram

    def facing(self, X: Matrix) -> "TableGram":
        gram = TableGram(X)
        K = gram._K
        threads.side_by_side(
            lambda p: require_finite_values(K, np.einsum("ij->i", K[p])), pieces(K)
        )
        return gram

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), np.dtype(np.float64))
        (gather if self._by_source else _gather_turned)(self._K, rows, block)
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        terms = Terms.of(coefficients, np.dtype(np.float64))
        sums, columns = np.zeros((len(terms.starts) - 1, len(targets))), sources[terms.positions]
        add = _sum_by_source if self._by_source else _sum_by_target
        step = (1024 if self._by_source else 16) + _PIECE // (1 + len(columns))
        threads.side_by_side(
            lambda first: add(
                self._K, targets, columns, terms, sums, (first, min(first + step, len(targets)))
            ),
            range(0, len(targets), step),
        )
        return sums[0] if coefficients.ndim == 1 else sums
