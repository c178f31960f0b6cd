"""Fit expit(slope·score + offset) to target probabilities, by least weighted cross-entropy."""

import math

import numpy as np

from karush.runtime.arrays import Floats
from karush.runtime.jit import inner, jit


@inner
def _derivatives(
    x: Floats, targets: Floats, weights: Floats, slope: float, offset: float
) -> tuple[float, float, float, float, float]:
    """The cross-entropy's gradient in (slope, offset), then the three entries of its Hessian."""
    g0 = g1 = h00 = h01 = h11 = 0.0
    for i in range(len(x)):
        p = 1 / (1 + math.exp(-slope * x[i] - offset))
        error, curve = weights[i] * (p - targets[i]), weights[i] * p * (1 - p)
        g0, g1 = g0 + error * x[i], g1 + error
        h00, h01, h11 = h00 + curve * x[i] * x[i], h01 + curve * x[i], h11 + curve
    return g0, g1, h00 + 1e-14, h01, h11 + 1e-14


@inner
def _newton(x: Floats, targets: Floats, weights: Floats, offset: float) -> tuple[float, float]:
    slope, d0, d1, descent = 0.0, 0.0, 0.0, 0.0
    for _ in range(300):
        g0, g1, h00, h01, h11 = _derivatives(x, targets, weights, slope + d0, offset + d1)
        if g0 * d0 + g1 * d1 > -0.1 * descent:  # well past the lowest point along the step
            d0, d1, descent = d0 / 2, d1 / 2, descent / 2
            continue
        slope, offset, determinant = slope + d0, offset + d1, h00 * h11 - h01 * h01
        d0, d1 = (g1 * h01 - g0 * h11) / determinant, (g0 * h01 - g1 * h00) / determinant
        descent = g0 * d0 + g1 * d1
        if not descent < -1e-20:
            break
    return slope, offset


@inner
def _fit(x: Floats, targets: Floats, weights: Floats) -> tuple[float, float]:
    """The scores and weights are normalised in place."""
    total = mean = prior = spread = trend = 0.0
    for i in range(len(x)):
        total += weights[i]
    for i in range(len(x)):
        weights[i] /= total
        mean, prior = mean + weights[i] * x[i], prior + weights[i] * targets[i]
    for i in range(len(x)):
        x[i] -= mean
        spread, trend = spread + weights[i] * x[i] * x[i], trend + weights[i] * x[i] * targets[i]
    spread, prior = math.sqrt(spread), min(max(prior, 1e-15), 1 - 1e-15)
    offset = math.log(prior / (1 - prior))
    # The slope is never negative: scores that look reversed in a few folds are only noise.
    if not (spread > 1e-9 * abs(mean) and trend > 0):
        return 1e-9, offset
    for i in range(len(x)):
        x[i] /= spread
    slope, offset = _newton(x, targets, weights, offset)
    return slope / spread, offset - slope * mean / spread


@jit
def _fit_each(scores: Floats, targets: Floats, weights: Floats, work: Floats, out: Floats) -> None:
    for k in range(len(out)):
        n = 0
        for fold in range(len(scores)):
            for i in range(targets.shape[1]):
                work[0, n], work[1, n] = scores[fold, k, i], targets[k, i]
                work[2, n] = weights[fold, k, i]
                n += weights[fold, k, i] > 0
        out[k, 0], out[k, 1] = _fit(work[0, :n], work[1, :n], work[2, :n])


def fit_sigmoids(scores: Floats, targets: Floats, weights: Floats) -> Floats:
    """(slope, offset) for each row of `targets`. The others have an axis of folds in front."""
    targets = np.atleast_2d(targets)
    scores, weights = (
        np.ascontiguousarray(a).reshape(-1, *targets.shape) for a in (scores, weights)
    )
    work, out = np.empty((3, len(scores) * targets.shape[1])), np.empty((len(targets), 2))
    _fit_each(scores, targets, weights, work, out)
    return out
