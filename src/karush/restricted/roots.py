"""The lowest point of a convex function of one variable, whose slope is piecewise linear."""

import math
from collections.abc import Callable
from typing import NamedTuple

from karush.tolerances import MOST_ROOT_STEPS


class Root(NamedTuple):
    """Where a slope is zero. If that is between two neighbouring floats, it is so far from `t`."""

    t: float
    next: float = 0.0
    share: float = 0.0


def lowest_point(
    derivatives: Callable[[float], tuple[float, float, float]], t: float, reach: float
) -> Root:
    """Newton's method within a bracket, from t.

    `derivatives` gives the slope, how small a slope counts as zero, and the curvature. Until the
    bracket is closed, no step is longer than `reach`, which keeps growing.
    """
    low, high, falling, rising = -math.inf, math.inf, math.nan, math.nan
    for _ in range(MOST_ROOT_STEPS):
        slope, negligible, curvature = derivatives(t)
        if not abs(slope) > negligible:
            break
        if slope > 0:
            high, rising = t, slope
        else:
            low, falling = t, slope
        ahead = t - math.copysign(min(abs(slope) / (curvature or 1e-300), reach), slope)
        before, t, reach = t, ahead if low < ahead < high else (low + high) / 2, 4 * reach
        if not low < t < high:  # no number lies between them
            closed = math.isfinite(high - low)
            return Root(low, high, falling / (falling - rising)) if closed else Root(before)
    return Root(t)
