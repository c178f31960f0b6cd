"""The laplacian, chi2, cosine and tanimoto kernels, through every route."""

import contextlib
import os

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, data_for, values
from reference import assert_optimal, audit, gamma_of, kernel_matrix, optimum
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_kernels

import karush
from karush import SVC, SVCCV, SVR, NuSVC
from karush.gram import Precision, make_gram
from karush.kernels import kernel_named
from karush.tolerances import SAFETY

NAMES = ["laplacian", "chi2", "cosine", "tanimoto"]


def counts_for(estimator, share, seed=0, n=60, classes=2):
    """Rows that are not negative, with that share of non-zeros, and one row of zeros."""
    X, y = data_for(estimator, seed, n, 12, classes)
    X[:, 1:] *= np.random.default_rng(seed).random((n, 11)) < share
    X[3] = 0
    return np.abs(X), y


def peer_kernel(A, B, name, gamma):
    if name == "tanimoto":  # which scikit-learn does not have
        return kernel_matrix(A, B, name)
    return pairwise_kernels(A, B, name, filter_params=True, gamma=gamma)


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_function_is_scikit_learns_on_the_precomputed_matrix(estimator, name, share):
    (X, y), (Z, _) = counts_for(estimator, share), counts_for(estimator, share, seed=1)
    shared = {"tol": 1e-7} | ({"nu": 0.77} if estimator is NuSVC else {})
    model = estimator(kernel=name, gamma=0.2, **shared).fit(sp.csr_array(X), y)
    peer = getattr(svm, estimator.__name__)(kernel="precomputed", **shared)
    expected = values(peer.fit(peer_kernel(X, X, name, 0.2), y), peer_kernel(Z, X, name, 0.2))
    assert_allclose(values(model, Z), expected, atol=1e-4 * abs(expected).max())
    assert_optimal(model, X, y)
    assert model.certificate_.dual == pytest.approx(optimum(model, X, y), rel=2e-6)


def test_tanimoto_of_bits_is_the_jaccard_index_and_zero_rows_match_nothing():
    bits = np.random.default_rng(0).random((50, 64)) < 0.15
    bits[:2] = False
    expected = 1 - cdist(bits, bits, "jaccard")
    expected[:2, :2] = 0
    gram = make_gram(kernel_named("tanimoto"), bits)
    for own in gram, gram.at(Precision.FLOAT32):
        assert_allclose(own.square(np.arange(50)), expected, atol=1e-7)
        assert_allclose(own.diagonal(np.arange(50)), expected.diagonal())


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.parametrize("unit", [1e-100, 1e-20, 1e-6, 1e9, 1e100])
@pytest.mark.parametrize("name", NAMES)
def test_units_do_not_matter(name, unit, share):
    X, y = counts_for(SVC, share)
    plain, scaled = SVC(kernel=name).fit(X, y), SVC(kernel=name).fit(unit * X, y)
    assert_allclose(scaled.decision_function(unit * X), plain.decision_function(X), atol=1e-7)


@pytest.mark.parametrize("share", [0.2, 1.0])
def test_cosine_takes_rows_of_any_length(share):
    X, y = counts_for(SVC, share)
    lengths = np.geomspace(1e-300, 1e300, len(X))[:, None]
    plain, scaled = SVC(kernel="cosine").fit(X, y), SVC(kernel="cosine").fit(lengths * X, y)
    assert_allclose(scaled.decision_function(X / lengths), plain.decision_function(X), atol=1e-7)


def awkward_rows(rng, n, d):
    """Rows that repeat, vanish, are quantised, or differ hugely in size."""
    X = np.abs(rng.normal(size=(n, d))) * (rng.random((n, d)) < rng.choice([0.15, 1.0]))
    X = [
        X,
        X * 10.0 ** rng.integers(-8, 9, size=d),
        X * 10.0 ** rng.integers(-12, 13, size=(n, 1)),
        X * 10.0 ** rng.integers(-30, 31),
        X + (X > 0) * 10.0 ** rng.integers(1, 8),
        0.1 * np.round(X),
    ][rng.integers(6)]
    X = X[rng.integers(rng.choice([n, n, 8]), size=n)]
    X[rng.random(n) < rng.choice([0, 0.2])] = 0
    return X


def seeds(default):
    return range(int(os.environ.get("KARUSH_STRESS", default)))


@pytest.mark.parametrize("name", NAMES)
def test_awkward_values_are_right_to_their_stated_rounding(name):
    for seed in seeds(24):
        rng, rows = np.random.default_rng(seed), np.arange(40)
        X = awkward_rows(rng, 40, rng.choice([1, 5, 60, 300, 1100]))
        gram = make_gram(kernel_named(name), X, scale_gamma=True)
        gram = gram.with_gamma(gram.kernel.gamma * 10.0 ** rng.integers(-2, 4))
        K = kernel_matrix(X, X, name, gram.kernel.gamma)
        # The reference has float64's errors too.
        for own, slack in (gram, 2), (gram.at(Precision.FLOAT32), 1):
            allowed = slack * SAFETY * np.outer(own.magnitudes, own.rounding)
            assert (np.abs(own.accumulate(rows, rows, np.eye(40)) - K) <= allowed).all(), seed


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_no_awkward_fit_claims_more_than_is_true(name):
    checked = 0
    for seed in seeds(15):
        rng = np.random.default_rng(seed)
        n, estimator = rng.choice([12, 60, 500]), rng.choice(ESTIMATORS)
        X, model = awkward_rows(rng, n, rng.choice([1, 5, 30])), estimator(kernel=name)
        y = X[:, 0].argsort().argsort() / n + rng.choice([0.01, 0.3]) * rng.normal(size=n)
        y = y > np.median(y) if estimator in (SVC, NuSVC) else y
        if hasattr(model, "C"):
            model.set_params(C=10.0 ** rng.integers(-2, 5))
        with contextlib.suppress(ValueError) if estimator is NuSVC else contextlib.nullcontext():
            model.fit(X, y)  # a margin of zero is refused
        if hasattr(model, "certificate_") and model.certificate_.converged:
            [truth] = audit(model, X, y).values()
            assert abs(truth.gap) <= 1.01 * model.tol, seed
            assert truth.kkt_violation <= 1.01 * model.tol or not truth.variables_known, seed
            if n < 100:
                best = pytest.approx(optimum(model, X, y), rel=1.01 * model.tol, abs=1e-6)
                assert model.certificate_.primal == best, seed
            checked += 1
    assert checked > 0.7 * len(seeds(15))


@pytest.mark.parametrize(("name", "share"), list(zip(NAMES, [1.0, 0.2, 0.2, 1.0], strict=True)))
def test_float32_search_restriction_tuning_and_files(name, share, tmp_path):
    X, y = counts_for(SVC, share, n=1800, classes=3)
    model = SVC(kernel=name, probability=True, break_ties=True).fit(X, y)
    assert_optimal(model, X, y)
    assert_array_equal(model.predict(X), model.decision_function(X).argmax(axis=1))
    karush.save(model, tmp_path / "model")
    assert_array_equal(karush.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    few = SVC(kernel=name, max_vectors=120).fit(X, y)
    assert len(few.support_) <= 120 < len(model.support_)
    assert karush.certify(few, X, y).converged
    new = counts_for(SVC, share, seed=1, n=900, classes=3)
    assert few.score(*new) > model.score(*new) - 0.05
    search = SVCCV(kernel=name, cv=2).fit(X[:200], y[:200])
    assert ("gamma" in search.best_params_) == hasattr(search, "gamma_") == hasattr(model, "gamma_")
    assert_optimal(search.best_estimator_, X[:200], y[:200])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_chi2_refuses_negative_values(form):
    X, y = counts_for(SVC, 0.2)
    model, bad = SVC(kernel="chi2").fit(form(X), y), X.copy()
    bad[7, 5] = -0.5
    for use in model.predict, lambda rows: SVC(kernel="chi2").fit(rows, y):
        with pytest.raises(ValueError, match=r"chi2 kernel .* contains -0\.5"):
            use(form(bad))


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("name", NAMES)
def test_values_that_are_not_finite_are_refused(name, value, word, share):
    X, y = counts_for(SVC, share)
    model = SVC(kernel=name).fit(X, y)
    X[7, 5] = value
    for use in model.predict, lambda rows: SVC(kernel=name).fit(rows, y):
        with pytest.raises(ValueError, match=word):
            use(X)


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.3])
@pytest.mark.parametrize("name", ["rbf", "poly", "laplacian", "chi2"])
def test_gamma_is_the_one_that_was_used(name, gamma):
    X, y = counts_for(SVR, 0.5)
    weights, model = 1.0 + np.arange(len(X)) % 3, SVR(kernel=name, gamma=gamma)
    with pytest.raises(NotFittedError):
        model.gamma_  # noqa: B018
    assert model.fit(X, y, weights).gamma_ == pytest.approx(gamma_of(model, X, weights))


@pytest.mark.filterwarnings("ignore:The model predicts a constant")
@pytest.mark.parametrize("name", NAMES)
def test_no_entries_and_no_support_vectors(name):
    for X in np.zeros((4, 3)), sp.csr_array((4, 3)), np.ones((4, 3)), np.eye(4, 3):
        model = SVR(kernel=name, epsilon=1).fit(X, [3.0, 3.1, 4.0, 3.5])
        assert_allclose(model.predict(np.eye(3)), 3.5)


@pytest.mark.parametrize("share", [0.1, 1.0])
@pytest.mark.parametrize("sentinel", [0.0, 1e13])
@pytest.mark.parametrize("name", NAMES)
def test_onnx_gives_the_same_decisions(name, sentinel, share):
    onnxruntime = pytest.importorskip("onnxruntime")
    (X, y), (Z, _) = counts_for(SVC, share), counts_for(SVC, share, seed=1)
    X[:, 7], X[::3, 5], Z[::2, 5] = 0.0, sentinel, sentinel
    model = SVC(kernel=name, gamma=0.2).fit(sp.csr_array(X), y)
    session = onnxruntime.InferenceSession(karush.to_onnx(model).SerializeToString())
    [found] = session.run(["decisions"], {"X": Z})
    assert_allclose(found[:, 0], model.decision_function(Z), atol=1e-10)
    if name == "chi2":
        Z[0, 7] = -1
        [found] = session.run(["decisions"], {"X": Z})
        assert_array_equal(np.isnan(found[:, 0]), np.arange(len(Z)) == 0)


@pytest.mark.parametrize(("n", "C"), [(2500, 1.0), (20, np.inf)])
def test_cosine_is_the_linear_kernel_on_unit_rows_even_if_they_are_nearly_parallel(n, C):
    X = 100 + np.random.default_rng(0).normal(size=(n, 30))
    y, unit = X[:, 0] > X[:, 1], X / np.linalg.norm(X, axis=1, keepdims=True)
    model = SVC(kernel="cosine", C=1e5 * C, tol=1e-6).fit(X, y)
    linear = SVC(kernel="linear", C=1e5 * C, tol=1e-6).fit(unit, y)
    assert karush.certify(model, X, y).converged
    assert_allclose(model.decision_function(3 * X), linear.decision_function(unit), atol=1e-3)
    assert_allclose(unit @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-9)
