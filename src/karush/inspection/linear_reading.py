"""Measure a `LinearSVC` or `LinearSVR` afresh, for `certify` and `explain`.

Only its parameters and public coefficients are read, so a model that has been changed since its fit
is measured as it now is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Pair
from karush.estimators.linear import LinearEstimator
from karush.inspection.reading import TRANSFORM_ROUNDING, other_data, other_rows, prepared
from karush.limits import Limits
from karush.linear.audit import LinearAudit
from karush.linear.data import LinearData, LinearTask
from karush.linear.fit import LinearFit
from karush.linear.problem import Evaluation, LinearProblem
from karush.model import Model, Outcome
from karush.runtime.arrays import Floats, Given, Matrix
from karush.runtime.caching import cached_property
from karush.tolerances import LINEAR_FINGERPRINT_ROUNDING
from karush.training.tasks import Task

#: A lower bound that has to be searched for may take up this share of the tolerance.
_BOUND_SHARE = 0.01
#: float64 seldom gives a closer one than this.
_LEAST_BOUND_GAP = 1e-13
#: The search ends as a fit does by default. A bound that falls short is looser, but still true.
_BOUND_ITERATIONS = 1000


class LinearFunction:
    """One decision function on the training rows, worked out only if a report asks for it.

    For Crammer and Singer's loss, it is each row's margin over the best of the other classes.
    """

    shift = 0.0

    def __init__(self, audit: LinearAudit, functions: slice, classes: Pair | None) -> None:
        self.audit, self.functions, self.joint = audit, functions, audit.data.task.joint
        self.classes = None if self.joint else classes
        self.intercept = 0.0 if self.joint else float(audit.model.intercepts[functions.start])

    @cached_property
    def evaluated(self) -> tuple[LinearProblem, Evaluation]:
        return self.audit.evaluate(self.functions)[:2]

    @cached_property
    def task(self) -> Task:
        """The rows that have weight, with their targets and their C."""
        loss = self.evaluated[0].loss
        rows = np.flatnonzero(loss.C[:, 0])
        targets = np.ones(len(rows)) if self.joint else loss.targets[rows, 0]
        return Task(rows, targets, loss.C[rows, 0])

    @cached_property
    def coefficients(self) -> Floats:
        """β for each of those rows."""
        (problem, evaluation), rows = self.evaluated, self.task.rows
        columns = problem.loss.targets[rows].argmax(axis=1)
        return self.task.weights * evaluation.point.u[rows, columns]

    @cached_property
    def sums(self) -> Floats:
        """w·x for each of those rows."""
        (problem, evaluation), rows = self.evaluated, self.task.rows
        values = evaluation.values[rows]
        if not self.joint:
            return values[:, 0] - self.intercept
        own = problem.loss.targets[rows] > 0
        return values[own] - np.where(own, -np.inf, values).max(axis=1)


@dataclass(frozen=True)
class LinearPart:
    """One separate problem of a linear model."""

    function: LinearFunction
    certificate: Certificate
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Given], Matrix]


def _public_model(
    estimator: LinearEstimator, data: LinearData, transforms: list[BaseEstimator]
) -> Model:
    # A model from a file that has no fingerprint is measured on whatever it is given.
    if (kept := getattr(estimator, "fingerprint_", None)) is not None:
        found = data.fingerprint()
        rounding = TRANSFORM_ROUNDING if transforms else LINEAR_FINGERPRINT_ROUNDING
        if found[0] != kept[0] or not (np.abs(found - kept) <= rounding * found).all():
            raise other_rows("X does not have the fingerprint of its training rows", transforms)
    model, count = estimator._published_model(), data.task.n_functions
    weights: Matrix = model.weights
    weights = weights.toarray() if sp.issparse(weights) else weights
    if (np.diff(model.support, prepend=-1, append=data.design.n_rows) <= 0).any():
        raise other_data("support_ does not hold rising row numbers of X")
    shapes = weights.shape, model.coefficients.shape
    if shapes != ((count, data.n_features), (count, len(model.support))):
        raise other_data("coef_ or dual_coef_ has the wrong shape")
    if not estimator.fit_intercept and model.intercepts.any():
        raise other_data("it has an intercept, though fit_intercept is False")
    return replace(model, weights=weights)


def _with_multipliers(model: Model, data: LinearData, tol: float) -> Model:
    """For a model that has none, as from scikit-learn. Its weights stay as they are.

    Any feasible multipliers give a lower bound, and those of the optimum give the best.
    """
    limits = Limits(max(_BOUND_SHARE * tol, _LEAST_BOUND_GAP), _BOUND_ITERATIONS)
    solved = LinearFit(model.spec, data, limits, start=model).run()
    return replace(model, support=solved.support, coefficients=solved.coefficients)


def audit_linear(
    model: LinearEstimator,
    transforms: list[BaseEstimator],
    X: Given,
    y: Given,
    weights: Given,
    tol: float | None,
) -> tuple[Floats, Certificate, list[LinearPart]]:
    """The figures, their certificate, and each class against the rest or else the one problem.

    X has been through the transforms, which are for new rows.
    """
    check_is_fitted(model, "support_")
    prepare = partial(prepared, model, model, transforms)
    given = model._training_set(prepared(model, model, [], X), y, weights)
    spec, labels = model._spec(given.weights), given.labels
    names: list[Pair | None] = [None]
    if labels is not None:
        if not np.array_equal(labels, model.classes_):
            raise other_data(f"its classes are {model.classes_}, and those of y are {labels}")
        own = labels.tolist()
        names = [(label, "rest") for label in own] if len(own) > 2 else [(own[1], own[0])]
    task = LinearTask.of(spec, given.targets, given.weights, given.class_weights)
    data = LinearData(task, given.X, compact=False)
    public, tol = _public_model(model, data, transforms), model.tol if tol is None else tol
    if not len(public.support):
        public = _with_multipliers(public, data, tol)
    audit = LinearAudit.of(data, public, tol)
    figures = audit.figures()
    outcome = Outcome(figures, np.arange(len(figures)), True, np.zeros(1, np.intp))
    parts = [
        LinearPart(
            LinearFunction(audit, part, names[part.start]), Certificate.of(own, True), prepare
        )
        for part, own in zip(data.groups(1), figures, strict=True)
    ]
    return figures, replace(audit.model, outcome=outcome).certificate(labels), parts
