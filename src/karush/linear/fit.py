"""Fit a linear model: one function, one for each class against the rest, or all classes jointly."""

from dataclasses import replace

import numpy as np

from karush.certificate import CODES, FIGURES, Status, overrule
from karush.limits import Limits
from karush.linear.audit import LinearAudit
from karush.linear.budget import Budget
from karush.linear.data import Functions, LinearData, LinearModel
from karush.linear.problem import Goal, LinearProblem, Verdict
from karush.linear.solve import attempt, finish, group_size
from karush.runtime import threads
from karush.runtime.arrays import Floats
from karush.runtime.progress import Progress

#: With no more rows and values than these, going on to a gap of rounding size costs little.
_TINY_ROWS, _TINY_VALUES, _EXACT = 60, 2000, 1e-13
#: Values in the rows and their state, below which a group's fit and a single function's are so
#: much Python that threads only contend.
_THREADED_GROUPS, _THREADED_ENDS = 20_000, 300_000


class LinearFit:
    """Groups of functions begin together, and any that they leave unfinished ends alone."""

    def __init__(
        self,
        data: LinearData,
        limits: Limits,
        seed: int = 0,
        start: LinearModel | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Any `start` will do: it is used where it fits the data and is better than nothing."""
        self._data, self._limits, self._seed, self._progress = data, limits, seed, progress
        self._warm = data.imported(start) if start else None
        design, count = data.design, data.task.n_functions
        self._found = Functions(np.empty((design.n_columns, count)), [(np.empty(0),) * 2] * count)
        self._figures = np.zeros(1 if data.task.joint else count, FIGURES)
        self._begun, self._settled = np.zeros((2, len(self._figures)), bool)
        self._iterations = [0] * count
        self._tiny = design.n_rows <= _TINY_ROWS and design.rows.values.size <= _TINY_VALUES

    def run(self) -> tuple[LinearModel, Floats, int]:
        """The model, the `FIGURES` of each separate problem, and the most iterations of any."""
        data = self._data
        size = data.design.n_rows * (data.design.row_length + 3)
        with threads.serial_blas():
            groups = data.groups(group_size(data.design))
            threads.side_by_side(self._begin, groups, 1 if size < _THREADED_GROUPS else None)
            left = list(filter(self._unfinished, data.groups(1)))
            threads.side_by_side(self._end, left, 1 if size < _THREADED_ENDS else None)
        model = data.exported(self._found)
        if not self._settled.all():
            audit = LinearAudit.of(data.whole(), model, self._limits.tol)
            overrule(self._figures, audit.figures())
        return model, self._figures, max(self._iterations)

    def _pose(self, functions: slice) -> tuple[LinearProblem, Budget]:
        limits, first = self._limits.resumed(16), functions.start
        if self._progress:
            limits = replace(limits, report=self._progress.reporter(first))
        return self._data.problem(functions), Budget(limits, self._seed, self._iterations[first])

    @np.errstate(all="ignore")
    def _begin(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        start = self._warm.point(problem, functions) if self._warm else None
        if verdict := attempt(problem, start, Goal(budget.limits.tol), budget):
            self._keep(problem, functions, verdict, budget)

    def _unfinished(self, functions: slice) -> bool:
        code = self._figures["status"][functions.start]
        if not self._begun[functions.start] or code == CODES[Status.PRECISION_LIMIT]:
            return True
        return self._tiny and code == CODES[Status.OPTIMAL]

    @np.errstate(all="ignore")
    def _end(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        states = self._found if self._begun[functions.start] else None, self._warm
        starts = [state.point(problem, functions) for state in states if state]
        goal = Goal(min(budget.limits.tol, _EXACT) if self._tiny else budget.limits.tol)
        self._keep(problem, functions, finish(problem, starts, goal, budget), budget)

    def _keep(
        self, problem: LinearProblem, functions: slice, verdict: Verdict, budget: Budget
    ) -> None:
        otherwise = CODES[budget.reached() or Status.PRECISION_LIMIT]
        point, figures, settled = problem.conclude(verdict, budget.limits.tol, otherwise)
        self._found.keep(problem, functions, point)
        self._figures[functions], self._settled[functions] = figures, settled
        self._begun[functions] = True
        for number, gap in enumerate(figures["gap"].tolist(), functions.start):
            self._iterations[number] = budget.iterations
            if self._progress:
                self._progress.reporter(number)(gap)
