"""The Gram matrix of a kernel function that the user supplies."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.gram.blocks import empty_block
from karush.gram.protocol import ROUND_OVERHEAD, Gram
from karush.gram.table import TableGram, row_sums, supplied_rounding
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix

#: Kernel values fetched at a time.
_PIECE = 2**20
#: With no more training rows, calling a function on only some of them would save nothing.
_FEW_ROWS = 200
#: With more dense columns, each call's passes over its rows cost what symmetry would save.
_MANY_COLUMNS = 300


def take(X: Any, rows: Indices) -> Any:
    """Some rows of a matrix, or some items of a list: a kernel function may compare anything."""
    return [X[row] for row in rows] if isinstance(X, list) else getattr(X, "iloc", X)[rows]


def length(X: Any) -> int:
    return len(X) if isinstance(X, list) else X.shape[0]


def evaluate(function: Callable[[Any, Any], Any], X: Any, Z: Any) -> Floats:
    """A user's kernel function on all pairs, checked."""
    K = function(X, Z)
    K = np.asarray(K.toarray() if sp.issparse(K) else K, dtype=np.float64)
    if K.shape != (length(X), length(Z)):
        raise ValueError(
            f"The kernel function returned shape {K.shape} for {length(X)} and {length(Z)} "
            "rows. It must return one value for each pair of rows."
        )
    if not np.isfinite(row_sums(K)).all():
        raise ValueError("The kernel function returned NaN or infinity. Check it and its input.")
    return K


def is_pairwise(function: Callable[[Any, Any], Any], X: Any) -> bool:
    """Whether a value depends only on its two rows, in either order, as a true kernel's does.

    A function that takes a scale from all the rows in a call fails this.
    """
    rows = np.linspace(0, length(X) - 1, 24).astype(np.intp)
    try:
        many = evaluate(function, take(X, rows[:16]), take(X, rows))
        few = evaluate(function, take(X, rows[-5:]), take(X, rows[:3]))
    except ValueError:
        return False
    return bool(np.abs(few.T - many[:3, -5:]).max() <= 1e-5 * np.abs(many).max())


def _by_symmetry(function: Callable[[Any, Any], Any], X: Any) -> Floats:
    """The whole matrix, from strips of its lower triangle."""
    n = length(X)
    K, rows, step = np.empty((n, n)), np.arange(n), max(_FEW_ROWS, n // 12 + 1)
    for first in range(0, n, step):
        stop = first + step
        strip = evaluate(function, take(X, rows[first:stop]), take(X, rows[:stop]))
        K[first:stop, :stop], K[:first, first:stop] = strip, strip[:, :first].T
    return K


def function_gram(kernel: Kernel, X: Any, memory: float) -> tuple[Gram, Kernel]:
    """The matrix for training, which is a table of all pairs if they fit in `memory` bytes."""
    function, n = kernel.function, length(X)
    assert function is not None
    if n > _FEW_ROWS and is_pairwise(function, X):
        kernel = replace(kernel, name="pairwise")
    if n <= _FEW_ROWS or 8 * n * n <= memory:
        wide = math.prod(getattr(X, "shape", ())[1:]) > _MANY_COLUMNS and not sp.issparse(X)
        halved = kernel.name == "pairwise" and not wide
        K = _by_symmetry(function, X) if halved else evaluate(function, X, X)
        return TableGram.square(K), kernel
    if kernel.name != "pairwise":
        raise ValueError(
            "The kernel function's value for two rows changes with the other rows in the call, "
            "so it cannot be called on a few at a time. Fix its parameters beforehand, or raise "
            f"cache_size to {8 * n * n / 2**20 + 1:.0f} so that one call gives the whole matrix."
        )
    return FunctionGram(function, X), kernel


class FunctionGram:
    """See `Gram`. The user's function is called on a few rows at a time."""

    cost = 30.0

    def __init__(self, function: Callable[[Any, Any], Any], X: Any) -> None:
        self._function, self._X = function, X

    @property
    def rough(self) -> "FunctionGram":
        return self

    def facing(self, X: Matrix) -> TableGram:
        return TableGram(evaluate(self._function, X, self._X))

    def _values(self, targets: Indices, sources: Indices) -> Floats:
        return evaluate(self._function, take(self._X, targets), take(self._X, sources))

    def overhead(self, n_targets: int) -> float:
        return ROUND_OVERHEAD

    def diagonal(self, rows: Indices) -> Floats:
        parts = np.array_split(rows, 1 + len(rows) // 64)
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

    def rounding(self, targets: Indices, sources: Indices) -> Floats:
        sample = sources[:: 1 + len(sources) // 64]
        return supplied_rounding(self.diagonal(targets), self.diagonal(sample))
