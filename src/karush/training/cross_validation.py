"""Solve a grid of (gamma, C) on several folds, sharing all the work that can be shared.

A *C path* is one gamma on one fold, along rising values of C, each solution starting the next. All
paths read one stored matrix, or else a series of blocks that each cover some classes. A task that
is too large for that goes to the whole solver. No solution ever sees its fold's validation rows,
nor starts from one that did.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from karush.costs import COEFFICIENT_BYTES, FUNCTION_BYTES, NEAR_OCTAVES, ONE_BLOCK_ROWS
from karush.dual.solution import Start
from karush.gram import Gram, Precision
from karush.gram.shared import SharedMatrix, Sharing
from karush.gram.stored import StoredGram, most_rows
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Indices, Mask
from karush.runtime.ragged import Ragged
from karush.training.batches import batches, block_keys, grouped
from karush.training.folds import solve_along_path
from karush.training.formulations import Penalised
from karush.training.functions import DecisionFunctions
from karush.training.held_out import Solved
from karush.training.tasks import Classes, Tasks
from karush.training.warm import WarmStart

#: A number, "scale" or "auto", or None for a kernel that has no gamma.
Gamma: TypeAlias = float | str | None
Result = TypeVar("Result")


class Fold(NamedTuple):
    tasks: Tasks
    #: The formulation at a value of C.
    formulation: Callable[[float], Penalised]


@dataclass(frozen=True, eq=False)
class CPath:
    """Values of C to solve, in rising order, at one gamma on one fold."""

    gamma: Gamma
    Cs: Sequence[float]
    fold: int
    #: For the first C.
    start: WarmStart | None


class _Block(NamedTuple):
    """The numbers of some tasks, and the rows whose matrix is stored for them, if any."""

    numbers: Indices
    rows: Indices | None


class _Part(NamedTuple):
    """What has been found for a batch of a path's tasks. The functions go by C and then by task."""

    numbers: Indices
    functions: DecisionFunctions
    #: By C: whether they all reached the tolerance, and whether a stored matrix is fine enough.
    converged: Mask
    resolved: Mask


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

    def __init__(self, folds: Sequence[Fold], members: Ragged, limits: Limits) -> None:
        """`members` has each class's rows, of any fold. The limits are for each solution."""
        self._folds = [Fold(tasks, functools.cache(at)) for tasks, at in folds]
        self._members, self._limits = members, limits
        sizes = np.array([fold.tasks.sizes for fold in folds])
        largest = (FUNCTION_BYTES + COEFFICIENT_BYTES * sizes).sum(axis=1).max()
        #: How many solutions fit in the memory, even if every row is a support vector.
        self.most_solutions = int(np.clip(limits.memory / largest, 1, 2**31))
        self._sizes = sizes.max(axis=0)
        #: The distances of all the rows, which last from one call of `solve` to the next.
        self._distances: StoredGram | None = None

    def solve(
        self,
        paths: Sequence[CPath],
        grams: Mapping[Gamma, Sequence[Gram]],
        finish: Callable[[CPath, Solved], Result],
        advance: Callable[[float], None],
    ) -> list[Result]:
        """`finish` of each path's solutions, given each gamma's matrix for each fold.

        It is called in threads. `advance` is told each share of the work that is done.
        """
        n_rows, memory = len(self._members.joined), self._limits.memory
        sharing = functools.cache(partial(Sharing, n_rows=n_rows, tol=self._limits.tol))
        alike: dict[float | None, dict[CPath, Sharing]] = {}
        for path in paths:
            own = sharing(grams[path.gamma][path.fold])
            alike.setdefault(own.key, {})[path] = own

        def solve_alike(key: float | None) -> dict[CPath, Result]:
            found = self._solve_alike(alike[key], plans[key], lambda s: advance(s / len(paths)))
            results = threads.side_by_side(lambda path: finish(path, found.pop(path)), list(found))
            return dict(zip(alike[key], results, strict=True))

        # The paths that share the distances have the memory to themselves.
        firsts = {key: next(iter(group.values())) for key, group in alike.items()}
        plans = {key: self._plan(own) for key, own in firsts.items()}
        results = solve_alike(None) if None in alike else {}
        if others := [key for key in alike if key is not None]:
            self._distances = None
            held = max(firsts[key].value_bytes * _most_values(plans[key]) for key in others)
            for more in threads.side_by_side(solve_alike, others, max(1, int(memory / held))):
                results |= more
        return [results[path] for path in paths]

    def _plan(self, sharing: Sharing) -> list[_Block]:
        """As few blocks as fit in the memory: all the rows, two groups of classes, or one pair."""
        members, tasks, (numbers,) = self._members, self._folds[0].tasks, self._sizes.nonzero()
        most = most_rows(sharing.gram, self._limits.memory * 8 / sharing.value_bytes)
        if sharing.gram.precision is Precision.THROUGH_W and self._sizes.max() > ONE_BLOCK_ROWS:
            most = 0  # sums through w are quicker
        if len(members.joined) <= most:
            return [_Block(numbers, members.joined)]
        if not isinstance(tasks, Classes):
            return [_Block(numbers, None)]

        def rows_of(some: Indices) -> Indices:
            return members[np.unique(tasks.pairs[some])].joined

        low, high = np.sort(grouped(members.counts, most / 2)[tasks.pairs[numbers]]).T
        keys = block_keys(low, high, len(members))
        order, blocks, large = keys.argsort(kind="stable"), [], []
        for some in np.split(numbers[order], 1 + np.diff(keys[order]).nonzero()[0]):
            for part in [some] if len(rows_of(some)) <= most else some[:, None]:
                if len(rows := rows_of(part)) <= most:
                    blocks.append(_Block(part, rows))
                else:
                    large.append(part)
        return [*blocks, _Block(np.concatenate(large), None)] if large else blocks

    def _solve_alike(
        self, paths: dict[CPath, Sharing], plan: list[_Block], advance: Callable[[float], None]
    ) -> dict[CPath, Solved]:
        """Paths that can read the same stored values."""
        parts: dict[CPath, list[_Part]] = {path: [] for path in paths}
        sharing, stored = next(iter(paths.values())), None
        for numbers, rows in plan:
            stored = None  # so that two are never held at once
            stored = None if rows is None else self._store(sharing, rows)
            jobs = [(path, batch) for path in paths for batch in self._batches(path, numbers, rows)]
            share = len(paths) * len(numbers) / np.count_nonzero(self._sizes) / max(1, len(jobs))
            run = partial(self._run, paths, stored, partial(advance, share))
            for (path, _), part in zip(jobs, threads.side_by_side(run, jobs), strict=True):
                parts[path].append(part)
            del run
        whole = stored if stored and len(stored.rows) == len(self._members.joined) else None
        return {
            path: self._joined(path, parts.pop(path), own.gram, own.read(whole) if whole else None)
            for path, own in paths.items()
        }

    def _store(self, sharing: Sharing, rows: Indices) -> StoredGram:
        if sharing.key is not None or len(rows) < len(self._members.joined):
            return sharing.store(rows)
        self._distances = self._distances or sharing.store(rows)
        return self._distances

    def _batches(self, path: CPath, numbers: Indices, rows: Indices | None) -> list[Indices]:
        tasks = self._folds[path.fold].tasks
        numbers = numbers[tasks.sizes[numbers] > 0]
        if rows is not None and isinstance(tasks, Classes) and len(numbers) > 1:
            return batches(tasks, numbers)
        return list(numbers[:, None])

    def _run(
        self,
        paths: dict[CPath, Sharing],
        stored: StoredGram | None,
        done: Callable[[], None],
        job: tuple[CPath, Indices],
    ) -> _Part:
        (path, numbers), sharing = job, paths[job[0]]
        tasks, at = self._folds[path.fold]
        task, formulations = tasks.task(numbers), [at(C) for C in path.Cs]

        def first(problem: DualProblem) -> Start:
            return path.start.start(problem, numbers) if path.start else Start()

        matrix = sharing.read(stored) if stored else None
        found = solve_along_path(task, formulations, first, sharing.gram, matrix, self._limits)
        width = task.rows.shape[1]
        functions = DecisionFunctions.of(
            np.broadcast_to(task.rows, found.coefficients.shape),
            found.coefficients.reshape(-1, width),
            (found.bias + formulations[0].offset(task)).ravel(),
        )
        done()
        return _Part(numbers, functions, *(np.asarray(flags.all(axis=1)) for flags in found[2:]))

    def _joined(
        self, path: CPath, parts: list[_Part], gram: Gram, matrix: SharedMatrix | None
    ) -> Solved:
        """A pair with an absent class has no part, and gets a constant that votes for the other."""
        tasks, count = self._folds[path.fold].tasks, len(path.Cs)
        if isinstance(tasks, Classes) and len(absent := (tasks.sizes == 0).nonzero()[0]):
            none, every = np.empty((count * len(absent), 0), np.intp), np.ones(count, bool)
            votes = np.tile(tasks.default_decisions(absent), count)
            parts.append(_Part(absent, DecisionFunctions.of(none, 1.0 * none, votes), every, every))
        functions = DecisionFunctions.chain([part.functions for part in parts])
        converged, resolved = np.all([part[2:] for part in parts], axis=0)
        if len(parts) > 1:
            firsts = len(tasks) * np.arange(count)[:, None]
            places = np.concatenate([(firsts + part.numbers).ravel() for part in parts])
            parts.clear()
            functions = functions[places.argsort()]
        return Solved(functions, converged, gram, matrix, resolved)


def _most_values(plan: list[_Block]) -> int:
    return max(1 if rows is None else len(rows) ** 2 for _, rows in plan)
