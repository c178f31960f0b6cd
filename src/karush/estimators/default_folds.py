"""A search's folds, when it is given no splitter.

They are GridSearchCV's unless the data shows that those would mislead.
"""

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from karush.estimators.validation import TrainingSet
from karush.runtime.arrays import Indices
from karush.training.copies import Copies, kind_of_copies, row_keys, sample_of

_FOLDS = 5
#: Sorted rows are cut into so many stretches for each fold. Single rows would let a time series
#: leak into its own score.
_STRETCHES = 10


def default_folds(data: TrainingSet) -> list[tuple[Indices, Indices]]:
    """The rows to train on and to test, for each fold."""
    classes = data.labels is not None
    codes = data.targets if classes else np.zeros(len(data.targets), np.intp)
    if data.groups is not None:
        by_group = StratifiedGroupKFold if classes else GroupKFold
        return list(by_group(min(_FOLDS, data.groups.max() + 1)).split(codes, codes, data.groups))
    originals = _originals(data, codes)
    firsts = np.unique(originals)
    if _sorted(data):  # each fold would hold a range of values that the others lack
        stretches = np.arange(n := len(firsts)) * min(n, _FOLDS * _STRETCHES) // n
        firsts = firsts[np.argsort(stretches % _FOLDS, kind="stable")]
    splits = (StratifiedKFold if classes else KFold)(_FOLDS).split(firsts, codes[firsts])
    held = (np.isin(originals, firsts[test]) for _, test in splits)
    return [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held]


def _originals(data: TrainingSet, codes: Indices) -> Indices:
    """For each row, the one whose fold it follows: its first duplicate, or else itself."""
    keys, every = row_keys(data.X, 0), np.arange(len(codes))
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    # Each fold must still get a row of each class, or the two rows that R² needs.
    needed = np.bincount(codes).clip(max=_FOLDS * (2 if data.labels is None else 1))
    enough = (np.bincount(codes[firsts], minlength=len(needed)) >= needed).all()
    together = enough and kind_of_copies(data.X, every, keys, data.targets) is not Copies.CHANCE
    return firsts[places] if together else every


def _sorted(data: TrainingSet) -> bool:
    """Whether the rows are in order of a regression's target, or of their only column.

    One sorted column among several is more likely a time or a subject, which must not be mixed.
    """
    lines = [] if data.labels is not None else [data.targets]
    if getattr(data.X, "shape", ())[1:] == (1,):
        sample = sample_of(data.X, np.arange(len(data.targets)))
        lines += [] if sample is None else [sp.csr_array(sample, dtype=float).toarray()[:, 0]]
    return any((np.diff(line) > 0).any() != (np.diff(line) < 0).any() for line in lines)
