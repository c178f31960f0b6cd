"""scikit-learn's fitted SVMs as karush's, with no refitting.

Only this file and `to_sklearn` know the private attributes from which scikit-learn predicts.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise
from sklearn.svm import _classes as peers  # `patch_sklearn` replaces the public names
from sklearn.utils.validation import check_is_fitted

from karush.estimators.base import Estimator, remember_parameters
from karush.estimators.classifiers import SVC, NuSVC
from karush.estimators.edits import coefficients_of
from karush.estimators.kernel import KernelEstimator
from karush.estimators.linear import LinearEstimator, LinearSVC, LinearSVR
from karush.estimators.nested import parts, replaced, require_usual_predictions
from karush.estimators.single import SVR, NuSVR, OneClassSVM
from karush.estimators.validation import check_features
from karush.kernels import Kernel
from karush.model import Model
from karush.multiclass import flip_sigmoids
from karush.runtime.arrays import Floats, Given

Made = TypeVar("Made", bound=BaseEstimator)

#: karush's class for each of scikit-learn's.
TWINS: dict[type, type[Estimator]] = {
    getattr(peers, own.__name__): own
    for own in (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)
}
#: The kernels that scikit-learn's SVMs can take only as a function.
KERNEL_FUNCTIONS = {
    "laplacian": pairwise.laplacian_kernel,
    "chi2": pairwise.chi2_kernel,
    "cosine": pairwise.cosine_similarity,
}
#: Where scikit-learn keeps the rows that it gives to a kernel function.
KEPT_ROWS = "_BaseLibSVM__Xfit"


def with_parameters_of(kind: type[Made], other: BaseEstimator) -> Made:
    """An unfitted estimator with those of the other's parameters that it has too."""
    names = kind._get_param_names()
    return kind(**{name: copy.copy(value) for name, value in vars(other).items() if name in names})


def copy_columns(source: BaseEstimator, target: BaseEstimator) -> None:
    for name in "n_features_in_", "feature_names_in_":
        if hasattr(source, name):
            setattr(target, name, copy.copy(getattr(source, name)))


def is_fitted(estimator: BaseEstimator) -> bool:
    return hasattr(estimator, "intercept_")


def private_sign(n_labels: int) -> int:
    """scikit-learn's private coefficients over its public ones."""
    return -1 if n_labels == 2 else 1


def from_sklearn(model: Given) -> Given:
    """A copy in which karush's estimators stand for scikit-learn's SVMs, and predict the same.

    Nothing is refitted, so a model has no `certificate_` until `certify` gives it one. It can be
    saved, exported, and refitted with `warm_start=True`.

    Parameters
    ----------
    model : estimator
        A fitted estimator of `sklearn.svm`, or anything that holds some, as for `to_sklearn`.

    Raises
    ------
    TypeError
        If it holds no SVM of scikit-learn.

    Examples
    --------
    >>> import karush, sklearn.svm
    >>> X, y = [[-1], [1]], [0, 1]
    >>> model = karush.from_sklearn(sklearn.svm.SVC().fit(X, y))
    >>> model.predict([[2]]), karush.certify(model, X, y) == model.certificate_
    (array([1]), True)
    """
    if _is_peer(model):
        check_is_fitted(model)
    if not (found := parts(model, _is_peer)):
        name = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"from_sklearn needs an SVM of sklearn.svm, and this {name} holds none.")
    for peer in found:
        require_usual_predictions(peer, "sklearn")
    return replaced(model, _is_peer, twin)


def _is_peer(part: object) -> bool:
    return isinstance(part, tuple(TWINS))


def is_linear_peer(estimator: object) -> bool:
    return isinstance(estimator, peers.LinearSVC | peers.LinearSVR)


def unfitted_twin(peer: BaseEstimator) -> Estimator:
    """karush's estimator with the parameters of one of scikit-learn's."""
    own = with_parameters_of(next(TWINS[kind] for kind in TWINS if isinstance(peer, kind)), peer)
    if getattr(own, "probability", None) == "deprecated":
        own.probability = False
    return own


def twin(peer: BaseEstimator) -> Estimator:
    """karush's estimator for one of scikit-learn's, which is fitted if that is."""
    own = unfitted_twin(peer)
    if not is_fitted(peer):
        return own
    own._validate_params()
    labels = copy.copy(getattr(peer, "classes_", None))
    if isinstance(own, LinearEstimator):
        own._adopt(_linear_model(peer, own), labels, (0, peer.coef_.shape[-1]))
    elif isinstance(own, KernelEstimator):
        own.set_params(**_named_kernel(peer.kernel))
        model, shape = _kernel_model(peer, own), tuple(map(int, peer.shape_fit_))
        if model.spec.kernel.built_in:  # for a function, scikit-learn has not counted the columns
            own.n_features_in_ = model.vectors.shape[1]
            shape = shape[0], own.n_features_in_
        own._adopt(model, labels, shape)
    copy_columns(peer, own)
    own.n_iter_ = copy.copy(getattr(peer, "n_iter_", 0))
    remember_parameters(own)
    return own


def _linear_model(peer: BaseEstimator, own: LinearEstimator) -> Model:
    """LIBLINEAR keeps no multipliers, so it has no support vectors."""
    coef = peer.coef_.toarray() if sp.issparse(peer.coef_) else peer.coef_
    weights, spec = np.array(coef, np.float64, ndmin=2), own._spec(np.ones(1))
    count, n_classes = len(weights), len(getattr(peer, "classes_", range(2)))
    functions = np.empty((count, 0)), np.zeros(count) + peer.intercept_, weights
    return Model(spec, np.empty(0, np.intp), None, *functions, n_classes)


def _named_kernel(kernel: Given) -> dict[str, Given]:
    """The parameters of karush's own kernel, if this is one of `KERNEL_FUNCTIONS`."""
    given = kernel if isinstance(kernel, partial) else None
    function, keywords = (given.func, given.keywords) if given else (kernel, {})
    for name, known in KERNEL_FUNCTIONS.items():
        if function is known and keywords.keys() <= {"gamma"} and not (given and given.args):
            gamma = keywords.get("gamma", 1.0 if name == "chi2" else None)  # as those default
            return {"kernel": name, "gamma": "auto" if gamma is None else gamma}
    return {}


def _kernel_and_rows(peer: BaseEstimator, own: KernelEstimator) -> tuple[Kernel, Given]:
    """The kernel with the gamma that was used, and a copy of the rows that it predicts from."""
    kernel = own._kernel()
    if not kernel.built_in:
        return kernel, copy.deepcopy(getattr(peer, KEPT_ROWS)) if callable(own.kernel) else None
    if callable(peer.kernel):
        rows = check_features(own, getattr(peer, KEPT_ROWS))[peer.support_].astype(np.float64)
        gamma = 1 / rows.shape[1] if own.gamma == "auto" else own.gamma
    else:
        gamma, rows = peer._gamma, peer.support_vectors_.copy()
        if rows.shape != (len(peer.support_), peer.shape_fit_[1]):
            raise ValueError("support_vectors_ does not match support_. Fit the model again.")
    return replace(kernel, gamma=float(gamma)), sp.csr_array(rows) if sp.issparse(rows) else rows


def _kernel_model(peer: BaseEstimator, own: KernelEstimator) -> Model:
    spec, support = own._spec(np.ones(1)), peer.support_.astype(np.intp)
    n_labels = len(getattr(peer, "classes_", range(1)))
    counts = np.array(peer.n_support_ if n_labels > 1 else [len(support)], np.intp)
    if len(counts) != n_labels:
        raise ValueError(
            f"This {type(peer).__name__} has a class with no weight, which puts its functions out "
            "of step with its classes_. Leave that class's rows out, and fit it again."
        )
    sign, (kernel, vectors) = private_sign(n_labels), _kernel_and_rows(peer, own)
    lines = sign * peer._dual_coef_ if len(support) else np.empty((max(n_labels - 1, 1), 0))
    coefficients, intercepts = coefficients_of(lines, sign * peer._intercept_, counts)
    weights = None
    if kernel.name == "linear" and len(intercepts) <= len(support):
        weights = coefficients @ vectors
        weights = weights.sorted_indices() if sp.issparse(weights) else weights
    sigmoids = np.column_stack([peer._probA, peer._probB])
    calibrated = n_labels > 1 and len(sigmoids) > 0
    return Model(
        replace(spec, kernel=kernel),
        support,
        vectors,
        coefficients,
        intercepts,
        weights,
        max(n_labels, 2),
        flip_sigmoids(sigmoids) if calibrated else None,
        counts,
        class_weights_of(peer) if n_labels > 1 else None,
    )


def class_weights_of(classifier: BaseEstimator) -> Floats:
    """Those that a kernel classifier was fitted with. scikit-learn's `NuSVC` ignores its own."""
    weights = np.maximum(classifier.class_weight_, 0.0)
    return np.ones(len(weights)) if isinstance(classifier, peers.NuSVC) else weights
