"""Certified models along a range of C."""

import copy
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from karush.estimators.base import (
    Estimator,
)
from karush.estimators.classifiers import SVC
from karush.estimators.validation import check_features
from karush.runtime.arrays import Floats, Given, Indices, take


@dataclass(frozen=True)
class SVMPath:
    """The result of `svm_path`, which `karush.plot.path` draws: an item for each C.

    Attributes
    ----------
    Cs : ndarray
        The values of C, in rising order.
    models : list
        The fitted estimators, each with its own certificate.
    margins : ndarray
        The margin's width 2 / |w|. With several decision functions, the narrowest.
    n_support : ndarray
        The number of support vectors.
    objectives : ndarray
        The primal objective, summed over the decision functions.
    """

    Cs: Floats
    models: list[Estimator] = field(repr=False)
    margins: Floats
    n_support: Indices
    objectives: Floats


def svm_path(
    X: Given,
    y: Given,
    Cs: Given,
    *,
    estimator: Estimator | None = None,
    sample_weight: Given = None,
    **parameters: object,
) -> SVMPath:
    """Fit a certified model at each C, each starting from the one before.

    Parameters
    ----------
    X, y, sample_weight
        As for the estimator's `fit`.
    Cs : array-like
        The values of C.
    estimator : estimator, default=SVC()
        Any karush estimator that has a C. It is copied, and left as it is.
    **parameters
        Set on the copy.

    Examples
    --------
    >>> from karush import svm_path
    >>> path = svm_path([[-1], [1]], [0, 1], [0.125, 0.25, 1], kernel="linear")
    >>> path.margins
    array([8., 4., 2.])
    """
    Cs = np.unique(np.asarray(Cs, dtype=np.float64))
    if not len(Cs):
        raise ValueError("Cs is empty. Give at least one value of C.")
    model = clone(SVC() if estimator is None else estimator).set_params(**parameters)
    warm_start, models = model.warm_start, []
    for C in Cs.tolist():
        model = copy.copy(model).set_params(C=C, warm_start=True)
        models.append(
            model.fit(X, y, sample_weight=sample_weight).set_params(warm_start=warm_start)
        )
    certificates = [model.certificate_ for model in models]
    with np.errstate(divide="ignore"):
        margins = 2 / np.sqrt([max(_squared_norms(model, X).max(), 0.0) for model in models])
    return SVMPath(
        Cs,
        models,
        margins,
        np.array([len(model.support_) for model in models]),
        np.array([sum(part.primal for part in c.pairs.values() or [c]) for c in certificates]),
    )


def _squared_norms(estimator: Estimator, X: Given) -> Floats:
    """|w|² of each decision function: Σ c·(f − b) over its support vectors."""
    if hasattr(estimator, "coef_"):
        w = estimator.coef_
        return np.atleast_1d((w.multiply(w) if sp.issparse(w) else w * w).sum(axis=-1))
    model = estimator._model
    if not len(model.support):
        return np.zeros(1)
    rows = take(check_features(estimator, X), model.support)
    return model.coefficients.multiply((model.decisions(rows) - model.intercepts).T).sum(axis=1)
