"""`max_vectors`, against a general QP solver on the restricted problem."""

import importlib
import os
import pickle
import tracemalloc
from types import SimpleNamespace

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, trend, values
from reference import (
    dual_problem,
    functions_of,
    kernel_columns,
    optimum,
    primal_objective,
    row_weights,
)
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import karush
from karush import SVC, SVCCV, SVR, SVRCV, OneClassSVM, certify, explain, limits
from karush.restricted import shards
from karush.training import restricted

quietly = pytest.mark.filterwarnings("ignore::UserWarning")
MODELS = [SVC(max_vectors=30), SVR(max_vectors=30), OneClassSVM(nu=0.2, max_vectors=30)]
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def data_of(model, n=1500, d=4, seed=0):
    return trend(seed, n, d) if isinstance(model, SVR) else blobs(seed, n, d, gap=1.0)


def least_objective(problem, Phi):
    """The primal as a QP in (u, b, a loss for each variable)."""
    A, m, n = np.c_[Phi, np.ones(len(Phi))][problem.row], Phi.shape[1], len(problem.row)
    size = problem.upper - problem.lower
    slopes = [-bound / np.where(size > 0, size, 1) for bound in (problem.lower, problem.upper)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solution = clarabel.DefaultSolver(
        sp.diags_array(np.r_[np.ones(m), np.zeros(n + 1)], format="csc"),
        np.r_[np.zeros(m), problem.sums, size],
        sp.vstack([sp.hstack([s[:, None] * sp.csr_array(A), -sp.eye(n)]) for s in slopes]).tocsc(),
        np.concatenate([-s * problem.p for s in slopes]),
        [clarabel.NonnegativeConeT(2 * n)],
        settings,
    ).solve()
    # The objective is recomputed, so that it is an upper bound even if the solver fell short.
    x = np.array(solution.x[: m + 1])
    r = A @ x + problem.p
    loss = np.maximum(-problem.lower * r, -problem.upper * r).sum()
    return x[:m] @ x[:m] / 2 + x[m] * problem.sums[0] + loss


def assert_restricted_certificate_true(model, X, y, sample_weight=None):
    weight = row_weights(model, y, X.shape[0], sample_weight)
    for pair, rows, target, a, bias in functions_of(model, y, X.shape[0]):
        certificate = model.certificate_.pairs.get(pair, model.certificate_)
        (used,) = a.nonzero()
        K = kernel_columns(model, X, X, used, sample_weight)
        target, own = target[rows], weight[rows]
        f, half_norm = K[rows] @ a[used] + bias, a[used] @ K[used] @ a[used] / 2
        primal = primal_objective(model, target, own, half_norm, f, 1.0)
        Phi = np.linalg.solve(np.linalg.cholesky(K[used]), K[rows].T).T
        least = least_objective(dual_problem(model, target, own), Phi)
        assert certificate.dual <= least + 1e-6 * abs(least)
        if certificate.converged:
            assert certificate.primal == pytest.approx(primal, rel=1e-4)
            assert primal - least <= 1.1 * model.tol * abs(primal)


@every_model
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_restricted_optimum_is_reached(model, kernel, form):
    X, y = data_of(model, n=700, d=40 if kernel == "linear" else 4)
    X = form((X + 1) * (abs(X) > 0.5))
    model = clone(model).set_params(kernel=kernel, coef0=1, tol=1e-5).fit(X, y)
    assert model.certificate_.converged
    assert model.certificate_.restricted
    assert "restricted" in str(model.certificate_)
    assert len(model.support_) <= 30
    assert_restricted_certificate_true(model, X, y)
    again = certify(model, X, y)
    assert again.converged
    assert again.restricted
    assert again.dual == pytest.approx(model.certificate_.dual, rel=1e-8)


def fitted(model, *data):
    """None if the rows are refused as too badly scaled."""
    try:
        return model.fit(*data)
    except ValueError as error:
        if "cannot tell these rows apart" not in str(error):
            raise
    return None


def drawn(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n, d, kind = pick(200, 900, 3000), pick(2, 6, 20, 120), pick(SVC, SVC, SVR, OneClassSVM)
    X, y = trend(seed, n, d) if kind is SVR else blobs(seed, n, d, pick(0.5, 3), pick(2, 2, 4))
    X, weight = X + pick(0, 0, 5), pick(None, rng.integers(3, size=n), 10 ** rng.uniform(-2, 1, n))
    flaw = pick("", "quantised", "repeated", "timestamp", "sentinel", "outlier", "sorted")
    if flaw == "quantised":
        X = X.round()
    elif flaw == "repeated":
        X = X[rng.integers(n // 4, size=n)]
    elif flaw == "timestamp":
        X[:, -1] = 1.7e9 + 1e6 * X[:, -1]
    elif flaw == "sentinel":
        X[::9, -1] = -9999
    elif flaw == "outlier" and kind is SVR:
        y[0] = 1e9
    elif flaw == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    model = kind(kernel=pick("rbf", "rbf", "poly", "linear"), coef0=1, tol=pick(1e-3, 1e-3, 1e-5))
    model.set_params(max_vectors=pick(4, 25, 80), gamma=pick(0.01, 1, 1, 5) / d / X.var())
    cost = {"nu": pick(0.05, 0.5, 1.0)} if kind is OneClassSVM else {"C": pick(0.01, 1, 1, 300)}
    return model.set_params(**cost), X, y, weight


@quietly
@pytest.mark.parametrize("seed", range(int(os.environ.get("KARUSH_STRESS", "25"))))
def test_no_restricted_certificate_is_false(seed):
    model, X, y, weight = drawn(seed)
    if fitted(model, X, y, weight) is None:
        assert model.kernel != "rbf"
        return
    assert len(model.support_) <= model.max_vectors
    assert certify(model, X, y, weight).converged == model.certificate_.converged
    if model.certificate_.restricted and model.certificate_.converged:
        assert_restricted_certificate_true(model, X, y, weight)


@quietly
def test_nearly_all_awkward_problems_converge():
    models = [fitted(*drawn(seed)) for seed in range(100, 130)]
    assert sum(model is not None and model.certificate_.converged for model in models) >= 26


@every_model
@pytest.mark.parametrize("d", [5, 100])
def test_many_rows_take_stages_and_give_the_same_on_any_threads(model, d):
    X, y = data_of(model, n=9000, d=d)
    one, two = (clone(model).set_params(n_jobs=count).fit(X, y) for count in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert one.certificate_.converged
    again = certify(one, X, y)  # from every row's float64 value, which the fit did without
    assert again.converged
    assert_allclose([again.primal, again.dual], [one.certificate_.primal, one.certificate_.dual])
    if d == 5:
        assert_restricted_certificate_true(one, X, y)


@pytest.mark.parametrize("n", [300, 20_000])
def test_an_exact_solution_that_is_small_enough_is_returned(n):
    X, y = blobs(0, n=n, gap=7)
    exact = SVC(probability=True, random_state=0).fit(X, y)
    model = clone(exact).set_params(max_vectors=len(exact.support_)).fit(X, y)
    assert not model.certificate_.restricted
    assert_array_equal(model.predict_proba(X), exact.predict_proba(X))


@every_model
def test_certify_can_bound_the_distance_to_the_exact_optimum(model):
    X, y = data_of(model, n=250, d=3)
    model = clone(model).fit(X, y)
    bound, least = certify(model, X, y, unrestricted=True), optimum(model, X, y)
    assert not bound.restricted
    assert bound.dual <= least <= bound.primal
    assert bound.primal == pytest.approx(model.certificate_.primal)
    assert bound.dual < model.certificate_.dual


@every_model
@pytest.mark.parametrize("attribute", ["intercept_", "dual_coef_"])
def test_certify_notices_an_altered_model(model, attribute):
    X, y = data_of(model)
    model = clone(model).fit(X, y)
    value = getattr(model, attribute)
    setattr(model, attribute, 1.3 * value + 0.3 * (attribute == "intercept_"))
    assert not certify(model, X, y).converged


def test_an_outlying_target_or_a_flat_kernel_hides_no_gap():
    X, y = trend(0, n=2500, d=4)
    far = SVR(max_vectors=40).fit(X, np.r_[1e12, y[1:]])
    assert far.score(X[1:], y[1:]) > SVR(max_vectors=40).fit(X, y).score(X[1:], y[1:]) - 0.01
    flat, curved = (OneClassSVM(nu=0.1, gamma=g, max_vectors=40).fit(X) for g in (1e-5, 1e-3))
    assert (flat.predict(X) == curved.predict(X)).mean() > 0.98


def test_landmarks_follow_the_seed_and_not_the_order_of_the_rows():
    X, y = blobs(0, n=4000, d=4, gap=1.0, classes=3)
    order, model = y.argsort(kind="stable"), SVC(max_vectors=30, random_state=1)
    given, by_class = clone(model).fit(X, y), clone(model).fit(X[order], y[order])
    assert set(given.support_) == set(order[by_class.support_])
    assert set(given.support_) != set(model.set_params(random_state=2).fit(X, y).support_)


@pytest.mark.parametrize("seed", [0, 4, 5])
def test_a_rare_class_gets_landmarks(seed):
    X, y = blobs(0, n=20_000, d=3, gap=0.5)
    X[:6], y[:6] = X[:6] / 4 + 5, 2
    model = SVC(max_vectors=20, class_weight="balanced", random_state=seed).fit(X, y)
    assert model.n_iter_.max() < 200  # though its rows weigh a thousand times the others
    assert model.n_support_.min() >= 1
    assert_array_equal(model.predict(X[:6]), 2)


def test_probabilities_are_calibrated_and_change_no_label():
    (X, y), (Z, z) = blobs(0, n=6000, gap=1.5), blobs(1, n=6000, gap=1.5)
    model = SVC(max_vectors=40, probability=True).fit(X, y)
    assert_array_equal(model.dual_coef_, SVC(max_vectors=40).fit(X, y).dual_coef_)
    exact = SVC(probability=True, random_state=0).fit(X, y)
    assert log_loss(z, model.predict_proba(Z)) < log_loss(z, exact.predict_proba(Z)) + 0.005
    noise = SVC(C=100, gamma=1, max_vectors=150, probability=True, random_state=0)
    noise.fit(*blobs(0, n=400, d=4, gap=0))
    assert abs(noise.predict_proba(blobs(1, n=400, d=4, gap=0)[0]) - 0.5).mean() < 0.1


@every_model
def test_it_saves_exports_and_explains_like_any_other(model, tmp_path):
    X, y = data_of(model)
    model = clone(model).fit(X, y)
    karush.save(model, tmp_path / "model.karush")
    for copy in (karush.load(tmp_path / "model.karush"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(values(copy, X), values(model, X))
        assert copy.certificate_ == model.certificate_
        assert certify(copy, X, y).converged
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = karush.to_onnx(model, dtype="float64").SerializeToString()
    session = onnxruntime.InferenceSession(graph)
    predicted = session.run(None, {session.get_inputs()[0].name: X})[0].ravel()
    assert_allclose(predicted, model.predict(X), atol=1e-8)
    report = explain(model, X, y)
    assert_allclose(report.rows["decision"], values(model, X), atol=1e-9)
    slackness = report.rows["alpha_residual"].sum() + report.rows["lambda_residual"].sum()
    gap = slackness + report.conditions["stationarity in w"] ** 2 / 2
    assert gap == pytest.approx(report.certificate.primal - report.certificate.dual)


@every_model
def test_a_stopped_fit_says_so_and_can_be_resumed(model):
    X, y = data_of(model)
    model = clone(model).set_params(max_iter=1, tol=1e-6, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, y)
    assert not certify(model, X, y).converged
    assert model.set_params(max_iter=-1).fit(X, y).certificate_.converged
    exact = model.set_params(max_vectors=None).fit(X, y)
    assert exact.smoothing_ is None
    assert certify(exact, X, y).converged


def test_an_exact_fit_that_runs_out_of_time_names_max_vectors():
    with pytest.warns(ConvergenceWarning, match="max_vectors"):
        SVC(max_time=1e-9).fit(*blobs(0, n=3000, gap=0.5))


@pytest.mark.parametrize(("search", "plain"), [(SVCCV, SVC), (SVRCV, SVR)])
def test_a_search_scores_restricted_models(search, plain):
    X, y = data_of(plain(), n=600)
    ours = search(Cs=[0.1, 10], gammas=[0.05, 1], cv=3, max_vectors=10).fit(X, y)
    grid = {"C": [0.1, 10], "gamma": [0.05, 1]}
    theirs = GridSearchCV(plain(max_vectors=10), grid, cv=3).fit(X, y)
    scores = (each.cv_results_["mean_test_score"] for each in (ours, theirs))
    assert_allclose(*scores, atol=0.01)
    assert len(ours.support_) <= 10


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"kernel": "sigmoid"}, "positive semi-definite"),
        ({"kernel": "precomputed"}, "built-in kernel"),
        ({"C": np.inf}, "finite C"),
        ({"max_vectors": 2}, "too few for 3 classes"),
        ({"max_vectors": 0}, "max_vectors"),
    ],
)
def test_what_cannot_be_restricted_is_named(parameters, cause):
    X, y = blobs(0, n=30, d=30, classes=3)
    with pytest.raises(ValueError, match=cause):
        SVC(max_vectors=10).set_params(**parameters).fit(X, y)


def test_memory_does_not_grow_with_rows_times_vectors():
    X, y = blobs(0, n=100_000, d=8, gap=1.0)
    SVC(max_vectors=20).fit(X[:3000], y[:3000])
    tracemalloc.start()
    try:
        model = SVC(max_vectors=400).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(model.support_) > 350
    assert peak < 100_000 * 400 * 2  # half of such a matrix in float32


def test_a_one_class_model_with_w_zero_says_so():
    with pytest.warns(ConvergenceWarning, match="w = 0"):
        OneClassSVM(kernel="linear", max_vectors=5).fit(blobs(0, n=900)[0])


@pytest.mark.parametrize("seed", [121, 148])
def test_separable_classes_with_huge_kernel_values_converge(seed):
    model, *data = drawn(seed)
    assert model.fit(*data).certificate_.converged


@pytest.mark.parametrize("offset", [1e3, 3e4, 1e6, 1.7e9])
def test_a_large_column_loses_nothing_or_is_refused(offset):
    X, y = blobs(0, n=2000, d=6)
    X[:, -1] += offset
    model = fitted(SVC(kernel="linear", max_vectors=40), X, y)
    assert (model is None) == (offset > 1e5)
    assert model is None or model.score(X, y) > SVC(kernel="linear").fit(X, y).score(X, y) - 0.01


def test_copies_of_a_row_take_one_place():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(10_000, 5))
    parity = X.sum(axis=1) % 2
    model = SVC(gamma=1, max_vectors=32).fit(X, parity ^ (rng.random(10_000) < 0.1))
    assert_array_equal(model.predict(X), parity)


def test_rows_of_zeros_give_a_constant():
    with pytest.warns(karush.DegenerateWarning):
        SVC(kernel="linear", max_vectors=10).fit(np.zeros((900, 3)), np.arange(900) % 3 == 0)


@pytest.mark.parametrize("settings", [{"tol": 1e-8}, {"C": 1e4}], ids=str)
def test_thousands_of_copies_do_not_crowd_out_the_other_rows(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 5))
    y = X[:, 0] * X[:, 1] + X[:, 2] + 0.5 * rng.normal(size=10_000) > 0
    X[np.arange(10_000) % 5 > 0] = 0.0
    model = SVC(max_vectors=20, random_state=0, **settings).fit(X, y)
    assert certify(model, X, y).converged


def test_max_iter_does_not_cut_short_an_exact_fit_that_is_small_enough():
    assert SVC(max_vectors=40, max_iter=20).fit(*blobs(0, 150, gap=6)).certificate_.converged


@pytest.mark.parametrize("classes", [2, 3])
def test_pursuit_finds_better_landmarks_than_chance(classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 4))
    y = np.digitize(np.sin(7 * X[:, 0]) * np.sin(7 * X[:, 1]), [0, 0.4][: classes - 1])
    model = SVC(C=30, gamma=8, max_vectors=80)
    pursued = clone(model).fit(X, y)
    monkeypatch.setattr(restricted, "PURSUED_SHORTFALL", np.inf)
    ours, by_chance = (
        sum(c.primal for c in each.certificate_.pairs.values() or [each.certificate_])
        for each in (pursued, model.fit(X, y))
    )
    assert len(pursued.support_) == 80
    assert ours < 0.9 * by_chance


@every_model
def test_many_shards_give_a_true_certificate_on_any_threads(model, monkeypatch):
    X, y = data_of(model, n=9000)
    monkeypatch.setattr(shards, "LOCAL_SHARD_ROWS", 2000)
    one, two = (clone(model).set_params(n_jobs=count).fit(X, y) for count in (1, 2))
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert one.certificate_.converged
    monkeypatch.undo()
    again = certify(one, X, y)  # in one shard
    assert_allclose([again.primal, again.dual], [one.certificate_.primal, one.certificate_.dual])


def test_a_sample_calibrates_as_all_the_rows_do(monkeypatch):
    X, y = blobs(0, n=12_000, gap=1.5)
    X, y = (array[(y == 1) | (np.arange(len(y)) < 3000)] for array in (X, y))
    model = SVC(max_vectors=20, probability=True, random_state=0)
    whole = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(restricted, "CALIBRATED_ROWS", 2000)
    assert 0 < abs(model.fit(X, y).predict_proba(X) - whole).max() < 0.07  # 3 standard errors


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_memory_is_under_a_hundred_bytes_a_row(kind, monkeypatch):
    monkeypatch.setattr(shards, "LOCAL_SHARD_ROWS", 2**14)
    model, peaks = kind(max_vectors=8, cache_size=1, tol=0.02, n_jobs=1), []
    for n in 30_000, 100_000, 300_000:  # the first compiles
        X, y = data_of(model, n=n)
        tracemalloc.start()
        try:
            model.fit(X, y)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 101 * 200_000


def test_calibration_does_not_cost_a_small_exact_model_its_time(monkeypatch):
    X, y = blobs(0, n=1000, gap=4)
    train, spent = importlib.import_module("karush.training.train"), []
    fit_kernel = train._train_kernel

    def fit_and_use_up_the_time(*arguments):
        model = fit_kernel(*arguments)
        spent.append(1000)
        return model

    monkeypatch.setattr(train, "_train_kernel", fit_and_use_up_the_time)
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=lambda: sum(spent)))
    for more in {"probability": True}, {"verbose": True}:
        model = SVC(max_vectors=500, max_time=500, **more).fit(X, y)
        assert model.certificate_.status == "optimal"
        assert not model.certificate_.restricted


@pytest.mark.parametrize("max_vectors", [None, 2])
def test_a_one_class_model_with_no_margin_is_degenerate(max_vectors):
    X = np.random.default_rng(0).normal(size=(1000, 3))
    with pytest.warns(ConvergenceWarning):
        model = OneClassSVM(kernel="linear", max_vectors=max_vectors).fit(X)
    assert (model.certificate_.status, model.certificate_.degenerate) == ("zero_margin", True)
