"""The linear estimators reach the optimum of scikit-learn's problems, and say so truly."""

import pickle
import signal
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from linear_reference import KINDS, Problem, assert_certificate_true, assert_optimal, build
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, counts, data_for, sparse_data_for, trend, values
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import karush
from karush import (
    SVC,
    SVR,
    LinearSVC,
    LinearSVR,
    Status,
    certify,
    explain,
    l1_min_c,
    load,
    plot,
    save,
)
from karush.data.rows import Layout
from karush.inspection.explanation import ROLES
from karush.linear import fit as linear
from karush.linear.design import Design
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
@pytest.mark.filterwarnings("ignore:Liblinear failed to converge")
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
        ({"seed": 42}, [1, 30, 1e3], {"loss": "hinge"}, 32.01215343),
        ({"seed": 43, "gap": 3}, [1, 1e2, 1e6], {}, 6.613581068),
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


def test_gap_that_rounding_could_overturn_is_not_called_optimal():
    X, y = trend(0, n=10, d=30)
    with pytest.warns(ConvergenceWarning, match="precision of float64"):
        model = LinearSVR(epsilon=0.1, C=1e3).fit(1e6 * X, y)
    assert model.certificate_.status is Status.PRECISION_LIMIT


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


@pytest.mark.parametrize("kind", ["squared-hinge", "absolute"])
def test_max_iter_warns_in_scikit_learns_words(kind):
    with pytest.warns(ConvergenceWarning, match="Liblinear failed to converge, increase the"):
        model = build(kind, max_iter=2).fit(*data(kind))
    assert type(model.n_iter_) is int
    assert model.n_iter_ == 2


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
        ("hinge", data, {"n": 20_000, "d": 30, "classes": 2}),
        ("squared", data, {"n": 40_000, "d": 30}),
        ("squared-hinge", text, {"n": 4000, "classes": 20}),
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
    assert pytest.approx(svm.l1_min_c(X, y)) == C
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
    with pytest.raises(ValueError, match=r"indices|index"):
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


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_linear_kernel_warm_start_reaches_the_linear_solver(estimator):
    X, y = data_for(estimator, n=2500)
    model = estimator(kernel="linear", warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold / 2
    assert certify(model.set_params(C=4.0).fit(X, y), X, y).converged


def test_free_intercept_is_the_problem_that_svc_solves():
    X, y = data("hinge", classes=2)
    model = LinearSVC(loss="hinge", penalize_intercept=False).fit(X, y)
    other = SVC(kernel="linear", tol=1e-6).fit(X, y)
    assert Problem(model, X, y).primal(other) == pytest.approx(model.certificate_.primal, rel=1e-4)


@parametrize_with_checks([LinearSVC(), LinearSVR()])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@every_kind
@pytest.mark.parametrize("params", [{}, {"penalize_intercept": False}])
@pytest.mark.parametrize("classes", [2, 3])
def test_certify_and_explain_agree_with_the_fit(kind, params, classes):
    (X, y), weight = data(kind, classes=classes), counts(150)
    model = build(kind, tol=1e-9, **params).fit(X, y, weight)
    found = certify(model, X, y, weight)
    assert found.converged
    assert found.pairs.keys() == model.certificate_.pairs.keys()
    report = explain(model, X, y, weight)
    assert "optimal" in repr(report)
    parts = list(report.values()) if found.pairs else [report]
    assert_allclose(
        [part.certificate.primal for part in parts], Problem(model, X, y, weight).primal()
    )
    for part in parts:
        assert max(part.conditions.values()) < 1e-3
        assert sum(part.counts.values()) == np.count_nonzero(weight)
        assert "stationarity in w" in part._repr_html_()
    assert_array_equal(np.ravel([part.w for part in parts]), model.coef_.ravel())
    if kind != "crammer-singer" or classes == 2:
        f = values(model, X).reshape(150, -1)[:, 0]
        assert_allclose(parts[0].rows["decision"], f[weight > 0], atol=1e-12)
        terms = parts[0].contributions(X[0], top=None)["contribution"]
        assert terms.sum() + parts[0].bias == pytest.approx(f[0])


@every_kind
def test_certify_catches_an_altered_model(kind):
    X, y = data(kind)
    model = build(kind).fit(X, y)
    with pytest.raises(ValueError, match="not trained on these data"):
        certify(model, X + 1, y)
    model.coef_ = 1.2 * model.coef_
    found = certify(model, X, y)
    assert found.status is Status.SUBOPTIMAL
    assert found.primal in [pytest.approx(primal) for primal in Problem(model, X, y).primal()]
    model.dual_coef_ = -3 * model.dual_coef_
    assert not certify(model, X, y).converged
    assert kind == "squared" or certify(model, X, y).status is Status.INFEASIBLE


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X[::-1],
        lambda X: X[:, ::-1],
        lambda X: -X,
        lambda X: X * np.where(np.arange(150) == 77, 1.001, 1)[:, None],
    ],
    ids=["rows reordered", "columns reordered", "signs", "one row"],
)
def test_certify_knows_the_training_rows_without_a_copy(change):
    X, y = data("hinge", classes=2)
    model = LinearSVC().fit(X, y)
    assert not any(row.tobytes() in pickle.dumps(model) for row in X)
    assert certify(model, sp.csr_array(X), y).converged
    with pytest.raises(ValueError, match="not trained on these data"):
        certify(model, change(X), y)


def test_warm_start_resumes_from_a_file(tmp_path):
    X, y = data("hinge")
    save(LinearSVC(warm_start=True).fit(X, y), tmp_path / "model")
    assert load(tmp_path / "model").fit(X, y).n_iter_ == 0


@pytest.mark.parametrize(("penalty", "C"), [("l1", 0.3), ("l2", 100)])
@pytest.mark.parametrize("sparse", [False, True])
def test_many_small_problems_step_together_to_the_optimum(penalty, C, sparse, monkeypatch):
    X, y = data("l1", n=220, d=4, classes=11)
    X = sp.csr_array(X * (np.arange(220)[:, None] % 4 == np.arange(4))) if sparse else X
    monkeypatch.setattr(
        linear, "solve_alone", lambda *_: pytest.fail("a class was left unfinished")
    )
    assert_optimal(LinearSVC(penalty, C=C).fit(X, y), X, y)


@pytest.mark.parametrize("d", [1, 15, 16, 37])
@pytest.mark.parametrize("count", [1, 3, 19])
@pytest.mark.parametrize("sparse", [False, True])
def test_products_with_the_design(d, count, sparse):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(150, d)) * (rng.random((150, d)) < 0.7)
    design, A = Design(Layout(sparse, d).rows(X), d, 3.0), np.c_[X, np.full(150, 3.0)]
    weights, factors = design.zeros(count), rng.normal(size=(150, count))
    weights[:, :count], odd = rng.normal(size=(d + 1, count)), np.arange(1, 150, 2)
    assert_allclose(design.times(weights, count), A @ weights[:, :count])
    assert_allclose(design.transposed_times(factors)[:, :count], A.T @ factors)
    normal = design.normal(factors[odd, 0], odd)
    assert_allclose(np.triu(normal), np.triu(A[odd].T * factors[odd, 0] @ A[odd]), atol=1e-12)


def test_explanation_of_a_free_hinge_is_that_of_svc():
    X, y = blobs(3)
    ours = LinearSVC(loss="hinge", penalize_intercept=False).fit(X, y)
    ours, theirs = (explain(model, X, y) for model in (ours, SVC(kernel="linear").fit(X, y)))
    assert ours.counts == theirs.counts
    assert_allclose(ours.rows["alpha"], theirs.rows["alpha"], atol=1e-6)
    assert_allclose(ours.bias_interval, theirs.bias_interval, atol=1e-6)


@pytest.mark.parametrize("picture", [plot.boundary, plot.slackness])
@pytest.mark.parametrize("kind", ["squared-hinge", "absolute"])
def test_plots_show_every_row(picture, kind):
    X, y = data(kind, n=40, d=2, classes=2)
    ax = picture(build(kind).fit(X, y), X, y, ax=Figure().subplots())
    roles = ROLES["classification"] + ROLES["regression"]
    assert sum(len(c.get_offsets()) for c in ax.collections if c.get_gid() in roles) == 40


def test_sparsified_weights_load_in_the_form_they_had(tmp_path):
    model = LinearSVC().fit(*blobs(0)).sparsify()
    karush.save(model, tmp_path / "model.karush")
    loaded = karush.load(tmp_path / "model.karush")
    assert type(loaded.coef_) is type(model.coef_)
    assert (loaded.coef_ != model.coef_).nnz == 0
