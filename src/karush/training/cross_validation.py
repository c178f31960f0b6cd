"""Solve a grid of (gamma, C) on several folds, sharing all the work that can be shared.

The unit of work is a chain: one gamma, one class pair and one fold, along C, each solution
starting the next. The chains of a gamma and pair share a stored kernel block. A chain never sees
its fold's validation rows, nor a solution that did.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from karush.gram import Gram, screening
from karush.gram.stored import DEAR, EXACT_ROWS, SMALL, stored
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.solvers.limits import Limits
from karush.solvers.search import Start
from karush.solvers.solve import Estimate, estimate
from karush.training.formulations import Formulation, Task
from karush.training.machine import Machine
from karush.training.model import stack
from karush.training.pairs import THREAD_WORK
from karush.training.warm import Footing, along_path

#: In octaves of C, with those of gamma counted twice, how far a useful start can be.
_NEAR = 8


class Fold(NamedTuple):
    #: For each decision function, its task, or its machine if there is nothing to solve.
    tasks: Sequence[Task | Machine]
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
    function: int
    task: Task
    shared: threads.Once[Gram] | None
    shared_bytes: int


class _Link(NamedTuple):
    """One solution of a chain."""

    machine: Machine
    converged: bool = True


class GridSolver:
    """Solves columns of the grid. Later ones start from the nearest that it has solved."""

    def __init__(self, folds: Sequence[Fold], limits: Limits, max_time: float) -> None:
        """`max_time` is for each solution."""
        self._folds, self._limits, self._max_time = folds, limits, max_time
        self._solved: dict[tuple[Any, float], list[list[_Link]]] = {}

    @property
    def failures(self) -> int:
        """How many (gamma, C, fold) have a function that did not reach the tolerance."""
        folds = (links for cell in self._solved.values() for links in cell)
        return sum(not all(link.converged for link in links) for links in folds)

    def machines(self, gamma: Any, C: float, fold: int) -> list[Machine]:
        return [link.machine for link in self._solved[gamma, C][fold]]

    def solve(self, columns: Sequence[Column], advance: Callable[[float], None]) -> None:
        """Solve every cell on every fold, telling `advance` each share of the work that is done."""
        chains = {_key(chain): chain for column in columns for chain in self._chains(column)}
        share = 1 / len(chains)

        def run(key: tuple[Any, int, int]) -> list[_Link]:
            links = self._walk(chains.pop(key))  # popped, so that its shared block can be freed
            advance(share)
            return links

        keys, count = self._schedule(list(chains.values()), columns)
        walked = dict(zip(keys, threads.side_by_side(run, keys, count), strict=True))
        for column in columns:
            for place, C in enumerate(column.Cs):
                self._solved[column.gamma, C] = [
                    [
                        _Link(task)
                        if isinstance(task, Machine)
                        else walked[column.gamma, f, k][place]
                        for k, task in enumerate(fold.tasks)
                    ]
                    for f, fold in enumerate(self._folds)
                ]

    def _schedule(self, chains: list[_Chain], columns: Sequence[Column]) -> tuple[list[Any], int]:
        """The order of the chains' keys, and how many may run at once.

        Threads begin on different class pairs, so that none waits for another's block, as far as
        memory allows: the blocks of two such waves may be alive together.
        """
        wave = count = threads.available()
        if largest := max(chain.shared_bytes for chain in chains):
            wave = max(1, min(wave, int(self._limits.memory / (2 * largest))))
            count = min(count, wave * len(self._folds))
        work = max(len(chain.task.rows) ** 2 * chain.column.grams[0].cost for chain in chains)
        places = {column.gamma: place for place, column in enumerate(columns)}
        keys = sorted(map(_key, chains), key=lambda key: (places[key[0]], key[2] // wave, key[1]))
        return keys, count if work > THREAD_WORK else 1

    def _chains(self, column: Column) -> Iterator[_Chain]:
        gram = column.grams[0]
        sharing = all(other is gram for other in column.grams) and gram.cost >= DEAR
        for function, alike in enumerate(zip(*(fold.tasks for fold in self._folds), strict=True)):
            tasks = {fold: task for fold, task in enumerate(alike) if isinstance(task, Task)}
            shared, size = None, 0
            if sharing and any(len(task.rows) > EXACT_ROWS for task in tasks.values()):
                (rows,) = np.bincount(np.concatenate([t.rows for t in tasks.values()])).nonzero()
                if 4 * len(rows) ** 2 <= (memory := self._limits.memory / 2):
                    shared, size = (
                        threads.Once(partial(stored, gram, rows, memory)),
                        4 * len(rows) ** 2,
                    )
            for fold, task in tasks.items():
                yield _Chain(column, fold, function, task, shared, size)

    def _walk(self, chain: _Chain) -> list[_Link]:
        gram, task = chain.column.grams[chain.fold], chain.task
        rough = chain.shared.get() if chain.shared else gram
        rough = (
            stored(rough, task.rows, self._limits.memory)
            if len(task.rows) <= SMALL
            else rough.rough
        )
        links: list[_Link] = []
        last: tuple[Estimate, float] | None = None
        for C in chain.column.Cs:
            formulation = self._folds[chain.fold].formulation(C)
            problem = formulation.problem(task)
            if last:
                start = along_path(last[0], problem, C / last[1])
            else:
                start = self._nearest(chain, C, problem)
            limits = replace(self._limits, deadline=time.monotonic() + self._max_time)
            found = estimate(problem, gram, limits, start, rough)
            last, coefficients = (found, C), problem.coefficients(found.beta)
            support, bias = coefficients.nonzero()[0], found.bias + formulation.offset(task)
            links.append(
                _Link(Machine(task.rows[support], coefficients[support], bias), found.converged)
            )
        return links

    def _nearest(self, chain: _Chain, C: float, problem: DualProblem) -> Start:
        """A start from this fold's solution in the nearest cell, if that is near."""

        def distance(cell: tuple[Any, float]) -> float:
            gammas = cell[0], chain.column.gamma
            if gammas[0] != gammas[1] and not all(isinstance(g, float) and g > 0 for g in gammas):
                return math.inf
            across = math.log2(gammas[0] / gammas[1]) if gammas[0] != gammas[1] else 0.0
            return 2 * abs(across) + abs(math.log2(cell[1] / C))

        cell = min(self._solved, key=distance, default=None)
        if cell is None or distance(cell) > _NEAR:
            return Start()
        machine = self.machines(*cell, chain.fold)[chain.function]
        return Footing(machine.support, machine.coefficients, C / cell[1]).start(problem)


def _key(chain: _Chain) -> tuple[Any, int, int]:
    return chain.column.gamma, chain.fold, chain.function


def held_out_decisions(
    gram: Gram, rows: Indices, models: Sequence[Sequence[Machine]], tol: float
) -> Floats:
    """Decision values by model, function and row, to within `tol`.

    Each kernel value is computed once.
    """
    machines = [machine for model in models for machine in model]
    support, coefficients = stack(machines)
    size = max(screening.size(machine.coefficients) for machine in machines)
    if len(support) and gram.rough.rounding(rows, support).mean() * size < tol:
        gram = gram.rough
    intercepts = np.array([[machine.intercept] for machine in machines])
    decisions = gram.accumulate(rows, support, coefficients) + intercepts
    return decisions.reshape(len(models), -1, len(rows))
