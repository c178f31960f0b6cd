"""Recompute a model's certificate from scratch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from karush.certificate import FEASIBLE, Certificate, Measurement, Status, in_doubt, worst_of
from karush.estimators.linear_base import LinearEstimator
from karush.inspection.linear_reading import audit_linear
from karush.inspection.reading import Function, Reading, final_step, read
from karush.runtime.arrays import Floats
from karush.training.formulations import Point


@dataclass(frozen=True)
class Audit:
    """One decision function, as a point of the problem that it claims to solve."""

    reading: Reading
    function: Function
    point: Point
    certificate: Certificate


def breaches(point: Point) -> tuple[Any, Any]:
    """How far each variable is outside its bounds, and each group's sum from its total."""
    problem, beta = point.problem, point.beta
    outside = np.maximum(np.maximum(problem.lower - beta, beta - problem.upper), 0.0)
    return outside, np.abs(problem.excess(beta))


def _status(reading: Reading, function: Function, point: Point, tol: float) -> Status:
    (outside, unbalanced), problem = breaches(point), point.problem
    boxed = (outside <= FEASIBLE * (problem.upper - problem.lower)).all()
    if not (boxed and unbalanced.max() <= FEASIBLE * np.abs(point.beta).sum()):
        return Status.INFEASIBLE
    if not point.measurement.distance <= tol:
        return Status.SUBOPTIMAL

    def remeasure(sums: Floats) -> Measurement:
        terms = function.task, function.coefficients, sums, function.intercept + function.shift
        return reading.formulation.restore(*terms).measurement

    doubtful = in_doubt(remeasure, function.sums, reading.noise(function), tol)
    return Status.PRECISION_LIMIT if doubtful else Status.OPTIMAL


def audit(model: Any, X: Any, y: Any, sample_weight: Any, tol: float | None) -> list[Any]:
    """An `Audit`, or a `LinearAudit`, of each of the model's decision functions."""
    last, transform = final_step(model)
    if isinstance(last, LinearEstimator):
        return audit_linear(last, transform, X, y, sample_weight, tol)
    reading, audits = read(model, X, y, sample_weight), []
    for function in reading.functions:
        bias = function.intercept + function.shift
        point = reading.formulation.restore(
            function.task, function.coefficients, function.sums, bias
        )
        status = _status(reading, function, point, reading.tol if tol is None else tol)
        certificate = point.measurement.certificate(status, reading.definite)
        audits.append(Audit(reading, function, point, certificate))
    return audits


def overall(audits: list[Audit]) -> Certificate:
    if len(audits) == 1:
        return audits[0].certificate
    pairs: Any = {part.function.classes: part.certificate for part in audits}
    return worst_of(pairs)


def certify(
    model: Any, X: Any, y: Any = None, sample_weight: Any = None, *, tol: float | None = None
) -> Certificate:
    """Recompute a fitted model's certificate in float64, in one pass over its training rows.

    Only the model's parameters and public coefficients are used.

    Parameters
    ----------
    model : estimator
        An SVM of karush, a kernel SVM of `sklearn.svm`, or a pipeline or search that ends in one.
    X, y, sample_weight
        What was given to `fit`.
    tol : float, optional
        The largest gap and KKT violation that count as optimal. By default, the model's `tol`.
        For `LinearSVC` and `LinearSVR` it applies to the gap alone.

    Returns
    -------
    Certificate
        Its status is `infeasible` if the multipliers break the dual's constraints, and
        `suboptimal` if the gap or the KKT violation is above `tol`.

    Raises
    ------
    ValueError
        If the model's support vectors are not the rows of X and y that it says they are.

    Examples
    --------
    >>> import karush
    >>> X, y = [[-2], [-1], [1], [2]], [0, 0, 1, 1]
    >>> model = karush.SVC(kernel="linear").fit(X, y)
    >>> karush.certify(model, X, y).converged
    True
    >>> model.intercept_ += 0.1
    >>> karush.certify(model, X, y).converged
    False
    """
    return overall(audit(model, X, y, sample_weight, tol))
