"""Each kind of SVM, as a `DualProblem` and a way to read its solution.

A weight multiplies a row's bounds, which is what that many copies of the row would do. The soft
and ν margins take a batch of any number of tasks, and the others a batch of one.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from karush.dual.solution import Iterate, Solution
from karush.gram import Gram
from karush.limits import Limits
from karush.measurement import Measurement, measure
from karush.problem import DualProblem, typical_spread
from karush.runtime.arrays import Floats, Indices, Mask
from karush.tolerances import (
    FEASIBLE,
    FINEST_CONTRAST,
    FLATNESS_ROWS,
    LARGEST_JUDGED_C,
    LARGEST_SEARCHED_C,
)
from karush.training.tasks import Task


class DualPoint(NamedTuple):
    """A fitted function, in the variables of its problem. Its coefficients are scale·β."""

    problem: DualProblem
    beta: Floats
    #: Kβ for each row.
    values: Floats
    measurement: Measurement
    scale: Floats | float = 1.0
    #: |w − Σ β·φ(x)|, which is 0 unless w is restricted to the span of some landmarks.
    stationarity: float = 0.0


def dual_point(
    problem: DualProblem, beta: Floats, values: Floats, *multipliers: Floats
) -> DualPoint:
    """β with the given multiplier for each group."""
    by_problem = np.ascontiguousarray(np.array(multipliers).T)
    return DualPoint(problem, beta, values, measure(problem, beta, values, by_problem))


class Formulation(ABC):
    """The decision function is scale·Σ β·K + bias."""

    @property
    def hard(self) -> bool:
        """Whether no slack is allowed. The problem's bounds are then only out of the way."""
        return False

    @property
    def searched(self) -> "Formulation":
        """The formulation that the solver is given. Its solution is judged by this one."""
        return self

    @property
    def bound(self) -> float:
        """The largest multiplier of a row of weight one."""
        return 1.0

    @property
    def sum_share(self) -> float:
        """The sum of all of β, as a share of the total weight."""
        return 0.0

    @abstractmethod
    def problem(self, task: Task) -> DualProblem: ...

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Floats, Floats]:
        """The function that a solver's point stands for."""
        return np.ones(len(task.rows)), _bias(iterate) + self.offset(task)

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        """Measure the function sums + bias, where sums = K·coefficients, whoever fitted it."""
        return dual_point(problem, coefficients, sums, bias)

    def offset(self, task: Task) -> Floats | float:
        """What the problem's targets are measured from."""
        return 0.0

    def collapsed(self, iterate: Iterate) -> Mask:
        """Whether the optimum has no margin, so that the model's decisions mean nothing."""
        return np.zeros(len(iterate.beta), bool)

    def refuse_failure(self, task: Task, solution: Solution, limits: Limits) -> None:  # noqa: B027
        """Raise if a search has failed because the problem has no solution."""


@dataclass(frozen=True)
class Penalised(Formulation):
    """A formulation in which a unit of slack costs C."""

    C: float

    @property
    def searched(self) -> Formulation:
        return replace(self, C=LARGEST_SEARCHED_C) if self.C > LARGEST_SEARCHED_C else self

    @property
    def bound(self) -> float:
        return min(self.C, LARGEST_JUDGED_C)


def _bias(iterate: Iterate) -> Floats:
    multipliers = iterate.measurement.multipliers
    first = multipliers[:, 0]
    return first if multipliers.shape[1] == 1 else (first + multipliers[:, 1]) / 2


def _one_group(rows: Indices, linear: Floats, lower: Floats, upper: Floats) -> DualProblem:
    totals = np.zeros((len(linear), 1))
    return DualProblem(rows, linear, lower, upper, np.zeros(linear.shape, np.intp), totals)


def class_problem(task: Task) -> DualProblem:
    """β = y·α with 0 ≤ α ≤ weight and Σβ = 0, for the objective ½|w|² − Σα."""
    bounds = task.targets * task.weights
    return _one_group(task.rows, -task.targets, np.minimum(bounds, 0.0), np.maximum(bounds, 0.0))


@dataclass(frozen=True)
class SoftMargin(Penalised):
    """Minimise ½|w|² + C Σ weight·max(0, 1 − y·f(x))."""

    def problem(self, task: Task) -> DualProblem:
        return class_problem(Task(task.rows, task.targets, self.bound * task.weights))


def largest_nu(positive: Floats, negative: Floats) -> Floats:
    """For classes of these total weights: each must be able to carry ν/2 of their sum."""
    return 2 * np.minimum(positive, negative) / (positive + negative)


def _class_totals(task: Task) -> tuple[Floats, Floats]:
    positive = task.weights * (task.targets > 0)
    return positive.sum(axis=1), (task.weights - positive).sum(axis=1)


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

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Floats, Floats]:
        margin, bias, totals = _half_width(iterate), _bias(iterate), _class_totals(task)
        # Beyond the largest ν, the lighter class is all at its bound and any wider margin on its
        # side is optimal too. The objective asked for would gain without limit that way.
        wider = np.maximum(self.nu / largest_nu(*totals) - 1, 0) * np.maximum(margin, 0)
        # A little more keeps rounding from putting the heavier class, whose slack is dear, inside.
        bias = bias + (1 + 1e-14) * np.where(totals[1] >= totals[0], -wider, wider)
        margin = np.where(self.collapsed(iterate), 1.0, margin + wider)
        return 1 / margin, bias / margin

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        # The coefficients were divided by ρ, which their known sum gives back.
        margin = 2 * problem.totals[:, 0] / _or_one(np.abs(coefficients).sum(axis=1))
        beta, values = margin[:, None] * coefficients, margin[:, None] * sums
        point = dual_point(problem, beta, values, margin * (bias - 1), margin * (bias + 1))
        # The violation must be small in the units of the decision function as well.
        found = point.measurement
        violation = found.violation / np.minimum(margin, 1)
        found = found._replace(
            violation=violation,
            distance=np.maximum(found.distance, violation),
            sensitivity=np.maximum(margin * found.sensitivity, 2),
        )
        return point._replace(measurement=found, scale=1 / margin)

    def collapsed(self, iterate: Iterate) -> Mask:
        return ~(_half_width(iterate) > 4 * iterate.noise) | iterate.vanishes


def by_class(problem: DualProblem, task: Task, total: Floats) -> DualProblem:
    """The problem for ½|w|² alone, with each class's α summing to `total`."""
    group, totals = (task.targets < 0).astype(np.intp), np.multiply.outer(total, (1.0, -1.0))
    return problem._replace(linear=np.zeros(group.shape), group=group, totals=totals)


def _or_one(number: Floats) -> Floats:
    return number + (number == 0)


def _half_width(iterate: Iterate) -> Floats:
    """ρ."""
    multipliers = iterate.measurement.multipliers
    return (multipliers[:, 1] - multipliers[:, 0]) / 2


def _regression(task: Task, C: float, epsilon: float) -> DualProblem:
    """Two variables a row: α for a target above the ε-tube, and −α* for one below it."""
    y, bounds = task.targets - _middle(task), C * task.weights
    zeros = np.zeros(y.shape)
    problem = _one_group(
        task.rows,
        linear=np.concatenate([epsilon - y, -epsilon - y], axis=1),
        lower=np.concatenate([zeros, -bounds], axis=1),
        upper=np.concatenate([bounds, zeros], axis=1),
    )
    if 10 * epsilon >= 1:  # the unit is then 1, whatever the targets
        return problem
    # One outlying target can be most of the objective, and the others may be tiny.
    return problem._replace(unit=min(1.0, 10 * max(typical_spread(task.targets[0]), epsilon)))


def split(coefficients: Floats) -> Floats:
    """A regression's variables, from all that the model keeps of them."""
    return np.concatenate([np.maximum(coefficients, 0.0), np.minimum(coefficients, 0.0)], axis=-1)


def ample_cost(task: Task, coefficients: Floats) -> float:
    """A C that no coefficient reaches. Without slack, every such C has the same optimum."""
    return 2 * max(np.abs(coefficients / task.weights).max(), 1e-300)


def _middle(task: Task) -> float:
    """Targets are measured from here, so that a large offset costs no digits."""
    return float(np.partition(task.targets[0], middle := task.rows.size // 2)[middle])


@dataclass(frozen=True)
class EpsilonRegression(Penalised):
    """Minimise ½|w|² + C Σ weight·max(0, |y − f(x)| − ε)."""

    epsilon: float

    @property
    def hard(self) -> bool:
        return bool(np.isinf(self.C))

    def problem(self, task: Task) -> DualProblem:
        return _regression(task, self.bound, self.epsilon)

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        if self.hard:
            problem = _regression(task, ample_cost(task, coefficients), self.epsilon)
        return dual_point(problem, split(coefficients), sums, bias - _middle(task))

    def offset(self, task: Task) -> Floats | float:
        return _middle(task)


@dataclass(frozen=True)
class NuRegression(Penalised):
    """The ε-tube whose ε is chosen too, at a cost of C·ν·(total weight) a unit.

    The two groups' multipliers are b + ε and b − ε.
    """

    nu: float

    def problem(self, task: Task) -> DualProblem:
        half = self.bound * self.nu * task.weights.sum() / 2
        group = np.repeat([[0, 1]], task.rows.size, axis=1)
        return _regression(task, self.bound, 0.0)._replace(
            group=group, totals=np.array([[half, -half]])
        )

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        """A model does not keep its ε. The best one leaves a share ν of the weight outside."""
        bias, inside = bias - _middle(task), (1 - self.nu) * task.weights.sum()
        errors = np.abs(task.targets - _middle(task) - sums - bias)[0]
        ends = np.maximum(weighted_quantiles(errors, task.weights[0], inside), 0.0)
        # Where the two variables of a row overlap, the model keeps only their difference. What
        # is then unspent of the totals adds ε times as much to the gap.
        half = min(np.abs(coefficients).sum() / 2, problem.totals[0, 0])
        unspent = 2 * (problem.totals[0, 0] - half)
        epsilon = float(ends[0] if unspent > FEASIBLE * half or np.isinf(ends[1]) else ends.mean())
        problem = problem._replace(totals=np.array([[half, -half]]))
        point = dual_point(problem, split(coefficients), sums, bias + epsilon, bias - epsilon)
        found = point.measurement
        primal = found.primal + epsilon * unspent
        gap = (primal - found.dual) / abs(primal) if primal[0] else found.gap
        found = found._replace(primal=primal, gap=gap, distance=np.maximum(found.distance, gap))
        return point._replace(measurement=found)

    def offset(self, task: Task) -> Floats | float:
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
    gram: Gram

    @property
    def sum_share(self) -> float:
        return self.nu

    def problem(self, task: Task) -> DualProblem:
        """A constant added to the kernel moves no β, and can be nearly all of the objective.

        So the unit is what the decision values differ by between near rows, if that is small.
        """
        zeros, total = np.zeros(task.rows.shape), float(self.nu * task.weights.sum())
        unit = min(1.0, total * _finest_contrast(self.gram, task.rows[0]))
        problem = _one_group(task.rows, zeros, zeros, task.weights)
        return problem._replace(totals=np.array([[total]]), unit=unit)

    def scale_and_bias(self, task: Task, iterate: Iterate) -> tuple[Floats, Floats]:
        """Rows on the boundary are inliers. With the mean bias, the tolerance would decide that."""
        problem, beta, values, _, noise = iterate
        lowest = values[beta < problem.upper].min(initial=np.inf)
        rounding = 2 * noise + 1e-15 * np.abs(values[beta > 0]).max()
        return np.ones(1), np.maximum(_bias(iterate), -lowest) + rounding

    def restore(
        self, task: Task, problem: DualProblem, coefficients: Floats, sums: Floats, bias: Floats
    ) -> DualPoint:
        point = dual_point(problem, coefficients, sums, bias)
        if point.measurement.primal[0]:
            return point
        # An objective of zero means that w = 0, which tells no row from another.
        return point._replace(measurement=point.measurement._replace(distance=np.full(1, np.inf)))

    def collapsed(self, iterate: Iterate) -> Mask:
        return iterate.vanishes


@functools.lru_cache(maxsize=16)
def _scattered(n_rows: int) -> Indices:
    """Multiples of the golden ratio fall in step with no period in the order of the rows."""
    return np.unique((np.arange(FLATNESS_ROWS) * 0.6180339887 % 1 * n_rows).astype(int))


def _finest_contrast(gram: Gram, rows: Indices) -> float:
    """How little kernel values may differ and still decide which of two rows is the outlier.

    That is the squared distance in feature space between close neighbours, which are in one cluster
    if there are clusters. A kernel that is 1 + O(δ) may decide by terms that are δ times smaller
    again, because a polynomial's first-order terms cancel on centred data.
    """
    sample = rows[_scattered(len(rows))]
    own = (K := gram.square(sample)).diagonal()
    distances = np.abs(own + own[:, None] - 2 * K)
    errors = gram.rounding[sample] * gram.magnitudes[sample]
    distinct = distances > errors + errors[:, None]
    if not distinct.any():
        return np.inf
    near = np.sort(distances.min(axis=1, where=distinct, initial=np.inf))[len(sample) // 4]
    level, farthest = np.abs(own).mean(), distances.max()
    flatness = farthest / max(level, farthest)
    contrast = min(near, max(near * flatness, FINEST_CONTRAST * level))
    # The default tol times the result must stay above rounding, if it can still be below `near`.
    return float(max(contrast, min(100 * near, 1e6 * errors.mean())))
