"""Whether a matrix that the user supplies is a kernel matrix at all.

The duality gap bounds the distance to the optimum only if K is positive semi-definite. Checking
all of a large matrix would cost far more than a fit, so the rows that matter most are checked.
"""

import contextlib

import numpy as np

from karush.gram import Gram
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import (
    FEW_CHECKED_ROWS,
    FLOAT32_ROUNDING,
    FLOAT64_ROUNDING,
    MANY_CHECKED_ROWS,
)

#: BLAS factors a matrix of up to this side on one thread anyway, and sooner than it can be told to.
_SERIAL_SIDE = 100


def definiteness(
    gram: Gram, rows: Indices, multipliers: Floats, bounds: Floats, allowed_gap: float
) -> bool | None:
    """See `Certificate.definite`. The multipliers and their bounds have an item for each row.

    An eigenvalue of −δ at a unit diagonal can hide a gain of ½·δ·Σ K_ii·bound² from the gap. So
    large bounds leave room only for a small δ.
    """
    if not gram.symmetric or (diagonal := gram.diagonal(rows)).min() < -1e-6 * diagonal.max():
        return False
    with np.errstate(all="ignore"):
        harmless = float(np.fmax(2 * allowed_gap / (diagonal * bounds**2).sum(), 0.0))
    count = FEW_CHECKED_ROWS if harmless >= FLOAT32_ROUNDING else MANY_CHECKED_ROWS
    sample = rows if len(rows) <= count else rows[_sample(multipliers, diagonal, count)]
    K = gram.square(sample)
    own = K.diagonal()
    ordered = np.sort(own)  # `np.median` would take a twentieth of a small fit
    median = (ordered[(len(own) - 1) // 2] + ordered[len(own) // 2]) / 2
    ridge = min(max(harmless, FLOAT64_ROUNDING), FLOAT32_ROUNDING) * np.maximum(own, 1e-3 * median)
    np.fill_diagonal(K, own + (ridge + 1e-300))
    try:
        with threads.serial_blas() if len(K) > _SERIAL_SIDE else contextlib.nullcontext():
            np.linalg.cholesky(K)
    except np.linalg.LinAlgError:
        return False
    return True if len(sample) == len(rows) else None


def _sample(multipliers: Floats, diagonal: Floats, count: int) -> Indices:
    """A search that has followed negative curvature ends with large multipliers along it."""
    order = np.argsort(-multipliers * np.sqrt(np.abs(diagonal)), kind="stable")
    largest, others = order[: count // 2], np.sort(order[count // 2 :])
    return np.concatenate([largest, others[:: -(-len(others) // (count // 2))]])


def refuse_distances(gram: Gram, rows: Indices) -> None:
    """Raise if the matrix holds distances, with which an SVM learns the reverse of the truth.

    Distances are zero on the diagonal. So may similarities be, but once those are centred their
    largest eigenvalue is positive, and that of distances is negative.
    """
    sample = rows[:: 1 + len(rows) // 100]
    if np.abs(gram.diagonal(sample)).max() > 0.01 * gram.square(sample[:16]).max():
        return
    K = gram.square(sample)
    eigenvalues = np.linalg.eigvalsh(K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean())
    if K.min() >= -1e-6 * K.max() and -eigenvalues[0] > 2 * abs(eigenvalues[-1]):
        raise ValueError(
            "The kernel's values look like distances: they are least between a row and itself, "
            "and larger between others. An SVM needs similarities, and would learn the reverse of "
            "the truth from these. For distances D, use a kernel such as exp(-gamma * D**2)."
        )
