"""From a task and its rows to the solvers' problems, and from their results to a model.

`LinearTask` says what an estimator's parameters and targets ask for. `LinearData` adds the design
matrix, and converts between a `Model`, in the caller's columns, and the solvers' own state.
"""

import copy
import math
from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from karush.costs import LINEAR_FINGERPRINT_ROWS
from karush.data.moments import require_finite_values
from karush.data.rows import Layout, Rows
from karush.linear.design import Design
from karush.linear.losses import CrammerSingerLoss, HingeLoss, nearest_feasible
from karush.linear.problem import LinearProblem, PrimalDual
from karush.model import Model
from karush.problem import typical_spread
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.runtime.ragged import starts_of
from karush.spec import Spec
from karush.tolerances import LINEAR_MAX_SCALE


@dataclass(frozen=True)
class LinearTask:
    """What to fit."""

    #: Numbers for a regression, or else class codes.
    targets: Floats
    #: For each row, the estimator's C times its weight.
    C: Floats
    #: None for a regression.
    class_weights: Floats | None = None
    epsilon: float = 0.0
    squared: bool = False
    #: Whether the penalty is |w|₁ instead of ½|w|².
    l1: bool = False
    #: Crammer and Singer's loss. With two classes, it is half of the hinge problem for 2·C.
    crammer_singer: bool = False
    #: The value of the constant feature: 0 for no intercept, and infinite for a free one.
    intercept_scaling: float = 1.0

    @classmethod
    def of(cls, spec: Spec, targets: Floats, weights: Floats, class_weights: Floats | None) -> Self:
        assert spec.linear is not None
        assert spec.C is not None
        return cls(targets, spec.C * weights, class_weights, spec.epsilon, *astuple(spec.linear))

    @property
    def n_functions(self) -> int:
        n_classes = 0 if self.class_weights is None else len(self.class_weights)
        return n_classes if n_classes > 2 else 1

    @property
    def joint(self) -> bool:
        """Whether all the functions make one problem."""
        return self.crammer_singer and self.n_functions > 1

    @property
    def free_intercept(self) -> bool:
        return math.isinf(self.intercept_scaling)

    def design(self, rows: Rows, n_features: int) -> Design:
        constant = self.intercept_scaling
        if self.free_intercept:
            # Any value will do. One near the rows' size conditions the problem well, and a power
            # of two scales the intercept exactly.
            constant = 2.0 ** (math.frexp(float(rows.norms.mean()))[1] // 2 - 2)
        return Design(rows, n_features, constant)

    def problem(self, design: Design, functions: slice) -> LinearProblem:
        """The problem of some of the functions, or of all if they are joint."""
        targets, C, weights = self.targets, self.C, self.class_weights
        if weights is None:
            targets, C = targets[:, None].copy(), C[:, None].copy()
        else:
            class_targets, factors = self._by_class(weights, functions)
            targets, scaled = class_targets.take(targets, axis=0), factors.take(targets, axis=0)
            C = np.multiply(scaled, C[:, None], out=scaled)
        hinge = HingeLoss(targets, C, self.epsilon, self.squared, two_sided=weights is None)
        loss = CrammerSingerLoss(targets, C) if self.joint else hinge
        return LinearProblem(design, loss, self.free_intercept, self.l1, self._max_scale)

    @cached_property
    def _max_scale(self) -> float:
        """About what a constant would cost if all the targets had a typical size."""
        if self.class_weights is not None:
            return math.inf
        typical = 2 * max(typical_spread(self.targets[self.C > 0]), self.epsilon)
        return float(self.C.sum()) * typical * (typical if self.squared else 1.0)

    def _by_class(self, weights: Floats, functions: slice) -> tuple[Floats, Floats]:
        """For each class, its target and its weight in each of the functions."""
        if self.n_functions == 1:
            return np.array([[-1.0], [1.0]]), weights[:, None] * (1.0 + self.crammer_singer)
        classes = np.arange(len(weights))
        own = classes[:, None] == classes[functions]
        # As in LIBLINEAR, "the rest" goes without its classes' weights.
        factors = np.where(own | self.joint, weights[:, None], 1.0)
        return 1.0 * own if self.joint else 2.0 * own - 1, factors


class LinearState(NamedTuple):
    """A model as the solvers hold it: a column of the design's weights for each function."""

    weights: Floats
    #: For each function, the rows that have a multiplier, and those multipliers.
    multipliers: list[tuple[Indices, Floats]]

    def beta(self, problem: LinearProblem, functions: slice) -> Floats:
        beta = np.zeros(problem.loss.C.shape)
        for column, (rows, values) in zip(beta.T, self.multipliers[functions], strict=True):
            column[rows] = values
        return beta

    def point(
        self, problem: LinearProblem, functions: slice, beta: Floats | None = None
    ) -> PrimalDual:
        """The weights of some functions, and the feasible u nearest to their β."""
        weights = problem.design.zeros(problem.n_functions)
        weights[:, : problem.n_functions] = self.weights[:, functions]
        beta = self.beta(problem, functions) if beta is None else beta
        return PrimalDual(weights, nearest_feasible(problem.loss, beta))

    def keep(self, problem: LinearProblem, functions: slice, point: PrimalDual) -> None:
        self.weights[:, functions] = point.weights[:, : problem.n_functions]
        beta = np.ascontiguousarray((problem.loss.C * point.u).T)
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
        self._check_scale()
        # The design's columns that stand for features, and the features that they stand for.
        self._columns = slice(-1) if layout.kept is None else slice(-2)
        self._features = slice(None) if layout.kept is None else layout.kept

    def _check_scale(self) -> None:
        if not self.task.C.max() * max(self.design.mean_norm, 1.0) < LINEAR_MAX_SCALE:
            raise ValueError(
                "C times the squared size of the rows is beyond 1e100, too large a scale to work "
                "with. Scale the features, or lower C or intercept_scaling."
            )

    def with_task(self, task: LinearTask) -> "LinearData":
        """The same design for a task with the same intercept, such as a fold or another C."""
        other = copy.copy(self)
        other.task = task
        other._check_scale()
        return other

    def with_all_columns(self) -> "LinearData":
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
        chosen = np.arange(0, design.n_rows, 1 + design.n_rows // LINEAR_FINGERPRINT_ROWS)
        factors = design.all_rows + 1.0
        probed = np.abs(design.times(probe, 1, chosen)[:, 0] + design.rows.norms[chosen] ** 0.5)
        sums = (factors * np.sqrt(design.rows.norms)).sum(), (factors[chosen] * probed).sum()
        return np.array([design.n_rows, *sums])

    def state_of(self, model: Model) -> LinearState | None:
        """As much of a model as fits this task, or None if its shape does not."""
        design, count = self.design, self.task.n_functions
        given: Matrix = model.weights
        if given.shape != (count, self.n_features):
            return None
        weights = np.zeros((design.n_columns, count))
        weights[self._columns] = (given.toarray() if sp.issparse(given) else given).T[
            self._features
        ]
        weights[-1] = model.intercepts / design.constant if design.constant else 0.0
        end = np.searchsorted(model.support, design.n_rows)
        beta = model.coefficients[:, :end] if end < len(model.support) else model.coefficients
        if not sp.issparse(beta):
            return LinearState(weights, [(model.support[:end], values) for values in beta])
        beta = beta.tocsr()
        parts = map(slice, beta.indptr[:-1], beta.indptr[1:])
        return LinearState(weights, [(model.support[beta.indices[p]], beta.data[p]) for p in parts])

    def model_of(self, state: LinearState, spec: Spec) -> Model:
        """The model, whose coefficients are sparse if X was."""
        weights = state.weights[self._columns]
        if not isinstance(self._features, slice):
            weights = np.zeros((self.n_features, weights.shape[1]))
            weights[self._features] = state.weights[self._columns]
        intercepts = state.weights[-1] * self.design.constant + 0.0
        (support, beta), by_class = self._coefficients(state.multipliers), self.task.class_weights
        n_classes = 2 if by_class is None else len(by_class)
        return Model(
            spec, support, None, beta, intercepts, weights.T, n_classes, class_weights=by_class
        )

    def _coefficients(self, multipliers: list[tuple[Indices, Floats]]) -> tuple[Indices, Matrix]:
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
        coefficients = np.zeros(shape)
        for out, (rows, values) in zip(coefficients, multipliers, strict=True):
            out[places[rows] if len(rows) < len(support) else ...] = values
        return support, coefficients
