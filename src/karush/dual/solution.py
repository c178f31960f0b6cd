"""Where the dual solver starts, and what it returns. Every array has the batch axis first."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from karush.certificate import Status
from karush.limits import LIMITS
from karush.measurement import Measurement, Verdict
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.ragged import Ragged


class Start(NamedTuple):
    """A point to begin near, which need not be feasible, and Kβ there if that is known."""

    beta: Floats | None = None
    values: Floats | None = None
    #: Whether few of its variables will have to move, so that Kβ is best found in float64 at once.
    near: bool = False


class Iterate(NamedTuple):
    """A point that a solver has reached."""

    problem: DualProblem
    beta: Floats
    #: Kβ for each row: exact at the support vectors and near the margin, and close elsewhere.
    values: Floats
    #: With the best multipliers.
    measurement: Measurement
    #: About the least difference in `values` that float64 can be relied on to show.
    noise: Floats

    @property
    def vanishes(self) -> Mask:
        """Whether the objective cannot be told from zero, so that no relative gap can be shown."""
        size = np.abs(self.beta).sum(axis=1)
        return (abs(self.measurement.dual) <= self.noise * size) & (size > 0)


class Published(NamedTuple):
    """The function scale·Σ β·K + bias that an iterate gives, and the verdict on that."""

    scale: Floats
    bias: Floats
    verdict: Verdict


Publish = Callable[[Iterate], Published]


class Solution(NamedTuple):
    iterate: Iterate
    published: Published
    #: Why the search ended, if the function is not optimal.
    reason: Status
    iterations: Indices
    #: For each problem, the course of its search in rows of (iterations, dual, KKT violation).
    history: Ragged

    @property
    def ran_out(self) -> bool:
        """Whether the caller's limits ended the search."""
        return self.reason in LIMITS


class Estimate(NamedTuple):
    """A solution without a certificate."""

    beta: Floats
    values: Floats
    bias: Floats
    converged: Mask


def tighter(
    violation: Floats | np.float64, distance: Floats | float, tol: float, least_share: float
) -> Floats:
    """The violation to aim at next. The certificate's figures fall about in proportion to it."""
    return violation * np.maximum(0.7 * tol / np.maximum(distance, 0.7 * tol), least_share)
