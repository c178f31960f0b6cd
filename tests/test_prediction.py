"""Outputs are float64-accurate, and labels follow from them."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, data_for, sparse_data_for, values
from reference import decision_values

from karush import SVC, OneClassSVM


def assert_accurate(model, Z, X, y):
    expected = decision_values(model, Z, X, y).squeeze()
    assert_allclose(values(model, Z), expected, rtol=0, atol=1e-9 * abs(expected).max())


@pytest.mark.parametrize("container", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_values_match_the_naive_kernel(estimator, kernel, container):
    X, y = data_for(estimator, n=100, d=7)
    X, Z = container(X), container(data_for(estimator, seed=1, n=131, d=7)[0])
    model = estimator(kernel=kernel, gamma=0.03, coef0=0.25).fit(X, y)
    assert_accurate(model, Z, X, y)
    assert_allclose(values(model, Z[:1]), values(model, Z)[:1], rtol=1e-9)


@pytest.mark.parametrize("d", [60, 50_000])
def test_large_sparse_batch(d):
    X, y = sparse_data_for(SVC, 4000, d, per_row=10)
    model = SVC(gamma=1.0).fit(X[:1000], y[:1000])
    assert_accurate(model, X, X[:1000], y[:1000])
    assert_array_equal(model.predict(X), model.decision_function(X) >= 0)


def test_far_rows_get_the_intercept():
    model = SVC().fit(*blobs(0))
    far = np.array([[1e3, 0], [0, -1e10], [1e30, 1e30]]).repeat(1000, axis=0)
    assert_allclose(model.decision_function(far), model.intercept_[0], rtol=1e-12)
    assert_array_equal(model.predict(far), int(model.intercept_[0] >= 0))


def test_labels_are_right_closer_to_the_boundary_than_float32_can_tell():
    X, y = blobs(0, n=1000, d=8)
    model = SVC().fit(X, y)
    f = model.decision_function(X)
    negative, positive = X[f < 0][:400], X[f > 0][:400]
    for _ in range(28):
        middle = (negative + positive) / 2
        above = model.decision_function(middle)[:, None] > 0
        negative, positive = np.where(above, negative, middle), np.where(above, middle, positive)
    Z = np.r_[negative, positive, X, X + 0.1, X - 0.1]
    expected = decision_values(model, Z, X, y)[:, 0]
    clear = abs(expected) > 1e-10
    assert np.sum(clear & (abs(expected) < 1e-7)) > 400
    assert_array_equal(model.predict(Z)[clear], expected[clear] > 0)


def test_a_value_of_exactly_zero_is_the_second_class():
    model = SVC(kernel="linear").fit([[-1], [1]], ["a", "b"])
    assert model.decision_function([[0]]) == 0
    assert model.predict([[0]]) == "b"


def test_multiclass_values_and_votes():
    X, y = blobs(0, n=500, d=3, gap=0.7, classes=5)
    Z = blobs(1, n=3000, d=3, gap=0.7, classes=5)[0]
    model = SVC(decision_function_shape="ovo").fit(X, y)
    assert_accurate(model, Z, X, y)
    votes, sums = np.zeros((2, len(Z), 5))
    for (i, j), f in zip(combinations(range(5), 2), model.decision_function(Z).T, strict=True):
        votes[:, i] += f > 0
        votes[:, j] += f <= 0
        sums[:, i] += f
        sums[:, j] -= f
    assert_array_equal(votes[np.arange(len(Z)), model.predict(Z)], votes.max(axis=1))
    scores = votes + sums / (3 * (abs(sums) + 1))
    model.set_params(decision_function_shape="ovr", break_ties=True)
    assert_allclose(model.decision_function(Z), scores, atol=1e-9)
    assert_array_equal(model.predict(Z), scores.argmax(axis=1))


def test_one_class_labels_scores_and_outlier_share():
    X, Z = blobs(0, n=500)[0], blobs(1, n=3000)[0]
    model = OneClassSVM(nu=0.2).fit(X)
    f = model.decision_function(Z)
    assert_array_equal(model.predict(Z), np.where(f >= 0, 1, -1))
    assert_allclose(model.score_samples(Z), f + model.offset_)
    assert np.mean(model.predict(X) == -1) == pytest.approx(0.2, abs=0.03)
