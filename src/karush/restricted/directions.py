"""Directions of descent in a span: L-BFGS, preconditioned by the Hessian of a sample."""

import math

import numpy as np
from scipy import linalg

from karush.costs import (
    DEAR_COORDINATE,
    HESSIAN_CHUNK,
    HESSIAN_CYCLES,
    HESSIAN_PARTS,
    HESSIAN_ROWS,
    HESSIAN_SHARE,
    ROUND_CYCLES,
    SLOW_STEPS,
    STEPS_A_HESSIAN,
)
from karush.restricted.hinges import Band
from karush.restricted.shard import Shard
from karush.restricted.shards import Shards
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices


class Hessian:
    """I + the scatter of the band's rows about their mean, each weighted by its curvature."""

    def __init__(self, span: Span, shards: Shards, band: Band, n_active: int, steps: int) -> None:
        """The sample grows with the `steps` taken: copies of one row can crowd out all others."""
        n_band, curvature = shards.sum(Shard.curvature, band)
        affordable = HESSIAN_SHARE * n_active / len(span) ** 2
        size = min(max(HESSIAN_ROWS, affordable), 4 * HESSIAN_ROWS) * len(span)
        stride = 1 + int(n_band / (size * 4 ** min(steps // SLOW_STEPS, 10)))
        samples = shards.ask(Shard.band_sample, band, stride)
        rows, weights = map(np.concatenate, zip(*samples, strict=True))
        weights *= curvature / (weights.sum() or 1.0)
        # An exact Hessian gives Newton's own step, and is renewed as often as its cost allows.
        dearness = (len(span) + 4 * n_band) * len(span) ** 2 * HESSIAN_CYCLES
        dearness /= ROUND_CYCLES + n_active * len(span) * min(span.gram.cost, DEAR_COORDINATE)
        #: How many steps it serves for.
        self.life = min(dearness if stride == 1 else math.inf, STEPS_A_HESSIAN)
        #: The bias follows a step du by −mean·du.
        self.mean = span.project(rows, weights / (weights.sum() or 1.0))

        def scatter(part: Indices) -> Floats:
            total = np.zeros((len(span), len(span)), span.dtype)
            for first in range(0, len(part), HESSIAN_CHUNK):
                some = part[first : first + HESSIAN_CHUNK]
                F = span.coordinates(rows[some])
                F -= self.mean.astype(F.dtype)
                F *= np.sqrt(weights[some, None] / weights.max()).astype(F.dtype)
                total += F.T @ F
            return total

        n_parts = min(HESSIAN_PARTS, 1 + len(rows) // HESSIAN_CHUNK)
        parts = threads.side_by_side(scatter, np.array_split(np.arange(len(rows)), n_parts))
        H = np.multiply(sum(parts), weights.max(initial=0.0), dtype=np.float64)
        self.cholesky = _factor(H, 10 * np.finfo(parts[0].dtype).eps * H.diagonal().sum())


def _factor(scatter: Floats, rounding: float) -> tuple[Floats, bool]:
    """Of I + scatter, with a ridge for its rounding. Copies of a row err alike, and need more."""
    H = scatter.copy()
    H[np.diag_indices(len(H))] += 1 + rounding
    try:
        return linalg.cho_factor(H.T, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        if not 0 < rounding < scatter.diagonal().sum():
            raise
    del H
    return _factor(scatter, 10 * rounding)


class Directions:
    """L-BFGS."""

    def __init__(self, hessian: Hessian) -> None:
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

    def learn(self, step: Floats, change: Floats) -> None:
        if step @ change > 0:
            self.changes.append((step, change))
