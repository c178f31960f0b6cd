"""Held-out rows and folds.

A score must be for the rows that the model will meet. So copies of a row and the rows of a group
stay on one side of every split, and if there is a time, the test rows are the later ones.
"""

import warnings
from itertools import pairwise
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.cells import counted
from karush.training.copies import Copies, kind_of_copies, row_keys

#: The rows to train on, and those to test.
Fold: TypeAlias = tuple[Indices, Indices]


def copies_of(X: Matrix, targets: Floats, notes: list[str]) -> Indices:
    """A number for each row, which duplicates share."""
    keys, every = row_keys(X, 0), np.arange(len(targets))
    distinct, groups = np.unique(keys, return_inverse=True)
    if len(distinct) == len(keys):
        return every
    repeats = f"The features repeat an earlier row's in {counted(len(keys) - len(distinct))}."
    if kind_of_copies(X, every, keys, targets) is Copies.CHANCE:
        notes.append(f"{repeats} That looks like chance, so they are split like other rows.")
        return every
    notes.append(f"{repeats} They stay on one side of every split.")
    return groups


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

    def among(self, kept: Indices) -> "Shuffled":
        """The order of the rows that `split` kept, by their places among those."""
        return Shuffled(np.arange(len(kept)), self.groups[: len(kept)], self.classes)

    def sample(self, size: int) -> "Shuffled":
        return Shuffled(self.order[:size], self.groups[:size], self.classes)

    def units(self, held: Indices) -> Indices:
        """For the rows that `split` held out, a number that those which belong together share."""
        return self.groups[len(self.order) - len(held) :]

    def folds(self, n_rows: int, most: int, seed: int) -> list[Fold]:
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


class Dated(NamedTuple):
    """The rows in order of time. Those of one moment stay together."""

    order: Indices
    #: For each place in that order, its time, its group if there are any, and its class.
    times: Floats
    groups: Indices | None
    classes: Indices | None

    @classmethod
    def of(cls, times: Floats, groups: Indices | None, y: Indices | None, seed: int) -> "Dated":
        if groups is not None:
            groups = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
        return cls(np.arange(len(times)), times, groups, y)._at(np.argsort(times, kind="stable"))

    def _at(self, places: Indices) -> "Dated":
        groups, classes = (a if a is None else a[places] for a in (self.groups, self.classes))
        return Dated(self.order[places], self.times[places], groups, classes)

    def _fold(self, start: int, stop: int) -> Fold:
        """Test on the moments of about those places, and train on the earlier ones.

        With groups, half of those that have both kinds of row are tested, and the rest train.
        """
        edges = (at if at == len(self.times) else self._first_of(at) for at in (start, stop))
        train, test = np.split(np.arange(len(self.times)), list(edges))[:2]
        if (groups := self.groups) is None:
            return train, test
        both = np.intersect1d(groups[train], groups[test])
        return train[~np.isin(groups[train], both[::2])], test[~np.isin(groups[test], both[1::2])]

    def _first_of(self, place: int) -> int:
        """Where the moment of that place starts, or where it ends if it is the first moment."""
        moment = self.times[place]
        return int(
            np.searchsorted(self.times, moment, "left" if moment > self.times[0] else "right")
        )

    def split(self, share: float) -> tuple[Indices, Indices]:
        n = len(self.order)
        kept, held = self._fold(n - int(share * n), n)
        return self.order[kept], self.order[held]

    def _places(self, rows: Indices) -> Indices:
        return np.argsort(self.order)[rows]

    def among(self, kept: Indices) -> "Dated":
        return self._at(self._places(kept))._replace(order=np.arange(len(kept)))

    def sample(self, size: int) -> "Dated":
        """From the whole period, so that the folds look as far ahead as they would on all of it."""
        n = len(self.order)
        return self._at(np.sort(np.random.default_rng(0).permutation(n)[:size]))

    def units(self, held: Indices) -> Indices:
        return (self.times if self.groups is None else self.groups)[self._places(held)]

    def folds(self, n_rows: int, most: int, seed: int) -> list[Fold]:
        """The later half of the rows is tested, in so many periods."""
        edges = np.linspace(n_rows // 2, n_rows, most + 1).astype(int).tolist()
        folds = (self._fold(start, stop) for start, stop in pairwise(edges))
        return [(train, test) for train, test in folds if len(test) > 1 and self._can_fit(train)]

    def _can_fit(self, train: Indices) -> bool:
        return len(train) > 1 and (self.classes is None or bool(np.ptp(self.classes[train])))


Order: TypeAlias = Shuffled | Dated
