"""Fit a linear model: one function, one for each class against the rest, or all classes jointly.

`LinearFit` serves the linear estimators. `linear_multipliers` solves the problem of a kernel SVM
whose kernel is linear, which on all but small data is far quicker than the kernel solver.
"""

import math
from dataclasses import replace

import numpy as np

from karush.certificate import CODES, FIGURES, Status, converged, overrule
from karush.costs import (
    LINEAR_GROUP_VALUE_CYCLES,
    LINEAR_SINGLE_VALUE_CYCLES,
    LINEAR_TINY_ROWS,
    LINEAR_TINY_VALUES,
)
from karush.data.rows import Rows
from karush.limits import Limits
from karush.linear.audit import LinearAudit, figures_of
from karush.linear.data import LinearData, LinearState, LinearTask
from karush.linear.losses import nearest_feasible
from karush.linear.problem import Budget, Evaluation, Goal, LinearProblem, PrimalDual
from karush.linear.solve import group_size, solve, solve_alone, solve_together
from karush.model import Model, Outcome
from karush.runtime import threads
from karush.runtime.arrays import Floats
from karush.runtime.progress import Progress
from karush.spec import Spec
from karush.tolerances import (
    LINEAR_KERNEL_GAP,
    LINEAR_KERNEL_ITERATIONS,
    LINEAR_KERNEL_VIOLATION,
    LINEAR_RESUMED_ITERATIONS,
    LINEAR_TINY_GAP,
)


class LinearFit:
    """Groups of functions are solved together, and then any that are unfinished, one at a time."""

    def __init__(
        self,
        spec: Spec,
        data: LinearData,
        limits: Limits,
        seed: int = 0,
        start: Model | None = None,
        verbose: bool = False,
    ) -> None:
        """Any `start` will do: it is used where it fits the data and is better than nothing."""
        n_problems = 1 if data.task.joint else data.task.n_functions
        self._spec, self._data, self._seed = spec, data, seed
        self._limits = limits.shared(n_problems) if start else limits
        self._progress = Progress(n_problems, limits.tol) if verbose else None
        self._warm = data.state_of(start) if start else None
        design, count = data.design, data.task.n_functions
        self._found = LinearState(np.empty((design.n_columns, count)), [(np.empty(0),) * 2] * count)
        self._figures = np.zeros(n_problems, FIGURES)
        #: For each problem, whether it has a result, and whether rounding leaves no doubt of it.
        self._begun, self._certain = np.zeros((2, len(self._figures)), bool)
        self._iterations = [0] * count
        self._tiny = (
            design.n_rows <= LINEAR_TINY_ROWS and design.rows.values.size <= LINEAR_TINY_VALUES
        )

    def run(self) -> Model:
        """The model, with its outcome. Its iterations are the most that any function took."""
        data, figures = self._data, self._figures
        size = data.design.n_rows * (data.design.row_length + 3)  # with each row's target, C and u
        with threads.serial_blas():
            groups = data.groups(group_size(data.design))
            cycles = [size * LINEAR_GROUP_VALUE_CYCLES] * len(groups)
            threads.scheduled(self._solve_together, groups, cycles, in_order=True)
            unfinished = list(filter(self._unfinished, data.groups(1)))
            cycles = [size * LINEAR_SINGLE_VALUE_CYCLES] * len(unfinished)
            threads.scheduled(self._solve_alone, unfinished, cycles, in_order=True)
        model = data.model_of(self._found, self._spec)
        if not self._certain.all():
            overrule(
                figures, LinearAudit.of(data.with_all_columns(), model, self._limits.tol).figures()
            )
        solved, iterations = np.arange(len(figures)), np.array([max(self._iterations)])
        model = replace(
            model, outcome=Outcome(figures, solved, True, iterations, None, data.fingerprint())
        )
        if self._progress:
            worst = model.certificate(np.arange(model.n_classes))
            self._progress.close(worst.gap, worst.status)
        return model

    def _pose(self, functions: slice) -> tuple[LinearProblem, Budget]:
        limits, first = self._limits.resumed(LINEAR_RESUMED_ITERATIONS), functions.start
        if self._progress:
            limits = replace(limits, report=self._progress.reporter(first))
        return self._data.problem(functions), Budget(limits, self._seed, self._iterations[first])

    @np.errstate(all="ignore")
    def _solve_together(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        start = self._warm.point(problem, functions) if self._warm else None
        if evaluation := solve_together(problem, start, Goal(budget.limits.tol), budget):
            self._keep(problem, functions, evaluation, budget)

    def _unfinished(self, functions: slice) -> bool:
        code = self._figures["status"][functions.start]
        if not self._begun[functions.start] or code == CODES[Status.PRECISION_LIMIT]:
            return True
        return self._tiny and code == CODES[Status.OPTIMAL]

    @np.errstate(all="ignore")
    def _solve_alone(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        states = self._found if self._begun[functions.start] else None, self._warm
        starts = [state.point(problem, functions) for state in states if state]
        goal = Goal(min(budget.limits.tol, LINEAR_TINY_GAP) if self._tiny else budget.limits.tol)
        self._keep(problem, functions, solve_alone(problem, starts, goal, budget), budget)

    def _keep(
        self, problem: LinearProblem, functions: slice, evaluation: Evaluation, budget: Budget
    ) -> None:
        """Record a solver's result, with slightly longer weights if that is all it lacks."""
        tol, otherwise = budget.limits.tol, CODES[budget.reached() or Status.PRECISION_LIMIT]
        figures, certain = figures_of(problem, evaluation, tol, otherwise)
        longer = evaluation if converged(figures).all() else problem.lengthened(evaluation, tol)
        if longer is not evaluation:
            figures, certain = figures_of(problem, longer, tol, otherwise)
        self._found.keep(problem, functions, longer.point)
        self._figures[functions], self._certain[functions] = figures, certain
        self._begun[functions] = True
        for number, gap in enumerate(figures["gap"].tolist(), functions.start):
            self._iterations[number] = budget.iterations
            if self._progress:
                self._progress.reporter(number)(gap)


def linear_multipliers(
    rows: Rows,
    n_columns: int,
    targets: Floats,
    C: Floats,
    epsilon: float | None,
    limits: Limits,
    start: Floats | None = None,
) -> tuple[Floats | None, int]:
    """Signed multipliers β at or near the optimum of C-SVC or ε-SVR, and the iterations taken.

    `targets`, `C`, `start` and β have an item for each row. `epsilon` is None for a classifier,
    whose targets count by their sign. β is None if nothing better than zero was found.
    """
    if epsilon is None:
        task = LinearTask((targets > 0).astype(np.intp), C, np.ones(2), intercept_scaling=math.inf)
    else:
        task = LinearTask(
            targets - np.median(targets), C, None, epsilon, intercept_scaling=math.inf
        )
    problem = task.problem(task.design(rows, n_columns), slice(1))
    budget = Budget(replace(limits, max_iter=LINEAR_KERNEL_ITERATIONS))
    goal = Goal(LINEAR_KERNEL_GAP * limits.tol, LINEAR_KERNEL_VIOLATION * limits.tol)
    with threads.serial_blas(), np.errstate(all="ignore"):
        point = _point_of(problem, start) if start is not None and start.any() else None
        evaluation = solve(problem, point, goal, budget)
    beta = C * evaluation.point.u[:, 0]
    useful = evaluation.dual[0] > 0 and np.isfinite(beta).all()
    return beta if useful else None, budget.iterations


def _point_of(problem: LinearProblem, beta: Floats) -> PrimalDual:
    """Multipliers with their weights Aᵀβ, and the intercept that the free ones ask for."""
    loss, design = problem.loss, problem.design
    u = nearest_feasible(loss, beta[:, None])
    evaluation = problem.evaluate(PrimalDual(design.zeros(1), u), weights_from_u=True)
    intercepts = loss.targets - evaluation.values - loss.epsilon * np.sign(u)
    free = (u != 0) & (np.abs(u) < 1)
    intercept = np.median(intercepts[free] if free.any() else intercepts)
    evaluation.point.weights[-1] = intercept / design.constant
    return evaluation.point
