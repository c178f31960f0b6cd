"""Rows with equal features, and whether a fold may be scored on copies of its training rows.

Duplicated records, as from oversampling or a join, must stay in one fold. A fold would otherwise
reward a model for remembering them. But rows of categories or flags also repeat by chance, and
new rows will repeat them too. Folds that hid those would ask more of a model than its users do.
"""

from enum import Enum, auto
from functools import partial

import numpy as np
import scipy.sparse as sp

from karush.data.device import DeviceMatrix
from karush.gram.remote import RemoteMatrix
from karush.runtime import forks
from karush.runtime.arrays import Floats, Given, Indices, Matrix, take

#: If there are at most so many distinct rows, and they come more often than this on average, new
#: rows will be copies too.
_FEW_PATTERNS, _MANY_COPIES = 100, 5
#: Duplicates share their target. A few may not: this share of what any two rows would show.
_MOST_DISAGREEMENT = 0.1
#: Chance explains the repeated rows if independent columns would give this share of them. It is
#: well below one, since related columns give more.
_CHANCE_SHARE = 0.1
#: So many rows show how a column's values repeat, or are ordered.
_SAMPLE = 100


class Copies(Enum):
    """Why some rows are equal."""

    #: There are none, or they are the same record.
    DUPLICATES = auto()
    #: They are separate observations.
    CHANCE = auto()
    #: A table of counts has a row for each class. A fold that was trained on only some of them
    #: would be misled, so they stay together too.
    COUNTS = auto()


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


def kind_of_copies(X: Given, rows: Indices, keys: Floats, targets: Floats) -> Copies:
    """Among these rows. `keys` and `targets` have an item for each of them."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    n_copies = np.bincount(places) - 1
    if not (repeated := n_copies > 0).any():
        return Copies.DUPLICATES
    shares = np.unique(targets, return_counts=True)[1] / len(rows)
    # Each repeated row counts once, so that one row of imputed values cannot outweigh the rest.
    differing = np.bincount(places, targets != targets[firsts[places]])
    disagreement = np.mean(differing[repeated] / n_copies[repeated])
    if disagreement == 1 and len(shares) < n_copies.sum():
        return Copies.COUNTS
    few = len(firsts) <= _FEW_PATTERNS and len(rows) > _MANY_COPIES * len(firsts)
    if few or disagreement > _MOST_DISAGREEMENT * (1 - shares @ shares):
        return Copies.CHANCE
    sample = sample_of(X, rows[firsts])
    expected = 0.0 if sample is None else len(firsts) ** 2 / 2 * _chance_of_a_copy(sample)
    return Copies.CHANCE if expected > _CHANCE_SHARE * repeated.sum() else Copies.DUPLICATES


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
