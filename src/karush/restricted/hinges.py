"""Each row's loss, smoothed over a width δ, and the sums over rows that a search needs.

A row with the residual r = f(x) + linear has the loss

    upper·max(0, −r − ε) − lower·max(0, r − ε).

That is the ε-insensitive loss, and with ε = 0 the hinge of a class or a one-class model. The row's
multiplier β is minus the slope of its loss, so it jumps at r = ±ε. Smoothing spreads each jump
evenly over a *band* of width δ. Any function f then gives a β within the bounds.
"""

from typing import NamedTuple

import numpy as np

from karush.restricted.roots import Root
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.jit import inner, jit, summing
from karush.tolerances import AT_BOUND


class Band(NamedTuple):
    #: Whether β runs from −bound to bound, as in regression. Otherwise it runs from 0 to bound.
    tube: bool
    epsilon: float
    #: δ.
    width: float = 0.0


class Hinges(NamedTuple):
    """Some rows, with their losses and the state of a search. Each array has an item for each."""

    rows: Indices
    linear: Floats
    #: See `Band.tube`. It is negative for a row of the negative class.
    bounds: Floats
    #: These two are empty until there is a function.
    residuals: Floats = np.empty(0)
    beta: Floats = np.empty(0)

    def only(self, kept: Mask) -> "Hinges":
        (places,) = kept.nonzero()
        return Hinges._make(array.take(places) for array in self)

    def clearance(self, band: Band) -> Floats:
        """How far each row is outside the band."""
        return np.abs(np.abs(self.residuals) - band.epsilon) - band.width / 2

    def curvatures(self, band: Band) -> Floats:
        """The smoothed loss's second derivative at each row."""
        # Separable classes leave rows on the band's very edge, which would block every step.
        r, half = self.residuals, band.width * (0.5 + 1e-9)
        below, above = np.abs(r + band.epsilon) < half, np.abs(r - band.epsilon) < half
        jumps = 1.0 * below + above if band.tube else below
        return np.abs(self.bounds) * jumps / band.width


class Sums(NamedTuple):
    """What the duality gap needs to know of some rows. All but the last two add up."""

    #: Σ β, and Σ |β|.
    total: float = 0.0
    size: float = 0.0
    #: Σ linear·β + ε·|β|, which is the dual objective's linear part.
    linear: float = 0.0
    #: The violations of complementary slackness.
    slackness: float = 0.0
    #: The largest residual of a multiplier that could fall, and minus the least that could rise.
    highest: float = 0.0
    lowest: float = 0.0

    @classmethod
    def of(cls, hinges: Hinges, band: Band) -> "Sums":
        return cls(*_sums(hinges, band))

    @classmethod
    def joined(cls, parts: list["Sums"]) -> "Sums":
        table = np.array(parts)
        return cls(*table[:, :-2].sum(axis=0).tolist(), *table[:, -2:].max(axis=0).tolist())


@inner
def _interval(bound: float, band: Band) -> tuple[float, float]:
    return -bound if band.tube else min(bound, 0.0), max(bound, 0.0)


@inner
def _multiplier(hinges: Hinges, i: int, band: Band, move: float) -> tuple[float, float]:
    """Row i's β if its residual moves so far, and δ times its curvature there."""
    r, (lower, upper) = hinges.residuals[i], _interval(hinges.bounds[i], band)
    below = 0.5 - (r + band.epsilon + move) * (1 / band.width)
    above = 0.5 + (r - band.epsilon + move) * (1 / band.width)
    beta = upper * min(max(below, 0.0), 1.0) + lower * min(max(above, 0.0), 1.0)
    bend = upper if abs(below - 0.5) < 0.5 else 0.0
    return beta, bend - (lower if abs(above - 0.5) < 0.5 else 0.0)


@jit
def multipliers(hinges: Hinges, band: Band, shift: Root, beta: Floats) -> None:
    """β after that change of bias."""
    for i in range(len(beta)):
        lower, upper = _interval(hinges.bounds[i], band)
        first = _multiplier(hinges, i, band, shift.t)[0]
        second = _multiplier(hinges, i, band, shift.next)[0]
        beta[i] = min(max(first + shift.share * (second - first), lower), upper)


@summing
def _derivatives(
    hinges: Hinges, band: Band, direction: Floats, t: float
) -> tuple[float, float, float]:
    slope = size = curvature = 0.0
    for i in range(len(hinges.rows)):
        d = direction[i] if len(direction) else 1.0
        beta, bend = _multiplier(hinges, i, band, t * d)
        slope -= beta * d
        size += abs(beta * d)
        curvature += bend * d * d
    return slope, size, curvature / band.width


@jit
def derivatives(
    hinges: Hinges, band: Band, direction: Floats, t: float
) -> tuple[float, float, float]:
    """Of the smoothed loss, at the residuals plus t·direction. An empty direction is all ones.

    They are its slope, the sum of the sizes of that slope's terms, and its curvature.
    """
    return _derivatives(hinges, band, direction, t)


@inner
def _slack(r: float, down: float, up: float, bound: float) -> tuple[float, float, float]:
    """For a variable with room to go `down` and `up`: its part of the gap, and its violations."""
    too_high = max(r, 0.0) if down > AT_BOUND * bound else 0.0
    too_low = max(-r, 0.0) if up > AT_BOUND * bound else 0.0
    return max(r, 0.0) * down + max(-r, 0.0) * up, too_high, too_low


@jit
def _sums(hinges: Hinges, band: Band) -> tuple[float, float, float, float, float, float]:
    """A row has two variables, as in `DualProblem`: the positive part of β, and the negative."""
    total = size = linear = slackness = highest = lowest = 0.0
    for i in range(len(hinges.beta)):
        r, beta = hinges.residuals[i], hinges.beta[i]
        lower, upper = _interval(hinges.bounds[i], band)
        plus, minus = max(beta, 0.0), min(beta, 0.0)
        first = _slack(r + band.epsilon, plus, upper - plus, upper)
        second = _slack(r - band.epsilon, minus - lower, -minus, -lower)
        total, size = total + beta, size + abs(beta)
        linear += hinges.linear[i] * beta + band.epsilon * abs(beta)
        slackness += first[0] + second[0] + 0.0 * r  # a residual that is not finite must show
        highest = max(highest, max(first[1], second[1]))
        lowest = max(lowest, max(first[2], second[2]))
    return total, size, linear, slackness, highest, lowest
