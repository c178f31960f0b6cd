"""A training set, and its tasks: one for each pair of classes, or else just one."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from karush.multiclass import class_pairs
from karush.runtime.arrays import Floats, Given, Indices, frozen
from karush.runtime.caching import cached_property
from karush.runtime.jit import jit
from karush.runtime.ragged import Ragged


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
        rows = weights.nonzero()[0][None]
        return cls(Task(rows, targets[rows], weights[rows]))

    def __len__(self) -> int:
        return 1

    @property
    def sizes(self) -> Indices:
        return np.array([self.only.rows.size])

    @property
    def rows(self) -> Indices:
        return self.only.rows[0]

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        return self.rows, self.only.weights[0]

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
        (rows,) = (sample_weights * class_weights[codes]).nonzero()
        rows = rows[codes[rows].argsort(kind="stable")]
        starts = codes[rows].searchsorted(np.arange(len(class_weights) + 1))
        return cls(Ragged(rows, starts), sample_weights, class_weights)

    def __len__(self) -> int:
        return math.comb(len(self.class_weights), 2)

    @cached_property
    def pairs(self) -> Indices:
        return class_pairs(len(self.class_weights))

    @cached_property
    def sizes(self) -> Indices:
        """The number of rows in each task, or 0 if a class is absent."""
        counts = self.members.counts[self.pairs]
        first, second = counts[:, 0], counts[:, 1]
        return (first + second) * np.sign(first * second)

    @property
    def rows(self) -> Indices:
        """Those that have any weight."""
        return self.members.joined

    @property
    def weighted_rows(self) -> tuple[Indices, Floats]:
        """Those rows and their weights."""
        by_class = self.class_weights.repeat(self.members.counts)
        return self.rows, self.sample_weights[self.rows] * by_class

    def default_decisions(self, numbers: Indices) -> Floats:
        """For pairs with an absent class, a constant decision that votes for the other."""
        first, second = self.members.counts[self.pairs[numbers].T]
        return 1.0 * np.sign(first - second)

    def task(self, numbers: Indices) -> Task:
        """The batch of the tasks with these numbers."""
        sizes = self.sizes[numbers]
        shape = len(sizes), sizes[sizes.argmax()]
        task = Task(np.empty(shape, np.intp), np.empty(shape), np.empty(shape))
        weights = frozen(self.sample_weights, np.float64), frozen(self.class_weights, np.float64)
        _fill(task, self.pairs[numbers], sizes, self.rows, self.members.starts, *weights)
        return task


@jit
def _fill(
    task: Task,
    pairs: Indices,
    sizes: Indices,
    members: Indices,
    starts: Indices,
    sample_weights: Floats,
    class_weights: Floats,
) -> None:
    """Each pair's positive rows, then its negative ones. Padding repeats the last, unweighted."""
    for k in range(len(pairs)):
        first, second = pairs[k, 0], pairs[k, 1]
        split = starts[first + 1] - starts[first]
        for i in range(task.rows.shape[1]):
            place = i if i < sizes[k] else sizes[k] - 1
            own, place = (first, place) if place < split else (second, place - split)
            task.rows[k, i] = row = members[starts[own] + place]
            task.targets[k, i] = 1.0 if own == first else -1.0
            task.weights[k, i] = sample_weights[row] * class_weights[own] if i < sizes[k] else 0.0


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
    #: Numbered from 0. Any folds keep the rows of a group together.
    groups: Indices | None = None

    @cached_property
    def tasks(self) -> Tasks:
        if self.class_weights is None:
            return OneTask.of(self.targets, self.weights)
        return Classes.of(self.targets, self.weights, self.class_weights)
