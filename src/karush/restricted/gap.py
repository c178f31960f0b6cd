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


def residual_spread(problem: DualProblem, values: Floats) -> float:
    """The `typical_spread` of the residuals of each row's first variable."""
    return typical_spread(values + problem.linear[0, : len(values)])


def restricted_gap(
    problem: DualProblem, beta: Floats, values: Floats, bias: float, square: float, apart: float
) -> Gap:
    """Measure a function with these values, where `square` = |u|² and `apart` = |u − Φᵀβ|²."""
    found = measure(problem, beta, values[None], np.array([[bias]]))
    slackness = float(found.primal[0] - found.dual[0])
    # `measure` takes |w|² to be β·values, as it is when w = Σ β·φ(x).
    primal = found.primal + (square - (problem.coefficients(beta)[0] * values).sum()) / 2
    # An outlying target or a flat kernel adds a constant to the objective, which must not hide
    # the gap. So the scale is at most what the support vectors' usual residuals would cost.
    usual = max(residual_spread(problem, values), problem.unit)
    scale = float(min(abs(primal[0]), (np.abs(beta).sum() or 1.0) * usual)) or 1e-300
    gap = np.array([slackness + apart / 2])
    distance = np.where(np.isfinite(found.distance), gap / scale, np.inf)
    relative = gap / (abs(primal[0]) or 1e-300)
    found = found._replace(primal=primal, dual=primal - gap, gap=relative, distance=distance)
    return Gap(found, slackness, apart / 2, scale)
