"""A training set, and its tasks: one for each pair of classes, or else just one."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from karush.multiclass import class_pairs
from karush.runtime.arrays import Floats, Given, Indices
from karush.runtime.caching import cached_property
from karush.runtime.ragged import Ragged, starts_of


class Task(NamedTuple):
    """Rows of a Gram matrix, with their targets (±1 for classes) and weights.

    This is always a batch of tasks, often of one: each array has a row for each task.
    """

    rows: Indices
    targets: Floats
    weights: Floats

    def every(self, stride: int) -> "Task":
        """The tasks of every so-many-th row."""
        return Task._make(np.ascontiguousarray(array[:, ::stride]) for array in self)


@dataclass(frozen=True)
class OneTask:
    """The counterpart of `Classes` for a regression or a one-class model."""

    only: Task

    @classmethod
    def of(cls, targets: Floats, weights: Floats) -> "OneTask":
        rows = np.flatnonzero(weights)
        return cls(Task(rows[None], targets[rows][None], weights[rows][None]))

    def __len__(self) -> int:
        return 1

    @property
    def sizes(self) -> Indices:
        return np.array([self.only.rows.size])

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        return self.only.rows[0], self.only.weights[0]

    def task(self, _: Indices) -> Task:
        return self.only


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
        """The number of rows in each task, or 0 if a class is absent."""
        first, second = self.members.counts[self.pairs.T]
        return (first + second) * (first * second > 0)

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        """The rows that have any weight, and those weights."""
        rows = self.members.joined
        return rows, self.sample_weights[rows] * self.class_weights.repeat(self.members.counts)

    def default_decisions(self, numbers: Indices) -> Floats:
        """For pairs with an absent class, a constant decision that votes for the other."""
        first, second = self.members.counts[self.pairs[numbers].T]
        return 1.0 * np.sign(first - second)

    def task(self, numbers: Indices) -> Task:
        """The batch of the tasks with these numbers."""
        first, second = self.pairs[numbers].T[..., None]
        starts, size = self.members.starts, self.sizes[numbers, None]
        split, count = starts[first + 1] - starts[first], np.arange(size.max())
        places = np.minimum(count, size - 1)  # the padding repeats the last row, with no weight
        positive = places < split
        places += np.where(positive, starts[first], starts[second] - split)
        rows, by_class = self.members.joined[places], self.class_weights
        weights = self.sample_weights[rows] * np.where(positive, by_class[first], by_class[second])
        return Task(rows, 2.0 * positive - 1.0, weights * (count < size))


Tasks: TypeAlias = Classes | OneTask


@dataclass(frozen=True)
class Dataset:
    """Checked training rows. A weight counts as that many copies of its row."""

    X: Given
    #: For a classifier, each row's class, counting from 0.
    targets: Floats
    weights: Floats
    #: None unless there are classes.
    class_weights: Floats | None = None

    @cached_property
    def tasks(self) -> Tasks:
        if self.class_weights is None:
            return OneTask.of(self.targets, self.weights)
        return Classes.of(self.targets, self.weights, self.class_weights)
