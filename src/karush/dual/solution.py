"""What the kernel solvers return.

For a stack of problems, each number here is an array with an item for each problem.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import Status
from karush.measurement import Measurement, Verdict
from karush.problem import DualProblem
from karush.runtime.arrays import Floats
from karush.runtime.ragged import Ragged

#: Up to this many rows, solving far beyond `tol` costs almost nothing.
TINY = 100
#: The share of `tol` that such a problem is solved to.
EXACT = 1e-9


class Iterate(NamedTuple):
    """A point that a solver has reached."""

    problem: DualProblem
    beta: Floats
    #: Kβ for each row: exact at the support vectors and near the margin, and close elsewhere.
    values: Floats
    #: With the best multipliers.
    measurement: Measurement
    #: About the least difference in `values` that float64 can be relied on to show.
    noise: Any

    @property
    def vanishes(self) -> Any:
        """Whether the objective cannot be told from zero, so that no relative gap can be shown."""
        size = np.abs(self.beta).sum(axis=-1)
        return (abs(self.measurement.dual) <= self.noise * size) & (size > 0)


class Published(NamedTuple):
    """The function scale·Σ β·K + bias that an iterate gives, and the verdict on that."""

    scale: Any
    bias: Any
    verdict: Verdict


Publish = Callable[[Iterate], Published]


class Solution(NamedTuple):
    iterate: Iterate
    published: Published
    #: Why the search ended, if the function is not optimal.
    reason: Status
    iterations: Any
    #: For each problem, the course of its search in rows of (iterations, dual, KKT violation).
    history: Ragged

    @property
    def ran_out(self) -> bool:
        """Whether the caller's limits ended the search."""
        return self.reason in (Status.MAX_ITER, Status.MAX_TIME)


class Estimate(NamedTuple):
    """A solution without a certificate."""

    beta: Floats
    values: Floats
    bias: Any
    converged: Any


def tighter(violation: Any, distance: Any, tol: float, least_share: float) -> Any:
    """The violation to aim at next. The certificate's figures fall about in proportion to it."""
    return violation * np.maximum(0.7 * tol / np.maximum(distance, 0.7 * tol), least_share)
