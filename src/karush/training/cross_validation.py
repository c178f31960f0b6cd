"""Solve a grid of (gamma, C) on several folds, sharing all the work that can be shared.

A path is one gamma on one fold, along rising values of C, each solution starting the next. Threads
share out its chains: one for each task, or cohort of small tasks. The chains of a gamma and task
share a stored kernel block. A chain never sees its fold's validation rows, nor a solution that did.
"""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.dual.search import Start
from karush.dual.solution import Estimate
from karush.dual.solve import estimate
from karush.dual.stack import estimate_stack
from karush.gram import Gram, screening
from karush.gram.stored import DEAR, EXACT_ROWS, SMALL, StoredGram, stored
from karush.limits import Limits
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.training.cohorts import Cohort, cohorts
from karush.training.fitting import THREAD_WORK
from karush.training.formulations import Formulation
from karush.training.machines import Machines
from karush.training.pairs import Tasks
from karush.training.warm import Footing, along_path

#: In octaves of C, with those of gamma counted twice, how far a useful start can be.
_NEAR = 8
#: About the bytes that a solution takes for each of its functions, and for each coefficient.
_FUNCTION_BYTES, _COEFFICIENT_BYTES = 150, 16
#: The most decision values that are computed at once, unless one panel of rows has more.
_MOST_DECISIONS, _PANEL_ROWS = 2**21, 64
#: With more functions than this for each support vector, their sums overflow the CPU's cache, and
#: it is quicker to store the kernel values and finish one sum at a time.
_CROWDED = 16


class Fold(NamedTuple):
    tasks: Tasks
    #: The formulation at a value of C.
    formulation: Callable[[float], Formulation]


@dataclass(frozen=True)
class Path:
    """Values of C to solve, in rising order, at one gamma on one fold."""

    gamma: Hashable
    Cs: Sequence[float]
    fold: int
    #: For the first C.
    start: Footing | None


class Solved(NamedTuple):
    """A fold's machines at one (gamma, C), and whether all of them reached the tolerance."""

    machines: Machines
    converged: bool


class _Chain(NamedTuple):
    path: Path
    gram: Gram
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


class WarmStarts:
    """The latest solutions of each fold, as many as fit in `memory` bytes."""

    def __init__(self, memory: float) -> None:
        self._room = memory
        #: By (gamma, C, fold), the oldest first.
        self._kept: dict[tuple[Hashable, float, int], Footing] = {}

    def add(self, path: Path, footings: Sequence[Footing]) -> None:
        for C, footing in zip(path.Cs, footings, strict=True):
            self._kept[path.gamma, C, path.fold] = footing
            self._room -= _size(footing)
        while self._room < 0 and self._kept:
            self._room += _size(self._kept.pop(next(iter(self._kept))))

    def nearest(self, gamma: Hashable, C: float, fold: int) -> Footing | None:
        """A start from this fold's solution in the nearest cell, if that is near."""

        def distance(key: tuple[Any, float, int]) -> float:
            gammas: Any = key[0], gamma
            if gammas[0] != gammas[1] and not all(isinstance(g, float) and g > 0 for g in gammas):
                return math.inf
            across = math.log2(gammas[0] / gammas[1]) if gammas[0] != gammas[1] else 0.0
            return 2 * abs(across) + abs(math.log2(key[1] / C))

        key = min((key for key in self._kept if key[2] == fold), key=distance, default=None)
        if key is None or distance(key) > _NEAR:
            return None
        return self._kept[key]._replace(growth=C / key[1])


def _size(footing: Footing) -> int:
    return _COEFFICIENT_BYTES * (len(footing.support) + len(footing.support.joined))


class GridSolver:
    """Solves paths. A path's solutions do not depend on which others are solved with it."""

    def __init__(self, folds: Sequence[Fold], limits: Limits, max_time: float) -> None:
        """`max_time` is for each solution."""
        self._folds, self._limits, self._max_time = folds, limits, max_time
        self._sizes = np.array([fold.tasks.sizes for fold in folds])
        largest = (_FUNCTION_BYTES + _COEFFICIENT_BYTES * self._sizes).sum(axis=1).max()
        #: How many solutions fit in the memory, even if every row is a support vector.
        self.most_solutions = int(np.clip(limits.memory / largest, 1, 2**31))

    def solve(
        self,
        paths: Sequence[Path],
        grams: Mapping[Hashable, Sequence[Gram]],
        advance: Callable[[float], None],
    ) -> list[list[Solved]]:
        """Each path's solutions, given each gamma's matrix for each fold.

        `advance` is told each share of the work that is done.
        """
        by_gamma = itertools.groupby(paths, lambda path: path.gamma)
        chains, count = self._schedule([list(self._chains(list(p), grams[g])) for g, p in by_gamma])
        waiting = dict(enumerate(chains))
        keys = [id(chain.path) for chain in chains]
        del chains  # so that a shared block is freed with its last chain

        def run(number: int) -> list[list[_Link]]:
            walks = self._run(waiting.pop(number))
            advance(1 / len(keys))
            return walks

        found: dict[int, list[list[_Link]]] = {id(path): [] for path in paths}
        for key, walks in zip(
            keys, threads.side_by_side(run, range(len(keys)), count), strict=True
        ):
            found[key] += walks
        return [self._joined(path, found.pop(id(path))) for path in paths]

    def _joined(self, path: Path, walks: list[list[_Link]]) -> list[Solved]:
        walkovers = self._folds[path.fold].tasks.walkovers()
        return [
            Solved(
                Machines.in_order(walkovers + [link[:2] for link in links]),
                all(link.converged for link in links),
            )
            for links in zip(*walks, strict=True)
        ]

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
            return -1 if isinstance(chain.work, Cohort) else chain.work // wave, chain.path.fold

        work = max(chain.n_rows**2 * chain.gram.cost for chain in chains)
        ordered = [chain for column in columns for chain in sorted(column, key=turn)]
        return ordered, count if work > THREAD_WORK else 1

    def _chains(self, paths: list[Path], grams: Sequence[Gram]) -> Iterator[_Chain]:
        """Those of some paths that have the same gamma."""
        gram, memory = grams[0], self._limits.memory / 2
        sizes = self._sizes[[path.fold for path in paths]]
        for path, unstacked in zip(paths, sizes, strict=True):
            for cohort in cohorts(self._folds[path.fold].tasks, gram, memory):
                unstacked[np.concatenate(cohort.stacks)] = 0
                n_rows = len(cohort.rows)
                yield _Chain(path, grams[path.fold], cohort, n_rows, None, 8 * n_rows**2)
        sharing = all(other is gram for other in grams) and gram.cost >= DEAR
        for number in np.flatnonzero(sizes.any(axis=0)).tolist():
            shared, n_bytes = self._shared_block(gram, number) if sharing else (None, 0)
            for path, n_rows in zip(paths, sizes[:, number].tolist(), strict=True):
                if n_rows:
                    yield _Chain(path, grams[path.fold], number, n_rows, shared, n_bytes)

    def _shared_block(self, gram: Gram, number: int) -> tuple[threads.Once[Gram] | None, int]:
        """A task's block over the rows of all the folds, if that is worthwhile, and its bytes."""
        sizes, memory = self._sizes[:, number], self._limits.memory / 2
        if sizes.max() <= EXACT_ROWS:
            return None, 0
        alike = (self._folds[fold].tasks.task(number) for fold in np.flatnonzero(sizes).tolist())
        (rows,) = np.bincount(np.concatenate([task.rows for task in alike])).nonzero()
        if (n_bytes := 4 * len(rows) ** 2) > memory:
            return None, 0
        return threads.Once(partial(stored, gram, rows, memory)), n_bytes

    def _run(self, chain: _Chain) -> list[list[_Link]]:
        """The links along C, for the chain's task or for each of its stacks."""
        gram = chain.gram
        if isinstance(chain.work, Cohort):
            solve = partial(estimate_stack, gram=StoredGram(gram, chain.work.rows))
            return [self._walk(chain, numbers, solve) for numbers in chain.work.stacks]
        rough = chain.shared.get() if chain.shared else gram
        if chain.n_rows <= SMALL:
            rows = self._folds[chain.path.fold].tasks.task(chain.work).rows
            rough = stored(rough, rows, self._limits.memory)
        return [self._walk(chain, chain.work, partial(estimate, gram=gram, rough=rough.rough))]

    def _walk(self, chain: _Chain, numbers: Any, solve: Callable[..., Estimate]) -> list[_Link]:
        fold, links = self._folds[chain.path.fold], []
        task = fold.tasks.task(numbers)
        last: tuple[Estimate, float] | None = None
        for C in chain.path.Cs:
            formulation = fold.formulation(C)
            problem = formulation.problem(task)
            if last:
                start = along_path(last[0], problem, C / last[1])
            else:
                start = chain.path.start.start(problem, numbers) if chain.path.start else Start()
            limits = replace(self._limits, deadline=time.monotonic() + self._max_time)
            found = solve(problem, limits=limits, start=start)
            last, bias = (found, C), found.bias + formulation.offset(task)
            machines = Machines.of(task.rows, problem.coefficients(found.beta), bias)
            links.append(_Link(numbers, machines, bool(np.all(found.converged))))
        return links


def held_out_predictions(
    gram: Gram,
    rows: Indices,
    models: Sequence[Machines],
    tol: float,
    predict: Callable[[Floats], Floats],
) -> Floats:
    """By model and row, `predict` of decision values that are right to within `tol`.

    Models share their kernel values, as many at a time as memory allows.
    """
    step = max(1, _MOST_DECISIONS // (_PANEL_ROWS * len(models[0])))
    groups = (models[first : first + step] for first in range(0, len(models), step))
    return np.vstack([_predict_together(gram, rows, group, tol, predict) for group in groups])


def _predict_together(
    gram: Gram,
    rows: Indices,
    models: Sequence[Machines],
    tol: float,
    predict: Callable[[Floats], Floats],
) -> Floats:
    machines = Machines.chain(models)
    support, coefficients = machines.matrix()
    size = screening.size(coefficients).max() * gram.magnitudes[support].max(initial=0.0)
    if len(support) and gram.rough.rounding[rows].mean() * size < 3 * tol:
        gram = gram.rough

    def batch(some: Indices) -> list[Floats]:
        if len(machines) > _CROWDED * len(support) > 0:
            kernel_values = gram.accumulate(some, support, sp.eye_array(len(support), format="csr"))
            decisions = coefficients @ kernel_values
        else:
            decisions = gram.accumulate(some, support, coefficients)
        decisions += machines.intercepts[:, None]
        return [predict(own) for own in np.split(decisions, len(models))]

    step = _PANEL_ROWS * max(1, _MOST_DECISIONS // (_PANEL_ROWS * len(machines)))
    return np.hstack([batch(rows[first : first + step]) for first in range(0, len(rows), step)])
