"""The objectives of a linear model, from its public attributes, in float64 NumPy.

The intercept is penalised as the weight of a constant 1, and functions' objectives are summed.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import Matrix, Workload, dense


class LinearFitted(NamedTuple):
    """What the objectives need of a model. Only karush has multipliers."""

    weights: np.ndarray
    support: np.ndarray | None
    dual_coef: np.ndarray | None

    @classmethod
    def of(cls, model: Any) -> "LinearFitted":
        weights = np.c_[np.atleast_2d(model.coef_), model.intercept_]
        if not hasattr(model, "dual_coef_"):
            return cls(weights, None, None)
        return cls(weights, model.support_, dense(model.dual_coef_))


def _terms(workload: Workload, y: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """A column of targets for each function, C, and whether the loss is squared."""
    C = workload.params.get("C", 1.0)
    if workload.estimator == "LinearSVR":
        return y[:, None], C, False
    classes = np.unique(y)
    signs = np.where(y[:, None] == (classes if len(classes) > 2 else classes[1:]), 1.0, -1.0)
    return signs, C, workload.params.get("loss") != "hinge"


def primal(workload: Workload, fitted: LinearFitted, X: Matrix, y: np.ndarray) -> float:
    targets, C, squared = _terms(workload, y)
    f = X @ fitted.weights[:, :-1].T + fitted.weights[:, -1]
    losses = abs(targets - f) if workload.estimator == "LinearSVR" else (1 - targets * f).clip(0)
    return float((fitted.weights**2).sum() / 2 + C * (losses ** (1 + squared)).sum())


def lower_bound(workload: Workload, fitted: LinearFitted, X: Matrix, y: np.ndarray) -> float:
    """The dual objective of the model's multipliers, after clipping them to their bounds."""
    targets, C, squared = _terms(workload, y)
    beta = np.zeros_like(targets)
    beta[fitted.support] = fitted.dual_coef.T
    if workload.estimator == "LinearSVC":
        beta = targets * (targets * beta).clip(0)
    beta = beta if squared else beta.clip(-C, C)
    norm = ((X.T @ beta) ** 2).sum() + (beta.sum(axis=0) ** 2).sum()
    return float((targets * beta).sum() - squared * (beta**2).sum() / (4 * C) - norm / 2)
