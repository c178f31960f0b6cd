"""Minimise ½|u|² + smoothed loss over the span, narrowing the smoothing until the gap is small.

The bias is always the best one for u, so the gradient is u − Φᵀβ. A step costs one pass over the
rows for its decision values, and a pass over those whose multiplier has changed for the gradient.

Rows that a step cannot bring to the band are set aside, with their multipliers held at a bound.
They are looked at again when the others are optimal, or have moved further than was expected.
"""

import math
from typing import NamedTuple

import numpy as np

from karush.certificate import Status
from karush.costs import PROBED_ROWS, SHRINK_BEYOND_STEPS, SHRINK_TO, SHRINKING_ROWS
from karush.gram import screening
from karush.limits import Limits
from karush.problem import DualProblem
from karush.restricted.directions import Directions, Hessian
from karush.restricted.gap import Gap, Lengths, residual_spread, restricted_gap
from karush.restricted.smoothing import SmoothedLoss
from karush.restricted.span import Span
from karush.runtime.arrays import Floats, Indices, Mask
from karush.tolerances import NARROWEST_SMOOTHING, RESTRICTED_PATIENCE


class Position(NamedTuple):
    """Where a search is. It can go on from here on other rows, or with other bounds."""

    u: Floats
    #: δ, as a share of the usual spread of the residuals.
    smoothing: float
    steps: int = 0


class _Cut(NamedTuple):
    """A problem as it was when some of its rows were set aside."""

    problem: DualProblem
    beta: Floats
    kept: Mask
    #: The distance that `Search._travel` may reach before those rows are in doubt.
    reach: float


def _rms(numbers: Floats) -> float:
    return math.sqrt(np.einsum("i,i", numbers, numbers) / len(numbers))


class Search:
    """A function, with its best bias and the multipliers that the smoothed loss gives it.

    While it runs, `problem`, `values` and `beta` are those of the rows that are not set aside.
    """

    def __init__(self, problem: DualProblem, span: Span, start: Position) -> None:
        self.problem, self.span = problem, span
        self.u, self.steps, self.bias = start.u, start.steps, 0.0
        self.values = span.values(self.rows, self.u)
        #: What the rounding of the values is proportional to.
        self._error_size = span.error_size(self.u)
        self._measure_spread()
        self.width = start.smoothing * self._spread
        self.beta, self.Phi_t_beta = np.zeros(problem.linear.shape), np.zeros(len(span))
        #: Rows of (steps, dual objective, KKT violation).
        self.history: list[tuple[float, float, float]] = []
        self._cuts: list[_Cut] = []
        #: The sum of the steps' usual changes of a residual, and how many times one is allowed for.
        self._travel, self._caution = 0.0, SHRINK_BEYOND_STEPS
        #: What the rows that are set aside add to the dual, and the scale of the gap with them.
        self._dual_aside, self._scale = 0.0, 1.0

    @property
    def rows(self) -> Indices:
        return self.problem.rows[0]

    @property
    def loss(self) -> SmoothedLoss:
        return SmoothedLoss(self.problem, self.width)

    @property
    def position(self) -> Position:
        return Position(self.u, self.width / self._spread, self.steps)

    def _measure_spread(self) -> None:
        spread = residual_spread(self.problem, self.values)
        self._spread = spread if spread < math.inf else self.problem.unit

    def residuals(self) -> Floats:
        r = self.problem.gradient(self.values[None])[0]
        r += self.bias
        return r

    def _clearance(self) -> Floats:
        """How far each row is from the band."""
        r = self.residuals().reshape(-1, len(self.rows))
        np.abs(r, out=r)
        r -= self.width / 2
        return r[0] if len(r) == 1 else r.min(axis=0)

    def _rebalance(self) -> Gap:
        shift, beta = self.loss.balanced(self.residuals())
        change = self.problem.coefficients(np.subtract(beta, self.beta, out=self.beta))[0]
        self.Phi_t_beta = self.Phi_t_beta + self.span.project(self.rows, change)
        self.bias, self.beta, gradient = self.bias + shift, beta, self.u - self.Phi_t_beta
        lengths = Lengths.of(self.u, gradient)
        gap = restricted_gap(self.problem, beta, self.values, self.bias, lengths)
        if not self._cuts:
            self._scale = gap.scale
            self._measure_spread()
        return gap._replace(scale=self._scale)

    def _shrink(self, du: Floats, db: float) -> None:
        """Set aside the rows that are far from the band, beside what this step will move them."""
        if len(self.rows) < SHRINKING_ROWS:
            return
        move = _rms(self.span.values(self.rows[:: len(self.rows) // PROBED_ROWS], du) + db)
        kept = self._clearance() < self._caution * move
        if PROBED_ROWS < np.count_nonzero(kept) < SHRINK_TO * len(kept):
            reach = self._travel + self._caution * move
            self._cuts.append(_Cut(self.problem, self.beta, kept, reach))
            self._dual_aside -= np.einsum("ij,ij", self.problem.linear, self.beta)
            self.problem, self.beta = self.problem.only(kept, self.beta)
            self._dual_aside += np.einsum("ij,ij", self.problem.linear, self.beta)
            self.values = self.values[kept]

    def _restore(self) -> Gap:
        """Bring back the rows that were set aside. Any later cut is more cautious."""
        while self._cuts:
            self.problem, beta, kept, _ = self._cuts.pop()
            beta.reshape(-1, len(kept))[:, kept] = self.beta.reshape(-1, len(self.values))
            values = np.empty(len(kept))
            values[kept], values[~kept] = self.values, self.span.values(self.rows[~kept], self.u)
            self.beta, self.values = beta, values
        self._caution, self._dual_aside = 2 * self._caution, 0.0
        return self._rebalance()

    def _step(self, directions: Directions) -> Gap:
        """Go to the lowest point along the next direction."""
        gradient = self.u - self.Phi_t_beta
        du = directions.downhill(gradient)
        db = -float(directions.hessian.mean @ du)
        self._shrink(du, db)
        dvalues, r = self.span.values(self.rows, du), self.residuals()
        direction = np.tile(dvalues + db, len(r) // len(dvalues))
        # A multiplier that is set aside gives its row a linear loss.
        ahead = du @ gradient + self.problem.totals[0, 0] * db
        slope = ahead + np.einsum("i,i", self.problem.coefficients(self.beta)[0], dvalues)
        t = self.loss.best_step(r, direction, float(slope), float(du @ du), 2.0)
        self.u, self.bias, self.steps = self.u + t * du, self.bias + t * db, self.steps + 1
        self.values += t * dvalues
        self._travel += abs(t) * _rms(direction)
        self._error_size += self.span.error_size(t * du)
        del dvalues, r, direction
        gap = self._rebalance()
        directions.learn(t * du, self.u - self.Phi_t_beta - gradient)
        return gap

    def run(self, target: float, limits: Limits) -> Status:
        """Search until the gap is `target` times its scale. Returns why it stopped."""
        reason = self._descend(target, limits, checked=True)
        if self._cuts:
            self._restore()
        return reason

    def rough(self, target: float, limits: Limits) -> Position:
        """The same without a last look at the rows that were set aside, to start another search."""
        self._descend(target, limits, checked=False)
        return self.position

    def precise_values(self, exact: Span) -> Floats:
        """The values, made true in that span's precision wherever the gap depends on them.

        That is in the band and at the landmarks. Another row's multiplier is at a bound, and adds
        no slackness.
        """
        rows, values = self.rows, self.values
        if exact.dtype == self.span.dtype or math.isinf(self._error_size):
            return exact.values(rows, self.u)
        rounding, size = self.span.gram.rounding, self._error_size + 1e-30
        clearance = self._clearance()
        clearance[np.isin(rows, exact.landmarks)] = 0.0
        with np.errstate(all="ignore"):  # a row of zeros may have no error
            clearance /= rounding[rows]
            clearance /= size

        def largest_error(some: Indices) -> float:
            before, values[some] = values[some], exact.values(rows[some], self.u)
            likely = rounding[rows[some]] * size + np.finfo(np.float32).tiny
            return float((np.abs(values[some] - before) / likely).max())

        screening.recheck(clearance, np.zeros(len(rows), bool), largest_error)
        return values

    def _descend(self, target: float, limits: Limits, checked: bool) -> Status:
        gap, directions = self._rebalance(), None
        best, idle, first = math.inf, 0, self.steps
        while True:
            found, left = gap.measurement, gap.slackness + gap.stationarity
            self.history.append((self.steps, found.dual[0] + self._dual_aside, found.violation[0]))
            distance = left / gap.scale if np.isfinite(found.distance[0]) else math.inf
            if any(self._travel > cut.reach for cut in self._cuts):
                gap, best = self._restore(), math.inf
                continue
            if checked and self._cuts:
                if distance <= 0.8 * target:  # the other rows may add a little
                    gap, best = self._restore(), math.inf
                    continue
            # Without a step w might be 0, and a model with no vectors is best in its empty span.
            elif distance <= target and (self.steps or not len(self.span)):
                return Status.OPTIMAL
            if limits.report:
                limits.report(distance)
            if self.steps and (reason := limits.reached(self.steps)):
                return reason
            best, idle = (left, 0) if left < 0.9 * best else (best, idle + 1)
            if idle > RESTRICTED_PATIENCE or not math.isfinite(distance):
                return Status.STALLED
            too_smooth = gap.slackness > max(gap.stationarity, 0.6 * target * gap.scale)
            if too_smooth and self.position.smoothing > NARROWEST_SMOOTHING:
                # The slackness falls with the square of the width.
                ratio = np.clip(math.sqrt(0.5 * target * gap.scale / gap.slackness), 0.4, 0.8)
                self.width *= float(ratio)
                gap, best = self._rebalance(), math.inf
                if directions:
                    directions.changes.clear()
                continue
            if not len(self.span):
                return Status.STALLED
            if directions is None or directions.used >= directions.hessian.life:
                curvatures = self.loss.curvatures(self.residuals())
                directions = Directions(
                    Hessian(self.span, self.rows, curvatures, self.steps - first)
                )
            gap = self._step(directions)
