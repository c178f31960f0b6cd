"""A restricted problem's multipliers and its duality gap, from the replies of its shards.

That problem is the ordinary one with K replaced by ΦΦᵀ. For any function with coordinates u and any
feasible β, its gap is the usual violation of complementary slackness, plus ½|u − Φᵀβ|².
"""

import math
from typing import NamedTuple

import numpy as np

from karush.problem import typical_spread
from karush.restricted.hinges import Band, Sums
from karush.restricted.roots import Root, lowest_point
from karush.restricted.shard import Report, Shard
from karush.restricted.shards import Shards
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import FEASIBLE


class RestrictedProblem(NamedTuple):
    """A `DualProblem` with one group, whose rows are in shards."""

    shards: Shards
    n_rows: int
    #: Its width is 0, since the problem itself is not smoothed.
    band: Band
    #: The sum that β must have.
    total: float
    #: See `DualProblem.unit`.
    unit: float

    def best_shift(self, band: Band) -> Root:
        """The change of bias that gives β its required sum."""

        def derivatives(shift: float) -> tuple[float, float, float]:
            slope, size, curvature = self.shards.sum(Shard.along_bias, band, shift)
            return slope + self.total, 1e-12 * (size + self.total), curvature

        return lowest_point(derivatives, 0.0, band.width)

    def report(self) -> Report:
        """That of all the shards together."""
        parts = self.shards.ask(Shard.report, self.band, 1 + self.n_rows // 1000)
        sums, changes, samples, counts, overdue = zip(*parts, strict=True)
        joined = Sums.joined(list(sums)), np.sum(changes, axis=0), np.concatenate(samples)
        return Report(*joined, sum(counts), any(overdue))

    def multipliers(self, rows: Indices) -> Floats:
        """β, in the order of these rows. None may be aside."""
        by_row = np.empty(rows.max() + 1)
        for own, beta in self.shards.ask(Shard.multipliers):
            by_row[own] = beta
        return by_row[rows]


class Lengths(NamedTuple):
    """With g = u − Φᵀβ: u·u, u·g and g·g."""

    square: float
    along: float
    apart: float

    @classmethod
    def of(cls, u: Floats, g: Floats) -> "Lengths":
        return cls(float(u @ u), float(u @ g), float(g @ g))


def residual_spread(report: Report, bias: float) -> float:
    """The `typical_spread` of the residuals. The bias is left out, to show their rounding."""
    return typical_spread(report.sample - bias)


class Gap(NamedTuple):
    primal: float
    #: The two parts of primal − dual.
    slackness: float
    stationarity: float
    violation: float
    #: How far the sum of β is from its total, relative to its size.
    infeasibility: float
    #: What `tol` is a share of.
    scale: float

    @classmethod
    def of(
        cls, problem: RestrictedProblem, sums: Sums, spread: float, bias: float, lengths: Lengths
    ) -> "Gap":
        """For a function whose residuals have that spread."""
        square, along, apart = lengths
        short = problem.total - sums.total
        # The losses add up to slackness − linear − Σβ·f, and Σβ·f = u·Φᵀβ + bias·Σβ.
        primal = along - square / 2 + sums.slackness - sums.linear + bias * short
        # An outlying target or a flat kernel adds a constant to the objective, which must not hide
        # the gap. So the scale is at most what the support vectors' usual residuals would cost.
        scale = min(abs(primal), (sums.size or 1.0) * max(spread, problem.unit)) or 1e-300
        infeasibility = abs(short) / (sums.size or 1e-300)
        violation = sums.highest + sums.lowest
        return cls(primal, sums.slackness, apart / 2, violation, infeasibility, scale)

    @property
    def size(self) -> float:
        return self.slackness + self.stationarity

    @property
    def dual(self) -> float:
        return self.primal - self.size

    @property
    def distance(self) -> float:
        """See `Measurement.distance`."""
        sound = self.infeasibility <= FEASIBLE and math.isfinite(self.dual)
        return self.size / self.scale if sound else math.inf
