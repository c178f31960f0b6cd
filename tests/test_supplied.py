"""Kernel functions, precomputed tables, and matrices that the solver stores."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import ESTIMATORS, blobs, data_for
from reference import assert_certificate_true, assert_optimal, kernel_matrix
from scipy.spatial.distance import cdist

import karush
from karush import SVC, certify


def test_a_true_kernel_function_predicts_from_the_support_vectors_alone():
    (X, y), sizes = blobs(0, n=700, gap=4), []

    def kernel(A, B):
        sizes.append(len(B))
        return kernel_matrix(A, B, gamma=0.3)

    model = SVC(kernel=kernel, tol=1e-8).fit(X, y)
    expected = SVC(gamma=0.3, tol=1e-8).fit(X, y).decision_function(X + 0.1)
    assert_allclose(model.decision_function(X + 0.1), expected, atol=1e-5)
    assert sizes[-1] == len(model.support_) < 100
    assert_allclose(karush.explain(model, X, y).decision_function(X + 0.1), expected, atol=1e-5)


def narrow_and_self_scaling(A, B):
    return kernel_matrix(A, B, gamma=10 / np.var(B))


def with_a_ridge(A, B):
    return kernel_matrix(A, B, gamma=0.5) + (np.eye(len(A)) if A is B else 0)


def insisting_on_all_rows(A, B):
    assert len(B) == 900
    return kernel_matrix(A, B, gamma=0.5)


@pytest.mark.parametrize("kernel", [narrow_and_self_scaling, with_a_ridge, insisting_on_all_rows])
def test_a_function_of_more_than_two_rows_gives_what_its_table_gives(kernel):
    X = np.linspace(0, 10, 900)[:, None]
    y = np.sin(3 * X[:, 0]) > 0
    table = SVC(kernel="precomputed", C=10).fit(kernel(X, X), y)
    found = SVC(kernel=kernel, C=10).fit(X, y).decision_function(X + 0.1)
    assert_allclose(found, table.decision_function(kernel(X + 0.1, X)), atol=1e-9)
    if kernel is not insisting_on_all_rows:
        with pytest.raises(ValueError, match=r"changes with the other rows.* cache_size to 7 "):
            SVC(kernel=kernel, cache_size=1).fit(X, y)


def test_a_table_of_half_precision_may_have_large_sums():
    X, y = blobs(0, n=600)
    K = (100 * kernel_matrix(X, X) + 200).astype(np.float16)
    expected = SVC(kernel="precomputed").fit(K.astype(float), y).predict(K)
    assert (SVC(kernel="precomputed").fit(K, y).predict(K) == expected).all()


@pytest.mark.parametrize("order", "CF")
def test_a_table_that_is_not_symmetric_is_solved_in_its_symmetric_part_and_bounds_nothing(order):
    X, y = blobs(0, n=900)
    K = kernel_matrix(X, X)
    for row in np.argsort(X[:, 0] * (1 - 2 * y))[:5]:
        K[row] = np.arange(900) == row
    with pytest.warns(UserWarning, match="symmetric part"):
        model = SVC(kernel="precomputed").fit(np.asarray(K, order=order), y)
    assert model.certificate_.status == "stationary"
    assert_certificate_true(model, (K + K.T) / 2, y)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_table_with_one_bad_value_is_refused(form, value, name):
    X, y = blobs(0, n=600)
    K = kernel_matrix(X, X)
    model = SVC(kernel="precomputed").fit(form(K), y)
    K[599, 3] = value
    with pytest.raises(ValueError, match=name):
        model.predict(form(K))
    with pytest.raises(ValueError, match=name):
        model.fit(form(K), y)


@pytest.mark.parametrize("cache_size", [200, 1])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_wide_rows_are_optimal_whether_or_not_their_matrix_is_stored(estimator, kernel, cache_size):
    X, y = data_for(estimator, n=700, d=1100)
    X = np.asfortranarray(X)
    model = estimator(kernel=kernel, cache_size=cache_size).fit(X, y)
    assert_optimal(model, X, y, accuracy=1e-6)
    assert (model.support_vectors_ == X[model.support_]).all()


@pytest.mark.parametrize("kernel", ["precomputed", kernel_matrix, "rbf", "linear"])
@pytest.mark.parametrize("classes", [2, 5])
def test_no_large_array_waits_for_the_garbage_collector(kernel, classes):
    X, y = blobs(0, n=600, classes=classes)
    X = kernel_matrix(X, X) if kernel == "precomputed" else X
    model = SVC(kernel=kernel, probability=True, n_jobs=1)
    model.fit(X, y).predict(X)  # compiles
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        model.fit(X.copy(), y).predict(X.copy())
        assert tracemalloc.get_traced_memory()[0] < 600**2
    finally:
        tracemalloc.stop()
        gc.enable()


def fitted_to(K, y, **parameters):
    model = SVC(kernel="precomputed", **parameters).fit(K, y)
    assert certify(model, K, y).definite is model.certificate_.definite
    return model.certificate_


def test_one_large_diagonal_entry_hides_no_negative_eigenvalue():
    X, y = blobs(0, n=250, d=10)
    K = kernel_matrix(X, X, "sigmoid", 0.1)
    K[0, 0] = 1e7
    assert fitted_to(K, y).status == "stationary"


def test_float32_rounding_counts_as_indefinite_only_where_the_multipliers_can_use_it():
    X, y = blobs(0, n=200, gap=1)
    K = kernel_matrix(X, X, gamma=0.05).astype(np.float32)
    assert np.linalg.eigvalsh(K.astype(float))[0] < -1e-7
    assert fitted_to(K, y, C=1).status == "optimal"
    assert fitted_to(K, y, C=1e6).status == "stationary"


def test_a_large_table_is_checked_where_its_multipliers_are_or_else_said_to_be_assumed():
    X, y = blobs(0, n=1501, gap=4)
    K = kernel_matrix(X, X, gamma=0.5)
    found = fitted_to(K, y)
    assert found.definite is None
    assert "assumed to be positive semi-definite" in str(found)
    worst = np.argsort(X[:, 0] * (2 * y - 1))[:2]  # both are misclassified
    K[worst, worst[::-1]] = 1.5 * np.prod(2 * y[worst] - 1) * -1
    assert fitted_to(K, y).definite is False


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_distances_are_refused_by_name(metric):
    X, y = blobs(0, n=150, d=5)
    for jitter in (0, 1e-4):
        with pytest.raises(ValueError, match="look like distances"):
            SVC(kernel="precomputed").fit(cdist(X, X, metric) + jitter * np.eye(150), y)
    with pytest.raises(ValueError, match="look like distances"):
        SVC(kernel=partial(cdist, metric=metric)).fit(X, y)


def test_similarities_with_a_zero_diagonal_are_not_taken_for_distances():
    X, y = blobs(0, n=150, gap=4)
    K = kernel_matrix(X, X) - np.eye(150)
    assert SVC(kernel="precomputed").fit(K, y).score(K, y) > 0.9


def test_an_asymmetric_function_is_symmetrised_when_called_on_parts_too():
    def skewed(A, B):
        return kernel_matrix(A, B, gamma=0.5) + 0.01 * A[:, :1] * B[:, 1]

    X, y = blobs(0, n=500)
    with pytest.warns(UserWarning, match="symmetric part"):
        whole, parts = (SVC(kernel=skewed, cache_size=size).fit(X, y) for size in (200, 1))
    assert parts.certificate_.dual == pytest.approx(whole.certificate_.dual, rel=1e-4)
