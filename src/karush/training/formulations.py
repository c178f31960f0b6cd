"""Each kind of SVM, as a `DualProblem` and a way to read its solution.

A weight multiplies a row's bounds, which is what that many copies of the row would do.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import Measurement, Status, gradient_of, measure, multipliers_of
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices
from karush.solvers.solve import Solution


class Task(NamedTuple):
    """Rows of a Gram matrix, with their targets (±1 for classes) and weights."""

    rows: Indices
    targets: Floats
    weights: Floats


class Formulation(ABC):
    """The decision function is scale·Σ β·K + bias."""

    #: Whether the coefficients sum to zero, so that moving the origin changes only the bias.
    balanced = True

    @abstractmethod
    def problem(self, task: Task) -> DualProblem: ...

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        """Measure the model that β gives, where values = Kβ."""
        return measure(problem, beta, values)

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[float, float]:
        return 1.0, solution.measurement.multipliers[0]

    def status(self, solution: Solution) -> Status:
        return solution.status


def _one_group(rows: Indices, linear: Floats, lower: Floats, upper: Floats) -> DualProblem:
    return DualProblem(rows, linear, lower, upper, np.zeros(len(linear), np.intp), np.zeros(1))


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


def _class_totals(task: Task) -> tuple[float, float]:
    return task.weights[task.targets > 0].sum(), task.weights[task.targets < 0].sum()


@dataclass(frozen=True)
class NuMargin(Formulation):
    """Minimise ½|w|² with 0 ≤ α ≤ weight, each class's α summing to ν/2 of the total weight.

    The classes' multipliers are b − ρ and b + ρ, where ρ is the margin in units of Kβ. Dividing
    by ρ gives the soft-margin model for C = 1/ρ.
    """

    nu: float

    def problem(self, task: Task) -> DualProblem:
        half = min(self.nu * task.weights.sum() / 2, *_class_totals(task))
        return replace(
            class_problem(task),
            linear=np.zeros(len(task.rows)),
            group=(task.targets < 0).astype(np.intp),
            totals=np.array([half, -half]),
        )

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        multipliers = multipliers_of(problem, beta, values)
        margin = (multipliers[1] - multipliers[0]) / 2
        totals = _class_totals(task)
        if (excess := self.nu / largest_nu(*totals) - 1) > 0 and margin > 0:
            # The lighter class is all at its bound, so any wider margin on its side is optimal
            # too. Beyond the largest ν the objective gains without limit that way.
            lighter = int(totals[1] < totals[0])
            multipliers[lighter] += (2 * lighter - 1) * 2 * margin * excess
        found = measure(problem, beta, values, multipliers)
        # The violation must be small in the units of the decision function as well.
        return found._replace(violation=found.violation / margin) if 0 < margin < 1 else found

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[float, float]:
        margin = _margin(solution) or 1.0
        return 1 / margin, solution.measurement.multipliers.mean() / margin

    def status(self, solution: Solution) -> Status:
        return solution.status if _margin(solution) or solution.ran_out else Status.ZERO_MARGIN


def _margin(solution: Solution) -> float:
    """ρ, or 0 if it cannot be told from 0."""
    positive, negative = solution.measurement.multipliers
    margin = (negative - positive) / 2
    return margin if margin > 4 * solution.noise else 0.0


#: Stands for an infinite C. If the optimum exists, it leaves every bound unused.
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


def _middle(task: Task) -> float:
    """Targets are measured from here, so that a large offset costs no digits."""
    return float(np.partition(task.targets, len(task.rows) // 2)[len(task.rows) // 2])


@dataclass(frozen=True)
class EpsilonTube(Formulation):
    """Minimise ½|w|² + C Σ weight·max(0, |y − f(x)| − ε)."""

    C: float
    epsilon: float

    def problem(self, task: Task) -> DualProblem:
        return _tube(task, self.C, self.epsilon)

    def judge(self, task: Task, problem: DualProblem, beta: Floats, values: Floats) -> Measurement:
        net = problem.coefficients(beta)  # all that the model keeps of a row's two variables
        if np.isinf(self.C):  # any C above the largest coefficient has the same optimum
            problem = _tube(task, 2 * max(np.abs(net / task.weights).max(), 1e-300), self.epsilon)
        return measure(problem, np.concatenate([np.maximum(net, 0), np.minimum(net, 0)]), values)

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[float, float]:
        return 1.0, solution.measurement.multipliers[0] + _middle(task)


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

    def scale_and_bias(self, task: Task, solution: Solution) -> tuple[float, float]:
        return 1.0, solution.measurement.multipliers.mean() + _middle(task)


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
        multipliers = multipliers_of(problem, beta, values)
        # Rows on the boundary are inliers. With the mean bias, the tolerance would decide that.
        lowest = gradient_of(problem, values)[beta < problem.upper].min(initial=np.inf)
        multipliers = np.maximum(multipliers, -lowest) + 1e-14 * np.abs(values[beta > 0]).max()
        return measure(problem, beta, values, multipliers)
