"""Fit one decision function: a regression, a one-class model, or one pair of classes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from karush.certificate import Certificate
from karush.gram import Gram
from karush.gram.factor import is_definite
from karush.gram.linear import is_linear
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.progress import Progress
from karush.solvers.limits import Limits
from karush.solvers.search import Start
from karush.solvers.solve import Solution, solve
from karush.training.formulations import Formulation, Task

#: Rows of a supplied kernel matrix that are checked for definiteness.
_CHECKED_ROWS = 300


@dataclass(frozen=True)
class Machine:
    """f(x) = Σ coefficients·K(x, support) + intercept."""

    support: Indices
    coefficients: Floats
    intercept: float
    #: None where there was nothing to solve: a pair with a class of no weight.
    certificate: Certificate | None = None
    iterations: int = 0
    #: The probability of the positive class is expit(slope·f + offset).
    sigmoid: tuple[float, float] | None = None
    #: See `Solution.history`.
    history: Floats | None = None
    #: (β, scale), if the coefficients are their product.
    unscaled: tuple[Floats, float] | None = None


@dataclass(frozen=True)
class Trainer:
    """What all the decision functions of one fit share."""

    formulation: Formulation
    gram: Gram
    limits: Limits
    definite: bool | None

    def reporting(self, progress: Progress | None, number: int) -> "Trainer":
        """The same, telling `progress` about its problem of that number."""
        if progress is None:
            return self
        return replace(self, limits=replace(self.limits, report=progress.reporter(number)))

    def solve(self, task: Task, start: Start | None = None) -> Solution:
        problem = self.formulation.problem(task)
        judge = partial(self.formulation.judge, task, problem)
        lead, spent = None, 0
        if is_linear(self.gram):
            from karush.training.linear_kernel import linear_start  # spares other kernels' start-up

            lead, spent = linear_start(self.formulation, task, self.gram, self.limits, start)
        solution = solve(problem, self.gram, self.limits, judge, lead or start)
        return _later(solution, spent) if spent else solution

    def machine(self, task: Task, solution: Solution) -> Machine:
        scale, bias = self.formulation.scale_and_bias(task, solution)
        coefficients = solution.beta.reshape(-1, len(task.rows)).sum(axis=0)
        support = np.flatnonzero(coefficients)
        certificate = self.formulation.final(task, solution).certificate(
            self.formulation.status(solution), self.definite
        )
        return Machine(
            task.rows[support],
            scale * coefficients[support],
            float(bias),
            certificate,
            solution.iterations,
            history=solution.history,
            unscaled=None if scale == 1 else (coefficients[support], scale),
        )


def _later(solution: Solution, spent: int) -> Solution:
    """The same, with iterations counted from before a linear solver spent some."""
    history = solution.history + np.array([spent, 0, 0])
    return replace(solution, iterations=solution.iterations + spent, history=history)


def definiteness(kernel: Kernel, gram: Gram, rows: Indices) -> bool | None:
    """See `Certificate.definite`. Checking all of a large matrix would cost far more than a fit."""
    if kernel.built_in:
        return kernel.definite
    sample = rows[:: -(-len(rows) // _CHECKED_ROWS)]
    with threads.serial_blas():
        passed = is_definite(gram, sample)
    return None if passed and len(sample) < len(rows) else passed
