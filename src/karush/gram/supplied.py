"""Gram matrices whose values the user supplies, as a table or through a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.gram.blocks import empty_block
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix

#: Kernel values fetched at a time.
_PIECE = 2**20


def take(X: Any, rows: Indices) -> Any:
    """Some rows of a matrix, or some items of a list: a kernel function may compare anything."""
    return [X[row] for row in rows] if isinstance(X, list) else X[rows]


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
    if not np.isfinite(K).all():
        raise ValueError("The kernel function returned NaN or infinity. Check it and its input.")
    return K


class _SuppliedGram:
    """See `Gram`."""

    cost = 10.0

    @property
    def rough(self) -> Any:
        return self

    def _values(self, targets: Indices, sources: Indices) -> Floats:
        raise NotImplementedError

    def diagonal(self, rows: Indices) -> Floats:
        parts = np.array_split(rows, 1 + len(rows) // 64)
        return np.concatenate([self._values(part, part).diagonal() for part in parts])

    def block(self, rows: Indices) -> Floats:
        block = empty_block(len(rows), np.dtype(np.float64))
        n = len(rows)
        block[:n, :n], block[:, n:] = self._values(rows, rows), 0.0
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
        typical = np.abs(self.diagonal(sources[:: 1 + len(sources) // 64])).mean()
        return 2 * np.finfo(np.float64).eps * np.sqrt(np.abs(self.diagonal(targets)) * typical)


class TableGram(_SuppliedGram):
    """A precomputed matrix, with a row for each target and a column for each training row."""

    def __init__(self, K: Floats) -> None:
        self._K = K

    def _values(self, targets: Indices, sources: Indices) -> Floats:
        return self._K[targets[:, None], sources].astype(np.float64, copy=False)

    def diagonal(self, rows: Indices) -> Floats:
        return self._K[rows, rows].astype(np.float64)

    def facing(self, X: Matrix) -> "TableGram":
        return TableGram(X)


class FunctionGram(_SuppliedGram):
    """A kernel function, called on a few rows at a time."""

    cost = 30.0

    def __init__(self, function: Callable[[Any, Any], Any], X: Any) -> None:
        self._function, self._X = function, X

    def _values(self, targets: Indices, sources: Indices) -> Floats:
        return evaluate(self._function, take(self._X, targets), take(self._X, sources))

    def facing(self, X: Matrix) -> TableGram:
        return TableGram(evaluate(self._function, X, self._X))
