"""`certify` and `explain`, against the naive reference and small exact cases."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, counts, data_for, sparse_data_for, trend, values
from reference import audit, kernel_matrix
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import karush
from karush import (
    SVC,
    SVR,
    DegenerateWarning,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    certify,
    explain,
)


def assert_agrees(certificate, truths):
    for pair, truth in truths.items():
        claim = certificate.pairs[pair] if len(truths) > 1 else certificate
        assert [claim.primal, claim.dual] == pytest.approx([truth.primal, truth.dual], rel=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", "callable", "sparse"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_certify_agrees_with_the_reference(estimator, kernel):
    (X, y), weight = data_for(estimator, n=300, classes=4), counts(300)
    X = {"precomputed": kernel_matrix(X, X), "sparse": sp.csr_array(X)}.get(kernel, X)
    kernel = {"callable": kernel_matrix, "sparse": "rbf"}.get(kernel, kernel)
    model = estimator(kernel=kernel).fit(X, y, sample_weight=weight)
    truths = audit(model, X, y, weight)
    del model.certificate_, model._model
    certificate = certify(model, X, y, weight)
    assert certificate.status == "optimal"
    assert_agrees(certificate, truths)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_certify_scikit_learn(estimator):
    X, y = data_for(estimator, n=150, classes=3)
    peer = getattr(svm, estimator.__name__)
    rough = peer(tol=0.1).fit(X, y)
    assert_agrees(certify(rough, X, y), audit(rough, X, y))
    assert certify(rough, X, y, tol=1e-4).status == "suboptimal"
    model = peer(tol=1e-7)
    if estimator in (SVC, NuSVC):
        model.set_params(class_weight="balanced")
    weight = counts(140)
    model.fit(X[10:], np.minimum(y[10:], 1), sample_weight=weight)
    assert certify(model, X[10:], np.minimum(y[10:], 1), weight, tol=1e-4).status == "optimal"


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_spoiled_models_are_caught(estimator):
    X, y = data_for(estimator)
    model = estimator().fit(X, y)
    model.intercept_ += 0.2
    assert certify(model, X, y).status == "suboptimal"
    model.intercept_ -= 0.2
    assert certify(model, X, y).converged
    model.dual_coef_[0, 0] *= -1
    assert certify(model, X, y).status == "infeasible"
    model.support_[0] = 10**6
    with pytest.raises(ValueError, match="support_"):
        certify(model, X, y)


def test_other_data_are_noticed():
    X, y = blobs(0, n=80, gap=3)
    model = SVC(gamma=0.5).fit(X, y)
    for data in [(X[:-1], y[:-1]), (X[::-1], y[::-1]), (X + 1e-6, y), (X, 1 - y), (X, y + 1)]:
        with pytest.raises(ValueError, match="not trained on these data"):
            certify(model, *data)
    assert certify(model, X, y, sample_weight=0.5).status == "infeasible"
    y[np.setdiff1d(np.arange(80), model.support_)[0]] ^= 1
    assert certify(model, X, y).status == "suboptimal"
    with pytest.raises(NotFittedError):
        certify(SVC(), X, y)
    with pytest.raises(TypeError, match="StandardScaler"):
        certify(StandardScaler(), X, y)


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_linear_kernel_with_offsets_and_mixed_units(estimator):
    X, y = data_for(estimator, n=400, d=3)
    X = X * [1, 1e2, 1e4] + 1e6
    model = estimator(kernel="linear").fit(X, y)
    report = explain(model, X, y)
    assert report.certificate.converged
    assert report.certificate.primal == pytest.approx(model.certificate_.primal, rel=1e-8)
    assert_allclose(report.w, model.coef_[0])


def test_very_wide_sparse_rows():
    X, y = sparse_data_for(SVC, 100, 10**6, per_row=5)
    model = SVC(kernel="linear").fit(X, y)
    report = explain(model, X, y)
    assert_allclose(report.w.toarray(), model.coef_.toarray()[0], atol=1e-12)
    assert "optimal" in str(report)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_rows_obey_the_theory(estimator):
    (X, y), weight = data_for(estimator, n=300), counts(300)
    model = estimator(gamma=0.2).fit(X, y, sample_weight=weight)
    report = explain(model, X, y, weight)
    rows, f = report.to_frame(), values(model, X)[weight > 0]
    assert_array_equal(rows.index, np.flatnonzero(weight))
    assert_allclose(rows.decision, f, atol=1e-9)
    assert_allclose(rows.alpha[model.support_], abs(model.dual_coef_[0]))
    if estimator in (SVR, NuSVR):
        loss = abs(rows.target - f) - getattr(model, "epsilon", report.epsilon)
    else:
        loss = -f if estimator is OneClassSVM else 1 - rows.target * f
    assert_allclose(rows.slack, np.maximum(loss, 0), atol=1e-9)
    price = (rows.alpha + rows["lambda"]) / weight[weight > 0]
    assert_allclose(price, price.iloc[0] if estimator is NuSVC else 1.0)
    gap = (report.certificate.primal - report.certificate.dual) * price.iloc[0] ** 2
    assert (rows.alpha_residual + rows.lambda_residual).sum() == pytest.approx(gap, abs=1e-8)
    clear, on, *costly = report.counts
    assert (rows.role[rows.free] == on).all()
    assert (rows.alpha[rows.role == clear] == 0).all()
    assert (rows["lambda"][rows.role.isin(costly)] == 0).all()
    assert sum(report.counts.values()) == len(rows)
    K = kernel_matrix(model.support_vectors_, model.support_vectors_, gamma=0.2)
    assert report.norm**2 == pytest.approx(model.dual_coef_[0] @ K @ model.dual_coef_[0])
    assert report.bias_interval == pytest.approx([report.bias] * 2, abs=2 * report.tolerance)
    assert 0 <= report.bias_spread <= report.tolerance
    terms = report.contributions(X[0], top=None)["contribution"]
    assert terms.sum() + report.bias == pytest.approx(values(model, X[:1])[0])
    assert_allclose(abs(report.contributions(X[0], 3)["contribution"]), np.sort(abs(terms))[:-4:-1])


def test_no_free_vector_is_not_degenerate():
    X, y = [[-1], [1]], [-1, 1]
    report = explain(SVC(kernel="linear", C=0.25).fit(X, y), X, y)
    assert_array_equal(report.rows["alpha"], 0.25)
    assert (report.w, report.margin_width, report.bias_interval) == (0.5, 4, (-0.5, 0.5))
    assert (report.no_free_vector, report.degenerate) == (True, False)


def test_degenerate_with_free_vectors():
    X, y = [[-1], [1], [0]], [1, 1, -1]
    with pytest.warns(DegenerateWarning, match="predicts a constant"):
        report = explain(SVC(kernel="linear").fit(X, y), X, y)
    assert_allclose([*report.w, *report.bias_interval], [0, 1, 1], atol=1e-9)
    assert (report.no_free_vector, report.degenerate) == (False, True)
    assert "Degenerate" in str(report)


def test_a_large_degenerate_fit_warns_and_a_short_w_does_not():
    X, y = blobs(1, n=2000, gap=0)
    with pytest.warns(DegenerateWarning):
        SVC(kernel="linear").fit(X, np.arange(2000) < 200)
    X, y = blobs(1, n=200)
    assert not SVC(kernel="linear", C=1e-8).fit(X, y).certificate_.degenerate


def test_pairs_of_a_pipeline_on_a_frame():
    X, y = blobs(2, n=90, gap=3, classes=3)
    X, y = pd.DataFrame(X, columns=["u", "v"]), np.array(["<i>", "b", "c"])[y]
    model = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")).fit(X, y)
    report = explain(model, X, y)
    assert list(report) == [("<i>", "b"), ("<i>", "c"), ("b", "c")]
    last, f = report["c", "b"], model.decision_function(X)[:, 2]
    assert_allclose(report.to_frame().loc["b", "c"].decision, f[y != "<i>"], atol=1e-9)
    assert last.contributions(X.iloc[0], None)["contribution"].sum() == pytest.approx(
        f[0] - last.bias
    )
    for shown in (report, report["<i>", "b"]):
        assert "<i>" in str(shown)
        assert "<i>" not in shown._repr_html_()


@pytest.mark.parametrize("estimator", [SVC, SVR, NuSVR])
def test_average_loss(estimator):
    (X, y), weight = blobs(3) if estimator is SVC else trend(3), counts(40)
    model = estimator(C=8.0, average_loss=True).fit(X, y, sample_weight=weight)
    plain = estimator(C=8.0 / weight.sum()).fit(X, y, sample_weight=weight)
    assert_array_equal(model.dual_coef_, plain.dual_coef_)
    assert certify(model, X, y, weight).converged
    assert abs(model.fit(X, y).dual_coef_).max() == 8 / 40


@pytest.mark.parametrize("estimator", [*ESTIMATORS, LinearSVC, LinearSVR])
def test_set_params_changes_no_verdict(estimator):
    X, y = data_for(estimator, classes=3)
    before = certify(model := estimator().fit(X, y), X, y)
    changes = {"C": 9.0, "nu": 0.1, "gamma": 2.0, "kernel": "poly", "class_weight": {0: 5.0}}
    changes |= {"tol": 1e-30, "epsilon": 0.7, "fit_intercept": False}
    model.set_params(**{name: changes[name] for name in changes.keys() & model.get_params().keys()})
    assert certify(model, X, y) == before
    assert before.converged


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    "model", [SVC(), SVR(kernel="linear"), OneClassSVM(), LinearSVC()], ids=repr
)
def test_every_route_sees_edited_coefficients(model, form, tmp_path):
    X, y = data_for(type(model))
    model = clone(model).fit(rows := form(X), y)
    expected = values(model, X)
    karush.save(model, tmp_path / "model")
    assert karush.load(tmp_path / "model").certificate_ == model.certificate_
    for edit in "intercept", "w":
        if edit == "intercept":
            model.intercept_ += 0.5
            expected = expected + 0.5
        else:
            coefficients = model.coef_ if isinstance(model, LinearSVC) else model.dual_coef_
            (coefficients.data if sp.issparse(coefficients) else coefficients)[:] *= -2
            expected = model.intercept_ - 2 * (expected - model.intercept_)
        karush.save(model, tmp_path / "model")
        loaded = karush.load(tmp_path / "model")
        assert not hasattr(loaded, "certificate_")
        assert "Certificate: none" in karush.to_onnx(model).doc_string
        for each in model, loaded, model.to_sklearn():
            assert_allclose(values(each, X), expected, atol=1e-9)
        assert not certify(model, rows, y).converged


def test_coefficients_of_another_shape_are_refused():
    X, y = blobs(0)
    model = SVC().fit(X, y)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    with pytest.raises(ValueError, match="wrong shape"):
        model.predict(X)


@pytest.mark.parametrize("inner", [SVC(), LinearSVC()], ids=repr)
def test_one_against_the_rest_inside_a_search_and_a_pipeline(inner):
    X, codes = blobs(0, n=90, classes=3)
    y, Z = np.array(list("abc"))[codes], StandardScaler().fit_transform(X)
    pipeline = make_pipeline(StandardScaler(), OneVsRestClassifier(inner))
    search = GridSearchCV(pipeline, {"onevsrestclassifier__estimator__C": [3.0]}, cv=2).fit(X, y)
    certificate, report = certify(search, X, y), explain(search, X, y)
    assert list(certificate.pairs) == list(report) == [(label, "rest") for label in "abc"]
    for number, label in enumerate("abc"):
        alone = clone(inner).set_params(C=3.0).fit(Z, y == label).certificate_
        assert certificate.pairs[label, "rest"].primal == pytest.approx(alone.primal)
        part, f = report[label, "rest"], search.decision_function(X)[:, number]
        assert part.classes == (label, "rest")
        assert_allclose(part.decision_function(X), f, atol=1e-9)
    assert certificate.converged
    assert "b / rest" in str(report)
    search.best_estimator_[-1].estimators_[1].intercept_ += 0.3
    assert certify(search, X, y).status == "suboptimal"
    with pytest.raises(ValueError, match="not trained on these data"):
        certify(search, X, codes)


def test_one_against_the_rest_with_two_classes_or_many_labels():
    X, y = blobs(0, n=60)
    assert explain(OneVsRestClassifier(SVC()).fit(X, y + 7), X, y + 7).classes == (8, 7)
    Y = np.column_stack([y, np.ones(60, int), X[:, 1] > 0])
    with pytest.warns(UserWarning, match="present in all"):
        model = OneVsRestClassifier(SVC()).fit(X, Y)
    assert list(certify(model, X, Y).pairs) == [(0, "rest"), (2, "rest")]


@pytest.mark.parametrize("inner", [SVC(), LinearSVC(), OneVsRestClassifier(SVC())], ids=repr)
def test_calibrated_folds(inner):
    X, y = blobs(0, n=90, classes=3)
    weight = None if isinstance(inner, OneVsRestClassifier) else counts(90) + 1.0
    model = CalibratedClassifierCV(inner, cv=3).fit(X, y, sample_weight=weight)
    certificate, report = certify(model, X, y, weight), explain(model, X, y, weight)
    assert certificate.converged
    for number, (rows, _) in enumerate(StratifiedKFold(3).split(X, y)):
        own = {} if weight is None else {"sample_weight": weight[rows]}
        alone = certify(clone(inner).fit(X[rows], y[rows], **own), X[rows], y[rows], **own)
        assert certificate.pairs["fold", number] == report["fold", number].certificate == alone
    assert "fold / 2" in str(report)
    assert report.to_frame().index.names[:3] == ["fold", "positive", "negative"]


def test_calibration_of_one_model_or_of_folds_that_are_lost():
    X, y = blobs(0, n=90)
    alone = certify(inner := SVC().fit(X, y), X, y)
    assert certify(CalibratedClassifierCV(SVC(), ensemble=False).fit(X, y), X, y) == alone
    assert certify(CalibratedClassifierCV(FrozenEstimator(inner)).fit(*blobs(1)), X, y) == alone
    folds = StratifiedKFold(3, shuffle=True, random_state=np.random.RandomState(0))
    with pytest.raises(ValueError, match="does not keep its folds"):
        certify(CalibratedClassifierCV(SVC(), cv=folds).fit(X, y), X, y)


@pytest.mark.parametrize("kind", [SVC, karush.LinearSVC])
@pytest.mark.parametrize("rows", ["text", np.float64, np.float32])
def test_a_step_that_rounds_otherwise_once_it_is_fitted(rows, kind):
    X, y = blobs(0, n=90, d=6)
    if rows == "text":
        step, X = TfidfVectorizer(), [" ".join(f"w{abs(4 * x):.0f}" for x in row) for row in X]
    else:
        step, X = PCA(3, svd_solver="full"), X.astype(rows)
    model = make_pipeline(step, kind()).fit(X, y)
    assert abs(step.transform(X) - clone(step).fit_transform(X)).max() > 0
    found = certify(model, X, y)
    assert found.converged
    assert found.primal == pytest.approx(model[-1].certificate_.primal, 1e-5)
    with pytest.raises(ValueError, match="not trained on these data"):
        certify(model, X[::-1], y)


@pytest.mark.parametrize("kind", [SVC, karush.LinearSVC])
def test_a_step_that_gives_other_rows_once_it_is_fitted(kind):
    X, y = blobs(0, n=90)
    model = make_pipeline(TargetEncoder(), kind()).fit(X.round(), y)
    with pytest.raises(ValueError, match="rows of fit_transform"):
        certify(model, X.round(), y)


def test_one_regression_against_the_rest():
    X, y = blobs(0, classes=3)
    assert "2 / rest" in str(explain(OneVsRestClassifier(karush.SVR()).fit(X, y), X, y))


def test_a_transformed_target_is_judged_in_the_units_of_its_regressor():
    X, y = trend(0)
    model = TransformedTargetRegressor(SVR(), func=np.log, inverse_func=np.exp).fit(X, np.exp(y))
    found, (truth,) = certify(model, X, np.exp(y)), audit(model.regressor_, X, y).values()
    assert found.converged
    assert found.primal == pytest.approx(truth.primal)
    assert not certify(model, X, np.exp(2 * y)).converged


@pytest.mark.parametrize("wrapper", [FixedThresholdClassifier, TunedThresholdClassifierCV])
def test_a_threshold_leaves_the_certificate_as_it_is(wrapper):
    X, y = blobs(0)
    assert certify(wrapper(SVC()).fit(X, y), X, y) == certify(SVC().fit(X, y), X, y)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_reordered_weights_lose_their_certificate(form, tmp_path):
    X, y = blobs(0)
    model = karush.LinearSVC().fit(X, y)
    weights = model.coef_
    for order, certified in (slice(None), True), (slice(None, None, -1), False):
        model.coef_ = form(weights[:, order])
        karush.save(model, tmp_path / "model")
        assert hasattr(karush.load(tmp_path / "model"), "certificate_") == certified


@pytest.mark.parametrize(
    "model",
    [
        karush.LinearSVR(epsilon=100),
        karush.LinearSVC(penalty="l1", C=1e-6),
        karush.SVR(kernel="linear", epsilon=100),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::karush.DegenerateWarning")
def test_every_route_calls_a_constant_degenerate(model):
    X, y = blobs(0)
    model.fit(X, y)
    assert not np.ptp(model.predict(X))
    assert model.certificate_.degenerate
    assert karush.certify(model, X, y).degenerate
    assert karush.explain(model, X, y).degenerate


@pytest.mark.parametrize("outlier", [0, 1e15])
def test_a_line_is_not_degenerate(outlier):
    X, y = trend(0)
    y[0] += outlier
    assert not karush.LinearSVR().fit(X, y).certificate_.degenerate


def test_certify_names_the_only_pair_that_has_weight():
    X, y = blobs(0, classes=3)
    model = karush.SVC(class_weight={2: 0}).fit(X, y)
    assert list(karush.certify(model, X, y).pairs) == list(model.certificate_.pairs) == [(0, 1)]
