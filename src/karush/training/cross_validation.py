"""Solve a grid of (gamma, C) on several folds, sharing all the work that can be shared.

The unit of work is a chain: one gamma, one fold, and one task or one cohort of small ones, along C,
each solution starting the next. The chains of a gamma and task share a stored kernel block. A
chain never sees its fold's validation rows, nor a solution that did.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from karush.gram import Gram, screening
from karush.gram.stored import DEAR, EXACT_ROWS, SMALL, StoredGram, stored
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.solvers.limits import Limits
from karush.solvers.search import Start
from karush.solvers.solution import Estimate
from karush.solvers.solve import estimate
from karush.solvers.stack import estimate_stack
from karush.training.cohorts import Cohort, cohorts
from karush.training.fitting import THREAD_WORK
from karush.training.formulations import Formulation
from karush.training.machines import Machines
from karush.training.pairs import Tasks
from karush.training.warm import Footing, along_path

#: In octaves of C, with those of gamma counted twice, how far a useful start can be.
_NEAR = 8


class Fold(NamedTuple):
    tasks: Tasks
    #: The formulation at a value of C.
    formulation: Callable[[float], Formulation]


class Column(NamedTuple):
    """The values of C to solve at one gamma, with each fold's Gram matrix there."""

    gamma: Hashable
    Cs: Sequence[float]
    grams: Sequence[Gram]


class _Chain(NamedTuple):
    column: Column
    fold: int
    #: A task's number, or a cohort.
    work: int | Cohort
    n_rows: int
    shared: threads.Once[Gram] | None = None
    #: The size of the block that it shares, or that its cohort has.
    n_bytes: int = 0


class _Link(NamedTuple):
    """One solution of a chain, or a stack of them."""

    numbers: Any
    machines: Machines
    converged: bool = True


class GridSolver:
    """Solves columns of the grid. Later ones start from the nearest that it has solved."""

    def __init__(self, folds: Sequence[Fold], limits: Limits, max_time: float) -> None:
        """`max_time` is for each solution."""
        self._folds, self._limits, self._max_time = folds, limits, max_time
        #: For each (gamma, C), each fold's machines.
        self.solved: dict[tuple[Any, float], list[Machines]] = {}
        #: How many (gamma, C, fold) have a function that did not reach the tolerance.
        self.failures = 0

    def solve(self, columns: Sequence[Column], advance: Callable[[float], None]) -> None:
        """Solve every cell on every fold, telling `advance` each share of the work that is done."""
        chains, count = self._schedule([list(self._chains(column)) for column in columns])
        waiting = dict(enumerate(chains))
        found: dict[Any, list[list[_Link]]] = defaultdict(list)
        keys = [(chain.column.gamma, chain.fold) for chain in chains]
        del chains  # so that a shared block is freed with its last chain

        def run(number: int) -> list[list[_Link]]:
            walks = self._run(waiting.pop(number))
            advance(1 / len(keys))
            return walks

        for key, walks in zip(
            keys, threads.side_by_side(run, range(len(keys)), count), strict=True
        ):
            found[key] += walks
        for column in columns:
            for place, C in enumerate(column.Cs):
                self.solved[column.gamma, C] = [
                    self._joined(fold, [walk[place] for walk in found[column.gamma, number]])
                    for number, fold in enumerate(self._folds)
                ]

    def _joined(self, fold: Fold, links: list[_Link]) -> Machines:
        self.failures += not all(link.converged for link in links)
        return Machines.in_order(fold.tasks.walkovers() + [link[:2] for link in links])

    def _schedule(self, columns: list[list[_Chain]]) -> tuple[list[_Chain], int]:
        """The chains in order, and how many may run at once.

        Threads begin on different tasks, so that none waits for another's block, as far as memory
        allows: the blocks of two such waves may be alive together.
        """
        chains = [chain for column in columns for chain in column]
        wave = count = threads.available()
        if largest := max(chain.n_bytes for chain in chains):
            wave = max(1, min(wave, int(self._limits.memory / (2 * largest))))
            stacked = any(isinstance(chain.work, Cohort) for chain in chains)
            count = min(count, wave * (2 if stacked else len(self._folds)))

        def turn(chain: _Chain) -> tuple[int, int]:
            return -1 if isinstance(chain.work, Cohort) else chain.work // wave, chain.fold

        work = max(chain.n_rows**2 * chain.column.grams[0].cost for chain in chains)
        ordered = [chain for column in columns for chain in sorted(column, key=turn)]
        return ordered, count if work > THREAD_WORK else 1

    def _chains(self, column: Column) -> Iterator[_Chain]:
        gram, memory = column.grams[0], self._limits.memory / 2
        sizes = np.array([fold.tasks.sizes for fold in self._folds])
        for fold, (tasks, _) in enumerate(self._folds):
            for cohort in cohorts(tasks, gram, memory):
                sizes[fold, np.concatenate(cohort.stacks)] = 0
                yield _Chain(
                    column, fold, cohort, len(cohort.rows), None, 8 * len(cohort.rows) ** 2
                )
        sharing = all(other is gram for other in column.grams) and gram.cost >= DEAR
        for number in np.flatnonzero(sizes.any(axis=0)).tolist():
            folds, shared, n_bytes = np.flatnonzero(sizes[:, number]).tolist(), None, 0
            if sharing and sizes[:, number].max() > EXACT_ROWS:
                alike = (self._folds[fold].tasks.task(number) for fold in folds)
                (rows,) = np.bincount(np.concatenate([task.rows for task in alike])).nonzero()
                if 4 * len(rows) ** 2 <= memory:
                    shared = threads.Once(partial(stored, gram, rows, memory))
                    n_bytes = 4 * len(rows) ** 2
            for fold in folds:
                yield _Chain(column, fold, number, int(sizes[fold, number]), shared, n_bytes)

    def _run(self, chain: _Chain) -> list[list[_Link]]:
        """The links along C, for the chain's task or for each of its stacks."""
        gram = chain.column.grams[chain.fold]
        if isinstance(chain.work, Cohort):
            solve = partial(estimate_stack, gram=StoredGram(gram, chain.work.rows))
            return [self._walk(chain, numbers, solve) for numbers in chain.work.stacks]
        rough = chain.shared.get() if chain.shared else gram
        if chain.n_rows <= SMALL:
            rows = self._folds[chain.fold].tasks.task(chain.work).rows
            rough = stored(rough, rows, self._limits.memory)
        return [self._walk(chain, chain.work, partial(estimate, gram=gram, rough=rough.rough))]

    def _walk(self, chain: _Chain, numbers: Any, solve: Callable[..., Estimate]) -> list[_Link]:
        fold, links = self._folds[chain.fold], []
        task = fold.tasks.task(numbers)
        last: tuple[Estimate, float] | None = None
        for C in chain.column.Cs:
            formulation = fold.formulation(C)
            problem = formulation.problem(task)
            if last:
                start = along_path(last[0], problem, C / last[1])
            else:
                start = self._nearest(chain, C, problem, numbers)
            limits = replace(self._limits, deadline=time.monotonic() + self._max_time)
            found = solve(problem, limits=limits, start=start)
            last, bias = (found, C), found.bias + formulation.offset(task)
            machines = Machines.of(task.rows, problem.coefficients(found.beta), bias)
            links.append(_Link(numbers, machines, bool(np.all(found.converged))))
        return links

    def _nearest(self, chain: _Chain, C: float, problem: DualProblem, numbers: Any) -> Start:
        """A start from this fold's solution in the nearest cell, if that is near."""

        def distance(cell: tuple[Any, float]) -> float:
            gammas = cell[0], chain.column.gamma
            if gammas[0] != gammas[1] and not all(isinstance(g, float) and g > 0 for g in gammas):
                return math.inf
            across = math.log2(gammas[0] / gammas[1]) if gammas[0] != gammas[1] else 0.0
            return 2 * abs(across) + abs(math.log2(cell[1] / C))

        cell = min(self.solved, key=distance, default=None)
        if cell is None or distance(cell) > _NEAR:
            return Start()
        machines = self.solved[cell][chain.fold]
        return Footing(machines.support, machines.beta, C / cell[1]).start(problem, numbers)


def held_out_decisions(gram: Gram, rows: Indices, models: Sequence[Machines], tol: float) -> Floats:
    """Decision values by model, function and row, to within `tol`.

    Each kernel value is computed once.
    """
    machines = Machines.chain(models)
    support, coefficients = machines.matrix()
    size = screening.size(coefficients).max() * gram.magnitudes[support].max(initial=0.0)
    if len(support) and gram.rough.rounding[rows].mean() * size < 3 * tol:
        gram = gram.rough
    decisions = gram.accumulate(rows, support, coefficients) + machines.intercepts[:, None]
    return decisions.reshape(len(models), -1, len(rows))
