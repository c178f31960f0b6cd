"""Properties that hold on any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from problems import ESTIMATORS, blobs, data_for, trend, values
from reference import assert_optimal, optimum

from karush import SVC, SVR, NuSVC, NuSVR, OneClassSVM

seeds = st.integers(0, 10_000)


def powers_of_ten(low, high):
    return st.integers(2 * low, 2 * high).map(lambda half: 10 ** (half / 2))


@given(
    estimator=st.sampled_from([SVC, SVR, NuSVR]),
    kernel=st.sampled_from(["linear", "poly", "rbf"]),
    seed=seeds,
    n=st.integers(4, 70),
    d=st.integers(2, 20),
    C=powers_of_ten(-2, 2),
)
def test_certificate_brackets_the_optimum(estimator, kernel, seed, n, d, C):
    X, y = data_for(estimator, seed, n, d)
    weight = np.random.default_rng(seed).uniform(0.1, 3, size=n)
    model = estimator(kernel=kernel, C=C).fit(X, y, sample_weight=weight)
    assert_optimal(model, X, y, weight, accuracy=1e-6)
    best = optimum(model, X, y, weight)
    assert model.certificate_.dual <= best * (1 + 1e-7) + 1e-9
    assert model.certificate_.primal >= best * (1 - 1e-7) - 1e-9


@given(
    X=arrays(float, (12, 2), elements=st.integers(-2, 2)),
    kernel=st.sampled_from(["linear", "poly", "rbf"]),
    C=powers_of_ten(-2, 3),
)
@pytest.mark.filterwarnings("ignore:The model predicts a constant")
def test_duplicates_and_ties_are_solved(X, kernel, C):
    y = np.arange(12) % 2
    assert_optimal(SVC(kernel=kernel, gamma=0.5, C=C).fit(X, y), X, y)


@given(estimator=st.sampled_from(ESTIMATORS), seed=seeds, offset=powers_of_ten(0, 6))
def test_rbf_ignores_row_order_and_translation(estimator, seed, offset):
    X, y = data_for(estimator, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    expected = values(estimator(gamma=0.3, tol=1e-8).fit(X, y), X)
    moved = estimator(gamma=0.3, tol=1e-8).fit(X[order] + offset, y[order])
    assert_allclose(values(moved, X + offset), expected, atol=1e-5)


@given(estimator=st.sampled_from([SVC, NuSVC]), seed=seeds)
def test_swapping_the_labels_negates_the_function(estimator, seed):
    X, y = blobs(seed, d=4, gap=2.5)
    first, second = (estimator(tol=1e-8).fit(X, z).decision_function(X) for z in (y, 1 - y))
    assert_allclose(first, -second, atol=1e-5)


@given(seed=seeds, unit=powers_of_ten(-8, 4))
def test_regression_is_as_accurate_in_any_unit(seed, unit):
    X, y = trend(seed)
    model = SVR(C=unit, epsilon=0.1 * unit).fit(X, unit * y)
    assert model.certificate_.primal / unit**2 == pytest.approx(optimum(SVR(), X, y), rel=1.1e-3)


@given(
    estimator=st.sampled_from([NuSVC, NuSVR, OneClassSVM]),
    seed=seeds,
    nu=st.sampled_from([1e-4, 0.05, 0.3, 0.9]),
)
def test_nu_bounds_the_share_of_support_vectors(estimator, seed, nu):
    X, y = data_for(estimator, seed)
    model = estimator(nu=nu, gamma=1.0).fit(X, y)
    assert_optimal(model, X, y)
    assert len(model.support_) >= nu * len(y) - 1e-9
