"""Fit all the decision functions of a model, sharing them among the threads."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from karush.gram.stored import StoredGram, storing_cost
from karush.runtime import threads
from karush.runtime.arrays import Indices, Mask
from karush.runtime.progress import Progress
from karush.training.calibration import Folds, calibrate
from karush.training.cohorts import Cohort, cohorts
from karush.training.machines import Machines
from karush.training.pairs import Tasks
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
        parts, begun = self._in_cohorts()
        parts += self.tasks.walkovers()
        left = np.ones(len(self.tasks), bool)
        for numbers, _ in parts:
            left[numbers] = False
        if self.progress:
            self.progress.finish(np.flatnonzero(~left).tolist())
        parts += self._one_by_one(left.nonzero()[0], begun)
        return Machines.in_order(parts)

    def _in_cohorts(self) -> tuple[list[Part], dict[int, Machines]]:
        """The small tasks that plain SMO finishes, and by number how far it got with the others."""
        gram, memory = self.trainer.gram, self.trainer.limits.memory
        small = [] if self.trainer.formulation.hard else cohorts(self.tasks, gram, memory)
        parts: list[Part] = []
        begun: dict[int, Machines] = {}
        # Few or large cohorts take turns, and each then has all the threads.
        count = int(memory / (8 * max((len(cohort.rows) for cohort in small), default=1) ** 2))
        count = count if min(count, len(small) // 3) >= threads.available() else 1
        for stacks in threads.side_by_side(self._cohort, small, count):
            for numbers, machines, final in stacks:
                parts.append(
                    (numbers, machines) if final.all() else (numbers[final], machines[final])
                )
                begun |= {int(numbers[k]): machines[[k]] for k in np.flatnonzero(~final)}
        return parts, begun

    def _cohort(self, cohort: Cohort) -> list[tuple[Indices, Machines, Mask]]:
        trainer = replace(self.trainer, gram=StoredGram(self.trainer.gram, cohort.rows))
        return threads.side_by_side(partial(self._stack, trainer), cohort.stacks)

    def _stack(self, trainer: Trainer, numbers: Any) -> tuple[Indices, Machines, Mask]:
        task = self.tasks.task(numbers)
        solution, final = trainer.solve_stack(task, numbers)
        machines = trainer.machines(task, solution)
        if self.folds is not None:
            done = task._replace(weights=task.weights * final[:, None])
            machines.sigmoids[:], machines.cut_short[:] = calibrate(
                trainer, done, solution, self.folds
            )
        return numbers, machines, final

    def _one_by_one(self, numbers: Indices, begun: dict[int, Machines]) -> list[Part]:
        def fit(number: int) -> Part:
            return number, self._one(number, begun.get(number))

        if len(numbers) < 3:
            return [fit(number) for number in numbers.tolist()]
        gram, memory = self.trainer.gram, self.trainer.limits.memory
        work = self.tasks.sizes[numbers] ** 2 * gram.cost
        # A task that would keep one thread busy after the others had finished gets them all.
        shared = (work > THREAD_WORK) & (work <= work.sum() / (3 * threads.available()))
        order = numbers[shared][np.argsort(-work[shared], kind="stable")]
        sizes = self.tasks.sizes[order]
        stored = sizes[storing_cost(gram, sizes, memory) < np.inf].max(initial=1)
        parts = threads.side_by_side(fit, order.tolist(), max(1, int(memory / 8 / stored**2)))
        return parts + [fit(number) for number in numbers[~shared].tolist()]

    def _one(self, number: int, begun: Machines | None) -> Machines:
        trainer, task = self.trainer, self.tasks.task(number)
        if self.progress:
            limits = replace(trainer.limits, report=self.progress.reporter(number))
            trainer = replace(trainer, limits=limits)
        solution = trainer.solve(task, number) if begun is None else trainer.resume(task, begun)
        machine = trainer.machines(task, solution)
        if self.folds is not None:
            machine.sigmoids[:], machine.cut_short[:] = calibrate(
                trainer, task, solution, self.folds
            )
        return machine
