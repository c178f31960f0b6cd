"""Recompute a model's certificate from scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import (
    CODES,
    FEASIBLE,
    FIGURES,
    Certificate,
    PairCertificates,
    Status,
    converged,
    tabulated,
)
from karush.estimators.linear_base import LinearEstimator
from karush.gram.linear import is_linear
from karush.inspection.functions import Function, Reading
from karush.inspection.linear_reading import audit_linear
from karush.inspection.reading import final_step, read
from karush.measurement import in_doubt
from karush.runtime.arrays import Floats
from karush.training.formulations import Point
from karush.training.pairs import Classes


@dataclass(frozen=True)
class Audit:
    """A decision function, or a stack of them, as a point of the problem it claims to solve."""

    reading: Reading
    function: Function
    point: Point
    figures: Floats

    @property
    def certificate(self) -> Certificate:
        return Certificate.of(self.figures[0], self.reading.definite)


class Audits(NamedTuple):
    certificate: Certificate
    #: Gives the `Audit` or `LinearAudit` of a function, by its place in the certificate's pairs.
    part: Callable[[int], Any]


def breaches(point: Point) -> tuple[Any, Any]:
    """How far each variable is outside its bounds, and each group's sum from its total."""
    problem, beta = point.problem, point.beta
    outside = np.maximum(np.maximum(problem.lower - beta, beta - problem.upper), 0.0)
    return outside, np.abs(problem.excess(beta))


def _feasible(point: Point) -> Any:
    (outside, unbalanced), problem = breaches(point), point.problem
    boxed = (outside <= FEASIBLE * (problem.upper - problem.lower)).all(axis=-1)
    return boxed & (unbalanced.max(axis=-1) <= FEASIBLE * np.abs(point.beta).sum(axis=-1))


def _audit(reading: Reading, tol: float, numbers: Any) -> Audit:
    function = reading.function(numbers)
    bias = function.intercept + function.shift
    restore = partial(reading.formulation.restore, function.task, function.coefficients, bias=bias)
    point = restore(function.sums)
    figures, passed = (
        point.measurement.figures(Status.SUBOPTIMAL),
        point.measurement.distance <= tol,
    )
    if passed.any():
        noise = reading.noise(function)
        doubtful = in_doubt(
            lambda sums: restore(sums).measurement, function.coefficients, function.sums, noise, tol
        )
        figures["status"][passed] = CODES[Status.OPTIMAL]
        figures["status"][passed & doubtful] = CODES[Status.PRECISION_LIMIT]
    figures["status"][~_feasible(point)] = CODES[Status.INFEASIBLE]
    return Audit(reading, function, point, figures)


def _audit_pairs(reading: Reading, classes: Classes, tol: float) -> Audits:
    figures, left = np.zeros(len(classes), FIGURES), classes.sizes > 0
    (contested,) = left.nonzero()
    for numbers in reading.stacks():
        figures[numbers] = found = _audit(reading, tol, numbers).figures
        # A linear kernel's sums have more digits when they go through w, one pair at a time.
        left[numbers] = ~converged(found) & is_linear(reading.gram)
    for number in left.nonzero()[0]:
        figures[number] = _audit(reading, tol, number).figures[0]
    labels, places = reading.stated.labels.copy(), classes.pairs[contested]
    pairs = PairCertificates(labels, places, figures[contested], reading.definite)
    return Audits(pairs.worst(), lambda place: _audit(reading, tol, contested[place]))


def audit(model: Any, X: Any, y: Any, sample_weight: Any, tol: float | None) -> Audits:
    last, transform = final_step(model)
    if isinstance(last, LinearEstimator):
        parts: list[Any] = audit_linear(last, transform, X, y, sample_weight, tol)
    else:
        reading = read(model, X, y, sample_weight)
        tasks, tol = reading.tasks, reading.tol if tol is None else tol
        if isinstance(tasks, Classes) and np.count_nonzero(tasks.sizes) > 1:
            return _audit_pairs(reading, tasks, tol)
        parts = [_audit(reading, tol, tasks.sizes.argmax())]
    if len(parts) == 1:
        return Audits(parts[0].certificate, parts.__getitem__)
    pairs = tabulated({part.function.classes: part.certificate for part in parts})
    return Audits(pairs.worst(), parts.__getitem__)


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
    return audit(model, X, y, sample_weight, tol).certificate
