"""Fit all the decision functions of a model, sharing them among the threads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from karush.gram.stored import StoredGram, price
from karush.runtime import threads
from karush.runtime.arrays import Indices
from karush.runtime.progress import Progress
from karush.solvers.solution import Solution
from karush.training.calibration import Folds, calibrate
from karush.training.formulations import Task
from karush.training.machine import Machines
from karush.training.pairs import Tasks, Tile
from karush.training.trainer import Trainer

#: Cycles in a task's kernel matrix, below which it is all Python and threads only contend.
THREAD_WORK = 2e5

#: Some machines, after their numbers in the model.
Part = tuple[Any, Machines]


@dataclass(frozen=True)
class Fitting:
    trainer: Trainer
    tasks: Tasks
    #: With folds, each machine is calibrated.
    folds: Folds | None = None
    progress: Progress | None = None

    def run(self) -> Machines:
        parts, left = self.tasks.walkovers() + self._in_tiles(), np.ones(len(self.tasks), bool)
        for numbers, _ in parts:
            left[numbers] = False
        if self.progress:
            self.progress.finish(np.flatnonzero(~left).tolist())
        parts += self._one_by_one(left.nonzero()[0])
        return Machines.in_order(parts)

    def _in_tiles(self) -> list[Part]:
        """The small tasks that plain SMO can finish."""
        memory = self.trainer.limits.memory
        tiles = [] if self.trainer.formulation.hard else self.tasks.tiles(self.trainer.gram, memory)
        if not tiles:
            return []
        # Few or large tiles take turns, and each then has all the threads.
        count = int(memory / (8 * max(len(tile.rows) for tile in tiles) ** 2))
        count = count if min(count, len(tiles) // 3) >= threads.available() else 1
        return [part for parts in threads.side_by_side(self._tile, tiles, count) for part in parts]

    def _tile(self, tile: Tile) -> list[Part]:
        trainer = replace(self.trainer, gram=StoredGram(self.trainer.gram, tile.rows))
        return threads.side_by_side(partial(self._stack, trainer), tile.stacks)

    def _stack(self, trainer: Trainer, numbers: Any) -> Part:
        task = self.tasks.task(numbers)
        solution, final = trainer.solve_stack(task, numbers)
        machines = self._machines(trainer, task, solution)
        return (numbers, machines) if final.all() else (numbers[final], machines[final])

    def _one_by_one(self, numbers: Indices) -> list[Part]:
        if len(numbers) < 3:
            return [self._one(number) for number in numbers.tolist()]
        work = self.tasks.sizes[numbers] ** 2 * self.trainer.gram.cost
        # A task that would keep one thread busy after the others had finished gets them all.
        shared = (work > THREAD_WORK) & (work <= work.sum() / (3 * threads.available()))
        order = numbers[shared][np.argsort(-work[shared], kind="stable")]
        # Each may store its matrix.
        sizes, memory = self.tasks.sizes[order], self.trainer.limits.memory
        stored = sizes[price(self.trainer.gram, sizes, memory) < np.inf].max(initial=1)
        parts = threads.side_by_side(self._one, order.tolist(), max(1, int(memory / 8 / stored**2)))
        return parts + [self._one(number) for number in numbers[~shared].tolist()]

    def _one(self, number: int) -> Part:
        trainer, task = self.trainer, self.tasks.task(number)
        if self.progress:
            limits = replace(trainer.limits, report=self.progress.reporter(number))
            trainer = replace(trainer, limits=limits)
        return number, self._machines(trainer, task, trainer.solve(task, number))

    def _machines(self, trainer: Trainer, task: Task, solution: Solution) -> Machines:
        machines = trainer.machines(task, solution)
        if self.folds is not None:
            machines.sigmoids[:] = calibrate(trainer, task, solution, self.folds)
        return machines
