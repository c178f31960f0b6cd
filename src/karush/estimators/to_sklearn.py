"""karush's fitted SVMs as scikit-learn's, whose pickles load without karush."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures
from sklearn.utils.validation import check_is_fitted

from karush.estimators.base import Estimator, as_fitted, as_sparse
from karush.estimators.feature_map import PolynomialMap
from karush.estimators.from_sklearn import (
    KEPT_ROWS,
    KERNEL_FUNCTIONS,
    TWINS,
    copy_columns,
    is_fitted,
    private_sign,
    with_parameters_of,
)
from karush.estimators.kernel import KernelEstimator
from karush.estimators.nested import is_karush, replaced, require_usual_predictions
from karush.estimators.noise import require_same_values
from karush.estimators.search import Search
from karush.kernels import Kernel, KernelFunction
from karush.model import Model
from karush.multiclass import dual_coef, flip_sigmoids
from karush.runtime.arrays import Floats, Given, Matrix, length

_LIBSVM_KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"
#: A converted model is tried on so many rows.
_N_PROBES = 32
#: Log odds that make a pair's winner certain.
_CERTAIN = 100.0


def to_sklearn(model: Given) -> Given:
    """A copy in which scikit-learn's estimators stand for karush's, and predict the same.

    Its pickle loads without karush. It has no certificate.

    Parameters
    ----------
    model : estimator
        A fitted SVM or search of karush, or anything that holds some: a pipeline, a search, an
        ensemble, a list or a dict. One of karush's searches becomes its best estimator.

    Raises
    ------
    ValueError
        For what scikit-learn cannot hold, such as the Tanimoto kernel. The message names it.

    Examples
    --------
    >>> import karush
    >>> plain = karush.to_sklearn(karush.SVC().fit([[-1], [1]], [0, 1]))
    >>> type(plain).__module__, plain.predict([[2]])
    ('sklearn.svm._classes', array([1]))
    """
    if isinstance(model, Estimator | Search | PolynomialMap):
        check_is_fitted(model)
    return replaced(model, is_karush, _peer)


def _peer(own: Given) -> BaseEstimator:
    require_usual_predictions(own, "karush")
    if isinstance(own, PolynomialMap):
        return _monomials(own)
    if isinstance(own, Search):
        own = vars(own).get("best_estimator_") or own._estimator()
    kinds = [peer for peer, twin in TWINS.items() if isinstance(own, twin)]
    if not kinds:
        raise ValueError(
            f"scikit-learn has nothing that can hold a {type(own).__name__}. Deploy it with "
            "karush.save or karush.to_onnx."
        )
    own = as_fitted(own)
    peer: BaseEstimator = with_parameters_of(kinds[0], own)
    if getattr(peer, "probability", True) is False:  # scikit-learn deprecates all but its default
        peer.probability = kinds[0]().probability
    if isinstance(own, KernelEstimator):
        peer.kernel = _peer_kernel(own._model.spec.kernel if is_fitted(own) else own._kernel())
    if not is_fitted(own):  # such as the template of a search
        return peer
    model = own._current_model()
    if getattr(own, "average_loss", False):
        peer.C = model.spec.C or own.C
    copy_columns(own, peer)
    if hasattr(own, "classes_"):
        peer.classes_ = own.classes_.copy()
    if isinstance(own, KernelEstimator):
        _set_kernel_attributes(peer, own, model)
        _refuse_noise(peer, model)
    else:
        peer.coef_, peer.intercept_ = own.coef_.copy(), copy.copy(own.intercept_)
        peer.n_iter_ = getattr(own, "n_iter_", 0)
    return peer


def _peer_kernel(kernel: Kernel) -> str | Callable[..., Matrix]:
    if isinstance(kernel, KernelFunction):
        return kernel.function
    if kernel.name in _LIBSVM_KERNELS:
        return kernel.name
    if kernel.name not in KERNEL_FUNCTIONS:
        raise ValueError(
            f"scikit-learn has no {kernel.name} kernel. Deploy this model with karush.save or "
            "karush.to_onnx."
        )
    function = KERNEL_FUNCTIONS[kernel.name]
    return partial(function, gamma=kernel.gamma) if kernel.has_gamma else function


def _narrow(matrix: Matrix) -> Matrix:
    """A copy in CSR with the sorted, 32-bit indices that LIBSVM reads."""
    if max(matrix.nnz, *matrix.shape) >= 2**31:
        raise ValueError(
            "scikit-learn cannot hold sparse support vectors that need 64-bit indices. Deploy this "
            "model with karush.save."
        )
    matrix = as_sparse(matrix).sorted_indices()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _with_every_entry(lines: Floats) -> Matrix:
    """LIBSVM reads a sparse model's coefficients as a dense array, so zeros are stored too."""
    k, n = lines.shape
    parts = lines.ravel(), np.tile(np.arange(n), k), n * np.arange(k + 1)
    return _narrow(sp.csr_array(parts, shape=(k, n)))


def _set_kernel_attributes(peer: BaseEstimator, own: KernelEstimator, model: Model) -> None:
    assert model.support_counts is not None
    kernel, counts, vectors = model.spec.kernel, model.support_counts, model.vectors
    vectors = _narrow(vectors) if sp.issparse(vectors) else copy.deepcopy(vectors)
    peer.support_, peer.shape_fit_ = model.support.astype(np.int32), own.shape_fit_
    peer.support_vectors_ = np.empty((0, 0))
    if callable(peer.kernel):
        _keep_rows(peer, kernel, vectors)
    elif kernel.built_in:
        peer.support_vectors_ = vectors if sp.issparse(vectors) else np.ascontiguousarray(vectors)
    peer._sparse, peer._gamma = sp.issparse(peer.support_vectors_), float(kernel.gamma)
    # Without classes, LIBSVM still has two counts.
    peer._n_support = np.resize(counts, model.n_classes).astype(np.int32)
    lines, sign = dual_coef(model.coefficients, counts), private_sign(len(counts))
    peer.dual_coef_ = _with_every_entry(lines) if peer._sparse else lines
    peer.intercept_ = model.intercepts.copy()
    peer._dual_coef_, peer._intercept_ = sign * peer.dual_coef_, sign * peer.intercept_
    peer._probA, peer._probB = flip_sigmoids(_every_sigmoid(model)).T.copy()
    peer._effective_probability = model.sigmoids is not None
    peer.fit_status_, peer.n_iter_ = getattr(own, "fit_status_", 0), getattr(own, "n_iter_", 0)
    peer._num_iter = np.array(peer.n_iter_, ndmin=1)
    if model.spec.kind == "classification":
        peer.class_weight_ = np.array(own.class_weight_, np.float64)
    elif model.spec.kind == "one-class":
        peer.offset_ = -peer.intercept_


def _keep_rows(peer: BaseEstimator, kernel: Kernel, rows: Given) -> None:
    """For a kernel function, `support_` must number the rows that are kept."""
    if kernel.name == "chi2" and sp.issparse(rows):
        raise ValueError(
            "scikit-learn's chi2 kernel takes no sparse rows. Fit on dense ones, or deploy this "
            "model with karush.save or karush.to_onnx."
        )
    if not isinstance(kernel, KernelFunction) or kernel.pairwise:
        peer.support_ = np.arange(length(rows), dtype=np.int32)
        peer.shape_fit_ = (length(rows), *peer.shape_fit_[1:])
    setattr(peer, KEPT_ROWS, rows)


def _every_sigmoid(model: Model) -> Floats:
    """A pair with an absent class has none, and is given one that is sure of its constant vote."""
    if model.sigmoids is None:
        return np.empty((0, 2))
    sure = np.column_stack([0 * model.intercepts, _CERTAIN * np.sign(model.intercepts)])
    return np.where(np.isnan(model.sigmoids), sure, model.sigmoids)


def _refuse_noise(peer: BaseEstimator, model: Model) -> None:
    """LIBSVM neither centres the rows nor keeps w, so far from the origin it loses all digits."""
    if not (model.spec.kernel.built_in and len(model.support)):
        return
    rows = model.vectors[:: 1 + len(model.support) // _N_PROBES]
    rows, probe = _narrow(rows) if sp.issparse(rows) else rows, copy.copy(peer)
    vars(probe).pop("feature_names_in_", None)
    probe.decision_function_shape = "ovo"
    ours, theirs = model.decisions(rows), getattr(probe, "decision_function", probe.predict)(rows)
    require_same_values(model, ours, theirs.reshape(ours.shape), "scikit-learn")


def _monomials(own: PolynomialMap) -> BaseEstimator:
    """The monomials, and a scaler that multiplies them by their weights."""
    if "weights_" not in vars(own):
        return make_pipeline(PolynomialFeatures(own.degree), MaxAbsScaler())
    scaler = MaxAbsScaler().fit(np.ones((1, own.n_output_features_)))
    with np.errstate(divide="ignore"):
        scaler.scale_ = 1 / own.weights_
    copy_columns(own, monomials := copy.deepcopy(own._monomials))
    return make_pipeline(monomials, scaler)
