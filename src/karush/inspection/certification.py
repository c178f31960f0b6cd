"""Recompute a model's certificate from scratch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from karush.certificate import Certificate, Pair, certificate_of
from karush.estimators.base import Estimator, as_fitted
from karush.estimators.from_sklearn import is_linear_peer, twin
from karush.estimators.linear import LinearEstimator
from karush.estimators.nested import final_step
from karush.inspection.linear_reading import LinearPart, audit_linear
from karush.inspection.members import Member, members_of
from karush.inspection.reading import Reading, read
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices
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
    #: Gives a function by its place in `certificate.pairs`, or else an ensemble's member.
    part: Callable[[int], "KernelPart | LinearPart | Audited"]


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
    before: Sequence[Pipeline] = (),
) -> Audited:
    """X has been through the transforms `before`, which new rows have yet to go through."""
    last, transforms = final_step(model)
    for transform in transforms:
        X = transform.transform(X)
    transforms = [*before, *transforms]
    if members := members_of(last, X, y, sample_weight):
        return _audit_members(
            members, partial(audit, tol=tol, unrestricted=unrestricted, before=transforms)
        )
    fitted = as_fitted(last) if isinstance(last, Estimator) else last
    if is_linear_peer(fitted):
        fitted = twin(fitted)
    with threads.using(getattr(last, "n_jobs", None)):
        if isinstance(fitted, LinearEstimator):
            figures, certificate, parts = audit_linear(fitted, transforms, X, y, sample_weight, tol)
            audited, solved = Audited(certificate, parts.__getitem__), np.arange(len(figures))
        else:
            reading = read(fitted, transforms, X, y, sample_weight, tol)
            figures, solved, audited = _audit_kernel(replace(reading, unrestricted=unrestricted))
    if isinstance(last, Estimator) and "_model" in vars(last) and tol is None and not unrestricted:
        last._accept(figures, solved, audited.certificate.definite)
    return audited


def _audit_kernel(reading: Reading) -> tuple[Floats, Indices, Audited]:
    """The figures of the functions that have a problem, their numbers, and the audit."""
    tasks, (solved,) = reading.tasks, reading.tasks.sizes.nonzero()
    definite = reading.definite(figures := reading.figures[solved])
    if not isinstance(tasks, Classes) or reading.labels is None or len(tasks) == 1:
        certificate = Certificate.of(figures[0], definite, reading.restricted)
    else:
        pairs = reading.labels, tasks.pairs[solved]
        certificate = certificate_of(figures, definite, *pairs, reading.restricted)
    return figures, solved, Audited(certificate, partial(_part, reading, definite))


def _audit_members(members: list[Member], audit_one: Callable[..., Audited]) -> Audited:
    """Each member has its own copy of the rows, so none is kept, and a report audits it again."""

    def audited(place: int) -> Audited:
        member = members[place]
        try:
            found = audit_one(member.model, *member.data())
        except ValueError as error:
            error.add_note(member.note)
            raise
        return _relabelled(found, member.classes) if member.classes else found

    if len(members) == 1:
        return audited(0)
    pairs = {member.key: audited(place).certificate for place, member in enumerate(members)}
    worst = max(pairs.values(), key=lambda each: (not each.converged, each.gap))
    return Audited(replace(worst, pairs=pairs), audited)


def _relabelled(audited: Audited, classes: Pair) -> Audited:
    """For a member that knows its two classes only as 1 and 0."""

    def part(place: int) -> KernelPart | LinearPart | Audited:
        found = audited.part(place)
        if isinstance(found, Audited):
            return _relabelled(found, classes)
        if isinstance(found, KernelPart):
            return found._replace(classes=classes)
        found.function.classes = classes
        return found

    return Audited(audited.certificate, part)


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

    It judges the model as it predicts: its public coefficients as they now are, and the parameters
    that it was fitted with. A karush model that has no `certificate_`, as from `from_sklearn`,
    keeps the result, unless `tol` or `unrestricted` is given. scikit-learn's linear SVMs have no
    multipliers, so their lower bound takes a fit.

    Parameters
    ----------
    model : estimator
        An SVM of karush or `sklearn.svm`, or a pipeline, search, `OneVsRestClassifier`,
        `CalibratedClassifierCV`, `TransformedTargetRegressor` or threshold classifier of one,
        nested in any way. Of several SVMs, the certificate is the worst's, and its `pairs` has
        each by `(label, "rest")` or by `("fold", number)`.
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
