"""Held-out rows and folds. Copies of a row stay together, or a score would reward memorising."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import KFold, StratifiedKFold

from karush.runtime.arrays import Indices, Matrix
from karush.tables.cells import counted

#: If the columns allow only so many different rows, new rows will repeat the old ones too.
_FEW_PATTERNS = 50


def copies_of(X: Matrix, notes: list[str]) -> Indices:
    """A number for each row, which rows with the same features share."""
    weights = np.random.default_rng(0).normal(size=X.shape[1])
    # BLAS would round the sums of equal rows differently, by where they lie.
    keys = X @ weights if sp.issparse(X) else np.einsum("ij,j->i", X, weights)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) == len(keys):
        return np.arange(len(keys))
    if _repeat_by_chance(X, firsts):
        notes.append(
            f"The features have only {len(firsts)} combinations, which new rows will repeat too. "
            "So copies of a row may lie on both sides of a split."
        )
        return np.arange(len(keys))
    notes.append(
        f"The features repeat an earlier row's in {counted(len(keys) - len(firsts))}. "
        "Copies stay on one side of every split."
    )
    return groups


def _repeat_by_chance(X: Matrix, firsts: Indices) -> bool:
    """Whether the rows are a few combinations of a few values, and not copies of measurements."""
    if len(firsts) > min(_FEW_PATTERNS, X.shape[0] / 2):
        return False
    patterns = X[firsts].toarray() if sp.issparse(X) else X[firsts]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(patterns, axis=0), axis=0), axis=0)
    return X.shape[1] == 1 or n_values.max() <= max(2, len(firsts) / 2)


class Shuffled(NamedTuple):
    """The rows in an order whose every beginning has the classes in proportion, and all of them."""

    order: Indices
    #: For each place in that order, its group of copies. They are numbered as they come.
    groups: Indices
    #: Each group's class, or None for regression. If its rows have several, it is the rarest.
    classes: Indices | None

    @classmethod
    def of(cls, copies: Indices, y: Indices | None, seed: int) -> Self:
        turns, classes = np.random.default_rng(seed).permutation(copies.max() + 1), None
        if y is not None:
            rarest_first = np.argsort(np.bincount(y)[y], kind="stable")
            classes = y[rarest_first[np.unique(copies[rarest_first], return_index=True)[1]]]
            turns = turns[np.argsort(classes[turns], kind="stable")]
            depths = np.concatenate([np.arange(n) / max(n, 1) for n in np.bincount(classes)])
            turns = turns[np.argsort(depths, kind="stable")]
            classes = classes[turns]
        groups = np.argsort(turns)[copies]
        order = np.argsort(groups, kind="stable")
        return cls(order, groups[order], classes)

    def split(self, share: float) -> tuple[Indices, Indices]:
        """The rows to learn from, which have every class, and about that share to hold out."""
        n_groups = 1 + self.groups[len(self.order) - 1 - int(share * len(self.order))]
        if self.classes is not None:
            n_groups = max(n_groups, len(set(self.classes.tolist())), 2)
        n_kept = np.searchsorted(self.groups, n_groups)
        return self.order[:n_kept], self.order[n_kept:]

    def folds(self, n_rows: int, most: int, seed: int) -> list[tuple[Indices, Indices]]:
        """Places to train on and to test, among the first so many. Empty if they are too few."""
        groups = self.groups[:n_rows]
        n_groups = int(groups[-1]) + 1
        n_folds, classes, splitter = min(most, n_groups // 2), None, KFold
        if self.classes is not None:  # every fold must train on two classes
            classes, splitter = self.classes[:n_groups], StratifiedKFold
            n_folds = min(n_folds, int(np.sort(np.bincount(classes, minlength=2))[-2]))
        if n_folds < 2:
            return []
        folds = splitter(n_folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings(action="ignore"):  # about rare classes
            tests = [np.isin(groups, test) for _, test in folds.split(np.empty(n_groups), classes)]
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
