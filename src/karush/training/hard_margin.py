"""The hard margin, as the nearest points of the two classes' convex hulls.

With β = y·(convex weights), Σ β·φ(x) is the vector between a point of each hull. The shortest one
is normal to the widest slab that separates the classes, and if it is 0 there is no such slab.
Unlike the usual dual, this problem has a solution either way.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.costs import MOST_WITNESS_VALUES
from karush.dual.solution import Iterate, Solution
from karush.gram import FeatureSpace, Gram, screening
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import forks
from karush.runtime.arrays import Floats, Given, Indices, Matrix, take
from karush.tolerances import FEASIBLE
from karush.training.copies import row_keys
from karush.training.formulations import (
    DualPoint,
    Formulation,
    ample_cost,
    by_class,
    class_problem,
    dual_point,
)
from karush.training.tasks import Task

_EPSILON = float(np.finfo(np.float64).eps)


class NotSeparableError(ValueError):
    """No hard margin exists, because two classes' convex hulls share a point.

    With a linear kernel, `weights[0] @ X[rows[0]]` equals `weights[1] @ X[rows[1]]` up to
    rounding. With any other, that holds in feature space: for c = (weights[0], −weights[1]),
    cᵀKc is 0 up to rounding. Any separator would have that point on both of its sides.

    Attributes
    ----------
    classes : tuple
        The two labels.
    rows : tuple of two arrays
        For each of them, some of its row numbers in the training set.
    weights : tuple of two arrays
        A positive weight for each of those rows. Each array sums to 1.
    """

    def __init__(
        self,
        rows: tuple[Indices, ...],
        weights: tuple[Floats, ...],
        classes: tuple[Hashable, ...] = (1, -1),
    ) -> None:
        super().__init__(rows, weights)  # pickling passes these to the constructor again
        self.rows, self.weights, self.classes = rows, weights, classes

    def __str__(self) -> str:
        first, second = self.classes
        return (
            f"Classes {first!r} and {second!r} cannot be separated with this kernel, as C=inf "
            f"requires: a weighted mean of {len(self.rows[0])} of the first's rows and one of "
            f"{len(self.rows[1])} of the second's are the same point of feature space, to within "
            "float64 rounding (see this error's rows and weights). Use a finite C, or a more "
            "flexible kernel."
        )


def _numbers(X: Given, rows: Indices) -> Matrix:
    some = take(X, rows)
    return some if sp.issparse(some) else np.asarray(some)


def refuse_contradictions(X: Given, rows: Indices, codes: Indices) -> None:
    """Raise if two of the rows are equal but for their class, which a solver is slow to see."""
    keys = row_keys(X, 0)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    for place in np.flatnonzero((np.diff(keys[rows]) == 0) & (np.diff(codes[rows]) != 0)):
        first, second = rows[place : place + 1], rows[place + 1 : place + 2]
        if not (_numbers(X, first) != _numbers(X, second)).sum():
            raise NotSeparableError((first, second), (np.ones(1), np.ones(1)))


class _Slab(NamedTuple):
    """Where the classes lie along the vector between the hulls' points, in units of Kβ."""

    width: float  # negative if they overlap
    middle: float
    squared_length: float
    noise: float


@dataclass(frozen=True)
class HardMargin(Formulation):
    """Minimise ½|w|² with y·f(x) ≥ 1 for every row. Weights do not matter."""

    gram: Gram

    @property
    def hard(self) -> bool:
        return True

    @property
    def bound(self) -> float:
        return np.inf

    def problem(self, task: Task) -> DualProblem:
        never_reached = np.full(task.rows.shape, 2.0)
        return by_class(class_problem(task._replace(weights=never_reached)), task, np.ones(1))

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Floats, Floats]:
        """Put the slab's sides at ±1. With no slab yet, put the hulls' two points there."""
        beta, values = iterate.beta, iterate.values
        slab = self._slab(task, beta, values)
        if slab.width > 0:
            return np.array([2 / slab.width]), np.array([-2 * slab.middle / slab.width])
        self._refuse_overlap(task, beta, slab)
        length = max(slab.squared_length, slab.noise) or 1.0
        return np.array([2 / length]), -(np.abs(beta) * values).sum(axis=1) / length

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        bounds = ample_cost(task, coefficients) * task.weights
        point = dual_point(class_problem(task._replace(weights=bounds)), coefficients, sums, bias)
        # A function whose least margin is short of 1 is feasible only once it is stretched.
        found, least = point.measurement, min(float((task.targets * (sums + bias)).min()), 1.0)
        primal = gap = np.full(1, np.inf)
        if least > 0 and (squared_norm := (coefficients * sums).sum(axis=1)) > 0:
            primal = 0.5 * squared_norm / least**2
            gap = abs(1 - found.dual / primal)
        distance = np.where(
            found.infeasibility <= FEASIBLE, np.maximum(gap, found.violation), np.inf
        )
        found = found._replace(
            primal=primal, gap=gap, distance=distance, degenerate=np.zeros(1, bool)
        )
        return point._replace(measurement=found)

    def refuse_failure(self, task: Task, solution: Solution, limits: Limits) -> None:
        overlapping = np.isinf(solution.published.verdict.measurement.primal[0])
        if overlapping and (space := self.gram.features) and not solution.ran_out:
            _refuse_in_equal_units(space, task, limits)

    def _slab(self, task: Task, beta: Floats, values: Floats) -> _Slab:
        """It is narrowed by what rounding may do, so that predictions too give y·f(x) ≥ 1."""
        low, high = values[task.targets > 0].min(), values[task.targets < 0].max()
        if space := self.gram.features:
            noise = space.rounding(task.rows, beta)
        else:
            noise = float(screening.errors(self.gram, task.rows, beta)[beta != 0].max())
        width = (low - high) * (1 - 16 * _EPSILON) - 4 * noise
        return _Slab(float(width), float(low + high) / 2, float((beta * values).sum()), noise)

    def _refuse_overlap(self, task: Task, beta: Floats, slab: _Slab) -> None:
        """Raise if the hulls' two points are one, as far as float64 can tell."""
        if space := self.gram.features:
            _refuse_same_point(space, _witness(task, beta))
        elif slab.squared_length < -1e3 * slab.noise:
            raise ValueError(
                "C=inf has no optimum, because the kernel is indefinite on these rows. Use a "
                "finite C, or a positive semi-definite kernel."
            )
        elif slab.squared_length <= 4 * slab.noise:
            raise _witness(task, beta)


def _witness(task: Task, beta: Floats) -> NotSeparableError:
    sides = beta > 0, beta < 0
    weights = tuple(beta[side] / beta[side].sum() for side in sides)
    return NotSeparableError(tuple(task.rows[side] for side in sides), weights)


def _refuse_same_point(space: FeatureSpace, witness: NotSeparableError) -> None:
    """Coordinates have twice the digits of a squared distance, and each has its own units."""
    support, (first, second) = np.concatenate(witness.rows), witness.weights
    apart = space.w(support, np.concatenate([first, -second]))
    sizes = abs(space.take(support)).max(axis=0)
    sizes = sizes.toarray().ravel() if sp.issparse(sizes) else sizes
    if (np.abs(apart) <= 64 * _EPSILON * sizes).all():
        raise witness


def _refuse_in_equal_units(space: FeatureSpace, task: Task, limits: Limits) -> None:
    """Look for a common point again, where no column is lost beside a larger one.

    Whether the hulls meet does not depend on the columns' units, though their distance does.
    """
    with forks.importing:  # SciPy's LAPACK is slow to import
        from karush.dual.least_squares import non_negative_least_squares

    if task.rows.size * space.layout.n_columns > MOST_WITNESS_VALUES:
        return
    rows = space.take(task.rows[0])
    rows = rows.toarray() if sp.issparse(rows) else rows
    rows = rows * (task.targets.T / np.maximum(np.abs(rows).max(axis=0), 1e-300))
    system = np.vstack([rows.T, task.targets > 0, task.targets < 0])
    weights = non_negative_least_squares(system, np.r_[np.zeros(rows.shape[1]), 1.0, 1.0], limits)[
        None
    ]
    if weights[task.targets > 0].any() and weights[task.targets < 0].any():
        _refuse_same_point(space, _witness(task, task.targets * weights))
