"""Each kind of SVM, as a `DualProblem` and a way to read its solution.

A weight multiplies a row's bounds, which is what that many copies of the row would do. The soft
and ν margins also take a stack of tasks, and their numbers are then arrays.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from karush.gram import Gram
from karush.measurement import Measurement, measure
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices
from karush.solvers.solution import Solution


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
    # Scaling a model, or storing it, may leave a variable a rounding error from its bound.
    far = problem.lower + problem.upper
    beta = np.where(np.abs(beta - far) <= 1e-11 * np.abs(far), far, beta)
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

    @abstractmethod
    def problem(self, task: Task) -> DualProblem: ...

    def restore(self, task: Task, coefficients: Floats, sums: Floats, bias: Any) -> Point:
        """Measure the function sums + bias, where sums = K·coefficients, whoever fitted it."""
        return _point(self.problem(task), coefficients, sums, bias)

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        """Measure the model that β gives, where values = Kβ."""
        return measure(problem, beta, values)

    def final(self, task: Task, solution: Solution) -> Measurement:
        """The figures of the model's certificate."""
        return solution.measurement

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[Any, Any]:
        return 1.0, _bias(solution) + self.offset(task)

    def offset(self, task: Task) -> float:
        """What the problem's targets are measured from."""
        return 0.0

    def collapsed(self, solution: Solution) -> Any:
        """Whether the optimum has no margin, so that the model's decisions mean nothing."""
        return False


def _bias(solution: Solution) -> Any:
    multipliers = solution.measurement.multipliers
    return (multipliers[..., 0] + multipliers[..., -1]) / 2


def _one_group(rows: Indices, linear: Floats, lower: Floats, upper: Floats) -> DualProblem:
    totals = np.zeros((*linear.shape[:-1], 1))
    return DualProblem(rows, linear, lower, upper, np.zeros(linear.shape, np.intp), totals)


def class_problem(task: Task) -> DualProblem:
    """β = y·α with 0 ≤ α ≤ weight and Σβ = 0, for the objective ½|w|² − Σα."""
    bounds = task.targets * task.weights
    return _one_group(task.rows, -task.targets, np.minimum(bounds, 0), np.maximum(bounds, 0))


@dataclass(frozen=True)
class SoftMargin(Formulation):
    """Minimise ½|w|² + C Σ weight·max(0, 1 − y·f(x))."""

    C: float

    def problem(self, task: Task) -> DualProblem:
        return class_problem(task._replace(weights=min(self.C, _HUGE) * task.weights))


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

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        found = measure(problem, beta, values)
        margin, totals = _half_width(found), _class_totals(task)
        excess = np.maximum(self.nu / largest_nu(*totals) - 1, 0) * (margin > 0)
        if excess.any():
            # The lighter class is all at its bound, so any wider margin on its side is optimal
            # too. Beyond the largest ν the objective gains without limit that way.
            sides = np.array([totals[1] >= totals[0], totals[1] < totals[0]]).T * (-1, 1)
            wider = found.multipliers + sides * (2 * margin * excess)[..., None]
            found = measure(problem, beta, values, wider)
        return _in_both_units(found, margin)

    def restore(self, task: Task, coefficients: Floats, sums: Floats, bias: Any) -> Point:
        problem = self.problem(task)
        # The coefficients were divided by ρ, which their known sum gives back.
        margin = 2 * problem.totals[..., 0] / _or_one(np.abs(coefficients).sum(axis=-1))
        beta, values = margin[..., None] * coefficients, margin[..., None] * sums
        point = _point(problem, beta, values, margin * (bias - 1), margin * (bias + 1))
        measurement = _in_both_units(point.measurement, margin)
        return point._replace(measurement=measurement, scale=1 / margin)

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[Any, Any]:
        margin = np.where(self.collapsed(solution), 1.0, _half_width(solution.measurement))
        return 1 / margin, _bias(solution) / margin

    def collapsed(self, solution: Solution) -> Any:
        return ~(_half_width(solution.measurement) > 4 * solution.noise) | solution.vanishes


def by_class(problem: DualProblem, task: Task, total: Any) -> DualProblem:
    """The problem for ½|w|² alone, with each class's α summing to `total`."""
    group, totals = (task.targets < 0).astype(np.intp), np.multiply.outer(total, (1.0, -1.0))
    return replace(problem, linear=np.zeros(group.shape), group=group, totals=totals)


def _or_one(number: Any) -> Any:
    return number + (number == 0)


def _half_width(found: Measurement) -> Any:
    """ρ."""
    return (found.multipliers[..., 1] - found.multipliers[..., 0]) / 2


def _in_both_units(found: Measurement, margin: Any) -> Measurement:
    """The violation must be small in the units of the decision function as well."""
    return found._replace(violation=found.violation / _or_one(np.clip(margin, 0, 1)))


#: A larger C would overflow. If the optimum needs no slack, it leaves bounds like these unused.
_HUGE = 1e30


def _tube(task: Task, C: float, epsilon: float) -> DualProblem:
    """Two variables a row: one pulls the function up to the target, the other down."""
    y, bounds = task.targets - _middle(task), min(C, _HUGE) * task.weights
    zeros = np.zeros(len(y))
    return _one_group(
        task.rows,
        linear=np.concatenate([epsilon - y, -epsilon - y]),
        lower=np.concatenate([zeros, -bounds]),
        upper=np.concatenate([bounds, zeros]),
    )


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
class EpsilonTube(Formulation):
    """Minimise ½|w|² + C Σ weight·max(0, |y − f(x)| − ε)."""

    C: float
    epsilon: float

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.C))

    def problem(self, task: Task) -> DualProblem:
        return _tube(task, self.C, self.epsilon)

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        net = problem.coefficients(beta)
        return measure(self._around(task, net) if self.hard else problem, _split(net), values)

    def restore(self, task: Task, coefficients: Floats, sums: Floats, bias: Any) -> Point:
        problem = self._around(task, coefficients) if self.hard else self.problem(task)
        return _point(problem, _split(coefficients), sums, bias - _middle(task))

    def _around(self, task: Task, coefficients: Floats) -> DualProblem:
        return _tube(task, ample_price(task, coefficients), self.epsilon)

    def offset(self, task: Task) -> float:
        return _middle(task)


@dataclass(frozen=True)
class NuTube(Formulation):
    """The ε-tube whose ε is chosen too, at a price of C·ν·(total weight) a unit.

    The two groups' multipliers are b + ε and b − ε.
    """

    C: float
    nu: float

    def problem(self, task: Task) -> DualProblem:
        half = self.C * self.nu * task.weights.sum() / 2
        group = np.repeat(np.arange(2), len(task.rows))
        return replace(_tube(task, self.C, 0.0), group=group, totals=np.array([half, -half]))

    def restore(self, task: Task, coefficients: Floats, sums: Floats, bias: Any) -> Point:
        """A model does not keep its ε. The best one leaves a share ν of the weight outside."""
        problem, beta, bias = self.problem(task), _split(coefficients), bias - _middle(task)
        errors = np.abs(task.targets - _middle(task) - sums - bias)
        # Where the two variables of a row overlap, the model keeps only their difference.
        unspent = max(2 * problem.totals[0] - np.abs(coefficients).sum(), 0.0)
        inside = (1 - self.nu) * task.weights.sum()
        epsilon = np.mean(np.maximum(weighted_quantiles(errors, task.weights, inside), 0.0))
        problem = replace(problem, totals=problem.totals - np.array([0.5, -0.5]) * unspent)
        point = _point(problem, beta, sums, bias + epsilon, bias - epsilon)
        found = point.measurement
        primal = found.primal + float(epsilon * unspent)
        gap = (primal - found.dual) / abs(primal) if primal else found.gap
        return point._replace(measurement=found._replace(primal=primal, gap=gap))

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
    balanced = False

    def problem(self, task: Task) -> DualProblem:
        zeros = np.zeros(len(task.rows))
        problem = _one_group(task.rows, zeros, zeros, task.weights)
        return replace(problem, totals=np.array([self.nu * task.weights.sum()]))

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        multipliers = measure(problem, beta, values).multipliers
        # Rows on the boundary are inliers. With the mean bias, the tolerance would decide that.
        lowest = problem.gradient(values)[beta < problem.upper].min(initial=np.inf)
        multipliers = np.maximum(multipliers, -lowest) + 1e-14 * np.abs(values[beta > 0]).max()
        return measure(problem, beta, values, multipliers)

    def final(self, task: Task, solution: Solution) -> Measurement:
        return solution.measurement._replace(degenerate=solution.vanishes)

    def collapsed(self, solution: Solution) -> Any:
        return solution.vanishes
