"""When any estimator's solver must stop, and what the user is told if it stopped short."""

import math
import time
import warnings
from collections.abc import Mapping
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from karush.certificate import Status
from karush.solvers.limits import Limits


def limits_of(estimator: Any, **others: Any) -> Limits:
    """From `tol`, `max_iter` and `max_time`, whose clock starts now."""
    max_iter = math.inf if estimator.max_iter < 0 else estimator.max_iter
    deadline = time.monotonic() + float(estimator.max_time or math.inf)
    return Limits(float(estimator.tol), max_iter, deadline, **others)


def warn_unless_converged(
    estimator: Any, advice: Mapping[Status, str], more: str = "", stacklevel: int = 1
) -> None:
    """Warn with the advice for the certificate's status, its gap, and any `more` on its figures.

    The advice may name parameters in braces. `stacklevel` counts from the caller.
    """
    if not (certificate := estimator.certificate_).converged:
        message = (
            f"{advice[certificate.status].format(**vars(estimator))} The model is not certified "
            f"optimal: its relative duality gap is {certificate.gap:.3g}{more or '.'}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
