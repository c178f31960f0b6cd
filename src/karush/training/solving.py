"""Solve all the tasks of a kernel model, small ones in batches and the others one by one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from karush.certificate import CODES, Status
from karush.costs import HEAD_START_ROWS, THREAD_CYCLES
from karush.dual.batch import is_few, solve_batch
from karush.dual.solution import Publish, Solution, Start
from karush.dual.solve import solve
from karush.gram import Gram
from karush.gram.cached import cache_bytes
from karush.gram.stored import StoredGram, storing_cost
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import forks, threads
from karush.runtime.arrays import Indices, Mask
from karush.runtime.progress import Progress
from karush.runtime.ragged import Ragged
from karush.training.batches import ClassBlock, class_blocks, one_block
from karush.training.calibration import Folds, calibrate
from karush.training.claims import Claim
from karush.training.formulations import Formulation
from karush.training.functions import DecisionFunctions, Part
from karush.training.tasks import Task, Tasks
from karush.training.warm import WarmStart

#: The numbers of some tasks, the functions reached, and which of those are final.
_Batch: TypeAlias = tuple[Indices, DecisionFunctions, Mask]


@dataclass(frozen=True)
class KernelFit:
    """What all the decision functions of one fit share."""

    formulation: Formulation
    tasks: Tasks
    gram: Gram
    limits: Limits
    start: WarmStart | None = None
    #: With folds, each function is calibrated.
    folds: Folds | None = None
    progress: Progress | None = None

    def run(self) -> DecisionFunctions:
        parts, begun = self._in_batches()
        if self.progress:
            self.progress.finish([number for numbers, _ in parts for number in numbers.tolist()])
        if sum([len(numbers) for numbers, _ in parts]) < len(self.tasks):
            left = self.tasks.sizes > 0
            for numbers, _ in parts:
                left[numbers] = False
            parts += self._one_by_one(left.nonzero()[0], begun)
        return DecisionFunctions.in_order(self.tasks, parts)

    def _in_batches(self) -> tuple[list[Part], dict[int, DecisionFunctions]]:
        """The small tasks that a batch finishes, and by number how far it got with the others."""
        parts, begun = list[Part](), dict[int, DecisionFunctions]()
        for batches in [] if self.formulation.hard else self._class_blocks():
            for numbers, functions, final in batches:
                (unfinished,) = (~final).nonzero()
                whole = not len(unfinished)
                parts.append((numbers, functions) if whole else (numbers[final], functions[final]))
                for k in unfinished.tolist():
                    begun[int(numbers[k])] = functions[np.array([k])]
        return parts, begun

    def _class_blocks(self) -> list[list[_Batch]]:
        memory = self.limits.memory
        if block := one_block(self.tasks, self.gram, memory):
            return [self._class_block(block)]
        blocks = class_blocks(self.tasks, self.gram, memory)
        sizes = [len(block.rows) ** 2 for block in blocks]
        cycles = [THREAD_CYCLES + size * self.gram.cost for size in sizes]
        most_at_once = memory / (8 * max(sizes, default=1))
        return threads.scheduled(self._class_block, blocks, cycles, most_at_once)

    def _class_block(self, block: ClassBlock) -> list[_Batch]:
        stored = StoredGram(self.gram, block.rows)
        return threads.side_by_side(partial(self._batch, stored), block.batches)

    def _batch(self, stored: StoredGram, numbers: Indices) -> _Batch:
        task = self.tasks.task(numbers)
        problem, publish = self._posed(task, stored)
        start = self.start.start(problem, numbers) if self.start else Start()
        solution, final = solve_batch(problem, stored, self.limits, publish, start)
        if not (is_few(problem) or final.all()):
            final |= solution.iterate.vanishes & self.formulation.collapsed(solution.iterate)
        return numbers, self._functions(task, stored, solution, final), final

    def _one_by_one(self, numbers: Indices, begun: dict[int, DecisionFunctions]) -> list[Part]:
        def fit(number: int) -> Part:
            return np.array([number]), self._one(number, begun.get(number))

        def held(n: int) -> float:
            stores = storing_cost(self.gram, n, memory) < np.inf
            return max(8.0 * n * n * stores, cache_bytes(self.gram, n, memory), 1.0)

        sizes, memory = self.tasks.sizes[numbers].tolist(), self.limits.memory
        cycles, most = [n * n * self.gram.cost for n in sizes], max(map(held, {*sizes}), default=1)
        return threads.scheduled(fit, numbers.tolist(), cycles, memory / most)

    def _one(self, number: int, begun: DecisionFunctions | None) -> DecisionFunctions:
        """Solve one task, going on from where a batch left it if it has `begun`."""
        numbers, limits = np.array([number]), self.limits
        task = self.tasks.task(numbers)
        problem, publish = self._posed(task, self.gram)
        if self.progress:
            limits = replace(limits, report=self.progress.reporter(number))
        earlier, spent = np.empty((0, 3)), 0
        if begun is None:
            start = self.start.start(problem, numbers) if self.start else Start()
        else:
            start = WarmStart(begun.support, begun.beta, 1.0).start(problem, 0 * numbers)
            earlier, spent = begun.history.joined[:-1], int(begun.iterations[0])
            limits = replace(limits, max_iter=limits.max_iter - spent)
        if self.gram.features:
            with forks.importing:  # spares other kernels' start-up
                from karush.training.linear_kernel import linear_start

            lead, more = linear_start(self.formulation.searched, task, self.gram, limits, start)
            start, spent = lead or start, spent + more
        elif start.beta is None and task.rows.size >= HEAD_START_ROWS:
            with forks.importing:  # SciPy's LAPACK is slow to import
                from karush.training.head_start import from_span

            start = from_span(self.formulation.searched, task, self.gram, limits) or start
        solution = solve(problem, self.gram, limits, publish, start)
        self.formulation.refuse_failure(task, solution, limits)
        if spent:
            history = np.concatenate([earlier, solution.history.joined + np.array([spent, 0, 0])])
            solution = solution._replace(
                iterations=solution.iterations + spent, history=Ragged.one(history)
            )
        return self._functions(task, self.gram, solution)

    def _posed(self, task: Task, gram: Gram) -> tuple[DualProblem, Publish]:
        claim = Claim(self.formulation, task, gram, self.limits.tol)
        searched = self.formulation.searched
        problem = claim.problem if searched is self.formulation else searched.problem(task)
        return problem, claim.publish

    def _functions(
        self, task: Task, gram: Gram, solution: Solution, final: Mask | None = None
    ) -> DecisionFunctions:
        """A solution's functions. The `final` ones, by default all, may be calibrated."""
        iterate, (scales, biases, verdict) = solution.iterate, solution.published
        beta = iterate.problem.coefficients(iterate.beta)
        figures = verdict.figures(CODES[solution.reason])
        if not solution.ran_out and not verdict.optimal.all():
            collapsed = self.formulation.collapsed(iterate) & ~verdict.optimal
            figures["status"][collapsed] = CODES[Status.ZERO_MARGIN]
            figures["degenerate"][collapsed] = True
        functions = DecisionFunctions.of(task.rows, beta, biases, scales, solution.history)
        functions.iterations[:], functions.certain[:] = solution.iterations, verdict.certain
        functions.figures[:] = figures
        if self.folds is not None:
            done = task if final is None else task._replace(weights=task.weights * final[:, None])
            found = calibrate(done, solution, self.folds, gram, self.limits)
            functions.sigmoids[:], functions.cut_short[:] = found
        return functions
