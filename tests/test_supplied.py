"""Kernel functions, precomputed tables, and matrices that the solver stores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import ESTIMATORS, blobs, data_for
from reference import assert_optimal, kernel_matrix

import karush
from karush import SVC


def self_scaling(A, B):
    return kernel_matrix(A, B, gamma=1 / np.var(B))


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


def test_a_function_that_scales_by_its_rows_is_always_given_them_all():
    X, y = blobs(0, n=500, gap=4)
    table = SVC(kernel="precomputed").fit(self_scaling(X, X), y)
    found = SVC(kernel=self_scaling).fit(X, y).decision_function(X + 0.1)
    assert_allclose(found, table.decision_function(self_scaling(X + 0.1, X)))
    with pytest.raises(ValueError, match=r"changes with the other rows.* cache_size to 3 "):
        SVC(kernel=self_scaling, cache_size=1).fit(X, y)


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
