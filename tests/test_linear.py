"""The linear estimators reach the optimum of scikit-learn's problems, and say so truly."""

import pickle
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from linear_reference import KINDS, Problem, assert_certificate_true, assert_optimal, build
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, counts, data_for, sparse_data_for, trend
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from karush import SVC, SVR, LinearSVC, LinearSVR, Status, l1_min_c
from karush.training import linear_kernel

every_kind = pytest.mark.parametrize("kind", KINDS)
INTERCEPTS = [{"fit_intercept": False}, {"intercept_scaling": 7.0}, {"penalize_intercept": False}]


def data(kind, seed=0, n=150, d=5, classes=3):
    return data_for(KINDS[kind][0], seed, n, d, classes)


def text(kind, n=400, d=3000, classes=3):
    X, y = sparse_data_for(LinearSVR, n, d, per_row=20)
    return X, y if KINDS[kind][0] is LinearSVR else y.argsort().argsort() * classes // n


@every_kind
@pytest.mark.parametrize("params", INTERCEPTS, ids=lambda params: next(iter(params)))
@pytest.mark.parametrize("classes", [2, 4])
def test_optimum_with_weights(kind, params, classes):
    (X, y), weight = data(kind, classes=classes), counts(150)
    model = build(kind, C=3.0, **params)
    if isinstance(model, LinearSVC):
        model.set_params(class_weight={0: 0.3, 1: 2.0})
    assert_optimal(model.fit(X, y, weight), X, y, weight)


@every_kind
@pytest.mark.parametrize("params", [{}, {"penalize_intercept": False}, {"C": 1e3, "tol": 1e-8}])
def test_wide_sparse_data(kind, params):
    X, y = text(kind, n=200)
    model = build(kind, **params).fit(X, y)
    assert_certificate_true(model, X, y)
    assert model.certificate_.converged
    assert (model.support_vectors_ != X[model.support_]).nnz == 0


@pytest.mark.parametrize("source", [data, text])
def test_more_classes_than_lanes(source):
    X, y = source("hinge", n=380, classes=19)
    model = LinearSVC().fit(X, y)
    assert_certificate_true(model, X, y)
    assert list(model.certificate_.pairs) == [(label, "rest") for label in range(19)]


def test_columns_that_are_nearly_all_empty():
    X, y = data("hinge")
    wide = sp.hstack([sp.csr_array((150, 200_000)), sp.csr_array(X)], format="csr")
    model = LinearSVC(tol=1e-10, warm_start=True).fit(wide, y)
    assert not model.coef_[:, :-5].any()
    assert_allclose(model.coef_[:, -5:], LinearSVC(tol=1e-10).fit(X, y).coef_, atol=1e-4)
    assert model.fit(wide, y).n_iter_ <= 1


@every_kind
@pytest.mark.parametrize("classes", [2, 3])
def test_same_model_as_scikit_learn(kind, classes):
    (X, y), weight = data(kind, n=90, classes=classes), 1 + counts(90)
    ours = build(kind, C=0.1, tol=1e-10, intercept_scaling=2.0)
    if isinstance(ours, LinearSVC):
        ours.set_params(class_weight="balanced" if classes == 2 else {0: 3.0})
    theirs = getattr(svm, type(ours).__name__)()
    shared = {name: getattr(ours, name) for name in theirs.get_params()}
    theirs.set_params(**{**shared, "tol": 1e-8, "max_iter": 10**5, "random_state": 0})
    ours.fit(X, y, weight), theirs.fit(X, y, weight)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4, strict=True)


@every_kind
@pytest.mark.parametrize("seed", range(12))
def test_awkward_scales_copies_and_weights(kind, seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([12, 60, 300]), rng.choice([2, 8, 25])
    X, y = data(kind, seed, n, d, classes=2 + seed % 2)
    X = X * 10 ** rng.uniform(-6, 6, size=d if seed % 3 else None)
    X[rng.integers(n, size=n // 4)] = X[rng.integers(n, size=n // 4)]
    weight = 10 ** rng.uniform(-6, 2, size=n) if seed % 4 == 1 else None
    model = build(kind, **INTERCEPTS[seed // 4]).fit(X, y, weight)
    assert_certificate_true(model, X, y, weight, accuracy=1e-6)
    assert model.certificate_.converged


@pytest.mark.parametrize(
    ("case", "units", "params", "objective"),
    [
        (dict(seed=42), [1, 30, 1e3], {"loss": "hinge"}, 32.01215343),
        (dict(seed=43, gap=3), [1, 1e2, 1e6], {}, 6.613581068),
    ],
)
def test_mixed_units(case, units, params, objective):
    X, y = blobs(n=60, d=3, **case)
    assert LinearSVC(**params).fit(X * units, y).certificate_.primal == pytest.approx(objective)


def test_intercept_far_from_zero():
    X, y = blobs(41, n=60, d=1, gap=6, classes=3)
    X[y == 2] -= 12
    X, y = X + 200, y % 2
    assert LinearSVC().fit(X, y).certificate_.primal == pytest.approx(52.48124284)
    assert LinearSVC(penalize_intercept=False).fit(X, y).score(X, y) == 1


def test_enormous_values_are_refused():
    X, y = blobs(45, n=20)
    with pytest.raises(ValueError, match="Scale the features"):
        LinearSVC().fit(X * 1e90, y)


def test_huge_c_gives_the_hard_margin():
    X, y = blobs(10, gap=8)
    model = LinearSVC(loss="hinge", C=1e15, penalize_intercept=False).fit(X, y)
    assert model.certificate_.primal == pytest.approx(0.06180358125, rel=1e-4)


def test_objective_of_zero():
    X, y = trend(29)
    model = LinearSVR(epsilon=0.1, penalize_intercept=False).fit(X, 3 + 0.01 * y)
    assert model.certificate_.primal == 0
    assert len(model.support_) == 0


def test_class_without_weight_is_never_predicted():
    X, y = blobs(19, n=45, gap=6, classes=3)
    model = LinearSVC(penalize_intercept=False).fit(X, y, 1.0 * (y != 0))
    assert 0 not in model.predict(X)


@every_kind
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 1}, Status.MAX_ITER), ({"max_time": 1e-9}, Status.MAX_TIME)]
)
def test_stopping_short_is_reported_truly_and_can_be_resumed(kind, limit, status):
    X, y = data(kind)
    model = build(kind, warm_start=True, **limit)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model.fit(X + 100, y)
    assert model.certificate_.status is status
    assert model.n_iter_ <= 1
    assert_certificate_true(model, X + 100, y)
    assert_optimal(model.set_params(max_iter=1000, max_time=None).fit(X + 100, y), X + 100, y)


@every_kind
@pytest.mark.parametrize("source", [data, text])
def test_warm_start_from_the_optimum_takes_no_step(kind, source):
    X, y = source(kind)
    model = build(kind, warm_start=True).fit(X, y)
    assert model.n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 0
    assert_certificate_true(model, X, y)


@every_kind
def test_warm_start_is_right_whatever_changed(kind):
    model = build(kind, warm_start=True).fit(*data(kind))
    for C, change in enumerate([{}, {"seed": 1}, {"n": 110}, {"classes": 2}, {"d": 3}], start=2):
        X, y = data(kind, **change)
        weight = counts(len(y), C)
        assert_optimal(model.set_params(C=C).fit(X, y[::-1], weight), X, y[::-1], weight)


@pytest.mark.parametrize(
    ("kind", "source", "size"),
    [
        ("hinge", data, dict(n=20_000, d=30, classes=2)),
        ("squared", data, dict(n=40_000, d=30)),
        ("squared-hinge", text, dict(n=4000, classes=20)),
    ],
)
def test_threads_change_nothing(kind, source, size):
    X, y = source(kind, **size)
    one, three = (build(kind, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
    assert one.certificate_ == three.certificate_


def test_interrupt_leaves_no_model():
    X, y = text("hinge", n=30_000, d=10_000, classes=40)
    model = LinearSVC(loss="hinge", C=1e4, tol=1e-12, max_iter=10**6, max_time=60)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert not hasattr(model, "coef_")


def test_l1_weights_leave_zero_at_l1_min_c():
    X, y = data("l1")
    C = l1_min_c(X, y)
    assert C == pytest.approx(svm.l1_min_c(X, y))
    assert not LinearSVC("l1", C=C).fit(X, y).coef_.any()
    assert np.count_nonzero(LinearSVC("l1", C=1.005 * C).fit(X, y).coef_) == 1


def test_prediction_checks_its_input_and_survives_pickling():
    X, y = text("hinge")
    model = pickle.loads(pickle.dumps(LinearSVC().fit(X, y)))
    assert_allclose(model.decision_function(X), X.toarray() @ model.coef_.T + model.intercept_)
    X.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X)
    X.indices[0] = 10**6
    with pytest.raises(ValueError, match="indices"):
        model.predict(X)


@pytest.mark.parametrize("estimator", [SVC, SVR])
@pytest.mark.parametrize("wide", [False, True])
def test_linear_kernel_gives_the_same_model_by_either_solver(estimator, wide, monkeypatch):
    X, y = sparse_data_for(estimator, 1000, 5000, 20) if wide else data_for(estimator, n=2500)
    model, weight = estimator(kernel="linear", C=0.5, tol=1e-5), 1 + counts(len(y))
    routed = clone(model).fit(X, y, weight)
    monkeypatch.setattr(linear_kernel, "_pays", lambda *_: False)
    model.fit(X, y, weight)
    assert routed.n_iter_ < model.n_iter_ / 5
    assert routed.certificate_.kkt_violation <= 1e-5
    assert routed.certificate_.primal == pytest.approx(model.certificate_.primal, rel=1e-5)
    assert_allclose(routed.intercept_, model.intercept_, atol=1e-3)


def test_free_intercept_is_the_problem_that_svc_solves():
    X, y = data("hinge", classes=2)
    model = LinearSVC(loss="hinge", penalize_intercept=False).fit(X, y)
    other = SVC(kernel="linear", tol=1e-6).fit(X, y)
    assert Problem(model, X, y).primal(other) == pytest.approx(model.certificate_.primal, rel=1e-4)


@parametrize_with_checks([LinearSVC(), LinearSVR()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
