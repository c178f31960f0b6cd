"""From the probabilities of class pairs to those of classes.

With r[i, j] the probability of i against j, p minimises Σ (r[j, i]·p[i] − r[i, j]·p[j])² and sums
to one (Wu, Lin and Weng, 2004). That is a linear system for each sample, and each lane of a vector
solves one.
"""

import math

import numpy as np

from karush.costs import COUPLING_CALL_WORK
from karush.gram.stored import padded
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.runtime.simd import (
    NARROW,
    Vector,
    aligned,
    exp2_parts,
    fma,
    if_greater,
    lane_count,
    lanes,
    load,
    maximum,
    repeat,
    store,
    zeros,
)
from karush.tolerances import LEAST_PROBABILITY


@inner
def _chances(odds: Vector, zero: Vector) -> tuple[Vector, Vector]:
    """The probabilities of a win and of a loss, from their log odds."""
    power, fraction = exp2_parts(maximum(odds, zero - odds) * (-1 / math.log(2)))
    ratio = fma(power, fraction, power)
    small = maximum(ratio / (ratio + 1.0), LEAST_PROBABILITY)
    large = repeat(zero, 1.0) - small
    return if_greater(odds, 0.0, large, small), if_greater(odds, 0.0, small, large)


@inner
def _solve_for_ones(system: Floats, k: int, zero: Vector) -> None:
    """Eliminate in the upper triangle, and leave the solution in the last column."""
    step = lanes(zero)
    stride = (k + 1) * step
    for c in range(k):
        pivot = load(zero, system, c * stride + c * step)
        for i in range(c + 1, k):
            factor = (zero - load(zero, system, c * stride + i * step)) / pivot
            for at in range(i * step, stride, step):
                above, own = (
                    load(zero, system, c * stride + at),
                    load(zero, system, i * stride + at),
                )
                store(fma(factor, above, own), system, i * stride + at)
    for c in range(k - 1, -1, -1):
        total = zero
        for j in range(c + 1, k):
            known = load(zero, system, j * stride + k * step)
            total = fma(load(zero, system, c * stride + j * step), known, total)
        rest = load(zero, system, c * stride + k * step) - total
        store(rest / load(zero, system, c * stride + c * step), system, c * stride + k * step)


@jit
def _couple(
    decisions: Floats,
    sigmoids: Floats,
    pairs: Indices,
    system: Floats,
    out: Floats,
    span: tuple[int, int],
) -> None:
    zero, (k, width) = zeros(system, NARROW), out.shape
    step, one = lanes(zero), repeat(zero, 1.0)
    for start in range(span[0], span[1], step):
        # Adding a matrix of ones leaves the minimiser as it is, and makes the system definite.
        for i in range(k):
            store(one, system, i * (k + 2) * step)
            store(one, system, (i * (k + 1) + k) * step)
        for pair in range(len(pairs)):
            i, j = pairs[pair, 0], pairs[pair, 1]
            if i >= 0 and j >= 0:
                value = load(zero, decisions, pair * width + start)
                win, loss = _chances(fma(value, sigmoids[pair, 0], sigmoids[pair, 1]), zero)
                store(one - win * loss, system, (min(i, j) * (k + 1) + max(i, j)) * step)
                first, second = i * (k + 2) * step, j * (k + 2) * step
                store(fma(loss, loss, load(zero, system, first)), system, first)
                store(fma(win, win, load(zero, system, second)), system, second)
        _solve_for_ones(system, k, zero)
        for i in range(k):
            p = load(zero, system, (i * (k + 1) + k) * step)
            store(maximum(p, LEAST_PROBABILITY**2), out, i * width + start)


class Coupling:
    """A class with no calibrated pair gets no probability."""

    def __init__(self, sigmoids: Floats, pairs: Indices, n_classes: int) -> None:
        self._sigmoids = np.ascontiguousarray(sigmoids)
        self._present = np.bincount(pairs[~np.isnan(sigmoids[:, 0])].ravel(), None, n_classes) > 0
        self._places = np.where(self._present, self._present.cumsum() - 1, -1)[pairs]

    def __call__(self, decisions: Floats) -> Floats:
        """Probabilities with a row for each sample, from values with a row for each pair."""
        n, k = decisions.shape[1], int(self._present.sum())
        step = lane_count(np.dtype(np.float64), NARROW)
        width, stride = (
            padded(n, step),
            padded(1 + COUPLING_CALL_WORK // (k**3 // 6 + 20 * k * k), step),
        )
        values, shares = np.zeros((len(decisions), width)), np.empty((k, width))
        values[:, :n] = decisions

        def solve(first: int) -> None:
            system, span = (
                aligned(k * (k + 1) * step, shares.dtype),
                (first, min(first + stride, n)),
            )
            _couple(values, self._sigmoids, self._places, system, shares, span)

        threads.side_by_side(solve, range(0, n, stride))
        probabilities = np.zeros((n, len(self._present)))
        probabilities[:, self._present] = (shares / shares.sum(axis=0))[:, :n].T
        return probabilities
