"""Which pairs of classes are solved together.

Small pairs go in batches, which read their kernel values from a *class block*: the stored kernel
matrix of two groups of classes.
"""

import itertools
from typing import NamedTuple

import numpy as np

from karush.costs import (
    BATCH_VARIABLES,
    FEW_CLASSES,
    LEAST_CLASS_BLOCK,
    MOST_CLASS_BLOCK,
    SMALL_CLASS,
    VERY_DEAR,
)
from karush.gram import Gram
from karush.gram.stored import most_rows
from karush.runtime.arrays import Indices
from karush.runtime.ragged import Ragged, starts_of
from karush.training.tasks import Classes, Tasks


class ClassBlock(NamedTuple):
    rows: Indices
    #: The numbers of the pairs in each batch.
    batches: list[Indices]


def batches(classes: Classes, numbers: Indices) -> list[Indices]:
    """The pairs of these numbers in runs of about equal size, so that little is padding."""
    numbers, runs = numbers[classes.sizes[numbers].argsort(kind="stable")], []
    while len(numbers):
        sizes = classes.sizes[numbers[:BATCH_VARIABLES]]
        count = max(1, (sizes * np.arange(1, len(sizes) + 1)).searchsorted(BATCH_VARIABLES))
        runs.append(np.sort(numbers[:count]))
        numbers = numbers[count:]
    return runs


def grouped(counts: Indices, most: float) -> Indices:
    """Number runs of classes that have up to `most` rows between them. An empty class gets −1."""
    groups, number, total = np.full(len(counts), -1), 0, 0
    for code in np.flatnonzero(counts):
        if total and total + counts[code] > most:
            number, total = number + 1, 0
        groups[code], total = number, total + counts[code]
    return groups


def block_keys(low: Indices, high: Indices, count: int) -> Indices:
    """For pairs of classes in groups low ≤ high, of `count` groups: their block, as a·count + b.

    The pairs within a group go with those between it and a neighbour, so a < b.
    """
    high = np.maximum(high, 1)
    return np.minimum(low, high - 1) * count + high


def one_block(tasks: Tasks, gram: Gram, memory: float) -> ClassBlock | None:
    """All the tasks of a small data set, if they make just one batch."""
    rows = tasks.rows
    # A regression's own block is four times the stored one.
    small = len(rows) <= min(SMALL_CLASS, most_rows(gram, memory / 5))
    if not small or len(tasks) * len(rows) > BATCH_VARIABLES:
        return None
    return ClassBlock(rows, [tasks.sizes.nonzero()[0]])


def class_blocks(classes: Tasks, gram: Gram, memory: float) -> list[ClassBlock]:
    """Each is two groups of small classes, and every pair of small classes is in one."""
    if not isinstance(classes, Classes) or len(classes.members) < FEW_CLASSES:
        return []
    members, (first, second) = classes.members, classes.pairs.T
    most = most_rows(gram, memory)
    if gram.cost <= VERY_DEAR:
        most = min(most, max(8 * members.counts.max(), LEAST_CLASS_BLOCK), MOST_CLASS_BLOCK)
    counts = members.counts * (members.counts <= min(SMALL_CLASS, most / 2))
    numbers = np.flatnonzero(counts[first] * counts[second])
    if np.count_nonzero(counts) < FEW_CLASSES:
        return []
    if counts.sum() <= most:
        return [ClassBlock(members[counts > 0].joined, batches(classes, numbers))]
    groups = grouped(counts, most / 2)
    low, high, count = groups[first[numbers]], groups[second[numbers]], groups.max() + 1
    keys = block_keys(low, high, count)
    by_key = Ragged(numbers[keys.argsort(kind="stable")], starts_of(np.bincount(keys)))
    return [
        ClassBlock(
            members[(groups == a) | (groups == b)].joined, batches(classes, by_key[a * count + b])
        )
        for a, b in itertools.combinations(range(count), 2)
    ]
