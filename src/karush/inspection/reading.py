"""Read a fitted model's decision functions from its parameters and public coefficients.

This is all that knows how an estimator stores them. Everything else works on `Reading`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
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
    check_features,
    check_labels,
    check_sample_weights,
    check_targets,
    match_columns,
)
from karush.gram import Gram, make_gram, screening
from karush.gram.linear import LinearGram, is_linear
from karush.gram.supplied import length
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.cores import thread_count
from karush.training.formulations import Formulation, Task
from karush.training.machine import definiteness
from karush.training.pairs import Classes, class_pairs

_TWINS: dict[type, Any] = {
    svm.SVC: SVC,
    svm.NuSVC: NuSVC,
    svm.SVR: SVR,
    svm.NuSVR: NuSVR,
    svm.OneClassSVM: OneClassSVM,
}


@dataclass(frozen=True)
class Function:
    """One decision function, evaluated on the rows that it was trained on."""

    task: Task
    #: The (positive, negative) labels, for a classifier.
    classes: tuple[Any, Any] | None
    #: One for each row of the task.
    coefficients: Floats
    intercept: float
    #: K·coefficients for each row of the task. The values are sums + shift + intercept.
    sums: Floats
    #: w·(the point that the linear kernel measures from), which keeps an offset out of the sums.
    shift: float = 0.0


@dataclass(frozen=True)
class Reading:
    """A model's decision functions, with the problem that its parameters state."""

    #: "classification", "regression" or "one-class".
    kind: str
    formulation: Formulation
    functions: list[Function]
    tol: float
    definite: bool | None
    kernel: Kernel
    gram: Gram
    X: Any
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Any], Any]

    def noise(self, function: Function) -> float:
        """About how wrong float64 makes the function's sums."""
        support = function.task.rows[function.coefficients != 0]
        rounding = self.gram.rounding(support, support).max() if len(support) else 0.0
        return float(rounding) * screening.size(function.coefficients)

    def normal(self, function: Function) -> Floats | None:
        """w, if the kernel is linear."""
        if not is_linear(self.gram):
            return None
        w, kept = (
            self.gram.weights(function.task.rows, function.coefficients),
            self.gram.layout.kept,
        )
        return w if kept is None else sp.coo_array((w[:-1], (kept,)), shape=self.X.shape[1:])

    def evaluate(self, Z: Any, rows: Indices, coefficients: Matrix) -> Floats:
        """coefficients·K(X[rows], Z), for CSR coefficients and new rows Z."""
        Z = self.prepare(Z)
        return self._plain_gram.facing(Z).accumulate(np.arange(length(Z)), rows, coefficients)

    @cached_property
    def _plain_gram(self) -> Gram:
        moved = is_linear(self.gram) and self.gram.layout.centre is not None
        return make_gram(self.kernel, self.X)[0] if moved else self.gram


def read(model: Any, X: Any, y: Any, sample_weight: Any) -> Reading:
    """Evaluate a model on its training data, in one float64 pass."""
    model, transform = final_step(model)
    twin = _twin(model)

    def prepare(Z: Any) -> Any:
        Z = transform(Z)
        rows = check_features(twin, Z)
        if not isinstance(rows, list):
            match_columns(model, Z if hasattr(Z, "columns") else rows, reset=False)
        return rows

    X = prepare(X)
    if (n := length(X)) != model.shape_fit_[0]:
        raise other_data(f"it was fitted on {model.shape_fit_[0]} rows, and X has {n}")
    ours, weights = isinstance(model, KernelEstimator), check_sample_weights(sample_weight, n)
    formulation = twin._formulation(weights)
    with threads.using(thread_count(twin.n_jobs)):
        # scikit-learn's gamma="scale" ignores the weights.
        gram, kernel = twin._gram(X, weights if ours else None, formulation)
        support = _support(model, X, weights, kernel)
        if isinstance(twin, KernelClassifier):
            kind, functions = "classification", _pairs(model, gram, support, y, weights)
        else:
            kind = "one-class" if isinstance(twin, OneClassSVM) else "regression"
            targets = np.zeros(n) if kind == "one-class" else check_targets(model, y, n)
            functions = [_single(model, gram, support, targets, weights)]
        scaled = formulation.hard and isinstance(gram, LinearGram)
        if scaled and len(functions) == len(model.intercept_):
            functions = [_through_w(gram, f, model.coef_[[k]]) for k, f in enumerate(functions)]
        definite = definiteness(kernel, gram, np.flatnonzero(weights))
    return Reading(kind, formulation, functions, model.tol, definite, kernel, gram, X, prepare)


def final_step(model: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The SVM inside a search or a pipeline, and what is done to rows on their way to it."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return model, lambda X: X
    last, rest = final_step(model[-1])
    return last, rest if len(model) == 1 else lambda X: rest(model[:-1].transform(X))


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


def _coefficients(model: Any, support: Indices, n_classes: int = 2) -> tuple[Floats, Floats]:
    """dual_coef_ and intercept_, in the shapes that the compiled code relies on."""
    table = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    table, intercepts = np.asarray(table, np.float64), np.ravel(model.intercept_).astype(np.float64)
    if table.shape != (n_classes - 1, len(support)) or len(intercepts) != len(
        class_pairs(n_classes)
    ):
        raise other_data("dual_coef_ or intercept_ has the wrong shape")
    if not (np.isfinite(table).all() and np.isfinite(intercepts).all()):
        raise other_data("dual_coef_ or intercept_ is not finite")
    return table, intercepts


def _function(
    gram: Gram, task: Task, classes: Any, coefficients: Floats, bias: float, sums: Any = None
) -> Function:
    used = np.flatnonzero(coefficients)
    terms, shift = (task.rows[used], coefficients[used]), 0.0
    if is_linear(gram) and gram.layout.centre is not None:
        shift = float(np.einsum("i,i", gram.weights(*terms), gram.layout.centre))
    sums = gram.accumulate(task.rows, *terms) if sums is None else sums
    return Function(task, classes, coefficients, float(bias), sums, shift)


def _through_w(gram: Any, function: Function, stated: Matrix) -> Function:
    """Evaluate by the model's own w, provided that its coefficients give that w but for rounding.

    A thin margin has huge coefficients, whose last digits would move it visibly.
    """
    if gram.layout.kept is not None:
        return function
    w = (stated.toarray() if sp.issparse(stated) else stated)[0]
    rows, coefficients = gram.rows_of(function.task.rows), function.coefficients
    rounding = 1e-15 * (np.abs(coefficients) @ abs(rows))
    if (np.abs(w - gram.weights(function.task.rows, coefficients)) > rounding).any():
        return function
    shift = 0.0 if gram.layout.centre is None else float(w @ gram.layout.centre)
    return replace(function, sums=rows @ w, shift=shift)


def _single(model: Any, gram: Gram, support: Indices, targets: Floats, weights: Floats) -> Function:
    table, intercepts = _coefficients(model, support)
    rows, coefficients = np.flatnonzero(weights), np.zeros(len(weights))
    coefficients[support] = table[0]
    task = Task(rows, targets[rows], weights[rows])
    return _function(gram, task, None, coefficients[rows], intercepts[0])


def _classes(model: Any, support: Indices, y: Any, weights: Floats) -> Classes:
    labels, codes = check_labels(model, y, len(weights))
    if not np.array_equal(labels, model.classes_):
        raise other_data(f"its classes are {model.classes_}, and those of y are {labels}")
    if not np.array_equal(
        codes[support], np.repeat(np.arange(len(model.n_support_)), model.n_support_)
    ):
        raise other_data("its support vectors have other labels in y")
    # scikit-learn's "balanced" ignores the sample weights, and its NuSVC ignores class_weight.
    counted = weights if isinstance(model, KernelEstimator) else np.ones(len(weights))
    class_weight = None if isinstance(model, svm.NuSVC) else model.class_weight
    classes = Classes.of(codes, weights, check_class_weights(class_weight, labels, codes, counted))
    if not classes.class_weights[codes[support]].all():
        raise other_data("a support vector's class has no weight")
    return classes


def _pairs(model: Any, gram: Gram, support: Indices, y: Any, weights: Floats) -> list[Function]:
    """A function for each pair of classes that both have weight."""
    classes, labels = _classes(model, support, y, weights), model.classes_.tolist()
    table, intercepts = _coefficients(model, support, len(labels))
    by_row = np.zeros((len(table), len(weights)))
    by_row[:, support] = table
    own = [by_row[:, rows] for rows in classes.members]
    shared = len(labels) > 2 and not is_linear(gram)
    sums = _sums_by_class(gram, support, table, model.n_support_, classes) if shared else None
    functions = []
    for (i, j), intercept in zip(class_pairs(len(labels)), intercepts, strict=True):
        if len(classes.members[i]) and len(classes.members[j]):
            # A class's tables have a row for each class but itself.
            ij, ji = j - (j > i), i - (i > j)
            coefficients = np.concatenate([own[i][ij], own[j][ji]])
            known = None if sums is None else np.concatenate([sums[i][ij], sums[j][ji]])
            task, names = classes.task(i, j), (labels[i], labels[j])
            functions.append(_function(gram, task, names, coefficients, intercept, known))
    return functions


def _sums_by_class(
    gram: Gram, support: Indices, table: Floats, counts: Indices, classes: Classes
) -> list[Floats]:
    """For each class's rows, the sums of all its pairs. No kernel value is evaluated twice."""
    owner, places = np.repeat(np.arange(len(counts)), counts), np.arange(len(support))
    sums = []
    for code, rows in enumerate(classes.members):
        terms, others = table * (owner == code), places[owner != code]
        other = owner[others]
        terms[other - (other > code), others] = table[code - (code > other), others]
        used = np.flatnonzero(terms.any(axis=0))
        sums.append(gram.accumulate(rows, support[used], sp.csr_array(terms[:, used])))
    return sums
