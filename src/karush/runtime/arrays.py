"""The array types that cross the layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[Any]
#: Class labels, of whatever type the user gave.
Labels: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]
#: A two-dimensional NumPy array, or a SciPy CSR matrix or array.
Matrix: TypeAlias = Any
#: What a user passes as X, y or weights, before it is checked. A kernel function may take anything.
Given: TypeAlias = Any


def take(X: Given, rows: Indices) -> Given:
    """Some rows of a matrix, or some items of a list: a kernel function may compare anything."""
    return (
        [X[row] for row in rows]
        if isinstance(X, list)
        else (X.iloc if hasattr(X, "iloc") else X)[rows]
    )


def length(X: Given) -> int:
    return len(X) if isinstance(X, list) else X.shape[0]


def frozen(array: Floats, dtype: DTypeLike) -> Floats:
    """A read-only, contiguous view, copied only if need be.

    Numba compiles again for every layout and write flag, so users' arrays all take this one.
    """
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
