"""One-against-one classification: a machine for each pair of classes."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.progress import Progress
from karush.training.calibration import Folds, calibrate
from karush.training.formulations import Task
from karush.training.machine import Machine, Trainer
from karush.training.warm import Footing

#: Cycles in a pair's kernel matrix, below which it is all Python and threads only contend.
THREAD_WORK = 2e5


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    """(positive class, negative class) for each machine, in scikit-learn's order and signs."""
    return [(1, 0)] if n_classes == 2 else list(itertools.combinations(range(n_classes), 2))


@dataclass(frozen=True)
class Classes:
    """The rows of each class that have any weight."""

    members: list[Indices]
    sample_weights: Floats
    class_weights: Floats

    @classmethod
    def of(cls, codes: Indices, sample_weights: Floats, class_weights: Floats) -> "Classes":
        rows = np.flatnonzero(sample_weights * class_weights[codes])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        edges = np.searchsorted(codes[rows], np.arange(len(class_weights) + 1)).tolist()
        members = [rows[start:stop] for start, stop in itertools.pairwise(edges)]
        return cls(members, sample_weights, class_weights)

    def walkover(self, positive: int, negative: int) -> Machine | None:
        """If either class is absent, the constant machine that votes for the other."""
        counts = len(self.members[positive]), len(self.members[negative])
        if all(counts):
            return None
        return Machine(np.empty(0, np.intp), np.empty(0), float(np.sign(counts[0] - counts[1])))

    def task(self, positive: int, negative: int) -> Task:
        rows = np.concatenate([self.members[positive], self.members[negative]])
        split, signs, weights = (
            len(self.members[positive]),
            np.ones(len(rows)),
            self.sample_weights[rows],
        )
        signs[split:] = -1.0
        weights[:split] *= self.class_weights[positive]
        weights[split:] *= self.class_weights[negative]
        return Task(rows, signs, weights)


def fit_pairs(
    trainer: Trainer,
    classes: Classes,
    folds: Folds | None,
    progress: Progress | None,
    footings: list[Footing] | None = None,
) -> list[Machine]:
    """A machine for each of `class_pairs`, calibrated if there are `folds`."""
    pairs, counts = class_pairs(len(classes.members)), [len(rows) for rows in classes.members]

    def fit(number: int) -> Machine:
        if walkover := classes.walkover(*pairs[number]):
            return walkover
        own, task = trainer.reporting(progress, number), classes.task(*pairs[number])
        start = footings[number].start(own.formulation.problem(task)) if footings else None
        solution = own.solve(task, start)
        machine = own.machine(task, solution)
        if folds is None:
            return machine
        return replace(machine, sigmoid=calibrate(own, task, solution, folds))

    work = [(counts[i] + counts[j]) ** 2 * trainer.gram.cost for i, j in pairs]
    # A pair that would keep one thread busy after the others had finished gets them all.
    large = sum(work) / (3 * threads.available())
    shared = [number for number in range(len(pairs)) if THREAD_WORK < work[number] <= large]
    shared.sort(key=lambda number: -work[number])
    machines = dict(zip(shared, threads.side_by_side(fit, shared), strict=True))
    return [machines.get(number) or fit(number) for number in range(len(pairs))]
