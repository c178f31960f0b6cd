"""Decide which rough sums must be computed again in float64.

Worst-case rounding bounds are so loose that they would clear no row. So a rough sum is trusted
only if it is far from mattering, by both a statistical estimate of its error and the errors
actually seen on the sums that were computed again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from karush.runtime.arrays import Floats, Indices, Mask, Matrix

#: How many times the estimated or observed error a sum must be from mattering.
SAFETY = 8.0
#: So many of the closest sums are always computed again, to see real errors.
_SAMPLE = 32


def size(coefficients: Floats) -> Any:
    """What the error of a kernel sum is proportional to, for each row of coefficients.

    Independent errors add in squares. Those that its terms share follow the coefficients' sum.
    """
    squares = np.einsum("...i,...i", coefficients, coefficients)
    return np.sqrt(squares) + np.abs(np.einsum("...i->...", coefficients))


def sizes(coefficients: Matrix) -> Floats:
    """`size`, for a CSR matrix."""
    return np.sqrt(coefficients.power(2).sum(axis=1)) + np.abs(coefficients.sum(axis=1))


def recheck(
    clearance: Floats, done: Mask, recompute: Callable[[Indices], float], seen: float = 0.0
) -> float:
    """Call `recompute` on each doubtful row that is not `done`, and mark it.

    `clearance` is how far each sum is from changing the outcome, `recompute` returns the largest
    error that it found, and `seen` is the largest so far, all in units of the estimated error.
    Returns the new `seen`.
    """
    closest = np.flatnonzero(~done)
    if len(closest) > _SAMPLE:
        closest = closest[np.argpartition(clearance[closest], _SAMPLE)[:_SAMPLE]]
    doubtful = np.zeros(len(done), bool)
    doubtful[closest] = True
    while True:
        doubtful |= ~(clearance > SAFETY * np.maximum(seen, 1.0))  # NaN is doubtful too
        rows = np.flatnonzero(doubtful & ~done)
        if not len(rows):
            return seen
        done[rows] = True
        seen = float(np.maximum(seen, recompute(rows)))
