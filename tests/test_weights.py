"""A weight means that many copies of the row, everywhere."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import CLASSIFIERS, ESTIMATORS, blobs, counts, data_for, values
from reference import kernel_matrix

from karush import SVC, NuSVC


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_weights_are_copies_in_gamma_and_nu(estimator, container):
    X, y = data_for(estimator, classes=3)
    weight = counts(len(y))
    weighted = estimator(tol=1e-8).fit(container(X), y, sample_weight=weight)
    repeated = estimator(tol=1e-8).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(values(weighted, X), values(repeated, X), atol=1e-5)


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_weights_are_copies_in_balanced(estimator):
    X, y = blobs(0, n=90, d=4, classes=3)
    weight = counts(90) * (1 + y)
    model = estimator(class_weight="balanced", tol=1e-8)
    expected = model.fit(X.repeat(weight, axis=0), y.repeat(weight)).decision_function(X)
    model.fit(X, y, sample_weight=weight)
    assert_allclose(model.class_weight_, weight.sum() / (3 * np.bincount(y, weight)))
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_class_weight_is_a_weight_on_each_row(estimator):
    X, y = blobs(0, n=90, d=4, classes=3)
    by_class = estimator(gamma=0.3, class_weight={0: 2, 2: 1.5}, tol=1e-8).fit(X, y)
    by_row = estimator(gamma=0.3, tol=1e-8).fit(X, y, sample_weight=np.array([2, 1, 1.5])[y])
    assert_allclose(by_class.decision_function(X), by_row.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_zero_weights_keep_the_callers_row_numbers(estimator):
    X, y = data_for(estimator, classes=3)
    weight = counts(len(y))
    model = estimator(gamma=0.3, tol=1e-8).fit(X, y, sample_weight=weight)
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert weight[model.support_].all()
    K = kernel_matrix(X, X, gamma=0.3)
    precomputed = estimator(kernel="precomputed", tol=1e-8).fit(K, y, sample_weight=weight)
    assert_allclose(values(precomputed, K), values(model, X), atol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_negative_weights_are_dropped_with_a_warning(estimator):
    X, y = data_for(estimator)
    with pytest.warns(UserWarning, match="negative"):
        model = estimator(tol=1e-8).fit(X, y, sample_weight=np.where(np.arange(60) < 6, -1, 1))
    assert_allclose(values(model, X), values(estimator(tol=1e-8).fit(X[6:], y[6:]), X), atol=1e-5)


def test_weights_are_copies_in_calibration():
    # The features say nothing, so the probability must be the weighted share of the class.
    X, y = blobs(0, n=400, gap=0)
    model = SVC(probability=True, random_state=0).fit(X, y, sample_weight=1 + 3 * y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_rows_of_zero_weight_do_not_reach_calibration():
    X, y = blobs(0, n=120)
    weight = np.arange(120) < 80
    model = SVC(probability=True, random_state=0, tol=1e-8)
    expected = model.fit(X[weight], y[weight]).predict_proba(X)
    assert_allclose(model.fit(X, y, sample_weight=weight).predict_proba(X), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The specified nu is infeasible")
@pytest.mark.parametrize("seed", range(8))
def test_a_margin_widened_for_a_very_light_class_is_certified(seed):
    X, y = blobs(seed, 40, classes=3, gap=0.2)
    model = NuSVC(class_weight={0: 1000, 1: 1e-4, 2: 1}).fit(X, y)
    assert model.certificate_.converged
