"""Each formulation reaches the optimum that Clarabel and scikit-learn find."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import ESTIMATORS, blobs, counts, data_for, values
from reference import assert_certificate_true, assert_optimal, audit, kernel_matrix, optimum
from sklearn import svm

from karush import SVC, SVR

KERNELS = {
    "linear": {"kernel": "linear"},
    "poly": {"kernel": "poly", "degree": 3, "gamma": 0.2, "coef0": 1.0},
    "rbf": {},
    "rbf-auto": {"gamma": "auto"},
    "precomputed": {"kernel": "precomputed"},
    "callable": {"kernel": lambda A, B: kernel_matrix(A, B, gamma=0.4)},
}
SIGMOID = {"kernel": "sigmoid", "gamma": 0.02, "coef0": -0.5}


def inputs(estimator, kernel):
    X, y = data_for(estimator)
    return kernel_matrix(X, X, gamma=0.3) if kernel == "precomputed" else X, y


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_objective_is_clarabels(estimator, kernel, weighted):
    X, y = inputs(estimator, kernel)
    weight = 0.7 * counts(len(y)) if weighted else None
    model = estimator(**KERNELS[kernel], tol=1e-6).fit(X, y, sample_weight=weight)
    assert_optimal(model, X, y, weight)
    best = optimum(model, X, y, weight)
    assert model.certificate_.primal == pytest.approx(best, rel=2e-6)
    assert model.certificate_.dual == pytest.approx(best, rel=2e-6)


@pytest.mark.parametrize("kernel", [*KERNELS, "sigmoid"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_function_is_scikit_learns(estimator, kernel):
    X, y = inputs(estimator, kernel)
    parameters = KERNELS.get(kernel, SIGMOID) | {"tol": 1e-7}
    expected = values(getattr(svm, estimator.__name__)(**parameters).fit(X, y), X)
    model = estimator(**parameters).fit(X, y)
    assert_allclose(values(model, X), expected, atol=1e-4 * abs(expected).max())
    assert_certificate_true(model, X, y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_reference_agrees_with_itself_on_scikit_learns_model(estimator):
    X, y = data_for(estimator)
    model = getattr(svm, estimator.__name__)(tol=1e-8).fit(X, y)
    [truth] = audit(model, X, y).values()
    assert [truth.primal, truth.dual] == pytest.approx([optimum(model, X, y)] * 2, rel=1e-5)
    assert truth.kkt_violation < 1e-5


def test_bias_is_the_mean_over_free_support_vectors():
    X, y = blobs(0, n=200, d=5)
    model = SVC(gamma=0.3, tol=0.05).fit(X, y)
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    residuals = np.sign(beta) - kernel_matrix(vectors, vectors, gamma=0.3) @ beta
    assert model.intercept_[0] == pytest.approx(residuals[abs(beta) < 1].mean(), abs=1e-9)


def test_bias_without_free_support_vectors_is_the_middle_of_its_interval():
    # Every row is at its bound, so w = 0.09, and any b in [-1, 1 - 7w] is optimal.
    model = SVC(kernel="linear", C=0.01).fit([[0], [1], [3], [7]], [0, 0, 1, 1])
    assert_allclose(model.dual_coef_, [[-0.01, -0.01, 0.01, 0.01]])
    assert model.intercept_[0] == pytest.approx(-0.315)


@pytest.mark.filterwarnings("ignore:The model predicts a constant")
def test_bias_without_support_vectors_is_the_middle_of_the_targets():
    model = SVR(epsilon=1).fit([[0], [1], [2]], [3.0, 3.1, 4.0])
    assert len(model.support_) == 0
    assert_allclose(model.predict([[5]]), [3.5])
