"""Read a fitted model from its parameters and public coefficients, and check it against its data.

This is all that reads a kernel estimator's attributes. Everything else works on `Reading`.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from karush.estimators.edits import coefficients_of
from karush.estimators.from_sklearn import TWINS, class_weights_of, unfitted_twin
from karush.estimators.kernel import KernelEstimator
from karush.estimators.validation import (
    check_labels,
    check_new_rows,
    check_sample_weights,
    check_targets,
)
from karush.gram import Gram, gram_for_prediction
from karush.kernels import Kernel, KernelFunction
from karush.model import Model
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix, length
from karush.runtime.caching import cached_property
from karush.training.audit import Audit
from karush.training.tasks import Dataset
from karush.training.train import formulation_of

#: A step's `transform` need not round as its `fit_transform` did, as with TF-IDF and PCA. Rows that
#: differ by at most this share of their spread are the same, even if that step works in float32.
TRANSFORM_ROUNDING = 1e-5


@dataclass(frozen=True)
class Reading(Audit):
    """The audit of an estimator, with what a report needs to go on to new rows."""

    labels: Labels | None
    X: Given
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Given], Given]

    def w(self, rows: Indices, coefficients: Floats) -> Matrix | None:
        """w, if the kernel is linear. It is sparse if most columns are empty."""
        if not (space := self.gram.features):
            return None
        w, kept = space.w(rows, coefficients), space.layout.kept
        return w if kept is None else sp.coo_array((w[:-1], (kept,)), shape=self.X.shape[1:])

    def evaluate(self, Z: Given, rows: Indices, coefficients: Matrix) -> Floats:
        """coefficients·K(X[rows], Z), for CSR coefficients and new rows Z."""
        Z = self.prepare(Z)
        return self._plain_gram.against(Z).accumulate(np.arange(length(Z)), rows, coefficients)

    @cached_property
    def _plain_gram(self) -> Gram:
        """One that measures from the true origin, and can call a kernel function on new rows."""
        kernel, space = self.gram.kernel, self.gram.features
        moved = space and space.layout.centre is not None
        return (
            gram_for_prediction(kernel, self.X)
            if moved or isinstance(kernel, KernelFunction)
            else self.gram
        )


def read(
    fitted: BaseEstimator,
    transforms: list[Pipeline],
    X: Given,
    y: Given,
    sample_weight: Given,
    tol: float | None,
) -> Reading:
    """Check that a model belongs to these data, and pose the problems that it claims to solve.

    X has been through the transforms, which are for new rows.
    """
    twin = _twin(fitted)
    prepare = partial(prepared, twin, fitted, transforms)
    X = prepared(twin, fitted, [], X)
    if (n := length(X)) != fitted.shape_fit_[0]:
        raise other_data(f"it was fitted on {fitted.shape_fit_[0]} rows, and X has {n}")
    weights = check_sample_weights(sample_weight, n)
    spec, labels = twin._spec(weights), getattr(fitted, "classes_", None)
    support = _support(fitted, X, weights, spec.kernel, transforms)
    if transforms and spec.kernel.built_in and len(support):
        X = _with_rows(X, support, fitted.support_vectors_)  # so that the model itself is judged
    gram = twin._gram(spec, Dataset(X, np.zeros(n), weights))
    if labels is None:
        targets = np.zeros(n) if spec.kind == "one-class" else check_targets(fitted, y, n)
        data, counts = Dataset(X, targets, weights), np.array([len(support)])
    else:
        data, counts = (
            _classes(fitted, X, support, y, weights),
            np.asarray(fitted.n_support_, np.intp),
        )
    n_classes = 2 if labels is None else len(labels)
    coefficients, intercepts = coefficients_of(fitted.dual_coef_, fitted.intercept_, counts)
    own_w = fitted.coef_ if math.inf == spec.C and spec.kernel.explicit else None
    numbers = coefficients, intercepts, own_w, n_classes
    smoothing = getattr(fitted, "smoothing_", None)
    model = Model(spec, support, None, *numbers, support_counts=counts, smoothing=smoothing)
    problems = formulation_of(spec, gram), data.tasks, gram, fitted.tol if tol is None else tol
    return Reading(model, *problems, labels, X, prepare)


def prepared(
    estimator: BaseEstimator, fitted: BaseEstimator, transforms: list[Pipeline], Z: Given
) -> Given:
    """New rows, taken through a pipeline's earlier steps and checked."""
    for transform in transforms:
        Z = transform.transform(Z)
    return check_new_rows(estimator, Z, fitted=fitted)


def _twin(model: BaseEstimator) -> KernelEstimator:
    """A karush estimator with the model's parameters, and the gamma with which it predicts."""
    if not isinstance(model, (KernelEstimator, *TWINS)):
        raise TypeError(
            "Expected a fitted SVM of karush or sklearn.svm, alone or in one of the models that "
            f"help(karush.certify) lists; got {type(model).__name__}."
        )
    check_is_fitted(model, "support_")
    twin = copy.copy(model) if isinstance(model, KernelEstimator) else unfitted_twin(model)
    twin.gamma = getattr(model, "gamma_", getattr(model, "_gamma", twin.gamma))
    return cast(KernelEstimator, twin)


def other_data(evidence: str) -> ValueError:
    return ValueError(
        f"The model was not trained on these data, or has been altered: {evidence}. Pass the X, y "
        "and sample_weight that were given to fit, with the rows in the same order."
    )


def other_rows(evidence: str, transforms: list[Pipeline]) -> ValueError:
    """`other_data`, where a pipeline's earlier steps may be the cause."""
    error = other_data(evidence)
    if transforms:
        error.add_note(
            "Some steps, such as TargetEncoder, NMF and randomised PCA, give other rows while they "
            "are fitted than afterwards. Then pass the SVM alone, with the rows of fit_transform."
        )
    return error


def _support(
    model: BaseEstimator, X: Given, weights: Floats, kernel: Kernel, transforms: list[Pipeline]
) -> Indices:
    """The support vectors' row numbers, once those rows are seen to be the model's vectors."""
    support = np.asarray(model.support_, np.intp)
    if ((support < 0) | (support >= len(weights))).any() or len(np.unique(support)) < len(support):
        raise other_data("support_ does not hold distinct row numbers of X")
    if kernel.built_in and len(support):
        # scikit-learn's fit numbers only the rows that have weight, and conversions keep that.
        weighted, rounding = np.flatnonzero(weights), TRANSFORM_ROUNDING if transforms else 0.0
        for rows in [support, *([weighted[support]] if support.max() < len(weighted) else [])]:
            if weights[rows].all() and _same(X[rows], model.support_vectors_, rounding):
                return rows
    if not weights[support].all():
        raise other_data("a support vector has no weight")
    if kernel.built_in and len(support):
        raise other_rows("its support vectors are not the rows X[support_]", transforms)
    return support


def _same(given: Matrix, kept: Matrix, rounding: float = 0.0) -> bool:
    if sp.issparse(given) != sp.issparse(kept):
        given, kept = sp.csr_array(given.astype(np.float64)), sp.csr_array(kept)
    if given.shape != kept.shape:
        return False
    spread = abs(kept).max() if sp.issparse(kept) else np.ptp(kept, axis=0).max()
    return bool(abs(given - kept).max() <= rounding * spread)


def _with_rows(X: Matrix, places: Indices, rows: Matrix) -> Matrix:
    """X with these rows at those places. It is copied only if that changes it."""
    if _same(X[places], rows):
        return X
    order = np.arange(length(X))
    order[places] = length(X) + np.arange(len(places))
    if sp.issparse(X):
        return sp.vstack([X, sp.csr_array(rows)], format="csr")[order]
    return np.vstack([X, rows.toarray() if sp.issparse(rows) else rows])[order]


def _classes(
    model: BaseEstimator, X: Given, support: Indices, y: Given, weights: Floats
) -> Dataset:
    labels, codes = check_labels(model, y, len(weights))
    if not np.array_equal(labels, model.classes_):
        raise other_data(f"its classes are {model.classes_}, and those of y are {labels}")
    counts = model.n_support_
    if not np.array_equal(codes[support], np.repeat(np.arange(len(counts)), counts)):
        raise other_data("its support vectors have other labels in y")
    class_weights = class_weights_of(model)
    if not class_weights[codes[support]].all():
        raise other_data("a support vector's class has no weight")
    return Dataset(X, codes, weights, class_weights)
