"""The tasks of a model, and which of them are solved together.

A classifier has a task for each pair of classes. Large pairs are solved one by one. Small ones go
in stacks, which read their kernel values from the stored block of a *tile* of classes.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from karush.gram import Gram
from karush.gram.stored import VERY_DEAR
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.ragged import Ragged, starts_of
from karush.training.formulations import Task
from karush.training.machine import Machines

#: The most rows of a class that is stacked, and the most variables in a stack.
_SMALL_CLASS, _STACK_VARIABLES = 400, 2**14
#: A tile has no more rows than this, whose block the allocator can reuse, unless kernel values
#: are very dear: neighbouring tiles compute some of the same ones.
_TILE_ROWS = 2000


def class_pairs(n_classes: int) -> Indices:
    """(positive class, negative class) for each machine, in scikit-learn's order and signs."""
    codes = np.arange(n_classes)
    return np.array([[1, 0]]) if n_classes == 2 else np.argwhere(codes[:, None] < codes).copy()


class Tile(NamedTuple):
    rows: Indices
    #: The numbers of the tasks in each stack.
    stacks: list[Indices]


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

    def task(self, _: int) -> Task:
        return self.only

    def tiles(self, gram: Gram, memory: float) -> list[Tile]:
        return []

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
        by_class = np.repeat(self.class_weights, self.members.counts)
        return self.sample_weights[self.members.joined] * by_class

    def totals(self) -> Floats:
        """Each class's sum of sample weights."""
        codes = np.repeat(np.arange(len(self.members)), self.members.counts)
        return np.bincount(codes, self.sample_weights[self.members.joined], len(self.members))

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

    def stacks(self, numbers: Indices) -> list[Indices]:
        """The numbers in runs of about equal size, so that little is padding."""
        numbers, runs = numbers[self.sizes[numbers].argsort(kind="stable")], []
        while len(numbers):
            sizes = self.sizes[numbers[:_STACK_VARIABLES]]
            count = max(1, (sizes * np.arange(1, len(sizes) + 1)).searchsorted(_STACK_VARIABLES))
            runs.append(np.sort(numbers[:count]))
            numbers = numbers[count:]
        return runs

    def groups(self, chosen: Mask, most_rows: float) -> Indices:
        """A group number for each chosen class, and −1 for the rest."""
        groups, number, total = np.full(len(chosen), -1), 0, 0
        for code, count in zip(chosen.nonzero()[0], self.members.counts[chosen], strict=True):
            if total and total + count > most_rows:
                number, total = number + 1, 0
            groups[code], total = number, total + count
        return groups

    def tiles(self, gram: Gram, memory: float) -> list[Tile]:
        """The small pairs. Each tile has two groups of classes, so that every pair is in one."""
        most = min(math.sqrt(memory / 8), math.inf if gram.cost > VERY_DEAR else _TILE_ROWS)
        counts = self.members.counts
        small = (counts > 0) & (counts <= min(_SMALL_CLASS, most / 2))
        if np.count_nonzero(small) < 4:  # a few pairs can afford the whole solver
            return []
        if counts[small].sum() <= most:
            numbers = np.flatnonzero(small[self.pairs[:, 0]] & small[self.pairs[:, 1]])
            return [Tile(self.members[small].joined, self.stacks(numbers))]
        groups = self.groups(small, most / 2)
        (low, high), tiles, count = groups[self.pairs.T], [], groups.max() + 1
        # The pairs within a group go with those between it and a neighbour.
        across = (low >= 0) & (low == high)
        low, high = np.where(across, np.maximum([low - 1, high], [[0], [1]]), [low, high])
        keys = np.where((low >= 0) & (high >= 0), low * count + high, count**2)
        by_key = Ragged(keys.argsort(kind="stable"), starts_of(np.bincount(keys)))
        for first, second in itertools.combinations(range(count), 2):
            rows = self.members[(groups == first) | (groups == second)].joined
            tiles.append(Tile(rows, self.stacks(by_key[first * count + second])))
        return tiles


Tasks: TypeAlias = Classes | OneTask
