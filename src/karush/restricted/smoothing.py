"""The hinge of a `DualProblem` with one group, smoothed over a width δ.

A variable with the residual r = f(x) + linear has the loss max(−lower·r, −upper·r). Its multiplier
β is minus the slope of that loss, so it jumps from `upper` to `lower` at r = 0. Smoothing spreads
the jump evenly over the *band* |r| < δ/2. Any function f then gives a β within the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from karush.problem import DualProblem
from karush.runtime.arrays import Floats
from karush.runtime.jit import inner, jit
from karush.tolerances import MOST_ROOT_STEPS


@inner
def _multiplier(r: float, lower: float, upper: float, width: float) -> float:
    return min(max(0.5 * (lower + upper) - (upper - lower) * (r / width), lower), upper)


@jit
def _multipliers(problem: DualProblem, r: Floats, shift: float, width: float, beta: Floats) -> None:
    for i in range(len(r)):
        beta[i] = _multiplier(r[i] + shift, problem.lower[0, i], problem.upper[0, i], width)


@jit
def _derivatives(
    problem: DualProblem, r: Floats, direction: Floats, t: float, width: float
) -> tuple[float, float, float]:
    """The loss's slope at r + t·direction, the sum of its terms' sizes, and its curvature."""
    slope = size = curvature = 0.0
    for i in range(len(r)):
        d, lower, upper = direction[i], problem.lower[0, i], problem.upper[0, i]
        moved = r[i] + t * d
        term = _multiplier(moved, lower, upper, width) * d
        slope, size = slope - term, size + abs(term)
        curvature += (upper - lower) * d * d if abs(moved) < 0.5 * width else 0.0
    return slope, size, curvature / width


class SmoothedLoss(NamedTuple):
    """For a batch of one problem. Residuals and directions have an item for each variable."""

    problem: DualProblem
    #: δ.
    width: float

    def best_step(
        self, r: Floats, direction: Floats, slope: float, curvature: float, reach: float
    ) -> float:
        """The t that minimises slope·t + ½·curvature·t² + loss(r + t·direction).

        This is Newton's method within a bracket. Until that is closed, no step is longer than
        `reach`, which keeps growing.
        """
        t, low, high = 0.0, -math.inf, math.inf
        for _ in range(MOST_ROOT_STEPS):
            first, size, second = _derivatives(self.problem, r, direction, t, self.width)
            first, second = first + slope + curvature * t, second + curvature
            if not abs(first) > 1e-12 * (size + abs(slope)):
                break
            low, high = (low, t) if first > 0 else (t, high)
            ahead = t - math.copysign(min(abs(first) / (second or 1e-300), reach), first)
            before, t, reach = t, ahead if low < ahead < high else (low + high) / 2, 4 * reach
            if not low < t < high:  # no number lies between them
                return before
        return t

    def balanced(self, r: Floats) -> tuple[float, Floats]:
        """The change of bias that gives the multipliers their required sum, and that β."""
        total = float(self.problem.totals[0, 0])
        beta = np.ones(len(r))  # at first the direction in which the bias moves the residuals
        shift = self.best_step(r, beta, total, 0.0, self.width)
        _multipliers(self.problem, r, shift, self.width, beta)
        return shift, self.problem.feasible(beta[None], out=beta[None])

    def curvatures(self, r: Floats) -> Floats:
        """The loss's second derivative in each row's decision value."""
        # Separable classes leave rows on the band's very edge, which would block every step.
        problem, band = self.problem, np.abs(r) < self.width * (0.5 + 1e-9)
        by_variable = (problem.upper - problem.lower) * band / self.width
        return problem.coefficients(by_variable)[0]
