"""C=inf gives a true separator of the widest margin, or evidence that there is none."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, counts, trend
from reference import kernel_matrix, optimum
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

from karush import SVC, SVR, NotSeparableError, certify

XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([0, 0, 1, 1])


def hard(kernel="linear", **parameters):
    return SVC(C=np.inf, kernel=kernel, **parameters)


def assert_separates(model, X, y):
    assert ((2 * y - 1) * model.decision_function(X)).min() >= 1
    assert model.certificate_.converged
    assert certify(model, X, y).converged


def witness(model, X, y, weight=None):
    """The error, and its weights as one signed vector, having checked that they are convex."""
    with pytest.raises(NotSeparableError) as caught:
        model.fit(X, y, sample_weight=weight)
    error, signed = caught.value, np.zeros(len(y))
    for sign, label, rows, weights in zip(
        (1, -1), error.classes, error.rows, error.weights, strict=True
    ):
        assert_array_equal(y[rows], label)
        assert weights.min() > 0
        assert weights.sum() == pytest.approx(1, abs=1e-14)
        signed[rows] = sign * weights
    return error, signed


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed", "sparse"])
def test_widest_margin(kernel):
    X, y = blobs(0, n=120, d=4, gap=6)
    X = {"precomputed": kernel_matrix(X, X, gamma=0.1), "sparse": sp.csr_array(X)}.get(kernel, X)
    parameters = {"kernel": kernel.replace("sparse", "rbf"), "coef0": 1.0}
    model = hard(**parameters).fit(X, y)
    assert_separates(model, X, y)
    best = optimum(SVC(C=1e4, **parameters), X, y)
    assert model.certificate_.dual * (1 - 1e-7) <= best <= model.certificate_.primal * (1 + 1e-7)


@given(st.integers(0, 10**6), st.floats(0, 6), st.sampled_from([1e-6, 1.0, 1e6]))
def test_verdict_agrees_with_a_linear_programme(seed, gap, unit):
    X, y = blobs(seed, n=30, d=3, gap=gap)
    margins = (2 * y - 1)[:, None] * np.c_[X, np.ones(30)]
    if linprog(np.zeros(4), -margins, -np.ones(30), bounds=(None, None)).success:
        assert_separates(hard().fit(unit * X, y), unit * X, y)
    else:
        assert_allclose(witness(hard(), unit * X, y)[1] @ X, 0, atol=1e-13)


@pytest.mark.parametrize("margin", [1e-2, 1e-4, 1e-7, 1e-10])
def test_a_thin_margin_is_never_called_inseparable(margin):
    X, y = blobs(1, n=200, d=3, gap=0)
    X[:, 0] = (2 * y - 1) * (margin + abs(X[:, 0]) * (np.arange(200) > 20))
    X = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = hard().fit(X, y)
    if margin >= 1e-4 or model.certificate_.converged:
        assert_separates(model, X, y)
        assert model.certificate_.primal == pytest.approx(0.5 / margin**2, rel=2e-3)


def test_xor():
    error, signed = witness(hard(), *XOR)
    assert_allclose(abs(signed), 0.5)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.classes) == (str(error), error.classes)
    assert_array_equal(copy.rows, error.rows)
    assert_separates(hard("rbf").fit(*XOR), *XOR)


def test_witness_in_mixed_units():
    X, y = blobs(2, n=3000, d=4)
    units = np.array([1e-2, 1, 30, 1e3])
    assert_allclose(witness(hard(), X * units, y)[1] @ X, 0, atol=1e-12)


def test_witness_in_feature_space():
    X, y = blobs(3, n=200, gap=0.5)
    signed = witness(hard("poly", degree=2, gamma=1.0, coef0=1.0), X, y)[1]
    assert abs(signed @ (X @ X.T + 1) ** 2 @ signed) < 1e-12


def test_contradictory_copies_are_the_witness():
    X, y = blobs(4, n=500, d=10)
    X[7] = X[2]
    assert_array_equal(np.flatnonzero(witness(hard("rbf"), X, y)[1]), [2, 7])


def test_many_classes_with_weights_and_probabilities():
    X, y = blobs(5, n=90, gap=8, classes=3)
    y, weight = np.array(["a", "b", "c"])[y], counts(90)
    X[2], weight[2] = [0, 0], 0
    model = hard(probability=True, random_state=0).fit(X, y, sample_weight=weight)
    assert certify(model, X, y, weight).converged
    assert_array_equal(model.predict(X[weight > 0]), y[weight > 0])
    assert_allclose(model.coef_, hard().fit(X[weight > 0], y[weight > 0]).coef_, atol=1e-6)
    assert set(witness(hard(), X, y)[0].classes) == {"b", "c"}


def test_a_search_cut_short_claims_nothing():
    with pytest.warns(ConvergenceWarning, match="No separator was found"):
        model = hard(max_iter=1).fit(*blobs(6, n=200, d=5))
    assert model.certificate_.gap == np.inf


def test_indefinite_kernel():
    with pytest.raises(ValueError, match="indefinite"):
        hard("sigmoid", gamma=1.0).fit(*blobs(7, n=80))


def test_tube_without_slack():
    X, y = trend(8)
    model = SVR(C=np.inf, kernel="linear", epsilon=1.0).fit(X, y)
    assert abs(model.predict(X) - y).max() == pytest.approx(1.0, abs=1e-3)
    assert certify(model, X, y).converged
    with pytest.raises(ValueError, match=r"within epsilon=0\.1"):
        SVR(C=np.inf, kernel="linear").fit(X, y)
