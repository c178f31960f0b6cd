"""When any estimator's solver must stop, and what the user is warned of afterwards."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from karush.certificate import Certificate, PairCertificates, Status, converged
from karush.limits import Limits


class DegenerateWarning(UserWarning):
    """The optimum has w = 0, so the model predicts a constant."""


def limits_of(estimator: Any, **others: Any) -> Limits:
    """From `tol`, `max_iter` and `max_time`, whose clock starts now."""
    max_iter = math.inf if estimator.max_iter < 0 else estimator.max_iter
    deadline = time.monotonic() + float(estimator.max_time or math.inf)
    return Limits(float(estimator.tol), max_iter, deadline, **others)


def with_allowance(limits: Limits, estimator: Any, n_functions: int) -> Limits:
    """For a warm start, in which each function is sure of its share of `max_time`."""
    if math.isinf(limits.deadline):
        return limits
    return replace(limits, allowance=estimator.max_time / n_functions)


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


def warn_if_degenerate(certificate: Certificate, stacklevel: int) -> None:
    pairs, where = certificate.pairs, ""
    flat = [0] if certificate.degenerate and certificate.converged else []
    if isinstance(pairs, PairCertificates):
        flat = np.flatnonzero(pairs.figures["degenerate"] & converged(pairs.figures)).tolist()
        if flat:
            example = tuple(pairs.labels[pairs.places[flat[0]]].tolist())
            where = f" for {len(flat)} of the class pairs, such as {example}"
    if flat:
        warnings.warn(
            f"The model predicts a constant{where}: w = 0 is optimal, to within tol. Try a more "
            "flexible kernel, scaled features, a larger C, class_weight='balanced' for classes, "
            "or a smaller epsilon for regression.",
            DegenerateWarning,
            stacklevel=stacklevel + 1,
        )
