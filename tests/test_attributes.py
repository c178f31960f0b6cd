"""Parameters, fitted attributes and input forms are scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import CLASSIFIERS, ESTIMATORS, blobs, data_for, values
from reference import dense, kernel_matrix
from sklearn import svm

from karush import SVC

EXACT = ["classes_", "support_", "n_support_", "support_vectors_", "fit_status_", "shape_fit_"]
CLOSE = ["dual_coef_", "intercept_", "coef_", "offset_", "class_weight_", "n_features_in_"]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_defaults(estimator):
    expected = getattr(svm, estimator.__name__)().get_params() | {
        "n_jobs": None,
        "max_time": None,
        "warm_start": False,
        "device": None,
    }
    if estimator in CLASSIFIERS:
        expected["probability"] = False
    if "C" in expected:
        expected["average_loss"] = False
    if not estimator.__name__.startswith("Nu"):
        expected |= {"max_vectors": None, "random_state": None}
    assert estimator().get_params() == expected


@pytest.mark.parametrize("form", ["rbf", "linear", "sparse", "precomputed", "callable"])
@pytest.mark.parametrize(
    ("estimator", "classes"), [(e, 2) for e in ESTIMATORS] + [(e, 4) for e in CLASSIFIERS]
)
def test_fitted_attributes(estimator, classes, form):
    X, y = data_for(estimator, n=48, d=6, classes=classes)
    kernel = {"sparse": "linear", "callable": lambda A, B: (A @ B.T / 6 + 1) ** 2}.get(form, form)
    if form == "sparse":
        X = sp.csr_matrix(X * (abs(X) > 0.5))
    if form == "precomputed":
        X = kernel_matrix(X, X, gamma=0.2)
    ours = estimator(kernel=kernel, tol=1e-8).fit(X, y)
    theirs = getattr(svm, estimator.__name__)(kernel=kernel, tol=1e-8).fit(X, y)
    for name in EXACT + CLOSE:
        if not hasattr(theirs, name) or (name == "class_weight_" and estimator not in CLASSIFIERS):
            assert name != "coef_" or not hasattr(ours, name)
            continue
        actual, expected = getattr(ours, name), getattr(theirs, name)
        assert sp.issparse(actual) == sp.issparse(expected), name
        assert dense(actual).shape == dense(expected).shape, name
        tolerance = 0 if name in EXACT else 1e-3 * abs(dense(expected)).max()
        assert_allclose(dense(actual), dense(expected), rtol=0, atol=tolerance, err_msg=name)
    assert ours.support_.dtype == ours.n_support_.dtype == np.int32
    assert type(ours.n_iter_) is type(theirs.n_iter_)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert_allclose(values(ours, X), values(theirs, X), rtol=1e-3, atol=1e-3)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def wide_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = {
    "list": np.ndarray.tolist,
    "float32": np.float32,
    "integers": np.int16,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "frame": pd.DataFrame,
    "int64-indices": wide_indices,
    "sparse-float32": lambda X: sp.csr_array(X, dtype=np.float32),
    "csr_matrix": sp.csr_matrix,
    **{f: getattr(sp, f"{f}_array") for f in ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_input_form_changes_nothing(form):
    X, y = blobs(0, n=45, d=5, classes=3)
    X, convert = np.round(2 * X), FORMS[form]
    plain, model = SVC(tol=1e-8).fit(X, y), SVC(tol=1e-8).fit(convert(X), y)
    expected = plain.decision_function(X)
    assert_allclose(model.decision_function(convert(X)), expected, atol=1e-6)
    assert_allclose(model.decision_function(X), expected, atol=1e-6)
    assert_allclose(plain.decision_function(convert(X)), expected, atol=1e-9)


@pytest.mark.parametrize("labels", [["pear", "fig"], [True, False], [7, -3], [2.0, 1.0]], ids=str)
def test_label_types(labels):
    X, y = blobs(0, gap=10)
    y = np.array(labels)[y]
    model = SVC().fit(X, y)
    assert_array_equal(model.classes_, sorted(labels), strict=True)
    assert_array_equal(model.predict(X), y, strict=True)


def test_column_names_are_kept_and_checked():
    X, y = blobs(0)
    frame = pd.DataFrame(X, columns=["width", "height"])
    model = SVC().fit(frame, pd.Series(y, dtype="category"))
    assert list(model.feature_names_in_) == ["width", "height"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["height", "width"]])


def test_fit_neither_changes_nor_keeps_the_callers_data():
    X, y = blobs(0)
    original = X.copy()
    model = SVC().fit(X, y)
    assert_array_equal(X, original)
    expected = model.decision_function(original)
    X[:] = 0
    assert_array_equal(model.decision_function(original), expected)


def test_wide_sparse_data_are_never_densified():
    # As a dense array these rows would take 160 GB.
    X, y = blobs(0, n=2000, d=4, gap=3)
    narrow = sp.csr_array(X)
    wide = sp.csr_array((narrow.data, narrow.indices * 3_000_000, narrow.indptr), (2000, 10**7))
    expected = SVC(gamma=0.5, tol=1e-6).fit(X, y).decision_function(X)
    model = SVC(gamma=0.5, tol=1e-6).fit(wide, y)
    assert_allclose(model.decision_function(wide), expected, atol=1e-4)


def test_coef_belongs_to_the_kernel_that_was_fitted():
    X, y = data_for(SVC)
    assert not hasattr(SVC().fit(X, y).set_params(kernel="linear"), "coef_")
    model = SVC(kernel="linear").fit(X, y)
    w = model.coef_
    assert (model.set_params(kernel="rbf").coef_ == w).all()
