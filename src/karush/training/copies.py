"""Rows with equal features, and whether a fold may be scored on copies of its training rows.

Duplicated records, as from oversampling or a join, must stay in one fold. A fold would otherwise
reward a model for remembering them. But rows of categories or flags also repeat by chance, and
new rows will repeat them too. Folds that hid those would ask more of a model than its users do.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

from karush.data.device import DeviceMatrix
from karush.gram.remote import RemoteMatrix
from karush.runtime import forks
from karush.runtime.arrays import Floats, Given, Indices, Matrix, take

#: If a row comes more often than this on average, new rows will be copies too.
_MOST_COPIES = 5
#: Duplicates share their target. A few may not: this share of what any two rows would show.
_MOST_DISAGREEMENT = 0.1
#: If independent columns would give so many pairs of equal rows, chance can explain the copies.
#: It is well below one, since related columns give more.
_CHANCE_PAIRS = 0.01
#: So many rows show how a column's values repeat, or are ordered.
_SAMPLE = 100


def row_keys(X: Given, seed: int) -> Floats:
    """A seeded number for each row, which depends on its content and not on its place."""
    if isinstance(X, RemoteMatrix):
        return np.concatenate(X.run(partial(row_keys, seed=seed), X.shards))
    random = np.random.default_rng(seed)
    if isinstance(X, DeviceMatrix):
        return X.products(random.normal(size=X.shape[1]))
    if (numbers := _as_matrix(X)) is None:
        with forks.importing:  # slow to import
            import joblib

        items = X.to_numpy() if hasattr(X, "iloc") else X
        contents, places = np.unique([joblib.hash(item) for item in items], return_inverse=True)
        return random.random(len(contents))[places]
    if not sp.issparse(numbers):
        # BLAS would round the sums of equal rows differently, by where they lie.
        return np.einsum("ij,j->i", numbers, random.normal(size=numbers.shape[1]))
    if X.shape[1] > max(X.nnz, 2**20):  # nothing is allocated by the number of columns
        kept, columns = np.unique(X.indices, return_inverse=True)
        X = sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], len(kept) + 1))
    return X @ random.normal(size=X.shape[1])


def repeat_by_chance(X: Given, rows: Indices, keys: Floats, targets: Floats) -> bool:
    """Whether these rows have copies that are not duplicated records.

    `keys` and `targets` have an item for each of `rows`.
    """
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if not (n_copies := len(rows) - len(firsts)):
        return False
    shares = np.unique(targets, return_counts=True)[1] / len(rows)
    disagreement = np.count_nonzero(targets != targets[firsts[places]]) / n_copies
    if disagreement == 1 and len(shares) < n_copies:
        # A table of counts has one row for each class. Training on the others would mislead.
        return False
    independent = disagreement > _MOST_DISAGREEMENT * (1 - shares @ shares)
    if independent or len(rows) > _MOST_COPIES * len(firsts):
        return True
    sample = sample_of(X, rows[firsts])
    return sample is not None and len(firsts) ** 2 / 2 * _chance_of_a_copy(sample) > _CHANCE_PAIRS


def sample_of(X: Given, rows: Indices) -> Matrix | None:
    """Some evenly spaced ones of these rows, in this machine's memory, if they are numbers."""
    return _as_matrix(take(X, rows[:: 1 + len(rows) // _SAMPLE]))


def _chance_of_a_copy(X: Matrix) -> float:
    """That two rows are equal, if each column were drawn apart from the others."""
    entries, n = sp.coo_array(X), X.shape[0]
    entries.eliminate_zeros()
    _, columns, filled = np.unique(entries.col, return_inverse=True, return_counts=True)
    kinds, counts = np.unique(np.c_[columns, entries.data], axis=0, return_counts=True)
    equal = np.bincount(kinds[:, 0].astype(np.intp), counts * (counts - 1.0), len(filled))
    return float(np.prod((equal + (n - filled) * (n - filled - 1)) / max(n * (n - 1), 1)))


def _as_matrix(X: Given) -> Matrix | None:
    """None unless the rows are numbers: a kernel function may compare anything."""
    X = X.to_numpy() if hasattr(X, "iloc") else X
    dense = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2
    return X if dense or sp.issparse(X) else None
