"""Measure a `LinearSVC` or `LinearSVR` afresh, from its parameters and public coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Status
from karush.estimators.linear import LinearSVC
from karush.inspection.functions import Function
from karush.inspection.reading import other_data, require_same_vectors
from karush.runtime import threads
from karush.runtime.arrays import Floats
from karush.runtime.cores import thread_count
from karush.solvers.limits import Limits
from karush.solvers.linear.problem import LinearProblem, Verdict
from karush.training.formulations import Task
from karush.training.linear import LinearModel, LinearTrainer


@dataclass(frozen=True)
class LinearAudit:
    """One separate problem of a linear model."""

    problem: LinearProblem
    verdict: Verdict
    #: For a joint problem, this is each row's margin over the best of the other classes.
    function: Function
    certificate: Certificate
    tol: float
    weights: Floats
    intercepts: Floats
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Any], Any]


def _public_model(model: Any, X: Any, n_functions: int) -> LinearModel:
    support = np.asarray(model.support_, np.intp)
    if ((support < 0) | (support >= X.shape[0])).any() or (np.diff(support) <= 0).any():
        raise other_data("support_ does not hold rising row numbers of X")
    require_same_vectors(X[support], model.support_vectors_)
    coef = model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_
    weights, beta = np.atleast_2d(np.asarray(coef, np.float64)), sp.csr_array(model.dual_coef_)
    if weights.shape != (n_functions, X.shape[1]) or beta.shape != (n_functions, len(support)):
        raise other_data("coef_ or dual_coef_ has the wrong shape")
    if not model.fit_intercept and np.any(model.intercept_):
        raise other_data("it has an intercept, though fit_intercept is False")
    return LinearModel(weights, np.zeros(n_functions) + model.intercept_, support, beta)


def _function(problem: LinearProblem, verdict: Verdict, classes: Any, bias: float) -> Function:
    rows = np.flatnonzero(problem.loss.costs[:, 0])
    targets, costs, values = problem.loss.targets[rows], problem.loss.costs[rows], verdict.values
    beta, values = costs * verdict.point.shares[rows], values[rows]
    if not problem.joint:
        task = Task(rows, targets[:, 0], costs[:, 0])
        return Function(task, classes, beta[:, 0], bias, values[:, 0] - bias)
    own = targets > 0
    margins = values[own] - np.where(own, -np.inf, values).max(axis=1)
    return Function(Task(rows, np.ones(len(rows)), costs[:, 0]), None, beta[own], 0.0, margins)


def audit_linear(
    model: Any, transform: Callable[[Any], Any], X: Any, y: Any, weights: Any, tol: float | None
) -> list[LinearAudit]:
    """An audit of each class against the rest, or else of the model's one problem."""
    check_is_fitted(model, "support_")

    def prepare(Z: Any) -> Any:
        return model._checked_rows(transform(Z))

    X, tol = prepare(X), model.tol if tol is None else tol
    names: list[Any] = [None]
    if isinstance(model, LinearSVC):
        classes, task = model._labelled_task(y, weights, X.shape[0])
        if not np.array_equal(classes, model.classes_):
            raise other_data(f"its classes are {model.classes_}, and those of y are {classes}")
        labels = classes.tolist()
        names = [(label, "rest") for label in labels] if len(labels) > 2 else [(*labels[::-1],)]
    else:
        task = model._task(y, weights, X.shape[0])
    public, audits = _public_model(model, X, task.n_functions), []
    with threads.using(thread_count(model.n_jobs)):
        trainer = LinearTrainer(task, X, Limits(tol), compact=False)
        for part, problem, verdict, feasible in trainer.check(public):
            (certificate,) = problem.certificates(verdict, tol, Status.SUBOPTIMAL)
            certificate = (
                certificate if feasible else replace(certificate, status=Status.INFEASIBLE)
            )
            w, b = public.weights[part], public.intercepts[part]
            function = _function(problem, verdict, names[part.start], float(b[0]))
            audits.append(LinearAudit(problem, verdict, function, certificate, tol, w, b, prepare))
    return audits
