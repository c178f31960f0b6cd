"""`to_sklearn`, `from_sklearn` and `patch_sklearn`, against scikit-learn's own predictions."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, counts, data_for, trend, values
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import chi2_kernel, cosine_similarity, laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import karush
from karush import SVC, SVR, LinearSVC, LinearSVR, NuSVC, certify, from_sklearn, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter was deprecated")

CASES = [(kind, 2) for kind in (*ESTIMATORS, LinearSVC, LinearSVR)]
CASES += [(kind, 4) for kind in (SVC, NuSVC, LinearSVC)]
FORMS = [np.array, sp.csr_matrix]
#: LIBSVM couples the pairs' probabilities by an iteration that stops about this close.
COUPLING = 5e-3


def problem(kind, classes, form=np.array):
    """Training rows, their targets, and new rows."""
    (X, y), Z = (data_for(kind, 0, 80, classes=classes), data_for(kind, 1, 50, classes=classes)[0])
    labels = np.array(list("dbca"))[y] if is_classifier(kind()) else y
    return form(X * (X > 0)), labels, form(Z * (Z > 0))


def calibrated(model):
    return (
        model.set_params(probability=True, random_state=0)
        if hasattr(model, "probability") and is_classifier(model)
        else model
    )


def assert_same(one, other, Z, coupling=COUPLING):
    for each in one, other:
        if hasattr(each, "decision_function_shape"):  # ties in "ovr" are a known difference
            each.decision_function_shape = "ovo"
    assert_allclose(values(one, Z), values(other, Z), atol=1e-9)
    if hasattr(one, "decision_function"):
        assert_array_equal(one.predict(Z), other.predict(Z))
    assert hasattr(one, "predict_proba") == hasattr(other, "predict_proba")
    if hasattr(one, "predict_proba"):
        assert_allclose(one.predict_proba(Z), other.predict_proba(Z), atol=coupling)


def plain(model):
    """Its conversion, once the pickle of that is seen not to mention karush."""
    pickled = pickle.dumps(to_sklearn(model))
    assert b"karush" not in pickled
    return pickle.loads(pickled)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("kind", "classes"), CASES)
def test_to_scikit_learn_and_back(kind, classes, form):
    X, y, Z = problem(kind, classes, form)
    model = calibrated(kind()).fit(X, y, sample_weight=(weight := counts(80)))
    peer = plain(model)
    assert type(peer) is type(model.to_sklearn()) is getattr(svm, kind.__name__)
    assert_same(model, peer, Z)
    assert_same(model, back := from_sklearn(peer), Z, coupling=1e-12)
    assert certify(back, X, y, weight).converged
    assert back.certificate_.primal == pytest.approx(model.certificate_.primal)
    assert vars(clone(peer).set_params(max_iter=10**6).fit(X, y)).keys() <= vars(peer).keys()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("kind", "classes"), CASES)
def test_from_scikit_learn_and_back(kind, classes, form, tmp_path):
    X, y, Z = problem(kind, classes, form)
    peer = calibrated(getattr(svm, kind.__name__)(tol=1e-7, max_iter=10**6))
    peer.fit(X, y, sample_weight=(weight := counts(80)))
    karush.save(from_sklearn(peer).set_params(n_jobs=1), tmp_path / "model")
    model = karush.load(tmp_path / "model")
    assert type(model) is kind
    assert not hasattr(model, "certificate_")
    assert_same(peer, model, Z)
    assert_same(peer, plain(model), Z, coupling=1e-12)
    assert certify(model, X, y, weight, tol=1e-3).converged
    assert not hasattr(model, "certificate_")
    assert certify(model, X, y, weight) == model.certificate_
    assert_same(peer, model, Z)
    karush.save(model, tmp_path / "model")
    assert karush.load(tmp_path / "model").certificate_ == model.certificate_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_gap_of_an_unfinished_linear_model_is_its_distance_from_the_optimum(loss):
    X, y = blobs(0, n=200, d=5)
    rough = svm.LinearSVC(loss=loss, max_iter=1, random_state=0).fit(X, y)
    best = svm.LinearSVC(loss=loss, tol=1e-10, max_iter=10**6, random_state=0).fit(X, y)

    def objective(model):
        slack = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0)
        penalty = (model.coef_**2).sum() + model.intercept_[0] ** 2
        return penalty / 2 + (slack ** (1 + (loss != "hinge"))).sum()

    found = certify(rough, X, y)
    assert found.status == "suboptimal"
    assert [found.primal, found.dual] == pytest.approx([objective(rough), objective(best)], 1e-5)


def test_a_check_against_the_wrong_data_can_be_corrected():
    X, y = blobs(0)
    model = from_sklearn(svm.LinearSVC(tol=1e-8).fit(X, y))
    assert not certify(model, X, 1 - y).converged
    assert certify(model, X, y).converged
    assert not certify(model, X, 1 - y).converged
    assert model.certificate_.converged


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_converted_model_is_a_warm_start(kind):
    X, y = data_for(kind, n=900)
    model = from_sklearn(getattr(svm, kind.__name__)(tol=1e-4).fit(X, y))
    assert model.gamma_ == pytest.approx(1 / (4 * X.var()))
    model.set_params(warm_start=True, tol=1e-3).fit(X, y)
    assert model.n_iter_ <= kind().fit(X, y).n_iter_ / 10


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "laplacian", "cosine", rbf_kernel])
def test_kernels(kernel, form):
    X, y, Z = problem(SVC, 3, form)
    model = calibrated(SVC(kernel=kernel, coef0=0.3, degree=2, break_ties=False)).fit(X, y)
    assert_same(model, peer := plain(model), Z)
    assert_same(model, back := from_sklearn(peer), Z, coupling=1e-9)
    if kernel == "linear":
        assert abs(back.coef_ - peer.coef_).max() < 1e-12


@pytest.mark.parametrize(
    ("function", "name", "form"),
    [
        (chi2_kernel, "chi2", np.array),
        (partial(chi2_kernel, gamma=0.2), "chi2", np.float32),
        (laplacian_kernel, "laplacian", sp.csr_matrix),
        (cosine_similarity, "cosine", np.ndarray.tolist),
    ],
)
def test_scikit_learns_kernel_functions_become_built_in(function, name, form, tmp_path):
    X, y, Z = problem(SVC, 3, form)
    peer = svm.SVC(kernel=function, tol=1e-6, decision_function_shape="ovo").fit(X, y)
    assert from_sklearn(peer).n_features_in_ == np.shape(X)[1]
    karush.save(from_sklearn(peer), tmp_path / "model")
    model = karush.load(tmp_path / "model")
    assert model.kernel == name
    atol = 1e-5 if form is np.float32 else 1e-9
    assert_allclose(model.decision_function(Z), peer.decision_function(Z), atol=atol)
    assert certify(model, X, y, tol=1e-3).converged


def test_a_subclass_with_its_own_predictions_is_refused():
    X, y = blobs(0)
    for base, convert in (SVC, to_sklearn), (svm.SVC, from_sklearn):
        model = type("Renamed", (base,), {})().fit(X, y)
        assert_same(model, convert(model), X)
        with pytest.raises(ValueError, match="Cautious has its own predict"):
            convert(type("Cautious", (base,), {"predict": lambda self, X: 0})().fit(X, y))


def test_kernels_that_need_dense_rows():
    X, y, Z = problem(SVR, 2)
    assert_same(model := SVR(kernel="chi2").fit(X, y), plain(model), Z)
    model = SVR(kernel="precomputed").fit(rbf_kernel(X), y)
    assert_same(model, from_sklearn(plain(model)), rbf_kernel(Z, X))


def test_a_kernel_function_that_is_given_only_the_support_vectors():
    X, y = blobs(0, n=2500, gap=6)
    model = SVC(kernel=partial(rbf_kernel, gamma=0.1)).fit(X, y)
    assert_same(model, peer := plain(model), X[:50])
    assert peer.shape_fit_[0] == len(model.support_)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "classes"), [(SVC, 2), (SVC, 3), (SVR, 2), (karush.OneClassSVM, 2)]
)
def test_restricted_models(kind, classes, form):
    X, y = data_for(kind, n=400, classes=classes)
    model = calibrated(kind(max_vectors=30)).fit(form(X), y)
    assert model.certificate_.restricted
    assert_same(model, peer := plain(model), form(X + 0.1))
    assert_same(model, from_sklearn(peer), form(X + 0.1), coupling=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_no_support_vectors_and_absent_classes(form):
    X, y = trend(0)
    with pytest.warns(karush.DegenerateWarning):
        flat = SVR(epsilon=100).fit(form(X), y)
    assert_same(flat, plain(flat), form(X))
    assert_same(flat, from_sklearn(svm.SVR(epsilon=100).fit(form(X), y)), form(X))
    X, y = blobs(0, n=120, classes=4)
    model = calibrated(SVC()).fit(form(X), y, sample_weight=y % 2)
    assert_same(model, plain(model), form(X))


def test_parameters_are_those_of_the_fit():
    X, y = blobs(0, n=90, classes=3)
    frame = pd.DataFrame(X, columns=["u", "v"])
    model = SVC(C=180, average_loss=True, kernel="poly", break_ties=True).fit(frame, y)
    peer = plain(model.set_params(degree=5, C=1))
    assert (peer.C, peer.degree, peer.break_ties) == (2, 3, True)
    assert_allclose(peer.decision_function(frame), model.decision_function(frame), atol=1e-9)
    for each in peer, from_sklearn(peer):
        with pytest.raises(ValueError, match="feature names should match"):
            each.predict(frame[["v", "u"]])


def ensembles():
    steps = [("scale", StandardScaler()), ("svm", SVC())]
    return [
        make_pipeline(StandardScaler(), karush.SVCCV(Cs=[1, 4], gammas=[0.5], cv=2)),
        make_pipeline(karush.PolynomialMap(degree=2, coef0=1), karush.LinearSVCCV(Cs=[1], cv=2)),
        GridSearchCV(Pipeline(steps), {"svm": [SVC(C=3), LinearSVC()]}, cv=2),
        OneVsRestClassifier(karush.SVCCV(Cs=[1], gammas=[0.5], cv=2)),
        CalibratedClassifierCV(NuSVC(), cv=2),
        BaggingClassifier(LinearSVC(), 3, random_state=0),
        StackingClassifier([("a", SVC()), ("b", LinearSVC())], LinearSVC(), cv=2),
    ]


def test_pipelines_searches_and_ensembles_load_without_karush(tmp_path):
    (X, y), Z = blobs(0, n=90), blobs(1, n=200)[0]
    models = [model.fit(X, y) for model in ensembles()]
    before = pickle.dumps(models)
    peers = plain([*models, calibrated(SVC(kernel="laplacian")).fit(X, y)])
    assert pickle.dumps(models) == before
    for model, peer in zip(models, peers, strict=False):
        method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
        for each in peer, from_sklearn(peer):
            assert_allclose(getattr(each, method)(Z), getattr(model, method)(Z), atol=1e-9)
    (tmp_path / "models").write_bytes(pickle.dumps((peers, Z, [peer.predict(Z) for peer in peers])))
    server = (
        "import pickle, sys; sys.modules['karush'] = None\n"
        "models, Z, labels = pickle.load(open('models', 'rb'))\n"
        "assert all((m.predict(Z) == own).all() for m, own in zip(models, labels))"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", server], cwd=tmp_path, check=True)


def test_what_cannot_be_converted_is_named():
    X, y = blobs(0)
    for model, cause in [
        (make_pipeline(SVC(kernel="tanimoto")).fit(X, y), "no tanimoto kernel"),
        (SVC(kernel="chi2").fit(sp.csr_array(abs(X)), y), "chi2 kernel takes no sparse"),
        (SVC(kernel="linear").fit(X + 1e7, y), "Centre and scale"),
        ([SVC().fit(X, y).certificate_], "Certificate"),
    ]:
        with pytest.raises(ValueError, match=cause):
            to_sklearn(model)
    with pytest.raises(NotFittedError):
        SVC().to_sklearn()
    with pytest.raises(NotFittedError):
        from_sklearn(svm.SVC())
    with pytest.raises(TypeError, match="StandardScaler"):
        from_sklearn(StandardScaler())
    y = np.arange(40) % 3
    with pytest.raises(ValueError, match="class with no weight"):
        from_sklearn(svm.SVC().fit(X, y, sample_weight=y))


def test_patching_can_be_repeated_and_undone():
    before = {name: getattr(svm, name) for name in svm.__all__}
    try:
        karush.patch_sklearn()
        karush.patch_sklearn()
        assert all(getattr(svm, name) is getattr(karush, name) for name in before)
        assert type(plain(svm.SVC().fit(*blobs(0)))) is before["SVC"]
    finally:
        karush.unpatch_sklearn()
    karush.unpatch_sklearn()
    assert {name: getattr(svm, name) for name in before} == before


def test_a_script_runs_patched_as_python_would_run_it(tmp_path):
    pytest.importorskip("skl2onnx")
    (tmp_path / "neighbour.py").write_text("from sklearn.svm import LinearSVC")
    (tmp_path / "script.py").write_text(
        "import sys, numpy, neighbour, skl2onnx\n"
        "from sklearn.multiclass import OneVsRestClassifier\n"
        "X = numpy.eye(3, dtype=numpy.float32)\n"
        "model = OneVsRestClassifier(neighbour.LinearSVC()).fit(X, [0, 1, 2])\n"
        "skl2onnx.to_onnx(model, X), skl2onnx.to_onnx(model.estimators_[0].to_sklearn(), X)\n"
        "print(__name__, sys.argv[1:], model.estimators_[0].certificate_.status)\n"
        "sys.exit(7)"
    )
    command = [sys.executable, "-m", "karush", tmp_path / "script.py", "--", "-h"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "__main__ ['--', '-h'] optimal\n"), done.stderr
    (tmp_path / "script.py").write_text(
        "import atexit, pickle\nclass Own: pass\n"
        "atexit.register(lambda: print(pickle.loads(pickle.dumps(Own)) is Own))"
    )
    assert subprocess.run(command, capture_output=True, text=True).stdout == "True\n"
    done = subprocess.run([*command[:3], "fit"], capture_output=True, text=True)
    assert "there is no file fit" in done.stderr
