"""How wrong a kernel sum may be, and which float32 sums must be computed again in float64.

The error of one kernel value is estimated, since its worst case is so loose that it would clear
no row. Nothing is assumed about how those errors add up: repeated or quantised rows repeat their
errors too. A float32 sum is trusted only if it is far from mattering, by that bound and by the
errors actually seen on the sums that were computed again.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from karush.gram.base import Gram
from karush.runtime.arrays import Floats, Indices, Mask, Matrix
from karush.runtime.jit import inner, jit
from karush.tolerances import CHECKED_SUMS, SAFETY, SOURCES_A_SAMPLE


def size(terms: Matrix) -> Floats:
    """What the error of a sum is proportional to, for each row of an array or CSR matrix of terms.

    Independent errors add in squares, and those that all terms share follow their sum. The last
    part makes `SAFETY` times the size cover errors that all fall the same way.
    """
    return _size((terms * terms).sum(axis=-1), terms.sum(axis=-1), abs(terms).sum(axis=-1))


@inner
def _size(squares: Floats | float, total: Floats | float, absolute: Floats | float) -> Floats:
    return np.sqrt(squares) + np.abs(total) + absolute / SAFETY


@jit
def _errors(
    rounding: Floats, magnitudes: Floats, rows: Indices, coefficients: Floats, out: Floats
) -> None:
    for k in range(len(rows)):
        squares = total = absolute = 0.0
        for i in range(rows.shape[1]):
            term = coefficients[k, i] * magnitudes[rows[k, i]]
            squares, total, absolute = squares + term * term, total + term, absolute + abs(term)
        own = _size(squares, total, absolute)
        for i in range(rows.shape[1]):
            out[k, i] = rounding[rows[k, i]] * own


def errors(gram: Gram, rows: Indices, coefficients: Floats) -> Floats:
    """The likely error of K[rows, rows]·coefficients at each row, along the last axis."""
    if rows.ndim == 1:
        return errors(gram, rows[None], coefficients[None])[0]
    out = np.empty(rows.shape)
    _errors(gram.rounding, gram.magnitudes, rows, coefficients, out)
    return out


def locality(
    gram: Gram, targets: Indices, sources: Indices, coefficients: Matrix, clearance: Floats
) -> Floats | float:
    """The share of its estimated error that each target's sums can really have.

    A local kernel's error is proportional to its value, so only the sources near a target count.
    A random sample of them bounds Σ|c|·K. That is worth its cost only if many sums, by their
    `clearance` in units of the estimated error, would otherwise be computed again.
    """
    few = np.count_nonzero(clearance < SAFETY) < CHECKED_SUMS + 2 * len(targets) / SOURCES_A_SAMPLE
    if few or not gram.local or len(sources) < 16 * SOURCES_A_SAMPLE:
        return 1.0
    (sample,) = (np.random.default_rng(0).random(len(sources)) < 1 / SOURCES_A_SAMPLE).nonzero()
    terms = sp.csr_array(coefficients.reshape(-1, len(sources)))
    near = gram.accumulate(targets, sources[sample], abs(terms)[:, sample])
    # Three more of the largest terms allow for sources that the sample has missed.
    near += 3 * abs(terms).max(axis=1).toarray().reshape(-1, 1)
    bounds = 2 * SOURCES_A_SAMPLE * near / SAFETY
    return np.minimum((bounds / np.maximum(size(terms), 1e-300)[:, None]).max(axis=0), 1.0)


def recheck(
    clearance: Floats, done: Mask, recompute: Callable[[Indices], float], seen: float = 0.0
) -> float:
    """Call `recompute` on each doubtful row that is not `done`, and mark it.

    `clearance` is how far each sum is from changing the outcome, `recompute` returns the largest
    error that it found, and `seen` is the largest so far, all in units of the estimated error.
    Returns the new `seen`.
    """
    doubtful = ~(done | (clearance > SAFETY))
    if np.count_nonzero(doubtful) < CHECKED_SUMS:
        closest = np.flatnonzero(~done)
        if len(closest) > CHECKED_SUMS:
            closest = closest[np.argpartition(clearance[closest], CHECKED_SUMS)[:CHECKED_SUMS]]
        doubtful[closest] = True
    while True:
        doubtful |= ~(clearance > SAFETY * np.maximum(seen, 1.0))  # NaN is doubtful too
        rows = np.flatnonzero(doubtful & ~done)
        if not len(rows):
            return seen
        done[rows] = True
        seen = float(np.maximum(seen, recompute(rows)))
