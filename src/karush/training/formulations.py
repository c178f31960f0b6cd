"""Each kind of SVM, as a `DualProblem` and a way to read its solution.

A weight multiplies a row's bounds, which is what that many copies of the row would do. The soft
and ν margins also take a stack of tasks, and their numbers are then arrays.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import FEASIBLE
from karush.dual.solution import Iterate, Solution
from karush.gram import Gram
from karush.limits import Limits
from karush.measurement import Measurement, measure
from karush.problem import DualProblem, typical_spread
from karush.runtime.arrays import Floats, Indices

#: A larger C would overflow the search. If the optimum needs no slack, it is the same for this one.
_LARGEST_SEARCHED = 1e30
#: A larger C would overflow the certificate. Any slack at all is then the whole objective anyway.
_LARGEST_JUDGED = 1e200
#: Rows whose kernel values tell how flat the kernel is.
_SAMPLE = 64


class Task(NamedTuple):
    """Rows of a Gram matrix, with their targets (±1 for classes) and weights.

    In a stack of tasks, each array has one more axis in front.
    """

    rows: Indices
    targets: Floats
    weights: Floats


class Point(NamedTuple):
    """A fitted function, in the variables of its problem. Its coefficients are scale·β."""

    problem: DualProblem
    beta: Floats
    #: Kβ for each row.
    values: Floats
    measurement: Measurement
    scale: Any = 1.0


def _point(problem: DualProblem, beta: Floats, values: Floats, *multipliers: Any) -> Point:
    return Point(problem, beta, values, measure(problem, beta, values, np.array(multipliers).T))


class Formulation(ABC):
    """The decision function is scale·Σ β·K + bias."""

    #: Whether the coefficients sum to zero, so that moving the origin changes only the bias.
    balanced = True

    @property
    def hard(self) -> bool:
        """Whether no slack is allowed. The problem's bounds are then only out of the way."""
        return False

    def using(self, gram: Gram) -> "Formulation":
        """The same, ready to be solved with this matrix."""
        return self

    @property
    def searched(self) -> "Formulation":
        """The formulation that the solver is given. Its solution is judged by this one."""
        return self

    @property
    def bound(self) -> float:
        """The largest multiplier of a row of weight one."""
        return 1.0

    @abstractmethod
    def problem(self, task: Task) -> DualProblem: ...

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Any, Any]:
        """The function that a solver's point stands for."""
        return 1.0, _bias(iterate) + self.offset(task)

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        """Measure the function sums + bias, where sums = K·coefficients, whoever fitted it."""
        return _point(problem, coefficients, sums, bias)

    def offset(self, task: Task) -> float:
        """What the problem's targets are measured from."""
        return 0.0

    def collapsed(self, iterate: Iterate) -> Any:
        """Whether the optimum has no margin, so that the model's decisions mean nothing."""
        return False

    def refuse_failure(self, task: Task, solution: Solution, limits: Limits) -> None:  # noqa: B027
        """Raise if a search has failed because the problem has no solution."""


@dataclass(frozen=True)
class Priced(Formulation):
    """A formulation in which a unit of slack costs C."""

    C: float

    @property
    def searched(self) -> Formulation:
        return replace(self, C=_LARGEST_SEARCHED) if self.C > _LARGEST_SEARCHED else self

    @property
    def bound(self) -> float:
        return min(self.C, _LARGEST_JUDGED)


def _bias(iterate: Iterate) -> Any:
    multipliers = iterate.measurement.multipliers
    return (multipliers[..., 0] + multipliers[..., -1]) / 2


def _one_group(rows: Indices, linear: Floats, lower: Floats, upper: Floats) -> DualProblem:
    totals = np.zeros((*linear.shape[:-1], 1))
    return DualProblem(rows, linear, lower, upper, np.zeros(linear.shape, np.intp), totals)


def class_problem(task: Task) -> DualProblem:
    """β = y·α with 0 ≤ α ≤ weight and Σβ = 0, for the objective ½|w|² − Σα."""
    bounds = task.targets * task.weights
    return _one_group(task.rows, -task.targets, np.minimum(bounds, 0), np.maximum(bounds, 0))


@dataclass(frozen=True)
class SoftMargin(Priced):
    """Minimise ½|w|² + C Σ weight·max(0, 1 − y·f(x))."""

    def problem(self, task: Task) -> DualProblem:
        return class_problem(task._replace(weights=self.bound * task.weights))


def largest_nu(positive: Any, negative: Any) -> Any:
    """For classes of these total weights: each must be able to carry ν/2 of their sum."""
    return 2 * np.minimum(positive, negative) / (positive + negative)


def _class_totals(task: Task) -> tuple[Any, Any]:
    positive = task.weights * (task.targets > 0)
    return positive.sum(axis=-1), (task.weights - positive).sum(axis=-1)


@dataclass(frozen=True)
class NuMargin(Formulation):
    """Minimise ½|w|² with 0 ≤ α ≤ weight, each class's α summing to ν/2 of the total weight.

    The classes' multipliers are b − ρ and b + ρ, where ρ is the margin in units of Kβ. Dividing
    by ρ gives the soft-margin model for C = 1/ρ.
    """

    nu: float

    def problem(self, task: Task) -> DualProblem:
        positive, negative = _class_totals(task)
        half = np.minimum(self.nu * (positive + negative) / 2, np.minimum(positive, negative))
        return by_class(class_problem(task), task, half)

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Any, Any]:
        margin, bias, totals = _half_width(iterate), _bias(iterate), _class_totals(task)
        # Beyond the largest ν, the lighter class is all at its bound and any wider margin on its
        # side is optimal too. The objective asked for would gain without limit that way.
        wider = np.maximum(self.nu / largest_nu(*totals) - 1, 0) * np.maximum(margin, 0)
        bias = bias + np.where(totals[1] >= totals[0], -wider, wider)
        margin = np.where(self.collapsed(iterate), 1.0, margin + wider)
        return 1 / margin, bias / margin

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        # The coefficients were divided by ρ, which their known sum gives back.
        margin = 2 * problem.totals[..., 0] / _or_one(np.abs(coefficients).sum(axis=-1))
        beta, values = margin[..., None] * coefficients, margin[..., None] * sums
        point = _point(problem, beta, values, margin * (bias - 1), margin * (bias + 1))
        # The violation must be small in the units of the decision function as well.
        found = point.measurement
        violation = found.violation / np.minimum(margin, 1)
        found = found._replace(
            violation=violation,
            distance=np.maximum(found.distance, violation),
            sensitivity=np.maximum(margin * found.sensitivity, 2),
        )
        return point._replace(measurement=found, scale=1 / margin)

    def collapsed(self, iterate: Iterate) -> Any:
        return ~(_half_width(iterate) > 4 * iterate.noise) | iterate.vanishes


def by_class(problem: DualProblem, task: Task, total: Any) -> DualProblem:
    """The problem for ½|w|² alone, with each class's α summing to `total`."""
    group, totals = (task.targets < 0).astype(np.intp), np.multiply.outer(total, (1.0, -1.0))
    return replace(problem, linear=np.zeros(group.shape), group=group, totals=totals)


def _or_one(number: Any) -> Any:
    return number + (number == 0)


def _half_width(iterate: Iterate) -> Any:
    """ρ."""
    multipliers = iterate.measurement.multipliers
    return (multipliers[..., 1] - multipliers[..., 0]) / 2


def _tube(task: Task, C: float, epsilon: float) -> DualProblem:
    """Two variables a row: one pulls the function up to the target, the other down."""
    y, bounds = task.targets - _middle(task), C * task.weights
    zeros = np.zeros(len(y))
    problem = _one_group(
        task.rows,
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -bounds]),
        upper=np.concatenate([bounds, zeros]),
    )
    # One outlying target can be most of the objective, and the others may be tiny.
    return replace(problem, unit=min(1.0, 10 * max(typical_spread(task.targets), epsilon)))


def _split(coefficients: Floats) -> Floats:
    """A tube's variables, from all that the model keeps of them."""
    return np.concatenate([np.maximum(coefficients, 0), np.minimum(coefficients, 0)])


def ample_price(task: Task, coefficients: Floats) -> float:
    """A C that no coefficient reaches. Without slack, every such C has the same optimum."""
    return 2 * max(np.abs(coefficients / task.weights).max(), 1e-300)


def _middle(task: Task) -> float:
    """Targets are measured from here, so that a large offset costs no digits."""
    return float(np.partition(task.targets, len(task.rows) // 2)[len(task.rows) // 2])


@dataclass(frozen=True)
class EpsilonTube(Priced):
    """Minimise ½|w|² + C Σ weight·max(0, |y − f(x)| − ε)."""

    epsilon: float

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.C))

    def problem(self, task: Task) -> DualProblem:
        return _tube(task, self.bound, self.epsilon)

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        if self.hard:
            problem = _tube(task, ample_price(task, coefficients), self.epsilon)
        return _point(problem, _split(coefficients), sums, bias - _middle(task))

    def offset(self, task: Task) -> float:
        return _middle(task)


@dataclass(frozen=True)
class NuTube(Priced):
    """The ε-tube whose ε is chosen too, at a price of C·ν·(total weight) a unit.

    The two groups' multipliers are b + ε and b − ε.
    """

    nu: float

    def problem(self, task: Task) -> DualProblem:
        half = self.bound * self.nu * task.weights.sum() / 2
        group = np.repeat(np.arange(2), len(task.rows))
        return replace(_tube(task, self.bound, 0.0), group=group, totals=np.array([half, -half]))

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        """A model does not keep its ε. The best one leaves a share ν of the weight outside."""
        bias, inside = bias - _middle(task), (1 - self.nu) * task.weights.sum()
        errors = np.abs(task.targets - _middle(task) - sums - bias)
        ends = np.maximum(weighted_quantiles(errors, task.weights, inside), 0.0)
        # Where the two variables of a row overlap, the model keeps only their difference. What
        # is then unspent of the totals adds ε times as much to the gap.
        half = min(np.abs(coefficients).sum() / 2, problem.totals[0])
        unspent = 2 * (problem.totals[0] - half)
        epsilon = float(ends[0] if unspent > FEASIBLE * half or np.isinf(ends[1]) else ends.mean())
        problem = replace(problem, totals=np.array([half, -half]))
        point = _point(problem, _split(coefficients), sums, bias + epsilon, bias - epsilon)
        found = point.measurement
        primal = found.primal + epsilon * unspent
        gap = (primal - found.dual) / abs(primal) if primal else found.gap
        found = found._replace(primal=primal, gap=gap, distance=max(found.distance, gap))
        return point._replace(measurement=found)

    def offset(self, task: Task) -> float:
        return _middle(task)


def weighted_quantiles(points: Floats, weights: Floats, below: float) -> Floats:
    """The ends of the interval of places that have a weight of `below` under them."""
    order = np.argsort(points)
    passed = np.concatenate([[0.0], np.cumsum(weights[order])])
    slack = 1e-12 * passed[-1]
    places = np.searchsorted(passed, [below - slack, below + slack])
    return np.concatenate([[-np.inf], points[order], [np.inf]])[places]


@dataclass(frozen=True)
class OneClass(Formulation):
    """Minimise ½|w|² with 0 ≤ β ≤ weight, summing to ν times the total weight."""

    nu: float
    gram: Gram | None = None
    balanced = False

    def using(self, gram: Gram) -> "OneClass":
        return replace(self, gram=gram)

    def problem(self, task: Task) -> DualProblem:
        """A constant added to the kernel moves no β, and can be nearly all of the objective.

        So the unit is what the decision values differ by between near rows, if that is small.
        """
        assert self.gram is not None
        zeros, total = np.zeros(len(task.rows)), self.nu * task.weights.sum()
        unit = min(1.0, total * _short_distance(self.gram, task.rows))
        problem = _one_group(task.rows, zeros, zeros, task.weights)
        return replace(problem, totals=np.array([total]), unit=unit)

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[float, float]:
        """Rows on the boundary are inliers. With the mean bias, the tolerance would decide that."""
        problem, beta, values, _, noise = iterate
        lowest = values[beta < problem.upper].min(initial=np.inf)
        return 1.0, max(_bias(iterate), -lowest) + 2 * noise + 1e-15 * np.abs(
            values[beta > 0]
        ).max()

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Any
    ) -> Point:
        point = _point(problem, coefficients, sums, bias)
        if point.measurement.primal:
            return point
        # An objective of zero means that w = 0, which tells no row from another.
        return point._replace(measurement=point.measurement._replace(distance=np.inf))

    def collapsed(self, iterate: Iterate) -> Any:
        return iterate.vanishes


def _short_distance(gram: Gram, rows: Indices) -> float:
    """The squared distance in feature space that a tenth of the distinct pairs are within."""
    sample = rows[:: 1 + len(rows) // _SAMPLE]
    K = gram.block(sample)[: len(sample), : len(sample)]
    distances = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
    errors = gram.rounding[sample] * gram.magnitudes[sample]
    distances = distances[distances > errors + errors[:, None]]
    return float(np.quantile(distances, 0.1, method="lower")) if len(distances) else np.inf
