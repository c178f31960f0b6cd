"""A linear model's training rows as the solvers read them, and the way to and from a model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.data.moments import require_finite_values
from karush.data.rows import Layout
from karush.linear.losses import feasible
from karush.linear.problem import LinearProblem, Point
from karush.linear.task import LinearTask
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.ragged import starts_of

#: Rows whose entries, and not only their lengths, go into a fingerprint.
_PROBED_ROWS = 64


@dataclass(frozen=True)
class LinearModel:
    """Decision functions f = weights·x + intercepts, and the multipliers that certify them."""

    #: A row for each function, as have the intercepts and the coefficients.
    weights: Floats
    intercepts: Floats
    #: The row numbers, in the training set, of the rows that have a multiplier.
    support: Indices
    #: An array or CSR, with a column for each of those rows.
    coefficients: Matrix


class Functions(NamedTuple):
    """The state of every function, in the columns of the design."""

    weights: Floats
    #: For each function, the rows that have a multiplier, and those multipliers.
    multipliers: list[tuple[Indices, Floats]]

    def beta(self, problem: LinearProblem, functions: slice) -> Floats:
        beta = np.zeros(problem.loss.costs.shape)
        for column, (rows, values) in zip(beta.T, self.multipliers[functions], strict=True):
            column[rows] = values
        return beta

    def point(self, problem: LinearProblem, functions: slice, beta: Floats | None = None) -> Point:
        weights, costs = problem.design.zeros(problem.n_functions), problem.loss.costs
        weights[:, : problem.n_functions] = self.weights[:, functions]
        beta = self.beta(problem, functions) if beta is None else beta
        return Point(weights, feasible(problem.loss, beta / np.where(costs > 0, costs, np.inf)))

    def keep(self, problem: LinearProblem, functions: slice, point: Point) -> None:
        self.weights[:, functions] = point.weights[:, : problem.n_functions]
        beta = np.ascontiguousarray((problem.loss.costs * point.shares).T)
        self.multipliers[functions] = [(rows := (b != 0).nonzero()[0], b[rows]) for b in beta]


class LinearData:
    """A task and the design of its rows."""

    def __init__(self, task: LinearTask, X: Matrix, compact: bool = True) -> None:
        """If `compact`, columns with no entries may be left out, and their weights with them."""
        self.task, self._X, self.n_features, self._sparse = task, X, X.shape[1], sp.issparse(X)
        layout = Layout.choose(X)
        layout = layout if compact else Layout(layout.sparse, X.shape[1])
        rows = layout.rows(X)
        require_finite_values(X, rows.norms)
        self.design = task.design(rows, layout.n_columns)
        if not task.costs.max() * max(self.design.mean_norm, 1.0) < 1e100:
            raise ValueError(
                "C times the squared size of the rows is beyond 1e100, too large a scale to work "
                "with. Scale the features, or lower C or intercept_scaling."
            )
        # The design's columns that stand for features, and the features that they stand for.
        self._columns = slice(-1) if layout.kept is None else slice(-2)
        self._features = slice(None) if layout.kept is None else layout.kept

    def whole(self) -> "LinearData":
        """The same data, with no column left out."""
        compacted = not isinstance(self._features, slice)
        return LinearData(self.task, self._X, compact=False) if compacted else self

    def problem(self, functions: slice) -> LinearProblem:
        return self.task.problem(self.design, functions)

    def groups(self, size: int) -> list[slice]:
        """The functions in even groups of at most that size, unless they are joint."""
        count = self.task.n_functions
        n_groups = 1 if self.task.joint else -(-count // size)
        return [slice(count * g // n_groups, count * (g + 1) // n_groups) for g in range(n_groups)]

    def fingerprint(self) -> Floats:
        """Three numbers by which to know these rows again, in this order, without keeping them.

        They are the number of rows, and sums with unequal positive weights over every row's length
        and over some rows' products with a fixed vector.
        """
        design, numbers = self.design, self._features
        numbers = np.arange(self.n_features) if isinstance(numbers, slice) else numbers
        probe = design.zeros(1)
        probe[self._columns, 0] = 1 + numbers / self.n_features
        chosen = np.arange(0, design.n_rows, 1 + design.n_rows // _PROBED_ROWS)
        shares = design.everything + 1.0
        probed = np.abs(design.times(probe, 1, chosen)[:, 0] + design.rows.norms[chosen] ** 0.5)
        sums = (shares * np.sqrt(design.rows.norms)).sum(), (shares[chosen] * probed).sum()
        return np.array([design.n_rows, *sums])

    def imported(self, model: LinearModel) -> Functions | None:
        """As much of a model as fits this task, or None if its shape does not."""
        design, count = self.design, self.task.n_functions
        if model.weights.shape != (count, self.n_features):
            return None
        weights = np.zeros((design.n_columns, count))
        weights[self._columns] = model.weights.T[self._features]
        weights[-1] = model.intercepts / design.constant if design.constant else 0.0
        end = np.searchsorted(model.support, design.n_rows)
        beta = model.coefficients[:, :end] if end < len(model.support) else model.coefficients
        if not sp.issparse(beta):
            return Functions(weights, [(model.support[:end], values) for values in beta])
        parts = map(slice, beta.indptr[:-1], beta.indptr[1:])
        return Functions(weights, [(model.support[beta.indices[p]], beta.data[p]) for p in parts])

    def exported(self, found: Functions) -> LinearModel:
        """The model, whose coefficients are sparse if X was."""
        weights = found.weights[self._columns]
        if not isinstance(self._features, slice):
            weights = np.zeros((self.n_features, weights.shape[1]))
            weights[self._features] = found.weights[self._columns]
        intercepts = found.weights[-1] * self.design.constant + 0.0
        return LinearModel(weights.T, intercepts, *self._table(found.multipliers))

    def _table(self, multipliers: list[tuple[Indices, Floats]]) -> tuple[Indices, Matrix]:
        """The rows that have any multiplier, and each function's multipliers for them."""
        used = np.zeros(self.design.n_rows, bool)
        for rows, _ in multipliers:
            used[rows] = True
        (support,), places = used.nonzero(), np.empty(len(used), np.intp)
        places[support], shape = np.arange(len(support)), (len(multipliers), len(support))
        if self._sparse:
            rows, values = map(np.concatenate, zip(*multipliers, strict=True))
            starts = starts_of([len(each) for each, _ in multipliers])
            return support, sp.csr_array((values, places[rows], starts), shape=shape)
        table = np.zeros(shape)
        for line, (rows, values) in zip(table, multipliers, strict=True):
            line[places[rows] if len(rows) < len(support) else ...] = values
        return support, table
