"""Lawson and Hanson's non-negative least squares: minimise |Ax − b| with x ≥ 0.

SciPy has the same method in one compiled call, which neither Ctrl-C nor a deadline can end.
"""

import numpy as np
from scipy import linalg

from karush.limits import Limits
from karush.runtime import threads
from karush.runtime.arrays import Floats


def non_negative_least_squares(A: Floats, b: Floats, limits: Limits) -> Floats:
    """Add the column that the residual leans on most, then drop any whose x would be negative.

    Q·R is kept equal to the columns in use. If time runs out, this is the x reached so far.
    """
    x, used = np.zeros(A.shape[1]), list[int]()
    Q, R, residual = np.empty((len(b), 0)), np.empty((0, 0)), b
    with threads.serial_blas():
        for _ in range(3 * len(x)):
            threads.checkpoint()
            gains = np.where(x > 0, 0.0, residual @ A)
            if not gains.max() > 0 or len(used) == len(b) or limits.reached(0):
                break
            try:
                Q, R = linalg.qr_insert(Q, R, A[:, gains.argmax()], len(used), "col")
            except linalg.LinAlgError:  # the column adds only rounding to the others
                break
            used.append(int(gains.argmax()))
            Q, R = _solve_on(used, x, Q, R, b)
            before, residual = residual, b - A[:, used] @ x[used]
            if not residual @ residual < before @ before:
                break
    return x


def _solve_on(used: list[int], x: Floats, Q: Floats, R: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Move x towards the least squares of the used columns, dropping each that reaches zero."""
    while used:
        Q, R, now = Q[:, : len(used)], R[: len(used)], x[used]
        best = linalg.solve_triangular(R, b @ Q)
        if (best > 0).all():
            x[used] = best
            break
        steps = np.where(best > 0, np.inf, now / np.maximum(now - best, 1e-300))
        x[used] = np.maximum(now + steps.min() * (best - now), 0.0)
        x[used.pop(steps.argmin())] = 0.0
        Q, R = linalg.qr_delete(Q, R, steps.argmin(), which="col")
    return Q, R
