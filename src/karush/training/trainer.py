"""Solve a task, or a stack of them, and read the solution as decision functions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from karush.certificate import CODES, Status
from karush.dual.search import Start
from karush.dual.solution import Solution
from karush.dual.solve import solve
from karush.dual.stack import solve_stack
from karush.gram import Gram
from karush.gram.linear import is_linear
from karush.limits import Limits
from karush.runtime.arrays import Indices, Mask
from karush.runtime.ragged import Ragged
from karush.training.formulations import Formulation, Task
from karush.training.machines import Machines
from karush.training.verdicts import Claim
from karush.training.warm import Footing


@dataclass(frozen=True)
class Trainer:
    """What all the decision functions of one fit share."""

    formulation: Formulation
    gram: Gram
    limits: Limits
    footing: Footing | None = None

    def solve(self, task: Task, number: int = 0) -> Solution:
        """`number` is the function's place in the model."""
        problem, publish, start = self._posed(task, number)
        lead, spent = None, 0
        if is_linear(self.gram):
            from karush.training.linear_kernel import linear_start  # spares other kernels' start-up

            lead, spent = linear_start(
                self.formulation.searched, task, self.gram, self.limits, start
            )
        solution = solve(problem, self.gram, self.limits, publish, lead or start)
        self.formulation.refuse_failure(task, solution, self.limits)
        return _later(solution, spent) if spent else solution

    def resume(self, task: Task, machine: Machines) -> Solution:
        """Go on from where a stack left this one machine."""
        spent, footing = int(machine.iterations[0]), Footing(machine.support, machine.beta, 1.0)
        limits = replace(self.limits, max_iter=self.limits.max_iter - spent)
        solution = _later(replace(self, limits=limits, footing=footing).solve(task), spent)
        course = np.concatenate([machine.history.joined[:-1], solution.history.joined])
        return solution._replace(history=Ragged.one(course))

    def solve_stack(self, task: Task, numbers: Indices) -> tuple[Solution, Mask]:
        """The points reached, and which of them are final. The matrix must be a `StoredGram`."""
        problem, publish, start = self._posed(task, numbers)
        gram: Any = self.gram
        solution, final = solve_stack(problem, gram, self.limits, publish, start)
        if not final.all():
            final |= solution.iterate.vanishes & self.formulation.collapsed(solution.iterate)
        return solution, final

    def _posed(self, task: Task, numbers: Any) -> tuple[Any, Any, Start]:
        claim = Claim(self.formulation, task, self.gram, self.limits.tol)
        searched = self.formulation.searched
        problem = claim.problem if searched is self.formulation else searched.problem(task)
        start = self.footing.start(problem, numbers) if self.footing else Start()
        return problem, claim.publish, start

    def machines(self, task: Task, solution: Solution) -> Machines:
        iterate, (scales, biases, verdict) = solution.iterate, solution.published
        beta = iterate.problem.coefficients(iterate.beta)
        machines = replace(Machines.of(task.rows, beta, biases, scales), history=solution.history)
        machines.iterations[:], machines.settled[:] = solution.iterations, verdict.settled
        machines.figures[:] = verdict.figures(CODES[solution.reason])
        if not solution.ran_out and not verdict.optimal.all():
            collapsed = self.formulation.collapsed(iterate) & ~verdict.optimal
            machines.figures["status"][collapsed] = CODES[Status.ZERO_MARGIN]
            machines.figures["degenerate"][collapsed] = True
        return machines


def _later(solution: Solution, spent: int) -> Solution:
    """The same, with iterations counted from before another solver spent some."""
    history = Ragged.one(solution.history.joined + np.array([spent, 0, 0]))
    return solution._replace(iterations=solution.iterations + spent, history=history)
