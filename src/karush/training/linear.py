"""Fit a linear model: one function, one for each class against the rest, or all classes jointly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.certificate import FEASIBLE, Certificate, Status
from karush.gram.moments import require_finite_values
from karush.gram.rows import Layout
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.progress import Progress
from karush.solvers.limits import Limits
from karush.solvers.linear.budget import Budget
from karush.solvers.linear.lasso import lasso
from karush.solvers.linear.losses import feasible
from karush.solvers.linear.problem import Goal, LinearProblem, Point, Verdict
from karush.solvers.linear.solve import attempt, best_start, finish
from karush.solvers.linear.transpose import transposed
from karush.training.linear_task import LinearTask

#: With no more rows and values than these, going on to a gap of rounding size costs little.
_TINY_ROWS, _TINY_VALUES, _EXACT = 100, 5000, 1e-13
#: Stored values, below which a fit is all Python and threads only contend.
_THREAD_VALUES = 50_000


@dataclass(frozen=True)
class LinearModel:
    """Decision functions f = weights·x + intercepts, and the multipliers that certify them."""

    #: A row for each function, as have the intercepts and the coefficients.
    weights: Floats
    intercepts: Floats
    #: The row numbers, in the training set, of the rows that have a multiplier.
    support: Indices
    #: CSR, with a column for each of those rows.
    coefficients: Matrix


class _Functions(NamedTuple):
    """The state of every function, in the columns of the design."""

    weights: Floats
    #: For each function, the rows that have a multiplier, and those multipliers.
    multipliers: list[tuple[Indices, Floats]]

    def beta(self, problem: LinearProblem, functions: slice) -> Floats:
        beta = np.zeros_like(problem.loss.costs)
        for column, (rows, values) in zip(beta.T, self.multipliers[functions], strict=True):
            column[rows] = values
        return beta

    def point(self, problem: LinearProblem, functions: slice) -> Point:
        weights = problem.design.zeros(problem.n_functions)
        weights[:, : problem.n_functions] = self.weights[:, functions]
        costs = problem.loss.costs
        shares = self.beta(problem, functions) / np.where(costs > 0, costs, np.inf)
        return Point(weights, feasible(problem.loss, shares))

    def keep(self, problem: LinearProblem, functions: slice, point: Point) -> None:
        self.weights[:, functions] = point.weights[:, : problem.n_functions]
        beta = np.ascontiguousarray((problem.loss.costs * point.shares).T)
        self.multipliers[functions] = [(rows := np.flatnonzero(b != 0), b[rows]) for b in beta]


class LinearTrainer:
    """One fit, or one check of a fitted model."""

    def __init__(
        self, task: LinearTask, X: Matrix, limits: Limits, seed: int = 0, compact: bool = True
    ) -> None:
        """If `compact`, columns with no entries may be left out, and their weights with them."""
        self.task, self.limits, self.seed = task, limits, seed
        self.layout, self.n_features = Layout.choose(X), X.shape[1]
        if not compact:
            self.layout = Layout(self.layout.sparse, X.shape[1])
        rows = self.layout.rows(X)
        require_finite_values(X, rows.norms)
        self.design = task.design(rows, self.layout.n_columns)
        if not task.costs.max() * max(self.design.mean_norm, 1.0) < 1e100:
            raise ValueError(
                "C times the squared size of the rows is beyond 1e100, too large a scale to work "
                "with. Scale the features, or lower C or intercept_scaling."
            )
        self._columns = slice(-1) if self.layout.kept is None else slice(-2)
        self._features = slice(None) if self.layout.kept is None else self.layout.kept

    def _groups(self, size: int) -> list[slice]:
        """The functions in even groups of at most that size, unless they are joint."""
        count = self.task.n_functions
        n_groups = 1 if self.task.joint else -(-count // size)
        return [slice(count * g // n_groups, count * (g + 1) // n_groups) for g in range(n_groups)]

    def fit(
        self, start: LinearModel | None = None, progress: Progress | None = None
    ) -> tuple[LinearModel, list[Certificate], int]:
        """The model, a certificate for each separate problem, and the most iterations of any.

        Any `start` will do: it is used where it fits the data and is better than nothing.
        """
        fit = _Fit(self, self._imported(start) if start else None, progress)
        at_once = 1 if self.design.rows.values.size < _THREAD_VALUES else None
        with threads.serial_blas():
            # A feature's weights for a group fill a cache line: sparse groups use float32.
            threads.side_by_side(fit.begin, self._groups(8 if self.design.dense else 16), at_once)
            threads.side_by_side(fit.end, list(filter(fit.unfinished, self._groups(1))), at_once)
        certificates = [certificate for _, certificate in sorted(fit.certificates.items())]
        return self._exported(fit.found), certificates, max(fit.iterations)

    def check(self, model: LinearModel) -> Iterator[tuple[slice, LinearProblem, Verdict, bool]]:
        """Each separate problem's functions and verdict, and whether its multipliers are feasible.

        If they are not, the verdict is on feasible ones nearby.
        """
        state = self._imported(model)
        assert state is not None
        for functions in self._groups(1):
            problem = self.task.problem(self.design, functions)
            with threads.serial_blas(), np.errstate(all="ignore"):
                verdict = problem.judge(state.point(problem, functions))
            given = state.beta(problem, functions)
            error = np.abs(given - problem.loss.costs * verdict.point.shares).sum()
            # The L1 penalty's constraint is on Aᵀβ, where rounding is far larger.
            allowed = max(FEASIBLE, self.limits.tol * problem.lasso)
            yield functions, problem, verdict, bool(error <= allowed * np.abs(given).sum())

    def _imported(self, model: LinearModel) -> _Functions | None:
        """As much of a model as fits this task, or None if its shape does not."""
        design, count = self.design, self.task.n_functions
        if model.weights.shape != (count, self.n_features):
            return None
        weights = np.zeros((design.n_columns, count))
        weights[self._columns] = model.weights.T[self._features]
        weights[-1] = model.intercepts / design.constant if design.constant else 0.0
        beta, multipliers = model.coefficients, []
        for part in map(slice, beta.indptr[:-1], beta.indptr[1:]):
            rows = model.support[beta.indices[part]]
            multipliers.append((rows[rows < design.n_rows], beta.data[part][rows < design.n_rows]))
        return _Functions(weights, multipliers)

    def _exported(self, found: _Functions) -> LinearModel:
        weights = found.weights[self._columns]
        if self.layout.kept is not None:
            weights = np.zeros((self.n_features, weights.shape[1]))
            weights[self._features] = found.weights[self._columns]
        rows, values = map(np.concatenate, zip(*found.multipliers, strict=True))
        used = np.zeros(self.design.n_rows, bool)
        used[rows] = True
        support, places = np.flatnonzero(used), np.cumsum(used) - 1
        starts = np.cumsum([0, *(len(each) for each, _ in found.multipliers)])
        shape = len(found.multipliers), len(support)
        coefficients = sp.csr_array((values, places[rows], starts), shape=shape)
        intercepts = found.weights[-1] * self.design.constant + 0.0
        return LinearModel(weights.T, intercepts, support, coefficients)


class _Fit:
    """Groups of functions `begin` together, and each that is `unfinished` has its own `end`."""

    def __init__(
        self, trainer: LinearTrainer, warm: _Functions | None, progress: Progress | None
    ) -> None:
        self.trainer, self.warm, self.progress = trainer, warm, progress
        design, count = trainer.design, trainer.task.n_functions
        self.found = _Functions(np.empty((design.n_columns, count)), [(np.empty(0),) * 2] * count)
        self.certificates: dict[int, Certificate] = {}
        self.iterations = [0] * count
        self.tiny = design.n_rows <= _TINY_ROWS and design.rows.values.size <= _TINY_VALUES
        self.columns = None
        if trainer.task.lasso:
            self.columns = transposed(design.rows, design.n_columns - 1, design.constant)

    def _pose(self, functions: slice) -> tuple[LinearProblem, Budget]:
        trainer, first = self.trainer, functions.start
        report = self.progress.reporter(first) if self.progress else None
        budget = Budget(
            replace(trainer.limits, report=report), trainer.seed, self.iterations[first]
        )
        return trainer.task.problem(trainer.design, functions), budget

    @np.errstate(all="ignore")
    def begin(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        start = self.warm.point(problem, functions) if self.warm else None
        if verdict := attempt(problem, start, Goal(budget.limits.tol), budget):
            self._keep(problem, functions, verdict, budget)

    def unfinished(self, functions: slice) -> bool:
        certificate = self.certificates.get(functions.start)
        if certificate is None or certificate.status is Status.PRECISION_LIMIT:
            return True
        return self.tiny and certificate.converged

    @np.errstate(all="ignore")
    def end(self, functions: slice) -> None:
        problem, budget = self._pose(functions)
        states = self.found if functions.start in self.certificates else None, self.warm
        starts = [state.point(problem, functions) for state in states if state]
        goal = Goal(min(budget.limits.tol, _EXACT) if self.tiny else budget.limits.tol)
        if self.columns:
            verdict = lasso(problem, self.columns, best_start(problem, starts), goal, budget)
        else:
            verdict = finish(problem, starts, goal, budget)
        self._keep(problem, functions, verdict, budget)

    def _keep(
        self, problem: LinearProblem, functions: slice, verdict: Verdict, budget: Budget
    ) -> None:
        otherwise = budget.reached() or Status.PRECISION_LIMIT
        point, certificates = problem.conclude(verdict, budget.limits.tol, otherwise)
        self.found.keep(problem, functions, point)
        for number, certificate in enumerate(certificates, functions.start):
            self.certificates[number], self.iterations[number] = certificate, budget.iterations
            if self.progress:
                self.progress.reporter(number)(certificate.gap)
