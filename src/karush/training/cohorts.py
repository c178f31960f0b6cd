"""Which pairs of classes are solved together.

Small pairs go in stacks, which read their kernel values from the stored block of a *cohort* of
classes.
"""

import itertools
from typing import NamedTuple

import numpy as np

from karush.gram import Gram
from karush.gram.stored import VERY_DEAR, most_rows
from karush.runtime.arrays import Indices
from karush.runtime.ragged import Ragged, starts_of
from karush.training.pairs import Classes, Tasks

#: The most rows of a class that is stacked, and the most variables in a stack.
_SMALL_CLASS, _STACK_VARIABLES = 400, 2**14
#: The pairs of fewer classes than this can afford the whole solver.
_FEW_CLASSES = 4
#: A cohort has room for eight classes, within these numbers of rows: a small block stays in the
#: cache. If kernel values are very dear it is as large as can be, since cohorts repeat some.
_COHORT_ROWS = 800, 2000


class Cohort(NamedTuple):
    rows: Indices
    #: The numbers of the pairs in each stack.
    stacks: list[Indices]


def stacks(classes: Classes, numbers: Indices) -> list[Indices]:
    """The pairs of these numbers in runs of about equal size, so that little is padding."""
    numbers, runs = numbers[classes.sizes[numbers].argsort(kind="stable")], []
    while len(numbers):
        sizes = classes.sizes[numbers[:_STACK_VARIABLES]]
        count = max(1, (sizes * np.arange(1, len(sizes) + 1)).searchsorted(_STACK_VARIABLES))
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


def cohorts(classes: Tasks, gram: Gram, memory: float) -> list[Cohort]:
    """Each is two groups of small classes, and every pair of small classes is in one."""
    if not isinstance(classes, Classes) or len(classes.members) < _FEW_CLASSES:
        return []
    members, (first, second) = classes.members, classes.pairs.T
    most = most_rows(gram, memory)
    if gram.cost <= VERY_DEAR:
        most = min(most, max(8 * members.counts.max(), _COHORT_ROWS[0]), _COHORT_ROWS[1])
    counts = members.counts * (members.counts <= min(_SMALL_CLASS, most / 2))
    numbers = np.flatnonzero(counts[first] * counts[second])
    if np.count_nonzero(counts) < _FEW_CLASSES:
        return []
    if counts.sum() <= most:
        return [Cohort(members[counts > 0].joined, stacks(classes, numbers))]
    groups = grouped(counts, most / 2)
    low, high, count = groups[first[numbers]], groups[second[numbers]], groups.max() + 1
    # The pairs within a group go with those between it and a neighbour.
    high = np.maximum(high, 1)
    keys = np.minimum(low, high - 1) * count + high
    by_key = Ragged(numbers[keys.argsort(kind="stable")], starts_of(np.bincount(keys)))
    return [
        Cohort(
            members[(groups == a) | (groups == b)].joined, stacks(classes, by_key[a * count + b])
        )
        for a, b in itertools.combinations(range(count), 2)
    ]
