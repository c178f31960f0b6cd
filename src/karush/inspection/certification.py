"""Recompute a model's certificate from scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from karush.certificate import Certificate, PairCertificates, tabulated
from karush.estimators.linear_base import LinearEstimator
from karush.inspection.functions import Reading
from karush.inspection.linear_reading import audit_linear
from karush.inspection.reading import final_step, read
from karush.training.audit import Function
from karush.training.formulations import Point
from karush.training.pairs import Classes


@dataclass(frozen=True)
class KernelAudit:
    """A decision function as a point of the problem that it claims to solve."""

    reading: Reading
    function: Function
    #: The (positive, negative) labels, for a classifier.
    classes: tuple[Any, Any] | None
    point: Point
    certificate: Certificate


class Audits(NamedTuple):
    certificate: Certificate
    #: Gives the `KernelAudit` or `LinearPart` of a function, by its place in `certificate.pairs`.
    part: Callable[[int], Any]


def _part(reading: Reading, definite: bool | None, place: int) -> KernelAudit:
    tasks, classes = reading.tasks, None
    number = tasks.sizes.nonzero()[0][place]
    if isinstance(tasks, Classes):
        classes = tuple(reading.labels[tasks.pairs[number]].tolist())
    function = reading.function(number)
    bias = function.intercept + function.shift
    point = reading.claim(function).point(function.coefficients, function.sums, bias)
    certificate = Certificate.of(reading.figures[number], definite)
    return KernelAudit(reading, function, classes, point, certificate)


def audit(model: Any, X: Any, y: Any, sample_weight: Any, tol: float | None) -> Audits:
    last, transforms = final_step(model)
    if isinstance(last, LinearEstimator):
        parts: list[Any] = audit_linear(last, transforms, X, y, sample_weight, tol)
        if len(parts) == 1:
            return Audits(parts[0].certificate, parts.__getitem__)
        pairs = tabulated({part.function.classes: part.certificate for part in parts})
        return Audits(pairs.worst(), parts.__getitem__)
    reading = read(model, X, y, sample_weight, tol)
    tasks, definite = reading.tasks, reading.definite(reading.figures)
    (contested,) = tasks.sizes.nonzero()
    figures, part = reading.figures[contested], partial(_part, reading, definite)
    if not isinstance(tasks, Classes) or len(contested) == 1:
        return Audits(Certificate.of(figures[0], definite), part)
    pairs = PairCertificates(reading.labels.copy(), tasks.pairs[contested], figures, definite)
    return Audits(pairs.worst(), part)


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
