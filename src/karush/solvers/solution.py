"""What the kernel solvers return, and the verdict that they share.

For a stack of problems, each number here is an array with an item for each problem.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import Status
from karush.measurement import Measurement, in_doubt
from karush.problem import DualProblem
from karush.runtime.arrays import Floats
from karush.runtime.ragged import Ragged

#: Measures the model that would be made of (β, Kβ).
Judge = Callable[[Floats, Floats], Measurement]

#: With no more rows in all than the first, going on to the second share of `tol` is all but free.
TINY, EXACT = 100, 1e-9


@dataclass(frozen=True)
class Solution:
    problem: DualProblem
    beta: Floats
    #: Kβ for each row: exact at the support vectors and near the margin, and close elsewhere.
    values: Floats
    measurement: Measurement
    status: Status
    iterations: Any
    #: About the least difference in `values` that float64 can be relied on to show.
    noise: Any
    #: For each problem, the course of its search in rows of (iterations, dual, KKT violation).
    history: Ragged

    @property
    def vanishes(self) -> Any:
        """Whether the objective cannot be told from zero, so that no relative gap can be shown."""
        return abs(self.measurement.dual) < self.noise * np.abs(self.beta).sum(axis=-1)

    @property
    def ran_out(self) -> bool:
        """Whether the caller's limits ended the search."""
        return self.status in (Status.MAX_ITER, Status.MAX_TIME)


class Estimate(NamedTuple):
    """A solution without a certificate."""

    beta: Floats
    values: Floats
    bias: Any
    converged: Any


class Verdict(NamedTuple):
    measurement: Measurement
    #: Whether the figures are within the tolerance, and if so whether rounding may be the reason.
    passed: Any
    doubtful: Any

    @property
    def optimal(self) -> Any:
        return self.passed & ~self.doubtful


def verdict(
    problem: DualProblem, judge: Judge, beta: Floats, values: Floats, noise: Any, tol: float
) -> Verdict:
    """Judge a point whose `values` may be wrong by `noise`."""
    found = judge(beta, values)
    passed = found.distance <= tol
    # An error in a value moves the gap by as much, times the width of its variable's bounds.
    size, widths = abs(found.primal), (problem.upper - problem.lower).sum(axis=-1)
    error = noise + 1e-15 * abs(found.multipliers[..., 0]) + 1e-15
    doubtful = passed & (error * (size + widths * (size > 0)) > 1e-7 * size)
    if doubtful.any():
        doubtful &= in_doubt(partial(judge, beta), problem.coefficients(beta), values, noise, tol)
    return Verdict(found, passed, doubtful)


def tighter(violation: Any, found: Measurement, tol: float, least_share: float) -> Any:
    """The violation to aim at next. The certificate's figures fall about in proportion to it."""
    return violation * np.maximum(0.7 * tol / np.maximum(found.distance, 0.7 * tol), least_share)
