"""A factor F with K = F·Fᵀ to rounding level, for second-order steps, and whether one exists."""

import numpy as np
import scipy.sparse as sp

from karush.gram.linear import LinearGram
from karush.gram.protocol import Gram
from karush.gram.table import TableGram
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices

#: What is left of a diagonal entry, relative to it, when only rounding is left.
_NEGLIGIBLE = 2e-14
#: Rows of a supplied kernel matrix that are checked for definiteness.
_CHECKED_ROWS = 300


def factor(gram: Gram, rows: Indices, max_rank: int) -> Floats | None:
    """A factor of K[rows, rows], or None if it is indefinite or needs over `max_rank` columns."""
    if isinstance(gram, LinearGram) and gram.features.shape[1] <= min(max_rank, len(rows)):
        features = gram.features[rows]
        return features.toarray() if sp.issparse(features) else features
    return _pivoted_cholesky(gram, rows, min(max_rank, len(rows)))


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
        if share[pivot] <= _NEGLIGIBLE:
            return columns[: max(rank, 1)].T
        column = gram.accumulate(rows, rows[pivot : pivot + 1], np.ones(1))
        column -= columns[:rank, pivot] @ columns[:rank]
        columns[rank] = column / np.sqrt(left[pivot])
        left -= columns[rank] ** 2
        left[pivot] = 0.0
    return None


def definiteness(kernel: Kernel, gram: Gram, rows: Indices) -> bool | None:
    """See `Certificate.definite`. Checking all of a large matrix would cost far more than a fit."""
    if kernel.built_in:
        return kernel.definite
    sample = rows[:: -(-len(rows) // _CHECKED_ROWS)]
    with threads.serial_blas():
        passed = (not isinstance(gram, TableGram) or gram.symmetric) and _is_definite(gram, sample)
    return None if passed and len(sample) < len(rows) else bool(passed)


def _is_definite(gram: Gram, rows: Indices) -> bool:
    """Whether K[rows, rows] is positive semi-definite, up to the rounding of float32 values."""
    K = gram.block(rows)[: len(rows), : len(rows)]
    K[np.diag_indices(len(rows))] += 1e-5 * np.abs(K).max() + np.finfo(np.float64).tiny
    try:
        np.linalg.cholesky(K)
    except np.linalg.LinAlgError:
        return False
    return True
