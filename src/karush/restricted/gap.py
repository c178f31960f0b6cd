"""The duality gap of a restricted problem.

That problem is the ordinary one with K replaced by ΦΦᵀ. For any function with coordinates u and any
feasible β, its gap is the usual violation of complementary slackness, plus ½|u − Φᵀβ|².
"""

from typing import NamedTuple

import numpy as np

from karush.measurement import Measurement, measure
from karush.problem import DualProblem, typical_spread
from karush.runtime.arrays import Floats


class Gap(NamedTuple):
    measurement: Measurement
    #: The two parts of primal − dual.
    slackness: float
    stationarity: float
    #: What `tol` is a share of.
    scale: float


class Lengths(NamedTuple):
    """With g = u − Φᵀβ: u·u, u·g and g·g."""

    square: float
    along: float
    apart: float

    @classmethod
    def of(cls, u: Floats, g: Floats) -> "Lengths":
        return cls(float(u @ u), float(u @ g), float(g @ g))


def residual_spread(problem: DualProblem, values: Floats) -> float:
    """The `typical_spread` of the residuals of each row's first variable."""
    some = slice(0, len(values), 1 + len(values) // 1024)
    return typical_spread(values[some] + problem.linear[0, some])


def restricted_gap(
    problem: DualProblem, beta: Floats, values: Floats, bias: float, lengths: Lengths
) -> Gap:
    """Measure a function with these values. Only those near the band need all their digits."""
    square, along, apart = lengths
    found = measure(problem, beta, values[None], np.array([[bias]]))
    slackness = float(found.primal[0] - found.dual[0])
    # The primal is ½|u|² − u·Φᵀβ − linear·β + slackness. `measure` has −½ β·values in place of the
    # first two terms, which is the same only when w = Σ β·φ(x).
    assumed = -np.einsum("i,i", problem.coefficients(beta)[0], values) / 2
    primal = found.primal - assumed + (along - square / 2)
    # An outlying target or a flat kernel adds a constant to the objective, which must not hide
    # the gap. So the scale is at most what the support vectors' usual residuals would cost.
    usual = max(residual_spread(problem, values), problem.unit)
    scale = float(min(abs(primal[0]), (np.abs(beta).sum() or 1.0) * usual)) or 1e-300
    gap = np.array([slackness + apart / 2])
    distance = np.where(np.isfinite(found.distance), gap / scale, np.inf)
    relative = gap / (abs(primal[0]) or 1e-300)
    found = found._replace(primal=primal, dual=primal - gap, gap=relative, distance=distance)
    return Gap(found, slackness, apart / 2, scale)
