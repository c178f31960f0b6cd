"""A search's folds, when it is given no splitter.

They are GridSearchCV's unless the data shows that those would mislead.
"""

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from karush.estimators.validation import TrainingSet
from karush.runtime.arrays import Given, Indices
from karush.training.copies import repeat_by_chance, row_keys, sample_of

_FOLDS = 5
#: Sorted rows are cut into so many stretches for each fold. Single rows would let a time series
#: leak into its own score.
_STRETCHES = 10
#: A column may take so many steps in one direction by chance, or because it is a flag.
_FEW_STEPS = 8


def default_folds(data: TrainingSet, groups: Given) -> list[tuple[Indices, Indices]]:
    """The rows to train on and to test, for each fold."""
    classes = data.labels is not None
    codes = data.targets if classes else np.zeros(len(data.targets), np.intp)
    if groups is not None:
        count = min(_FOLDS, max(2, len(np.unique(groups))))
        by_group = (StratifiedGroupKFold if classes else GroupKFold)(count)
        return list(by_group.split(codes, codes, groups))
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
    together = enough and not repeat_by_chance(data.X, every, keys, data.targets)
    return firsts[places] if together else every


def _sorted(data: TrainingSet) -> bool:
    """Whether a column, or a regression's target, only rises or only falls through the rows."""
    every = np.arange(len(data.targets))
    targets = None if data.labels is not None else sample_of(data.targets[:, None], every)
    for sample in sample_of(data.X, every), targets:
        if sample is not None:
            values = sp.csr_array(sample, dtype=float)
            steps = (values[1:] - values[:-1]).tocoo()
            _, columns, counts = np.unique(steps.col, return_inverse=True, return_counts=True)
            one_way = abs(np.bincount(columns, np.sign(steps.data))) == counts
            if (one_way & (counts > _FEW_STEPS)).any():
                return True
    return False
