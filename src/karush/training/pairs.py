"""The tasks of a model: one for each pair of classes, or else just one."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property
from karush.runtime.ragged import Ragged, starts_of
from karush.training.formulations import Task
from karush.training.machines import Machines


def class_pairs(n_classes: int) -> Indices:
    """(positive class, negative class) for each machine, in scikit-learn's order and signs."""
    codes = np.arange(n_classes)
    return np.array([[1, 0]]) if n_classes == 2 else np.argwhere(codes[:, None] < codes).copy()


@dataclass(frozen=True)
class OneTask:
    """The counterpart of `Classes` for a regression or a one-class model."""

    only: Task

    @classmethod
    def of(cls, targets: Floats, weights: Floats) -> "OneTask":
        rows = np.flatnonzero(weights)
        return cls(Task(rows, targets[rows], weights[rows]))

    def __len__(self) -> int:
        return 1

    @property
    def sizes(self) -> Indices:
        return np.array([len(self.only.rows)])

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        return self.only.rows, self.only.weights

    def task(self, _: int) -> Task:
        return self.only

    def walkovers(self) -> list[tuple[Indices, Machines]]:
        return []


@dataclass(frozen=True)
class Classes:
    """One against one."""

    #: The rows of each class that have any weight.
    members: Ragged
    sample_weights: Floats
    class_weights: Floats

    @classmethod
    def of(cls, codes: Indices, sample_weights: Floats, class_weights: Floats) -> "Classes":
        rows = np.flatnonzero(sample_weights * class_weights[codes])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        counts = np.bincount(codes[rows], minlength=len(class_weights))
        return cls(Ragged(rows, starts_of(counts)), sample_weights, class_weights)

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def pairs(self) -> Indices:
        return class_pairs(len(self.members))

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows in each task, or 0 if a class is absent and it is no contest."""
        first, second = self.members.counts[self.pairs.T]
        return (first + second) * (first * second > 0)

    @cached_property
    def _weights(self) -> Floats:
        return self.sample_weights[self.members.joined] * self.class_weights[self.members.owners]

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        """The rows that have any weight, and those weights."""
        return self.members.joined, self._weights

    def totals(self) -> Floats:
        """Each class's sum of sample weights."""
        members = self.members
        return np.bincount(members.owners, self.sample_weights[members.joined], len(members))

    def walkovers(self) -> list[tuple[Indices, Machines]]:
        """For the pairs with an absent class, if any: constant machines that vote for the other."""
        (numbers,) = (self.sizes == 0).nonzero()
        if not len(numbers):
            return []
        first, second = self.members.counts[self.pairs[numbers].T]
        none = np.empty((len(numbers), 0), np.intp)
        return [(numbers, Machines.of(none, 1.0 * none, 1.0 * np.sign(first - second)))]

    def task(self, numbers: Any) -> Task:
        """The task of that number, or for an array of numbers a stack."""
        first, second = self.pairs[numbers].T[..., None]
        starts, size = self.members.starts, self.sizes[numbers, None]
        split, count = starts[first + 1] - starts[first], np.arange(size.max())
        places = np.minimum(count, size - 1)  # the padding repeats the last row, with no weight
        positive = places < split
        places += np.where(positive, starts[first], starts[second] - split)
        weights = self._weights[places] * (count < size)
        return Task(self.members.joined[places], 2.0 * positive - 1.0, weights)


Tasks: TypeAlias = Classes | OneTask
