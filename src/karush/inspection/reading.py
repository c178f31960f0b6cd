"""Read a fitted model from its parameters and public coefficients, and check it against its data.

This is all that reads an estimator's attributes. Everything else works on `Reading`.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from karush.estimators.base import KernelEstimator
from karush.estimators.classifiers import SVC, KernelClassifier, NuSVC
from karush.estimators.one_class import OneClassSVM
from karush.estimators.regressors import SVR, NuSVR
from karush.estimators.validation import (
    check_class_weights,
    check_labels,
    check_new_rows,
    check_sample_weights,
    check_targets,
)
from karush.gram.linear import is_linear
from karush.inspection.functions import Reading
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, length
from karush.training.audit import Stated
from karush.training.pairs import Classes, OneTask, Tasks

_TWINS: dict[type, Any] = {
    svm.SVC: SVC,
    svm.NuSVC: NuSVC,
    svm.SVR: SVR,
    svm.NuSVR: NuSVR,
    svm.OneClassSVM: OneClassSVM,
}


def read(model: Any, X: Any, y: Any, sample_weight: Any, tol: float | None) -> Reading:
    """Check that a model belongs to these data, and pose the problems that it claims to solve."""
    model, transform = final_step(model)
    twin = _twin(model)
    prepare = partial(prepared, twin, model, transform)
    X = prepare(X)
    if (n := length(X)) != model.shape_fit_[0]:
        raise other_data(f"it was fitted on {model.shape_fit_[0]} rows, and X has {n}")
    ours, weights = isinstance(model, KernelEstimator), check_sample_weights(sample_weight, n)
    formulation, n_threads = twin._formulation(weights), twin.n_jobs
    with threads.using(n_threads):
        # scikit-learn's gamma="scale" ignores the weights.
        memory = twin._limits().memory
        gram, kernel = twin._gram(X, weights if ours else None, formulation, memory)
    support, labels = _support(model, X, weights, kernel), getattr(model, "classes_", None)
    tasks: Tasks
    if isinstance(twin, KernelClassifier):
        kind, tasks = "classification", _classes(model, support, y, weights)
    else:
        kind = "one-class" if isinstance(twin, OneClassSVM) else "regression"
        targets = np.zeros(n) if kind == "one-class" else check_targets(model, y, n)
        tasks = OneTask.of(targets, weights)
    table, intercepts = _coefficients(model, support, 2 if labels is None else len(labels))
    normals = model.coef_ if formulation.hard and is_linear(gram) else None
    stated = Stated(support, table, intercepts, normals)
    problem = formulation.using(gram), tasks, model.tol if tol is None else tol
    return Reading(*problem, stated, kernel, gram, n_threads, kind, labels, X, prepare)


def prepared(estimator: Any, fitted: Any, transforms: list[Any], Z: Any) -> Any:
    """New rows, taken through a pipeline's earlier steps and checked."""
    for transform in transforms:
        Z = transform.transform(Z)
    return check_new_rows(estimator, Z, fitted=fitted)


def final_step(model: Any) -> tuple[Any, list[Any]]:
    """The SVM inside a search or a pipeline, and what is done to rows on their way to it."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return model, []
    last, rest = final_step(model[-1])
    return last, rest if len(model) == 1 else [model[:-1], *rest]


def _twin(model: Any) -> KernelEstimator:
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


def _support(model: Any, X: Any, weights: Floats, kernel: Kernel) -> Indices:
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


def _coefficients(model: Any, support: Indices, n_classes: int) -> tuple[Floats, Floats]:
    """dual_coef_ and intercept_, in the shapes that the compiled code relies on."""
    table = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    table, intercepts = np.asarray(table, np.float64), np.ravel(model.intercept_).astype(np.float64)
    if table.shape != (n_classes - 1, len(support)) or len(intercepts) != math.comb(n_classes, 2):
        raise other_data("dual_coef_ or intercept_ has the wrong shape")
    if not (np.isfinite(table).all() and np.isfinite(intercepts).all()):
        raise other_data("dual_coef_ or intercept_ is not finite")
    return table, intercepts


def _classes(model: Any, support: Indices, y: Any, weights: Floats) -> Classes:
    labels, codes = check_labels(model, y, len(weights))
    if not np.array_equal(labels, model.classes_):
        raise other_data(f"its classes are {model.classes_}, and those of y are {labels}")
    counts = model.n_support_
    if not np.array_equal(codes[support], np.repeat(np.arange(len(counts)), counts)):
        raise other_data("its support vectors have other labels in y")
    # scikit-learn's "balanced" ignores the sample weights, and its NuSVC ignores class_weight.
    counted = weights if isinstance(model, KernelEstimator) else np.ones(len(weights))
    class_weight = None if isinstance(model, svm.NuSVC) else model.class_weight
    classes = Classes.of(codes, weights, check_class_weights(class_weight, labels, codes, counted))
    if not classes.class_weights[codes[support]].all():
        raise other_data("a support vector's class has no weight")
    return classes
