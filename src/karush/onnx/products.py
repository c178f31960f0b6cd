"""Products with a constant matrix, and other comparisons with its rows, as ONNX operators.

These are the costly steps of a prediction, where the matrix is the support vectors or their
coefficients. ONNX has no sparse product, and the quick formula for distances can lose all of its
digits, so each needs more than one `MatMul`.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.data.rows import as_compared
from karush.kernels import Comparison
from karush.onnx.graph import Graph, require_room
from karush.runtime.arrays import Floats, Indices, Mask, Matrix

#: A matrix with at most this many values for each non-zero is stored dense, which is quicker.
_DENSE_RATIO = 16
#: A matrix of at most this many values is always stored dense: it takes only 2 MB.
_SMALL = 2**18
#: A sparse matrix is multiplied in groups of rows with about this many entries, to bound memory.
_GROUP_VALUES = 2**14
#: Expanding γ|x − z|² has an error of about 1e-16·γ|z|², which this bound on γ|z|² keeps to 1e-12.
_FAR = 4096.0
#: Added to a divisor, this makes 0 / 0 come out as 0.
_TINY = np.finfo(np.float64).tiny


class Product:
    """X @ matrixᵀ. ONNX has no sparse product, so a sparse matrix gathers the entries it needs."""

    def __init__(self, matrix: Matrix) -> None:
        n_rows, n_columns = matrix.shape
        count = matrix.nnz if sp.issparse(matrix) else np.count_nonzero(matrix)
        self._dense = n_rows * n_columns <= max(_SMALL, _DENSE_RATIO * count)
        self._matrix = matrix if self._dense else sp.csr_array(matrix)
        #: The size of the largest intermediate result, for one row of X, that is wider than X.
        self.values_a_row = n_rows if self._dense else max(n_rows, _GROUP_VALUES)

    def __call__(self, g: Graph, X: str) -> str:
        if self._dense:
            return g("MatMul", X, _dense(self._matrix).T)
        return _over_entries(g, X, self._matrix, lambda x, z: g("MatMul", z[:, None, :], x))


def _over_entries(g: Graph, X: str, matrix: Matrix, total: Callable[[str, Floats], str]) -> str:
    """A sum over the entries of each row z of a CSR matrix, for each row x of X.

    `total` is given x's values by (z, entry, x) and z's by (z, entry), and sums over the entries.
    """
    lengths, columns = np.diff(matrix.indptr), g("Transpose", X)
    order, sums, done = np.argsort(-lengths, kind="stable"), [], 0
    while done < len(order):  # rows of similar length go together, so padding costs little
        group = order[done : done + 1 + _GROUP_VALUES // (1 + lengths[order[done]])]
        indices, values = _padded(matrix[group])
        sums.append(total(g("Gather", columns, indices), values))
        done += len(group)
    joined = g("Squeeze", g("Concat", *sums, axis=0), [1])
    return g("Transpose", g("Gather", joined, np.argsort(order)))


class Distances:
    """|x − z|² for each row x of X and z of `vectors`, as accurate as exp(−γ|x − z|²) needs.

    The expansion |x|² + |z|² − 2x·z is one fast product, but loses the digits of a column whose
    values lie far apart on the kernel's scale, as timestamps and sentinel codes do. Such columns
    are subtracted directly. In the others every z is near the centre, so an x that is far from the
    centre is far from every z, and its distances keep their relative accuracy.
    """

    def __init__(self, vectors: Matrix, gamma: float) -> None:
        used, compact = _used_columns(vectors)
        centred, centre = _centred(compact)
        far = _far_columns(gamma * centred.power(2))
        self._far, self._far_values = used[far], _dense(compact[:, far])
        self._near, self._centre, near = used[~far], centre[~far], centred[:, ~far]
        self._cross, self._norms = Product(-2 * near), near.power(2).sum(axis=1)
        self._unused = np.ones(vectors.shape[1], bool)
        self._unused[used] = False
        self.values_a_row = max(self._cross.values_a_row, self._far_values.size)

    def __call__(self, g: Graph, X: str) -> str:
        terms: list[str | Floats] = [self._norms]
        if len(self._near):
            near = X if len(self._near) == len(self._unused) else g("Gather", X, self._near, axis=1)
            near = g("Sub", near, self._centre)
            terms += [self._cross(g, near), g("ReduceSumSquare", near, [1])]
        if len(self._far):
            far = g("Unsqueeze", g("Gather", X, self._far, axis=1), [2])
            terms.append(g("ReduceSumSquare", g("Sub", far, self._far_values.T), [1], keepdims=0))
        if self._unused.any():
            terms.append(g("ReduceSumSquare", g("Where", self._unused, X, 0.0), [1]))
        return g("Max", reduce(partial(g, "Add"), terms), 0.0)


class ColumnSums:
    """The Manhattan or χ² distance of each row x of X from each z of `vectors`.

    Where z is 0, a column's term is |x|. So sparse vectors start from Σ|x| and correct it at their
    own entries, except in columns so large that this would lose digits.
    """

    def __init__(self, vectors: Matrix, gamma: float, comparison: Comparison) -> None:
        used, compact = _used_columns(vectors)
        full = 3 * compact.nnz > compact.shape[0] * len(used)
        direct = np.ones(len(used), bool) if full else _far_columns(gamma * abs(compact))
        self._direct, self._direct_values = used[direct], _dense(compact[:, direct])
        self._corrected, self._entries = used[~direct], compact[:, ~direct]
        self._others = np.ones(vectors.shape[1], bool)
        self._others[self._direct] = False
        self._chi2, self._n_vectors = comparison == "chi2", vectors.shape[0]
        grouped = 0 if full else _GROUP_VALUES
        self.values_a_row = max(self._n_vectors, self._direct_values.size, grouped)

    def _term(self, g: Graph, x: str, z: Floats) -> str:
        difference = g("Sub", x, z)
        if not self._chi2:
            return g("Abs", difference)
        return g("Mul", difference, g("Div", difference, g("Add", x, z + _TINY)))

    def __call__(self, g: Graph, X: str) -> str:
        def correction(x: str, z: Floats) -> str:
            return g("ReduceSum", g("Sub", self._term(g, x, z[:, :, None]), g("Abs", x)), [1])

        if self._chi2:  # a graph cannot raise an error
            X = g("Where", g("Less", X, 0.0), np.nan, X)
        others = g("ReduceL1", g("Where", self._others, X, 0.0), [1])
        terms: list[str | Floats] = [others, np.zeros(self._n_vectors)]
        if len(self._direct):
            x = g("Unsqueeze", g("Gather", X, self._direct, axis=1), [2])
            terms.append(g("ReduceSum", self._term(g, x, self._direct_values.T), [1], keepdims=0))
        if len(self._corrected):
            x = g("Gather", X, self._corrected, axis=1)
            terms.append(_over_entries(g, x, self._entries, correction))
        return str(reduce(partial(g, "Add"), terms))


def unit_rows(g: Graph, X: str) -> str:
    """x / |x|, or 0 for 0. Dividing by the largest entry first keeps the squares in range."""
    X = g("Div", X, g("Max", g("ReduceMax", g("Abs", X), [1]), _TINY))
    return g("Div", X, g("Max", g("ReduceL2", X, [1]), _TINY))


class Tanimotos(Product):
    """x·z / (|x|² + |z|² − x·z)."""

    def __init__(self, vectors: Matrix) -> None:
        super().__init__(vectors)
        self._norms = sp.csr_array(vectors, dtype=np.float64).power(2).sum(axis=1) + _TINY

    def __call__(self, g: Graph, X: str) -> str:
        products = super().__call__(g, X)
        norms = g("Add", g("ReduceSumSquare", X, [1]), self._norms)
        return g("Div", products, g("Sub", norms, products))


Comparer: TypeAlias = Product | Distances | ColumnSums


def comparer(comparison: Comparison, vectors: Matrix, scale: float) -> tuple[Comparer, float]:
    """What compares rows with the vectors, and the factor that its result needs to have that scale.

    A product takes the scale into the vectors, as onnxruntime rounds a factor that follows a
    product to float32. For "cosine", it must be given `unit_rows`.
    """
    if comparison in ("product", "cosine"):
        return Product(scale * as_compared(vectors, comparison)), 1.0
    if comparison == "tanimoto":
        return Tanimotos(vectors), scale
    if comparison == "euclidean":
        return Distances(vectors, abs(scale)), scale
    return ColumnSums(vectors, abs(scale), comparison), scale


def _used_columns(vectors: Matrix) -> tuple[Indices, Matrix]:
    """The columns that have entries, and a CSR matrix of those alone."""
    require_room(vectors.shape[1])
    vectors = sp.csr_array(vectors, dtype=np.float64)
    used, places = np.unique(vectors.indices, return_inverse=True)
    return used, sp.csr_array((vectors.data, places, vectors.indptr), (vectors.shape[0], len(used)))


def _dense(matrix: Matrix) -> Floats:
    require_room(8 * matrix.shape[0] * matrix.shape[1])
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, np.float64)


def _padded(rows: Matrix) -> tuple[Indices, Floats]:
    """The indices and values of CSR rows, filled up with zeros to one length."""
    lengths = np.diff(rows.indptr)
    filled = np.arange(max(1, lengths.max())) < lengths[:, None]
    indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
    indices[filled], values[filled] = rows.indices, rows.data
    return indices, values


def _centred(vectors: Matrix) -> tuple[Matrix, Floats]:
    """CSR rows measured from their mean, and that mean. To keep zeros, only full columns move."""
    n_vectors, width = vectors.shape
    full = np.bincount(vectors.indices, minlength=width) == n_vectors
    centre = np.where(full, vectors.sum(axis=0) / n_vectors, 0.0)
    values = vectors.data - centre[vectors.indices]
    return sp.csr_array((values, vectors.indices, vectors.indptr), vectors.shape), centre


def _far_columns(squares: Matrix) -> Mask:
    """The fewest columns, largest entries first, without which no row sums to over `_FAR`."""
    largest = np.zeros(squares.shape[1])
    np.maximum.at(largest, squares.indices, squares.data)
    ranks = np.argsort(np.argsort(-largest))

    def suffice(count: int) -> bool:
        kept = np.where(ranks[squares.indices] >= count, squares.data, 0.0)
        return (
            sp.csr_array((kept, squares.indices, squares.indptr), squares.shape).sum(1).max()
            <= _FAR
        )

    return ranks < (0 if suffice(0) else bisect_left(range(len(ranks)), True, key=suffice))
