"""Read a fitted model from its parameters and public coefficients, and check it against its data.

This is all that reads a kernel estimator's attributes. Everything else works on `Reading`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from karush.estimators.classifiers import SVC, NuSVC
from karush.estimators.kernel import KernelEstimator
from karush.estimators.single import SVR, NuSVR, OneClassSVM
from karush.estimators.validation import (
    check_class_weights,
    check_labels,
    check_new_rows,
    check_sample_weights,
    check_targets,
)
from karush.gram import Gram, gram_for_prediction
from karush.kernels import Kernel, KernelFunction
from karush.model import Model
from karush.multiclass import pair_coefficients
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix, length
from karush.runtime.caching import cached_property
from karush.training.audit import Audit
from karush.training.tasks import Dataset
from karush.training.train import formulation_of

_TWINS: dict[type, type[KernelEstimator]] = {
    svm.SVC: SVC,
    svm.NuSVC: NuSVC,
    svm.SVR: SVR,
    svm.NuSVR: NuSVR,
    svm.OneClassSVM: OneClassSVM,
}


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
    given: BaseEstimator, X: Given, y: Given, sample_weight: Given, tol: float | None
) -> Reading:
    """Check that a model belongs to these data, and pose the problems that it claims to solve."""
    fitted, transforms = final_step(given)
    twin = _twin(fitted)
    prepare = partial(prepared, twin, fitted, transforms)
    X = prepare(X)
    if (n := length(X)) != fitted.shape_fit_[0]:
        raise other_data(f"it was fitted on {fitted.shape_fit_[0]} rows, and X has {n}")
    weights = check_sample_weights(sample_weight, n)
    spec, labels = twin._spec(weights), getattr(fitted, "classes_", None)
    # scikit-learn's gamma="scale" ignores the weights.
    gram = twin._gram(spec, Dataset(X, np.zeros(n), weights if fitted is twin else np.ones(n)))
    support = _support(fitted, X, weights, gram.kernel)
    if labels is None:
        targets = np.zeros(n) if spec.kind == "one-class" else check_targets(fitted, y, n)
        data, counts = Dataset(X, targets, weights), np.array([len(support)])
    else:
        data, counts = (
            _classes(fitted, X, support, y, weights),
            np.asarray(fitted.n_support_, np.intp),
        )
    n_classes = 2 if labels is None else len(labels)
    lines, intercepts = _coefficients(fitted, support, n_classes)
    own_w = fitted.coef_ if math.inf == spec.C and spec.kernel.explicit else None
    numbers = pair_coefficients(lines, counts), intercepts, own_w, n_classes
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


def final_step(model: BaseEstimator) -> tuple[BaseEstimator, list[Pipeline]]:
    """The SVM inside a search or a pipeline, and what is done to rows on their way to it."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return model, []
    last, rest = final_step(model[-1])
    return last, rest if len(model) == 1 else [model[:-1], *rest]


def _twin(model: BaseEstimator) -> KernelEstimator:
    """A karush estimator with the model's parameters."""
    twins = [twin for peer, twin in _TWINS.items() if isinstance(model, peer)]
    if not (twins or isinstance(model, KernelEstimator)):
        raise TypeError(
            "Expected a fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM of karush or sklearn.svm, "
            "karush's own LinearSVC or LinearSVR (scikit-learn's keep no multipliers), or a "
            f"pipeline that ends in one; got {type(model).__name__}."
        )
    check_is_fitted(model, "support_")
    if not twins:
        return model
    shared = twins[0]().get_params().keys() & model.get_params().keys()
    return twins[0](**{name: getattr(model, name) for name in shared})


def other_data(evidence: str) -> ValueError:
    return ValueError(
        f"The model was not trained on these data, or has been altered: {evidence}. Pass the X, y "
        "and sample_weight that were given to fit, with the rows in the same order."
    )


def _support(model: BaseEstimator, X: Given, weights: Floats, kernel: Kernel) -> Indices:
    """The support vectors' row numbers, once those rows are seen to be the model's vectors."""
    support, rows = np.asarray(model.support_, np.intp), np.arange(len(weights))
    if not isinstance(model, KernelEstimator):
        rows = rows[weights > 0]  # scikit-learn numbers only the rows that have weight
    if ((support < 0) | (support >= len(rows))).any() or len(np.unique(support)) < len(support):
        raise other_data("support_ does not hold distinct row numbers of X")
    support = rows[support]
    if not weights[support].all():
        raise other_data("a support vector has no weight")
    if kernel.built_in and len(support):
        require_same_vectors(X[support], model.support_vectors_)
    return support


def require_same_vectors(given: Matrix, kept: Matrix) -> None:
    if sp.issparse(given) != sp.issparse(kept):
        given, kept = sp.csr_array(given.astype(np.float64)), sp.csr_array(kept)
    if given.shape != kept.shape or (given != kept).sum():
        raise other_data("its support vectors are not the rows X[support_]")


def _coefficients(model: BaseEstimator, support: Indices, n_classes: int) -> tuple[Floats, Floats]:
    """dual_coef_ and intercept_, in the shapes that the compiled code relies on."""
    lines = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    lines, intercepts = np.asarray(lines, np.float64), np.ravel(model.intercept_).astype(np.float64)
    if lines.shape != (n_classes - 1, len(support)) or len(intercepts) != math.comb(n_classes, 2):
        raise other_data("dual_coef_ or intercept_ has the wrong shape")
    if not (np.isfinite(lines).all() and np.isfinite(intercepts).all()):
        raise other_data("dual_coef_ or intercept_ is not finite")
    return lines, intercepts


def _classes(
    model: BaseEstimator, X: Given, support: Indices, y: Given, weights: Floats
) -> Dataset:
    labels, codes = check_labels(model, y, len(weights))
    if not np.array_equal(labels, model.classes_):
        raise other_data(f"its classes are {model.classes_}, and those of y are {labels}")
    counts = model.n_support_
    if not np.array_equal(codes[support], np.repeat(np.arange(len(counts)), counts)):
        raise other_data("its support vectors have other labels in y")
    # scikit-learn's "balanced" ignores the sample weights, and its NuSVC ignores class_weight.
    counted = weights if isinstance(model, KernelEstimator) else np.ones(len(weights))
    class_weight = None if isinstance(model, svm.NuSVC) else model.class_weight
    class_weights = check_class_weights(class_weight, labels, codes, counted)
    if not class_weights[codes[support]].all():
        raise other_data("a support vector's class has no weight")
    return Dataset(X, codes, weights, class_weights)
