"""Inputs on which a constant, an offset or a poor start could make a bad model look optimal."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, trend
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import karush
from karush import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, certify, explain
from karush.dual.least_squares import non_negative_least_squares
from karush.limits import Limits

quietly = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("outlier", [999_999_999, -1e15, 3.4e38])
@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (LinearSVR(), 1),
        (LinearSVR(epsilon=0.1, penalize_intercept=False), 1),
        (SVR(kernel="linear"), 1),
        (SVR(C=1e-5, epsilon=1e-6), 1e-5),
        (NuSVR(C=1e-5), 1e-5),
    ],
    ids=repr,
)
def test_the_size_of_outlying_targets_does_not_move_the_fit(model, unit, count, outlier):
    X, y = trend(0, n=2500, d=8)
    y, outlying = unit * y, np.arange(2500) < count
    near = clone(model).fit(X, np.where(outlying, np.sign(outlier) * 30 * unit, y))
    far = clone(model).fit(X, np.where(outlying, outlier, y))
    assert certify(far, X, np.where(outlying, outlier, y)).converged
    assert np.abs(far.predict(X) - near.predict(X)).mean() < 0.02 * unit


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_a_penalised_offset_does_not_hide_the_slopes(loss):
    X, y = trend(0, n=3000, d=200)
    X -= X.mean(axis=0)
    model = LinearSVR(C=10, loss=loss).fit(X, y + 1e4)
    best = LinearSVR(C=10, loss=loss, tol=1e-11, max_iter=10_000).fit(X, y + 1e4)
    assert_allclose(model.coef_, best.coef_, atol=0.01)


@pytest.mark.parametrize("n", [400, 3000])
@pytest.mark.parametrize("gamma", ["scale", 1e-7])
def test_a_nearly_flat_kernel_still_finds_the_outliers(gamma, n):
    rng = np.random.default_rng(0)
    X, fresh = ([101325, 20, 50] + [5, 1, 3] * rng.normal(size=(m, 3)) for m in (n, 2000))
    model = OneClassSVM(nu=0.1, gamma=gamma).fit(X)
    assert certify(model, X).converged
    # A flat RBF kernel's boundary is a sphere, which a gently curved one gives too.
    assert (
        model.predict(fresh) == OneClassSVM(nu=0.1, gamma=1e-4).fit(X).predict(fresh)
    ).mean() > 0.99


@quietly
@pytest.mark.parametrize("kind", ["clusters", "periodic", "levels", "polynomial"])
def test_a_kernel_that_is_flat_only_nearby_still_flags_the_share_nu(kind):
    rng = np.random.default_rng(1)
    X, params = rng.normal(size=(600, 3)), {}
    if kind == "clusters":
        X = 1e-4 * X + np.repeat(rng.normal(size=(15, 3)), 40, axis=0)
    elif kind == "periodic":
        X[np.arange(600) % 10 > 0] *= 1e-4
    elif kind == "levels":
        X[:, 2] = 1e4 * rng.integers(24, size=600)
    else:
        params = {"kernel": "poly", "gamma": 1e-3, "coef0": 1}
    flagged = OneClassSVM(nu=0.2, **params).fit(X).predict(X) < 0
    assert 0.16 < flagged.mean() <= 0.2


def test_an_outlying_target_does_not_move_the_search_for_C():
    X, y = trend(0, n=200, d=3)
    searches = [karush.SVRCV(cv=3).fit(X, np.r_[outlier, y[1:]]) for outlier in (1e9, 1e12)]
    assert all(search.certificate_.converged for search in searches)
    assert all(search.best_params_["C"] < 1e8 for search in searches)


@pytest.mark.parametrize("n_classes", [3, 5, 8])
def test_several_linear_functions_are_certified_beside_a_timestamp(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = (X[:, 0] + 0.3 * rng.normal(size=400)).argsort().argsort() * n_classes // 400
    X[:, 3] += 1.7e9
    model = LinearSVC().fit(X, y)
    assert model.certificate_.converged
    assert certify(model, X, y).converged


@pytest.mark.parametrize("n", [80, 900])
def test_a_warm_start_that_is_far_too_long_leaves_no_imbalance(n):
    X, y = blobs(0, n=n, d=10, gap=12)
    model = SVC(kernel="poly", warm_start=True).fit(30 * X, y)
    beta, cold = model.set_params(gamma=1.0).fit(30 * X, y).dual_coef_, clone(model).fit(30 * X, y)
    assert abs(beta.sum()) < 1e-12 * np.abs(beta).sum()
    assert model.certificate_.primal == pytest.approx(cold.certificate_.primal, rel=2e-3, abs=0)


@pytest.mark.parametrize("C", [1e2, 1e4, 1e5])
def test_nu_regression_with_a_closed_tube_is_certified_again(C):
    X, y = trend(3, n=20, d=8)
    assert certify(NuSVR(C=C).fit(X, 1e-5 * y), X, 1e-5 * y).converged


@quietly
def test_nu_regression_with_an_enormous_price_interpolates():
    X, y = trend(0, n=30, d=4)
    model = NuSVR(C=1e31).fit(X, y)
    assert model.certificate_.primal > 0
    assert_allclose(model.predict(X), y, atol=1e-6)


@quietly
def test_a_price_beyond_what_the_search_can_hold_is_judged_as_given():
    X, y = np.zeros((4, 1)), [0, 1, 0, 1]
    found = SVC(C=1e40, gamma=1).fit(X, y).certificate_
    assert found.primal == pytest.approx(4e40)
    assert not found.converged


def test_hashed_rows_with_a_large_column_get_the_dense_linear_model():
    X, y = blobs(0, n=200, d=3)
    X[:, 1] = 1.7e9 + np.round(100 * X[:, 1])
    wide = sp.csr_array(X)
    wide = sp.csr_array((wide.data, 9999 * wide.indices, wide.indptr), shape=(200, 2**20))
    dense, hashed = (SVC(kernel="linear").fit(rows, y) for rows in (X, wide))
    assert certify(hashed, wide, y).converged
    assert_allclose(hashed.decision_function(wide), dense.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("model", [SVC(C=0.01), LinearSVC(C=0.01)], ids=repr)
def test_a_model_saves_the_parameters_that_it_was_fitted_with(model, tmp_path):
    X, y = blobs(0, n=90, classes=3)
    model.set_params(class_weight={0: 2.0}).fit(X, y).class_weight[0] = 9.0
    for _ in range(2):  # and so does the loaded one
        karush.save(model.set_params(C=1000, n_jobs=1), tmp_path / "model")
        model = karush.load(tmp_path / "model")
        assert (model.C, model.class_weight, model.n_jobs) == (0.01, {0: 2.0}, 1)
        assert certify(model, X, y).converged


@pytest.mark.parametrize("model", [SVC(), SVR(), LinearSVC()], ids=repr)
def test_an_interrupt_at_any_attribute_leaves_the_old_fit_whole(model, monkeypatch):
    before, count = dict(vars(model.fit(*blobs(0)))), 0
    for name in [name for name in before if name.endswith("_")]:

        def interrupt(self, key, value, name=name):
            if key == name:
                raise KeyboardInterrupt
            object.__setattr__(self, key, value)

        monkeypatch.setattr(type(model), "__setattr__", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(*blobs(1, n=50, d=3))
        assert all(vars(model)[key] is value for key, value in before.items())
        count += 1
    assert count > 5


@quietly
@pytest.mark.parametrize(
    ("model", "n", "classes"),
    [(SVC(), 700, 2), (NuSVC(), 1300, 3), (SVC(), 400, 8), (LinearSVC(loss="hinge"), 400, 3)],
    ids=repr,
)
def test_fits_with_no_time_to_spare_still_reach_the_optimum_when_resumed(model, n, classes):
    X, y = blobs(0, n=n, d=4, classes=classes)
    model.set_params(warm_start=True, max_time=1e-9)
    assert any(model.fit(X, y).certificate_.converged for _ in range(60))


@pytest.mark.parametrize("model", [SVC(), LinearSVC()], ids=repr)
def test_a_regression_target_is_refused_as_classes(model):
    with pytest.raises(ValueError, match="looks like a regression"):
        model.fit(np.zeros((20_000, 1)), np.arange(20_000))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), LinearSVC()], ids=repr)
def test_explanations_can_be_pickled(model, classes):
    X, y = blobs(0, n=900, classes=classes)
    report = explain(make_pipeline(StandardScaler(), copy.copy(model)).fit(X, y), X, y)
    again = pickle.loads(pickle.dumps(report))
    assert str(again) == str(report)
    if classes == 2:
        assert_array_equal(again.decision_function(X), report.decision_function(X))


@pytest.mark.parametrize("shape", [(5, 40), (30, 30), (60, 7)])
@pytest.mark.parametrize("seed", range(5))
def test_least_squares_equals_scipys(shape, seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=shape), rng.normal(size=shape[0])
    x = non_negative_least_squares(A, b, Limits())
    assert x.min() >= 0
    assert np.linalg.norm(A @ x - b) == pytest.approx(nnls(A, b)[1], abs=1e-12)
