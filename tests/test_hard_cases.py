"""Small inputs on which SVM solvers are known to hang or to return a wrong model.

The optima are ½|w|² + C Σ weight·loss for SVC and SVR, and ½ αᵀQα with 0 ≤ α ≤ weight and
Σα = ν Σ weight for NuSVC and OneClassSVM.
"""

import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, trend
from reference import assert_certificate_true, assert_optimal, gamma_of
from sklearn.exceptions import ConvergenceWarning

from karush import SVC, SVR, DegenerateWarning, NuSVC, OneClassSVM


def assert_reaches(model, objective):
    certificate = model.certificate_
    assert certificate.converged
    sign = -1 if isinstance(model, NuSVC | OneClassSVM) else 1
    expected = pytest.approx([sign * objective] * 2, rel=1.01 * model.tol, abs=0)
    assert [certificate.primal, certificate.dual] == expected


def solve(model, X, y, objective, weight=None, accuracy=1e-7):
    model.fit(X, y, sample_weight=weight)
    assert_reaches(model, objective)
    assert_optimal(model, X, y, weight, accuracy)
    return model


def converges_or_warns(model, X, y):
    """Fit; return whether it converged, having checked that it warned exactly if it did not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y)
    assert any("gap" in str(warning.message) for warning in caught) != model.certificate_.converged
    assert np.isfinite(model.decision_function(X)).all()
    return model.certificate_.converged


def exact_polynomial_primal(model, X, y):
    """The objective of a polynomial SVC in rational arithmetic, where float64 would cancel."""
    exact = np.vectorize(Fraction, otypes=[object])
    rows, beta = exact(X), exact(model.dual_coef_[0])
    dots = Fraction(gamma_of(model, X)) * rows @ rows[model.support_].T
    outputs = (dots + Fraction(model.coef0)) ** model.degree @ beta
    margins = (2 * y - 1) * (outputs + Fraction(model.intercept_[0])).astype(float)
    return float(beta @ outputs[model.support_]) / 2 + model.C * np.maximum(1 - margins, 0).sum()


def assert_same_function(model, other, X):
    assert_allclose(model.decision_function(X), other.decision_function(X), atol=5e-3)


@pytest.mark.parametrize(
    ("data", "offset", "parameters", "objective"),
    [
        (blobs(1), 300, {}, 8.540047899),
        (blobs(2, n=60), 0, {"degree": 7, "gamma": 1e3}, 25.64152903),
    ],
    ids=["far-from-origin", "high-degree-large-gamma"],
)
def test_ill_conditioned_polynomial(data, offset, parameters, objective):
    X, y = data[0] + offset, data[1]
    model = SVC(kernel="poly", **parameters)
    if converges_or_warns(model, X, y):
        assert_reaches(model, objective)
        assert exact_polynomial_primal(model, X, y) == pytest.approx(objective, rel=2e-3)


def test_polynomial_with_a_large_constant_column():
    X, y = blobs(3, n=6, gap=8)
    X[:, 1] = 4e4
    model = SVC(kernel="poly", degree=2, gamma=0.5)
    if converges_or_warns(model, X, y):
        assert_reaches(model, 1.61119147e-10)
        assert_array_equal(model.predict(X), y)
    else:
        assert model.certificate_.status == "precision_limit"


def test_polynomial_beyond_the_float32_range():
    X, y = blobs(6)
    model = SVC(kernel="poly", degree=20, gamma=1.0)
    try:
        converges_or_warns(model, (10 * X).astype(np.float32), y)
    except ValueError as error:
        assert "kernel" in str(error)  # noqa: PT017
    else:
        assert np.isfinite(model.certificate_.gap)


def test_linear_mixed_units():
    X, y = blobs(7, n=60, d=3)
    solve(SVC(kernel="linear"), X * [1, 1e2, 1e5], y, 22.61327148, accuracy=1e-4)


@pytest.mark.parametrize("estimator", [SVC, SVR])
@pytest.mark.parametrize("offset", [0, 3])
def test_thousands_of_unscaled_rows(estimator, offset):
    X, y = blobs(8, n=3000, d=8) if estimator is SVC else trend(8, n=3000, d=8)
    X = (X + offset) * [0.1, 1, 1, 10, 30, 100, 300, 1000]
    assert_optimal(estimator(kernel="linear").fit(X, y), X, y, accuracy=2e-5)


def test_large_c_small_gamma():
    X, y = blobs(9, n=80)
    model = SVC(C=1e7, gamma=1e-3)
    if converges_or_warns(model, X, y):
        assert_reaches(model, 362660689.8)
    assert_certificate_true(model, X, y, accuracy=1e-5)


def test_contradictory_duplicates():
    X, y = blobs(12, n=15)
    X, y = np.vstack([X, X]), np.r_[y, 1 - y]
    with pytest.warns(DegenerateWarning):
        model = solve(SVC(C=1e3, gamma=0.5), X, y, 30000.0)
    assert np.ptp(model.decision_function(X)) < 1e-6
    with pytest.raises(ValueError, match=r"margin.*zero|zero.*margin"):
        NuSVC(nu=0.5, gamma=0.5).fit(X, y)


def test_nu_near_duplicates():
    rng = np.random.default_rng(13)
    X = rng.uniform(size=(4, 6))
    X, y = np.vstack([X, X + 1e-4 * rng.normal(size=X.shape)]), np.repeat([0, 1], 4)
    model = NuSVC(kernel="poly", coef0=12.0, gamma=0.2, nu=0.3)
    if converges_or_warns(model, X, y):
        assert_reaches(model, 5.088823549e-07)


def test_nu_too_large_gives_the_largest_feasible():
    with pytest.raises(ValueError, match=r"\b0\.20*\b"):
        NuSVC(nu=0.5).fit(blobs(15)[0], np.arange(40) < 4)


def test_nu_with_class_weight():
    X, y = blobs(16)
    model = solve(NuSVC(nu=0.4, gamma=0.5, class_weight={0: 1.0, 1: 3.0}), X, y, 0.553882888)
    assert_same_function(model, solve(NuSVC(nu=0.4, gamma=0.5), X, y, 0.553882888, 1 + 2 * y), X)


def test_leading_zero_weights():
    X, y = blobs(17)
    model = solve(SVC(gamma=0.5), X, y, 19.70036841, (np.arange(40) >= 10) * 1.0)
    assert_array_equal(X[model.support_], model.support_vectors_)


def test_class_with_zero_weight():
    X, y = blobs(19, n=45, gap=6, classes=3)
    model = SVC(kernel="linear").fit(X, y, sample_weight=(y != 0) * 1.0)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(model.predict(X), np.maximum(y, 1))
    assert_array_equal(model.decision_function(X).argmax(axis=1), np.maximum(y, 1))
    assert model.certificate_.converged


def test_negative_weights():
    X, y = blobs(20)
    with pytest.warns(UserWarning, match="negative"):
        model = SVC(gamma=0.5).fit(X, y, sample_weight=np.where(np.arange(40) < 5, -1.0, 1.0))
    assert model.support_.min() >= 5


def test_all_weights_zero():
    with pytest.raises(ValueError, match="sample_weight"):
        SVC().fit(*blobs(21), sample_weight=np.zeros(40))


def test_integer_weights_with_an_outlier():
    X, y = blobs(22)
    weight = np.random.default_rng(122).integers(1, 5, size=40)
    X[-1], weight[-1] = 1e3, 0
    repeated = solve(SVC(), X.repeat(weight, axis=0), y.repeat(weight), 43.39186433)
    assert_same_function(solve(SVC(), X, y, 43.39186433, weight), repeated, X)


def test_one_class_nu_one():
    model = solve(OneClassSVM(nu=1.0, gamma=0.5), blobs(25, n=30, gap=0)[0], None, 176.5567059)
    assert_array_equal(model.dual_coef_, np.ones((1, 30)))
    assert np.isfinite(model.offset_).all()


def test_one_class_identical_rows():
    X = np.tile(np.random.default_rng(26).normal(size=3), (20, 1))
    assert_array_equal(solve(OneClassSVM(nu=0.1, gamma=0.5), X, None, 2.0).predict(X), 1)


def test_sparse_wide_indices():
    X, y = blobs(27)
    S = sp.csr_array(X)
    S.indices, S.indptr = S.indices.astype(np.int64), S.indptr.astype(np.int64)
    assert_same_function(solve(SVC(gamma=0.5), S, y, 24.4956667), SVC(gamma=0.5).fit(X, y), X)


def test_sparse_repeated_entries():
    X, y = blobs(28)
    S = sp.csr_matrix(X)
    S = sp.csr_matrix((np.repeat(S.data / 2, 2), np.repeat(S.indices, 2), 2 * S.indptr), X.shape)
    model = solve(SVC(gamma=0.5), S, y, 18.29973438)
    assert_same_function(model, SVC(gamma=0.5).fit(X, y), X)
    assert_allclose(model.decision_function(S), model.decision_function(X), atol=1e-9)
    assert len(S.data) == 2 * X.size


def test_sparse_no_support_vectors():
    X, y = trend(29)
    X, y = sp.csr_matrix(X), 3 + 0.01 * y
    with pytest.warns(DegenerateWarning):
        predictions = solve(SVR(gamma=0.5), X, y, 0.0).predict(X)
    assert np.ptp(predictions) == 0
    assert abs(predictions - y).max() <= 0.1


def test_large_cache_request():
    X, y = blobs(30)
    default = solve(SVC(gamma=0.5), X, y, 21.60000347)
    tracemalloc.start()
    try:
        model = SVC(gamma=0.5, cache_size=5000).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert_array_equal(model.dual_coef_, default.dual_coef_)


def test_constant_features():
    X, y = np.full((30, 3), 0.1), np.random.default_rng(31).permutation(np.repeat([0, 1], [20, 10]))
    with pytest.warns(DegenerateWarning):
        assert_array_equal(solve(SVC(), X, y, 20.0).predict(X), 0)


def test_float32_large_offset():
    X, y = blobs(32, n=60, gap=3)
    X = (X + 1e4).astype(np.float32)
    model, centred = solve(SVC(gamma=0.5), X, y, 9.072154521), SVC(gamma=0.5).fit(X - 1e4, y)
    assert_allclose(model.decision_function(X), centred.decision_function(X - 1e4), atol=5e-3)


def test_linear_kernel_offset():
    X, y = blobs(34, n=60, gap=3)
    model = solve(SVC(kernel="linear"), X + 1e4, y, 6.391155769, accuracy=1e-5)
    assert_allclose(model.coef_, SVC(kernel="linear").fit(X, y).coef_, atol=5e-3)


def test_probabilities_from_few_rows():
    X, y = blobs(35, n=6, gap=8, classes=3)
    with pytest.warns(UserWarning, match="too few rows to calibrate"):
        model = SVC(probability=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), SVC().fit(X, y).predict(X))
    assert_array_equal(model.predict(X), y)


def test_probabilities_imbalanced():
    X, y = np.random.default_rng(36).normal(size=(80, 2)), (np.arange(80) < 12).astype(int)
    X[:, 0] += 1.2 * y
    model = SVC(gamma=0.5, class_weight="balanced", probability=True, random_state=0)
    solve(model, X, y, 40.98950964)
    plain = SVC(gamma=0.5, class_weight="balanced").fit(X, y)
    assert_array_equal(model.predict(X), plain.predict(X))


def test_probabilities_of_sparse_rows():
    X, y = blobs(37, d=6, gap=3)
    X = sp.csr_matrix(np.maximum(X, 0))
    model = solve(SVC(gamma=0.5, probability=True, random_state=0), X, y, 14.33188706)
    alone = np.vstack([model.predict_proba(row) for row in X])
    assert_allclose(alone, model.predict_proba(X), atol=1e-12)


def test_tied_votes():
    X, y = blobs(38, n=100, gap=0.2, classes=5)
    model = SVC(kernel="linear").fit(X, y)
    assert_array_equal(model.decision_function(X).argmax(axis=1), model.predict(X))


def test_iteration_limit_two():
    X, y = trend(39, n=100)
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = SVR(gamma=0.5, max_iter=2).fit(X, y)
    assert model.n_iter_ == 2
    assert model.certificate_.dual < 23.46866544 < model.certificate_.primal


def test_regression_tiny_targets():
    X, y = trend(40)
    model = solve(SVR(gamma=0.5, C=1e-4, epsilon=1e-5), X, 1e-4 * y, 1.085169567e-07)
    assert_allclose(1e4 * model.predict(X), SVR(gamma=0.5).fit(X, y).predict(X), atol=1e-2)


def test_hard_margin_separable():
    X, y = blobs(10, gap=8)
    model = SVC(kernel="linear", C=np.inf).fit(X, y)
    assert_reaches(model, 0.06180358125)
    assert ((2 * y - 1) * model.decision_function(X)).min() >= 1


def test_hard_margin_overlapping():
    with pytest.raises(ValueError, match="cannot be separated"):
        SVC(kernel="linear", C=np.inf).fit(*blobs(11, gap=0.5))
