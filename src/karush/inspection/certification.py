"""Recompute a model's certificate from scratch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sklearn.base import BaseEstimator

from karush.certificate import Certificate, Pair, certificate_of
from karush.estimators.linear import LinearEstimator
from karush.inspection.linear_reading import LinearPart, audit_linear
from karush.inspection.reading import Reading, final_step, read
from karush.runtime import threads
from karush.runtime.arrays import Given
from karush.training.audit import Evaluated
from karush.training.formulations import DualPoint
from karush.training.tasks import Classes


class KernelPart(NamedTuple):
    """One decision function, as a point of the problem that it claims to solve."""

    reading: Reading
    function: Evaluated
    intercept: float
    #: The (positive, negative) labels, for a classifier.
    classes: Pair | None
    point: DualPoint
    certificate: Certificate


class Audited(NamedTuple):
    certificate: Certificate
    #: Gives a function by its place in `certificate.pairs`.
    part: Callable[[int], KernelPart | LinearPart]


def _part(reading: Reading, definite: bool | None, place: int) -> KernelPart:
    tasks, classes = reading.tasks, None
    number = int(tasks.sizes.nonzero()[0][place])
    if isinstance(tasks, Classes) and reading.labels is not None:
        classes = tuple(reading.labels[tasks.pairs[number]].tolist())
    function = reading.function(number)
    point = reading.claim(function.task, number).point(*function[1:4])
    certificate = Certificate.of(reading.figures[number], definite, reading.restricted)
    intercept = float(reading.model.intercepts[number])
    return KernelPart(reading, function, intercept, classes, point, certificate)


def audit(
    model: BaseEstimator,
    X: Given,
    y: Given,
    sample_weight: Given,
    tol: float | None,
    unrestricted: bool = False,
) -> Audited:
    last, transforms = final_step(model)
    with threads.using(getattr(last, "n_jobs", None)):
        if isinstance(last, LinearEstimator):
            certificate, parts = audit_linear(last, transforms, X, y, sample_weight, tol)
            return Audited(certificate, parts.__getitem__)
        reading = replace(read(model, X, y, sample_weight, tol), unrestricted=unrestricted)
        tasks, (solved,) = reading.tasks, reading.tasks.sizes.nonzero()
        definite = reading.definite(figures := reading.figures[solved])
    part = partial(_part, reading, definite)
    if not isinstance(tasks, Classes) or reading.labels is None or len(solved) == 1:
        return Audited(Certificate.of(figures[0], definite, reading.restricted), part)
    pairs = reading.labels, tasks.pairs[solved]
    return Audited(certificate_of(figures, definite, *pairs, reading.restricted), part)


def certify(
    model: BaseEstimator,
    X: Given,
    y: Given = None,
    sample_weight: Given = None,
    *,
    tol: float | None = None,
    unrestricted: bool = False,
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
    unrestricted : bool, default=False
        For a model that `max_vectors` has restricted, whether to bound its distance from the exact
        optimum instead. That takes time in proportion to the square of the number of rows.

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
    return audit(model, X, y, sample_weight, tol, unrestricted).certificate
