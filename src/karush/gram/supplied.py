"""Gram matrices that the user supplies: precomputed, or as a function of two sets of rows."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from karush.costs import FUNCTION_VALUES, PRODUCT_VALUES
from karush.data.moments import require_finite_values
from karush.data.rows import pieces
from karush.gram.base import Gram, Precision
from karush.gram.stored import empty_block, gather
from karush.gram.tiles import Terms
from karush.kernels import Kernel, KernelFunction, Precomputed
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices, Matrix, frozen, length, take
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit
from karush.runtime.loops import add_multiple, dot
from karush.tolerances import FLOAT32_ROUNDING, TRIED_ROWS

#: Rows that are read side by side: a cache line of float64 values when they are transposed.
_ABREAST = 8


def symmetric_part(K: Floats, mirrored: Floats) -> Floats:
    """The mean of K(x, z) and K(z, x), given a matrix of each."""
    total = np.add(K, mirrored.T, dtype=np.float64, order="C")
    total /= 2
    return total


@jit
def _gather_transposed(K: Floats, rows: Indices, block: Floats) -> None:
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


class SuppliedGram(Gram):
    """What matrices from the user share: only the diagonal tells how large their values are."""

    #: The relative error of a value.
    error = 2 * float(np.finfo(np.float64).eps)

    @property
    @abstractmethod
    def _diagonal(self) -> Floats: ...

    def diagonal(self, rows: Indices) -> Floats:
        return self._diagonal[rows]

    @cached_property
    def magnitudes(self) -> Floats:
        return np.sqrt(np.abs(self._diagonal))

    @cached_property
    def rounding(self) -> Floats:
        return self.error * self.magnitudes


def _asymmetry(K: Floats) -> float:
    """The typical size of K − Kᵀ beside K, once the diagonal is scaled to one.

    Products with one vector from both sides tell, and show any NaN or infinity too.
    """
    n, scales = len(K), np.sqrt(np.abs(K.diagonal(), dtype=np.float64))
    scales = np.maximum(scales, 1e-3 * np.partition(scales, n // 2)[n // 2])
    scales = 1 / np.where((scales > 0) & (scales < np.inf), scales, 1.0)
    probe, right = scales * np.sin(np.arange(n) ** 2 + 1.0), np.empty(n)

    def multiply(part: slice) -> Floats:
        _from_both_sides(K[part], probe, probe[part], right[part], left := np.zeros(n))
        return left

    parts = threads.side_by_side(multiply, pieces(K, least=256))
    left, size = sum(parts[1:], parts[0]), np.abs(scales * require_finite_values(K, right)).max()
    size += n**0.5 if np.count_nonzero(K.diagonal()) else 0.0
    return float(np.abs(scales * (right - left)).max() / size) if size else 0.0


class PrecomputedGram(SuppliedGram):
    """See `Gram`. K has a row for each target and a column for each training row."""

    cost = 5.0
    kernel: Kernel = Precomputed()

    def __init__(self, K: Floats) -> None:
        #: Whether the values of a source lie together, so that a few sources are quickly read.
        self._by_source = K.flags.f_contiguous and not K.flags.c_contiguous
        dtype = np.float32 if K.dtype == np.float32 else np.float64
        self._K = frozen(K.T if self._by_source else K, dtype)
        self._transposed: PrecomputedGram | None = None
        self._precision = Precision.FLOAT64

    @classmethod
    def of_training_set(cls, K: Floats) -> "PrecomputedGram":
        """A square matrix. A search reads its rows for its columns, if they agree to rounding."""
        gram = cls(K)
        if (asymmetry := _asymmetry(gram._K)) > FLOAT32_ROUNDING:
            gram = cls(symmetric_part(gram._K, gram._K).T)
            gram.symmetric = False
            return gram
        gram.error = max(gram.error, asymmetry)
        if not gram._by_source:
            gram._transposed = fast = cls(gram._K.T)
            fast.error, fast._precision = gram.error, Precision.FLOAT32
        return gram

    @property
    def precision(self) -> Precision:
        return self._precision

    def at(self, precision: Precision) -> Gram:
        return (self._transposed or self) if precision <= Precision.FLOAT32 else self

    @cached_property
    def _diagonal(self) -> Floats:
        return self._K.diagonal().astype(np.float64)

    def against(self, X: Matrix) -> "PrecomputedGram":
        gram = PrecomputedGram(X)
        K = gram._K
        threads.side_by_side(
            lambda p: require_finite_values(K, np.einsum("ij->i", K[p])), pieces(K)
        )
        return gram

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), np.dtype(np.float64))
        (gather if self._by_source else _gather_transposed)(self._K, rows, block)
        return block

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        by_source = self._K if self._by_source else self._K.T
        return by_source[sources[:, None], targets].astype(np.float64, copy=False)

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        terms = Terms.of(coefficients, np.dtype(np.float64))
        sums, columns = np.zeros((len(terms.starts) - 1, len(targets))), sources[terms.positions]
        add = _sum_by_source if self._by_source else _sum_by_target
        step = (1024 if self._by_source else 16) + PRODUCT_VALUES // (1 + len(columns))
        threads.side_by_side(
            lambda first: add(
                self._K, targets, columns, terms, sums, (first, min(first + step, len(targets)))
            ),
            range(0, len(targets), step),
        )
        return sums[0] if coefficients.ndim == 1 else sums


def evaluate(function: Callable[[Given, Given], Matrix], X: Given, Z: Given) -> Floats:
    """A user's kernel function on all pairs, checked."""
    K = function(X, Z)
    K = np.asarray(K.toarray() if sp.issparse(K) else K, dtype=np.float64)
    if K.shape != (length(X), length(Z)):
        raise ValueError(
            f"The kernel function returned shape {K.shape} for {length(X)} and {length(Z)} "
            "rows. It must return one value for each pair of rows."
        )
    if not np.isfinite(np.einsum("ij->", K)):
        raise ValueError("The kernel function returned NaN or infinity. Check it and its input.")
    return K


def _alike(first: Floats, second: Floats) -> bool:
    return bool(np.abs(first - second).max() <= 1e-6 * np.abs(first).max())


def needs_only(function: Callable[[Given, Given], Matrix], X: Given, support: Indices) -> bool:
    """Whether the function gives the same values for these rows of X without the others.

    One that takes a scale or a vocabulary from all the rows does not.
    """
    some = take(X, support[:: 1 + len(support) // 16])
    try:
        alone = evaluate(function, some, take(X, support))
    except Exception:  # it may insist on all the rows, in any way
        return False
    return _alike(evaluate(function, some, X)[:, support], alone)


def function_gram(kernel: KernelFunction, X: Given, memory: float) -> Gram:
    """The matrix for training, from one call on all pairs if they fit in `memory` bytes."""
    n, function = length(X), kernel.function
    if 8 * n * n <= memory or n <= TRIED_ROWS:
        gram = PrecomputedGram.of_training_set(evaluate(function, X, X))
        gram.kernel = kernel
        return gram
    # Neighbours and strangers, against themselves and then against only some of them.
    half = TRIED_ROWS // 2
    rows = np.concatenate([np.arange(half), np.linspace(half, n - 1, half).astype(np.intp)])
    sample, first, second = take(X, rows), slice(half), slice(half // 2, TRIED_ROWS - half // 2)
    part = evaluate(function, take(X, rows[first]), take(X, rows[second]))
    whole = evaluate(function, sample, sample)
    if not _alike(whole[first, second], part):
        raise ValueError(
            "The kernel function's value for two rows changes with the other rows in the call, "
            "so it cannot be called on a few at a time. Fix its parameters beforehand, or raise "
            f"cache_size to {8 * n * n / 2**20 + 1:.0f} so that one call gives the whole matrix."
        )
    return FunctionGram(kernel, X, PrecomputedGram.of_training_set(whole).symmetric)


class FunctionGram(SuppliedGram):
    """See `Gram`. The user's function is called on a few rows at a time."""

    cost = 30.0

    def __init__(self, kernel: KernelFunction, X: Given, symmetric: bool = True) -> None:
        self.kernel, self._function, self._X, self.symmetric = kernel, kernel.function, X, symmetric

    def against(self, X: Given) -> PrecomputedGram:
        return PrecomputedGram(evaluate(self._function, X, self._X))

    def _values(self, targets: Indices, sources: Indices) -> Floats:
        X, Z = take(self._X, targets), take(self._X, sources)
        K = evaluate(self._function, X, Z)
        return K if self.symmetric else symmetric_part(K, evaluate(self._function, Z, X))

    @cached_property
    def _diagonal(self) -> Floats:
        parts = np.array_split(np.arange(length(self._X)), 1 + length(self._X) // 64)
        return np.concatenate([self._values(part, part).diagonal() for part in parts])

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), np.dtype(np.float64))
        n = len(rows)
        block[:n, :n], block[:, n:] = self._values(rows, rows).T, 0.0
        return block

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        sums = np.zeros((*coefficients.shape[:-1], len(targets)))
        step = 1 + FUNCTION_VALUES // (1 + len(sources))
        for first in range(0, len(targets) if len(sources) else 0, step):
            threads.checkpoint()
            values = self._values(targets[first : first + step], sources)
            if coefficients.ndim == 1:
                sums[first : first + step] = np.einsum("ij,j->i", values, coefficients)
            else:
                sums[:, first : first + step] = coefficients @ values.T
        return sums
