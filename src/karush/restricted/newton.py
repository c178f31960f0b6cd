"""Minimise ½|u|² + smoothed loss over the span, narrowing the smoothing until the gap is small.

The bias is always the best one for u, so the gradient is u − Φᵀβ. Steps come from L-BFGS,
preconditioned by the Hessian of a sample of the band. A step costs one pass over the rows for its
decision values, and a pass over those whose multiplier has changed for the gradient.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from karush.certificate import Status
from karush.costs import (
    DEAR_COORDINATE,
    HESSIAN_CHUNK,
    HESSIAN_CYCLES,
    HESSIAN_PARTS,
    HESSIAN_ROWS,
    ROUND_CYCLES,
    STEPS_A_HESSIAN,
)
from karush.limits import Limits
from karush.problem import DualProblem
from karush.restricted.gap import Gap, residual_spread, restricted_gap
from karush.restricted.smoothing import SmoothedLoss
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import NARROWEST_SMOOTHING, RESTRICTED_PATIENCE


class Position(NamedTuple):
    """Where a search is. It can go on from here on other rows, or with other bounds."""

    u: Floats
    #: δ, as a share of the usual spread of the residuals.
    smoothing: float
    steps: int = 0


class _Hessian:
    """I + the scatter of the band's rows about their mean, each weighted by its curvature."""

    def __init__(self, span: Span, rows: Indices, curvatures: Floats) -> None:
        (band,) = curvatures.nonzero()
        sample = band[:: 1 + len(band) // (HESSIAN_ROWS * len(span))]
        weights = curvatures[sample] * (curvatures.sum() / (curvatures[sample].sum() or 1.0))
        # An exact Hessian gives Newton's own step, and is renewed as often as its cost allows.
        dearness = (len(span) + 4 * len(band)) * len(span) ** 2 * HESSIAN_CYCLES
        dearness /= ROUND_CYCLES + len(rows) * len(span) * min(span.gram.cost, DEAR_COORDINATE)
        #: How many steps it serves for.
        self.life = min(dearness if len(sample) == len(band) else math.inf, STEPS_A_HESSIAN)
        #: The bias follows a step du by −mean·du.
        self.mean = span.project(rows[sample], weights / (weights.sum() or 1.0))

        def scatter(part: Indices) -> Floats:
            total = np.zeros((len(span), len(span)), span.dtype)
            for first in range(0, len(part), HESSIAN_CHUNK):
                some = part[first : first + HESSIAN_CHUNK]
                F = span.coordinates(rows[sample[some]])
                F -= self.mean.astype(F.dtype)
                F *= np.sqrt(weights[some, None] / weights.max()).astype(F.dtype)
                total += F.T @ F
            return total

        n_parts = min(HESSIAN_PARTS, 1 + len(sample) // HESSIAN_CHUNK)
        parts = threads.side_by_side(scatter, np.array_split(np.arange(len(sample)), n_parts))
        H = np.multiply(sum(parts), weights.max(initial=0.0), dtype=np.float64)
        # The second term covers the rounding of the scatter, which could make H indefinite.
        H[np.diag_indices(len(H))] += 1 + 10 * np.finfo(parts[0].dtype).eps * H.diagonal().sum()
        self.cholesky = linalg.cho_factor(H.T, overwrite_a=True, check_finite=False)


class _Directions:
    """L-BFGS."""

    def __init__(self, hessian: _Hessian) -> None:
        self.hessian, self.used = hessian, 0
        #: Changes of u, each with the change of gradient that it made.
        self.changes: list[tuple[Floats, Floats]] = []

    def downhill(self, gradient: Floats) -> Floats:
        q, shares = -gradient, []
        for s, y in reversed(self.changes):
            shares.append(s @ q / (s @ y))
            q = q - shares[-1] * y
        q = linalg.cho_solve(self.hessian.cholesky, q, check_finite=False)
        for (s, y), share in zip(self.changes, reversed(shares), strict=True):
            q += s * (share - y @ q / (s @ y))
        self.used += 1
        return q


class Search:
    """A function, with its best bias and the multipliers that the smoothed loss gives it."""

    def __init__(self, problem: DualProblem, span: Span, start: Position) -> None:
        self.problem, self.span, self.rows = problem, span, problem.rows[0]
        self.u, self.steps, self.bias = start.u, start.steps, 0.0
        self.values = span.values(self.rows, self.u)
        self.loss = SmoothedLoss(problem, start.smoothing * self._spread())
        self.beta, self.Phi_t_beta = np.zeros(problem.linear.shape), np.zeros(len(span))
        #: Rows of (steps, dual objective, KKT violation).
        self.history: list[tuple[float, float, float]] = []

    @property
    def position(self) -> Position:
        return Position(self.u, self.loss.width / self._spread(), self.steps)

    def _spread(self) -> float:
        spread = residual_spread(self.problem, self.values)
        return spread if spread < math.inf else self.problem.unit

    def _residuals(self) -> Floats:
        return self.problem.gradient(self.values[None])[0] + self.bias

    def _rebalance(self) -> Gap:
        shift, beta = self.loss.balanced(self._residuals())
        change = self.problem.coefficients(beta - self.beta)[0]
        self.Phi_t_beta = self.Phi_t_beta + self.span.project(self.rows, change)
        self.bias, self.beta, gradient = self.bias + shift, beta, self.u - self.Phi_t_beta
        norms = float(self.u @ self.u), float(gradient @ gradient)
        return restricted_gap(self.problem, beta, self.values, self.bias, *norms)

    def _step(self, du: Floats, db: float) -> None:
        """Go to the lowest point along this direction."""
        dvalues, r = self.span.values(self.rows, du), self._residuals()
        direction = np.tile(dvalues + db, len(r) // len(dvalues))
        slope = self.u @ du + self.problem.totals[0, 0] * db
        t = self.loss.best_step(r, direction, float(slope), float(du @ du), 2.0)
        self.u, self.bias, self.steps = self.u + t * du, self.bias + t * db, self.steps + 1
        self.values += t * dvalues

    def run(self, target: float, limits: Limits) -> Status:
        """Search until the gap is `target` times its scale. Returns why it stopped."""
        gap, directions = self._rebalance(), None
        best, idle = math.inf, 0
        while True:
            found = gap.measurement
            self.history.append((self.steps, found.dual[0], found.violation[0]))
            # Without a step w might be 0, and a model with no vectors is best in its empty span.
            distance = float(found.distance[0])
            if distance <= target and (self.steps or not len(self.span)):
                return Status.OPTIMAL
            if limits.report:
                limits.report(distance)
            if self.steps and (reason := limits.reached(self.steps)):
                return reason
            left = gap.slackness + gap.stationarity
            best, idle = (left, 0) if left < 0.9 * best else (best, idle + 1)
            if idle > RESTRICTED_PATIENCE or not math.isfinite(distance):
                return Status.STALLED
            too_smooth = gap.slackness > max(gap.stationarity, 0.6 * target * gap.scale)
            if too_smooth and self.position.smoothing > NARROWEST_SMOOTHING:
                # The slackness falls with the square of the width.
                ratio = np.clip(math.sqrt(0.5 * target * gap.scale / gap.slackness), 0.4, 0.8)
                self.loss = self.loss._replace(width=float(ratio * self.loss.width))
                gap, best = self._rebalance(), math.inf
                if directions:
                    directions.changes.clear()
                continue
            if not len(self.span):
                return Status.STALLED
            if directions is None or directions.used >= directions.hessian.life:
                curvatures = self.loss.curvatures(self._residuals())
                directions = _Directions(_Hessian(self.span, self.rows, curvatures))
            u, gradient = self.u, self.u - self.Phi_t_beta
            du = directions.downhill(gradient)
            self._step(du, -float(directions.hessian.mean @ du))
            gap = self._rebalance()
            s, y = self.u - u, self.u - self.Phi_t_beta - gradient
            if s @ y > 0:
                directions.changes.append((s, y))
