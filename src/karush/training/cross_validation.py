"""Solve a grid of (gamma, C) on several folds, sharing all the work that can be shared.

A *C path* is one gamma on one fold, along rising values of C, each solution starting the next. It
has a *job* for each task, or for each class block of small tasks, and threads share out the jobs.
Those of one gamma and task share a stored kernel block. A job never sees its fold's validation
rows, nor a solution that did.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.costs import (
    COEFFICIENT_BYTES,
    CROWDED_FUNCTIONS,
    DEAR,
    FLOAT64_BLOCK_ROWS,
    FUNCTION_BYTES,
    NEAR_OCTAVES,
    PREDICTED_VALUES,
)
from karush.dual.solution import Start
from karush.gram import Gram, Precision, screening
from karush.gram.stored import StoredGram, stored
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.training.batches import ClassBlock, class_blocks
from karush.training.folds import solve_fold
from karush.training.formulations import Formulation
from karush.training.functions import DecisionFunctions
from karush.training.tasks import Tasks
from karush.training.warm import WarmStart

#: Validation rows are predicted in whole panels of this many.
_PANEL_ROWS = 64

#: A number, "scale" or "auto", or None for a kernel that has no gamma.
Gamma: TypeAlias = float | str | None


class Fold(NamedTuple):
    tasks: Tasks
    #: The formulation at a value of C.
    formulation: Callable[[float], Formulation]


@dataclass(frozen=True)
class CPath:
    """Values of C to solve, in rising order, at one gamma on one fold."""

    gamma: Gamma
    Cs: Sequence[float]
    fold: int
    #: For the first C.
    start: WarmStart | None


class Solved(NamedTuple):
    """A fold's functions at one (gamma, C), and whether all of them reached the tolerance."""

    functions: DecisionFunctions
    converged: bool


class _Job(NamedTuple):
    path: CPath
    gram: Gram
    #: A task's number, or a block.
    work: int | ClassBlock
    n_rows: int
    shared: threads.Once[Gram] | None = None
    #: The size of the block that it shares, or that its block has.
    n_bytes: int = 0


class _Step(NamedTuple):
    """What a job has found at one C, for a batch of its tasks."""

    numbers: Indices
    functions: DecisionFunctions
    converged: bool


class RecentSolutions:
    """The latest solutions of each fold, as many as fit in `memory` bytes."""

    def __init__(self, memory: float) -> None:
        self._room = memory
        #: By (gamma, C, fold), the oldest first.
        self._kept: dict[tuple[Gamma, float, int], WarmStart] = {}

    def add(self, path: CPath, starts: Sequence[WarmStart]) -> None:
        for C, start in zip(path.Cs, starts, strict=True):
            self._kept[path.gamma, C, path.fold] = start
            self._room -= _size(start)
        while self._room < 0 and self._kept:
            self._room += _size(self._kept.pop(next(iter(self._kept))))

    def nearest(self, gamma: Gamma, C: float, fold: int) -> WarmStart | None:
        """A start from this fold's solution in the nearest cell, if that is near."""

        def distance(key: tuple[Gamma, float, int]) -> float:
            other, across = key[0], 0.0
            if other != gamma:
                if not (
                    isinstance(other, float) and isinstance(gamma, float) and other * gamma > 0
                ):
                    return math.inf
                across = math.log2(other / gamma)
            return 2 * abs(across) + abs(math.log2(key[1] / C))

        key = min((key for key in self._kept if key[2] == fold), key=distance, default=None)
        if key is None or distance(key) > NEAR_OCTAVES:
            return None
        return self._kept[key]._replace(growth=C / key[1])


def _size(start: WarmStart) -> int:
    return COEFFICIENT_BYTES * (len(start.support) + len(start.support.joined))


class GridSolver:
    """Solves paths. A path's solutions do not depend on which others are solved with it."""

    def __init__(self, folds: Sequence[Fold], limits: Limits) -> None:
        """The limits are for each solution."""
        self._folds, self._limits = folds, limits
        self._sizes = np.array([fold.tasks.sizes for fold in folds])
        largest = (FUNCTION_BYTES + COEFFICIENT_BYTES * self._sizes).sum(axis=1).max()
        #: How many solutions fit in the memory, even if every row is a support vector.
        self.most_solutions = int(np.clip(limits.memory / largest, 1, 2**31))

    def solve(
        self,
        paths: Sequence[CPath],
        grams: Mapping[Gamma, Sequence[Gram]],
        advance: Callable[[float], None],
    ) -> list[list[Solved]]:
        """Each path's solutions, given each gamma's matrix for each fold.

        `advance` is told each share of the work that is done.
        """
        by_gamma = itertools.groupby(paths, lambda path: path.gamma)
        jobs, count = self._schedule([list(self._jobs(list(p), grams[g])) for g, p in by_gamma])
        waiting = dict(enumerate(jobs))
        keys = [id(job.path) for job in jobs]
        cycles = [job.n_rows**2 * job.gram.cost for job in jobs]
        del jobs  # so that a shared block is freed with its last job

        def run(number: int) -> list[list[_Step]]:
            courses = self._run(waiting.pop(number))
            advance(1 / len(keys))
            return courses

        found: dict[int, list[list[_Step]]] = {id(path): [] for path in paths}
        for key, courses in zip(
            keys,
            threads.scheduled(run, range(len(keys)), cycles, count, in_order=True),
            strict=True,
        ):
            found[key] += courses
        return [self._joined(path, found.pop(id(path))) for path in paths]

    def _joined(self, path: CPath, courses: list[list[_Step]]) -> list[Solved]:
        tasks = self._folds[path.fold].tasks
        return [
            Solved(
                DecisionFunctions.in_order(tasks, [step[:2] for step in steps]),
                all(step.converged for step in steps),
            )
            for steps in zip(*courses, strict=True)
        ]

    def _schedule(self, columns: list[list[_Job]]) -> tuple[list[_Job], int]:
        """The jobs in order, and how many may run at once.

        Threads begin on different tasks, so that none waits for another's block, as far as memory
        allows: the blocks of two such sets of tasks may be alive together.
        """
        jobs = [job for column in columns for job in column]
        abreast = count = threads.available()
        if largest := max(job.n_bytes for job in jobs):
            abreast = max(1, min(abreast, int(self._limits.memory / (2 * largest))))
            batched = any(isinstance(job.work, ClassBlock) for job in jobs)
            count = min(count, abreast * (2 if batched else len(self._folds)))

        def turn(job: _Job) -> tuple[int, int]:
            return -1 if isinstance(job.work, ClassBlock) else job.work // abreast, job.path.fold

        ordered = [job for column in columns for job in sorted(column, key=turn)]
        return ordered, count

    def _jobs(self, paths: list[CPath], grams: Sequence[Gram]) -> Iterator[_Job]:
        """Those of some paths that have the same gamma."""
        gram, memory = grams[0], self._limits.memory / 2
        sizes = self._sizes[[path.fold for path in paths]]
        for path, alone in zip(paths, sizes, strict=True):
            for block in class_blocks(self._folds[path.fold].tasks, gram, memory):
                alone[np.concatenate(block.batches)] = 0
                n_rows = len(block.rows)
                yield _Job(path, grams[path.fold], block, n_rows, None, 8 * n_rows**2)
        sharing = all(other is gram for other in grams) and gram.cost >= DEAR
        for number in np.flatnonzero(sizes.any(axis=0)).tolist():
            shared, n_bytes = self._shared_block(gram, number) if sharing else (None, 0)
            for path, n_rows in zip(paths, sizes[:, number].tolist(), strict=True):
                if n_rows:
                    yield _Job(path, grams[path.fold], number, n_rows, shared, n_bytes)

    def _shared_block(self, gram: Gram, number: int) -> tuple[threads.Once[Gram] | None, int]:
        """A task's block over the rows of all the folds, if that is worthwhile, and its bytes."""
        sizes, memory = self._sizes[:, number], self._limits.memory / 2
        if sizes.max() <= FLOAT64_BLOCK_ROWS:
            return None, 0
        alike = (
            self._folds[fold].tasks.task(np.array([number]))
            for fold in np.flatnonzero(sizes).tolist()
        )
        (rows,) = np.bincount(np.concatenate([task.rows[0] for task in alike])).nonzero()
        if (n_bytes := 4 * len(rows) ** 2) > memory:
            return None, 0
        return threads.Once(partial(stored, gram, rows, memory)), n_bytes

    def _run(self, job: _Job) -> list[list[_Step]]:
        """The steps along C, for the job's task or for each of its batches."""
        if isinstance(job.work, ClassBlock):
            block = StoredGram(job.gram, job.work.rows)
            return [self._along_path(job, numbers, block) for numbers in job.work.batches]
        shared = job.shared.get() if job.shared else job.gram
        return [self._along_path(job, np.array([job.work]), shared)]

    def _along_path(self, job: _Job, numbers: Indices, block: Gram) -> list[_Step]:
        fold, earlier = self._folds[job.path.fold], job.path.start
        task, formulations = fold.tasks.task(numbers), {C: fold.formulation(C) for C in job.path.Cs}
        offset, steps = formulations[job.path.Cs[0]].offset(task), []

        def first(problem: DualProblem) -> Start:
            return earlier.start(problem, numbers) if earlier else Start()

        for problem, found in solve_fold(
            task, formulations, first, job.gram, block, self._limits.from_now
        ):
            functions = DecisionFunctions.of(
                task.rows, problem.coefficients(found.beta), found.bias + offset
            )
            steps.append(_Step(numbers, functions, bool(found.converged.all())))
        return steps


def held_out_predictions(
    gram: Gram,
    rows: Indices,
    models: Sequence[DecisionFunctions],
    tol: float,
    predict: Callable[[Floats], Floats],
) -> Floats:
    """By model and row, `predict` of decision values that are right to within `tol`.

    Models share their kernel values, as many at a time as memory allows.
    """
    step = max(1, PREDICTED_VALUES // (_PANEL_ROWS * len(models[0])))
    groups = (models[first : first + step] for first in range(0, len(models), step))
    return np.vstack([_predict_together(gram, rows, group, tol, predict) for group in groups])


def _predict_together(
    gram: Gram,
    rows: Indices,
    models: Sequence[DecisionFunctions],
    tol: float,
    predict: Callable[[Floats], Floats],
) -> Floats:
    functions = DecisionFunctions.chain(models)
    support, coefficients = functions.matrix()
    size = screening.size(coefficients).max() * gram.magnitudes[support].max(initial=0.0)
    fast = gram.at(Precision.FLOAT32)
    if len(support) and fast.rounding[rows].mean() * size < 3 * tol:
        gram = fast

    def batch(some: Indices) -> list[Floats]:
        if len(functions) > CROWDED_FUNCTIONS * len(support) > 0:
            kernel_values = gram.accumulate(some, support, sp.eye_array(len(support), format="csr"))
            decisions = coefficients @ kernel_values
        else:
            decisions = gram.accumulate(some, support, coefficients)
        decisions += functions.intercepts[:, None]
        return [predict(own) for own in np.split(decisions, len(models))]

    step = _PANEL_ROWS * max(1, PREDICTED_VALUES // (_PANEL_ROWS * len(functions)))
    return np.hstack([batch(rows[first : first + step]) for first in range(0, len(rows), step)])
