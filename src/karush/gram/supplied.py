"""The Gram matrix of a kernel function that the user supplies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.gram.blocks import empty_block
from karush.gram.protocol import Gram
from karush.gram.table import SuppliedGram, TableGram, symmetric_part
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, length, take
from karush.runtime.caching import cached_property

#: Kernel values fetched at a time.
_PIECE = 2**20
#: The rows on which a function is tried before it is called on parts of the data.
_SAMPLE = 200


def evaluate(function: Callable[[Any, Any], Any], X: Any, Z: Any) -> Floats:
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


def needs_only(function: Callable[[Any, Any], Any], X: Any, support: Indices) -> bool:
    """Whether the function gives the same values for these rows of X without the others.

    One that takes a scale or a vocabulary from all the rows does not.
    """
    some = take(X, support[:: 1 + len(support) // 16])
    try:
        alone = evaluate(function, some, take(X, support))
    except Exception:  # it may insist on all the rows, in any way
        return False
    return _alike(evaluate(function, some, X)[:, support], alone)


def function_gram(function: Callable[[Any, Any], Any], X: Any, memory: float) -> Gram:
    """The matrix for training, from one call on all pairs if they fit in `memory` bytes."""
    n = length(X)
    if 8 * n * n <= memory or n <= _SAMPLE:
        return TableGram.square(evaluate(function, X, X))
    # Neighbours and strangers, against themselves and then against only some of them.
    half = _SAMPLE // 2
    rows = np.concatenate([np.arange(half), np.linspace(half, n - 1, half).astype(np.intp)])
    sample, first, second = take(X, rows), slice(half), slice(half // 2, _SAMPLE - half // 2)
    part = evaluate(function, take(X, rows[first]), take(X, rows[second]))
    whole = evaluate(function, sample, sample)
    if not _alike(whole[first, second], part):
        raise ValueError(
            "The kernel function's value for two rows changes with the other rows in the call, "
            "so it cannot be called on a few at a time. Fix its parameters beforehand, or raise "
            f"cache_size to {8 * n * n / 2**20 + 1:.0f} so that one call gives the whole matrix."
        )
    return FunctionGram(function, X, TableGram.square(whole).symmetric)


class FunctionGram(SuppliedGram):
    """See `Gram`. The user's function is called on a few rows at a time."""

    cost = 30.0

    def __init__(self, function: Callable[[Any, Any], Any], X: Any, symmetric: bool = True) -> None:
        self._function, self._X, self.symmetric = function, X, symmetric

    @property
    def rough(self) -> "FunctionGram":
        return self

    def facing(self, X: Matrix) -> TableGram:
        return TableGram(evaluate(self._function, X, self._X))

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
        step = 1 + _PIECE // (1 + len(sources))
        for first in range(0, len(targets) if len(sources) else 0, step):
            threads.checkpoint()
            values = self._values(targets[first : first + step], sources)
            if coefficients.ndim == 1:
                sums[first : first + step] = np.einsum("ij,j->i", values, coefficients)
            else:
                sums[:, first : first + step] = coefficients @ values.T
        return sums
