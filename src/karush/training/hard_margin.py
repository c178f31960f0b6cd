"""The hard margin, as the nearest points of the two classes' convex hulls.

With β = y·(convex weights), Σ β·φ(x) is the vector between a point of each hull. The shortest one
is normal to the widest slab that separates the classes, and if it is 0 there is no such slab.
Unlike the usual dual, this problem has a solution either way.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.certificate import FEASIBLE
from karush.dual.solution import Iterate, Solution
from karush.gram import Gram, screening
from karush.gram.linear import LinearGram, is_linear, rounding_of_products
from karush.limits import Limits
from karush.measurement import measure
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices, take
from karush.training.calibration import fold_order
from karush.training.formulations import (
    Formulation,
    Point,
    Task,
    ample_price,
    by_class,
    class_problem,
)

_EPSILON = float(np.finfo(np.float64).eps)
#: The most feature values that a last search for a witness may copy.
_MOST_DENSE_VALUES = 2**25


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
        classes: tuple[Any, ...] = (1, -1),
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


def _numbers(X: Any, rows: Indices) -> Any:
    some = take(X, rows)
    return some if sp.issparse(some) else np.asarray(some)


def refuse_contradictions(X: Any, rows: Indices, codes: Indices) -> None:
    """Raise if two of the rows are equal but for their class, which a solver is slow to see."""
    keys = fold_order(X, 0)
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

    gram: Gram | None = None

    @property
    def hard(self) -> bool:
        return True

    def using(self, gram: Gram) -> "HardMargin":
        return HardMargin(gram)

    def problem(self, task: Task) -> DualProblem:
        never_reached = np.full(len(task.rows), 2.0)
        return by_class(class_problem(task._replace(weights=never_reached)), task, 1.0)

    @property
    def bound(self) -> float:
        return np.inf

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[float, float]:
        """Put the slab's sides at ±1. With no slab yet, put the hulls' two points there."""
        beta, values = iterate.beta, iterate.values
        slab = self._slab(task, beta, values)
        if slab.width > 0:
            return 2 / slab.width, -2 * slab.middle / slab.width
        self._refuse_overlap(task, beta, slab)
        length = max(slab.squared_length, slab.noise) or 1.0
        return 2 / length, -float((np.abs(beta) * values).sum()) / length

    def refuse_failure(self, task: Task, solution: Solution, limits: Limits) -> None:
        overlapping = np.isinf(solution.published.verdict.measurement.primal)
        if overlapping and is_linear(self.gram) and not solution.ran_out:
            _refuse_in_equal_units(self.gram, task, limits)

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        bounds = ample_price(task, coefficients) * task.weights
        problem = class_problem(task._replace(weights=bounds))
        found = measure(problem, coefficients, sums, np.array([bias]))
        # A function whose least margin is short of 1 is feasible only once it is stretched.
        least = min(float((task.targets * (sums + bias)).min()), 1.0)
        primal, gap = np.inf, np.inf
        if least > 0 and (squared_norm := float((coefficients * sums).sum())) > 0:
            primal = 0.5 * squared_norm / least**2
            gap = abs(1 - found.dual / primal)
        distance = max(gap, found.violation) if found.infeasibility <= FEASIBLE else np.inf
        found = found._replace(primal=primal, gap=gap, distance=distance, degenerate=False)
        return Point(problem, coefficients, sums, found)

    def _slab(self, task: Task, beta: Floats, values: Floats) -> _Slab:
        """It is narrowed by what rounding may do, so that predictions too give y·f(x) ≥ 1."""
        assert self.gram is not None
        low, high = values[task.targets > 0].min(), values[task.targets < 0].max()
        squared_length = float((beta * values).sum())
        if is_linear(self.gram):
            noise = rounding_of_products(self.gram, task.rows, beta)
        else:
            noise = float(screening.errors(self.gram, task.rows, beta)[beta != 0].max())
        width = (low - high) * (1 - 16 * _EPSILON) - 4 * noise
        return _Slab(float(width), float(low + high) / 2, squared_length, noise)

    def _refuse_overlap(self, task: Task, beta: Floats, slab: _Slab) -> None:
        """Raise if the hulls' two points are one, as far as float64 can tell."""
        if is_linear(self.gram):
            _refuse_same_point(self.gram, _witness(task, beta))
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


def _refuse_same_point(gram: LinearGram, witness: NotSeparableError) -> None:
    """Coordinates have twice the digits of a squared distance, and each has its own units."""
    support, (first, second) = np.concatenate(witness.rows), witness.weights
    apart = gram.weights(support, np.concatenate([first, -second]))
    sizes = abs(gram.rows_of(support)).max(axis=0)
    sizes = sizes.toarray().ravel() if sp.issparse(sizes) else sizes
    if (np.abs(apart) <= 64 * _EPSILON * sizes).all():
        raise witness


def _refuse_in_equal_units(gram: LinearGram, task: Task, limits: Limits) -> None:
    """Look for a common point again, where no column is lost beside a larger one.

    Whether the hulls meet does not depend on the columns' units, though their distance does.
    """
    from karush.dual.least_squares import (
        non_negative_least_squares,
    )  # SciPy's LAPACK is slow to import

    if len(task.rows) * gram.layout.n_columns > _MOST_DENSE_VALUES:
        return
    rows = gram.rows_of(task.rows)
    rows = rows.toarray() if sp.issparse(rows) else rows
    rows *= task.targets[:, None] / np.maximum(np.abs(rows).max(axis=0), 1e-300)
    system = np.vstack([rows.T, task.targets > 0, task.targets < 0])
    weights = non_negative_least_squares(system, np.r_[np.zeros(rows.shape[1]), 1.0, 1.0], limits)
    if weights[task.targets > 0].any() and weights[task.targets < 0].any():
        _refuse_same_point(gram, _witness(task, task.targets * weights))
