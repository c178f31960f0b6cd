"""A factor F with K = F·Fᵀ to rounding level, for second-order steps."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from karush.gram.base import Gram
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import NEGLIGIBLE_PIVOT


def factor(gram: Gram, rows: Indices, max_rank: int) -> Floats | None:
    """A factor of K[rows, rows], or None if it is indefinite or needs over `max_rank` columns."""
    space = gram.features
    if space and space.rows and space.layout.n_columns <= min(max_rank, len(rows)):
        features = space.take(rows)
        return features.toarray() if sp.issparse(features) else features
    if len(rows) > max_rank and _sample_rank(gram, rows, 3 * max_rank // 2 + 1) > max_rank:
        return None
    return _pivoted_cholesky(gram, rows, min(max_rank, len(rows)))


def _sample_rank(gram: Gram, rows: Indices, count: int) -> int:
    """The rank of some of the rows, which LAPACK finds far sooner than the factor of all."""
    some = rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(np.intp))]
    lengths = np.sqrt(np.abs(gram.diagonal(some))) + np.finfo(np.float64).tiny
    K = gram.square(some) / lengths / lengths[:, None]
    return int(lapack.dpstrf(K.T, tol=10 * NEGLIGIBLE_PIVOT, overwrite_a=True)[2])


def _pivoted_cholesky(gram: Gram, rows: Indices, max_rank: int) -> Floats | None:
    left = gram.diagonal(rows)
    # Pivots are chosen relative to the diagonal, which may span many orders of magnitude.
    scale = np.maximum(np.abs(left), np.finfo(np.float64).tiny)
    columns = np.zeros((max_rank + 1, len(rows)))
    for rank in range(max_rank + 1):
        share = left / scale
        pivot = int(share.argmax())
        if share.min() < -1e-4:
            return None
        if share[pivot] <= NEGLIGIBLE_PIVOT:
            return columns[: max(rank, 1)].T
        column = gram.accumulate(rows, rows[pivot : pivot + 1], np.ones(1))
        column -= columns[:rank, pivot] @ columns[:rank]
        columns[rank] = column / np.sqrt(left[pivot])
        left -= columns[rank] ** 2
        left[pivot] = 0.0
    return None
