"""Minimise ½|u|² + smoothed loss over the span, narrowing the smoothing until the gap is small.

The bias is always the best one for u, so the gradient is u − Φᵀβ. A step costs one pass over the
rows for its decision values, and a pass over those whose multiplier has changed for the gradient.
The shards make those passes. Here there are only m-vectors, the Hessian and its sample of rows.

Rows that are set aside come back when the others are optimal, or have moved further than expected.
"""

import math
from typing import NamedTuple

import numpy as np

from karush.certificate import Status
from karush.costs import SHRINK_BEYOND_STEPS, SHRINKING_ROWS
from karush.limits import Limits
from karush.restricted.directions import Directions, Hessian
from karush.restricted.gap import Gap, Lengths, RestrictedProblem, residual_spread
from karush.restricted.roots import lowest_point
from karush.restricted.shard import Shard
from karush.restricted.span import Span
from karush.runtime.arrays import Floats
from karush.tolerances import LINE_SLOPE, NARROWEST_SMOOTHING, RESTRICTED_PATIENCE


class Position(NamedTuple):
    """Where a search is. It can go on from here on other rows, or with other bounds."""

    u: Floats
    #: δ, as a share of the usual spread of the residuals.
    smoothing: float
    steps: int = 0


class Search:
    """A function, with its best bias and the multipliers that the smoothed loss gives it."""

    def __init__(self, problem: RestrictedProblem, span: Span, start: Position) -> None:
        self.problem, self.shards, self.span = problem, problem.shards, span
        self.u, self.steps, self.bias = start.u, start.steps, 0.0
        self.shards.apply(Shard.evaluated, span.basis, span.function(self.u, 0.0))
        self.shards.apply(Shard.emptied)
        self._report, self.Phi_t_beta = problem.report(), np.zeros(len(span))
        #: What the rounding of the residuals is proportional to.
        self._error_size = span.error_size(self.u)
        self._measure_spread()
        self.band = problem.band._replace(width=start.smoothing * self._spread)
        #: Rows of (steps, dual objective, KKT violation).
        self.history: list[tuple[float, float, float]] = []
        #: How many times a step's usual move is allowed for, when rows are set aside.
        self._caution = SHRINK_BEYOND_STEPS
        #: The last change of bias that balanced the multipliers.
        self._shift = 0.0

    @property
    def position(self) -> Position:
        return Position(self.u, self.band.width / self._spread, self.steps)

    @property
    def _any_aside(self) -> bool:
        return self._report.n_active < self.problem.n_rows

    def _measure_spread(self) -> None:
        self._seen_spread = spread = residual_spread(self._report, self.bias)
        self._spread = spread if spread < math.inf else self.problem.unit

    def _rebalance(self) -> Gap:
        shift = self.problem.best_shift(self.band)
        self.shards.apply(Shard.balanced, self.span.basis, self.band, shift)
        self.shards.apply(Shard.shifted, shift.t)
        self._report, self.bias = self.problem.report(), self.bias + shift.t
        self._shift = shift.t
        self.Phi_t_beta = self.Phi_t_beta + self.span.whitened(self._report.change)
        if not self._any_aside:
            self._measure_spread()
        lengths = Lengths.of(self.u, self.u - self.Phi_t_beta)
        return Gap.of(self.problem, self._report.sums, self._seen_spread, self.bias, lengths)

    def _restore(self) -> Gap:
        """Bring back the rows that were set aside. Any later cut is more cautious."""
        self.shards.apply(Shard.restored, self.span.basis, self.span.function(self.u, self.bias))
        self._caution *= 2
        return self._rebalance()

    def _directions(self, steps: int) -> Directions:
        """With a new Hessian, of the rows that were in the band before or after the bias moved.

        The bias pushes a heavy row that blocked a step out of the band again. It would block every
        later step too, if the Hessian did not know of it.
        """
        width = self.band.width
        band = self.band._replace(width=width + min(2.01 * abs(self._shift), width))
        return Directions(Hessian(self.span, self.shards, band, self._report.n_active, steps))

    def _step(self, directions: Directions) -> Gap:
        """Go to the lowest point along the next direction."""
        gradient = self.u - self.Phi_t_beta
        du = directions.downhill(gradient)
        step = self.span.function(du, -float(directions.hessian.mean @ du))
        if self._report.n_active >= SHRINKING_ROWS:
            self.shards.apply(Shard.shrunk, self.span.basis, step, self.band, self._caution)
        self.shards.apply(Shard.aimed, self.span.basis, step)
        first, square = float(du @ gradient), float(du @ du)

        def derivatives(t: float) -> tuple[float, float, float]:
            slope, size, curvature = self.shards.sum(Shard.along_step, self.band, t)
            negligible = max(LINE_SLOPE * abs(first), 1e-12 * size)
            return first + t * square + slope, negligible, square + curvature

        t = lowest_point(derivatives, 1.0, 2.0).t
        self.shards.apply(Shard.moved, t)
        self.u, self.bias, self.steps = self.u + t * du, self.bias + t * step.bias, self.steps + 1
        self._error_size += self.span.error_size(t * du)
        gap = self._rebalance()
        directions.learn(t * du, self.u - self.Phi_t_beta - gradient)
        return gap

    def run(self, target: float, limits: Limits) -> Status:
        """Search until the gap is `target` times its scale. Returns why it stopped."""
        reason = self._descend(target, limits, checked=True)
        if self._any_aside:
            self._restore()
        return reason

    def rough(self, target: float, limits: Limits) -> Position:
        """The same without a last look at the rows that were set aside, to start another search."""
        self._descend(target, limits, checked=False)
        return self.position

    def refine(self, exact: Span) -> None:
        """Make the residuals true in that span's precision, wherever the gap depends on them."""
        function, size = exact.function(self.u, self.bias), self._error_size
        if exact.dtype == self.span.dtype or math.isinf(size):
            self.shards.apply(Shard.evaluated, exact.basis, function)
        else:
            self.shards.apply(
                Shard.refined, self.span.basis, exact.basis, function, self.band, size
            )

    def correct(self, exact: Span) -> None:
        """Take Φᵀβ from the shards, after a certificate has made them compute it afresh."""
        self._report = self.problem.report()
        self.Phi_t_beta = exact.whitened(self._report.change)

    def _descend(self, target: float, limits: Limits, checked: bool) -> Status:
        gap, directions = self._rebalance(), None
        best, idle, first = math.inf, 0, self.steps
        while True:
            self.history.append((self.steps, gap.dual, gap.violation))
            if self._report.overdue:
                gap, best = self._restore(), math.inf
                continue
            if checked and self._any_aside:
                if gap.distance <= 0.8 * target:  # the other rows may add a little
                    gap, best = self._restore(), math.inf
                    continue
            # Without a step w might be 0, and a model with no vectors is best in its empty span.
            elif gap.distance <= target and (self.steps or not len(self.span)):
                return Status.OPTIMAL
            if limits.report:
                limits.report(gap.distance)
            if self.steps and (reason := limits.reached(self.steps)):
                return reason
            best, idle = (gap.size, 0) if gap.size < 0.9 * best else (best, idle + 1)
            if idle > RESTRICTED_PATIENCE or not math.isfinite(gap.distance):
                return Status.STALLED
            too_smooth = gap.slackness > max(gap.stationarity, 0.6 * target * gap.scale)
            if too_smooth and self.position.smoothing > NARROWEST_SMOOTHING:
                # The slackness falls with the square of the width.
                ratio = np.clip(math.sqrt(0.5 * target * gap.scale / gap.slackness), 0.4, 0.8)
                self.band = self.band._replace(width=float(ratio) * self.band.width)
                gap, best = self._rebalance(), math.inf
                if directions:
                    directions.changes.clear()
                continue
            if not len(self.span):
                return Status.STALLED
            if directions is None or directions.used >= directions.hessian.life:
                directions = self._directions(self.steps - first)
            gap = self._step(directions)
