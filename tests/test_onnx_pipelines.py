"""Pipelines and ensembles that hold karush's estimators, run in onnxruntime."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, data_for
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import karush
from karush import SVC, SVR, LinearSVC, LinearSVR

onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx")


def run(proto, X):
    """The outputs by name. A frame gives each input its column."""
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [given.name for given in session.get_inputs()]
    inputs = {"X": X} if names == ["X"] else {name: X[[name]].to_numpy() for name in names}
    outputs = [output.name for output in session.get_outputs()]
    return dict(zip(outputs, session.run(None, inputs), strict=True))


def table(n=1200):
    X, y = blobs(0, n, 3, classes=3)
    frame = pd.DataFrame(X, columns=["u", "v", "prediction"])
    frame = frame.assign(town=np.array(list("pqrs"))[(y + np.arange(n) // 7) % 4], floor=y % 2)
    frame.loc[::9, "v"] = np.nan
    return frame.assign(unused="text"), np.array(["low", "mid", "top"])[y]


def columns():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer(
        (OneHotEncoder(), ["town", "floor"]), (numbers, ["u", "v"]), ("passthrough", ["prediction"])
    )


def test_a_table_with_probabilities_in_one_call(tmp_path):
    X, y = table()
    model = make_pipeline(columns(), SVC(probability=True, random_state=0)).fit(X, y)
    assert len(model[-1].support_) > 256  # so that the graph has a loop
    proto = karush.to_onnx(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == proto.SerializeToString()
    assert [given.name for given in proto.graph.input] == list(X)[:-1]
    found = run(proto, X)
    assert list(found) == ["prediction_", "probabilities", "decisions"]
    assert_array_equal(found["prediction_"], model.predict(X))
    assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-5)


def test_skl2onnx_converts_a_table_with_its_own_outputs():
    X, y = table()
    X = X.astype(dict.fromkeys(["u", "v", "prediction"], np.float32))
    model = make_pipeline(columns(), SVC(probability=True, random_state=0)).fit(X, y)
    found = run(skl2onnx.to_onnx(model, X[:1]), X)
    assert_array_equal(found["output_label"], model.predict(X))
    assert_allclose(pd.DataFrame(found["output_probability"]), model.predict_proba(X), atol=1e-5)
    found = run(skl2onnx.to_onnx(model, X[:1], options={"zipmap": False}), X)
    assert found["probabilities"].dtype == np.float32
    assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-5)
    with pytest.raises(ValueError, match="target_opset=11 is too low"):
        skl2onnx.to_onnx(model, X[:1], target_opset=11)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(), 2),
        (SVC(kernel="laplacian", C=100), 6),
        (SVC(kernel="tanimoto", decision_function_shape="ovo"), 4),
        (karush.NuSVC(nu=0.8, kernel="cosine", break_ties=True), 4),
        (karush.SVCCV(Cs=[1], gammas=[1], cv=2), 3),
        (SVR(max_vectors=20), 2),
        (karush.NuSVR(kernel="poly"), 2),
        (karush.OneClassSVM(), 2),
        (LinearSVC(), 2),
        (karush.LinearSVCCV(Cs=[1], cv=2), 3),
        (LinearSVR(), 2),
    ],
    ids=repr,
)
def test_every_estimator_ends_a_pipeline(model, classes):
    (X, y), Z = data_for(type(model), n=150, classes=classes), 3 * blobs(1, 400, 4)[0]
    model = make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    assert_allclose(run(karush.to_onnx(model), Z)["prediction"], model.predict(Z), atol=1e-9)
    first, *scores = run(skl2onnx.to_onnx(model, X[:1]), Z).values()
    assert_allclose(first.ravel(), model.predict(Z), atol=1e-9)
    if scores:
        f = model.decision_function(Z)
        expected = np.c_[-f, f] if f.ndim == 1 and hasattr(model, "classes_") else np.c_[f]
        assert_allclose(scores[0], expected, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [2]}, cv=2), 3),
        (GridSearchCV(SVC(probability=True, random_state=0), {"C": [2]}, cv=2), 2),
        (OneVsRestClassifier(SVC()), 3),
        (OneVsRestClassifier(LinearSVC()), 2),
        (OneVsRestClassifier(SVC(probability=True, random_state=0)), 2),
        (make_pipeline(StandardScaler(), OneVsRestClassifier(SVC(probability=True))), 4),
        (OneVsRestClassifier(make_pipeline(StandardScaler(), SVC())), 2),
        (OneVsRestClassifier(make_pipeline(StandardScaler(), LinearSVC())), 3),
        (make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(), cv=2)), 3),
        (CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), cv=2), 2),
        (CalibratedClassifierCV(make_pipeline(SVC(probability=True)), cv=2), 3),
        (make_pipeline(karush.PolynomialMap(coef0=1), RFE(SVC(kernel="linear")), SVC()), 3),
        (VotingRegressor([("a", SVR()), ("b", LinearSVR())]), 2),
        (make_pipeline(karush.PolynomialMap(coef0=1), "passthrough", LinearSVC()), 3),
        (make_pipeline(make_pipeline(StandardScaler(), "passthrough"), SVC()), 2),
        (AdaBoostClassifier(SVC(C=100, probability=True, random_state=0), n_estimators=3), 3),
        (VotingClassifier([("a", SVC()), ("b", LinearSVC()), ("c", SVC(C=9))]), 2),
        (VotingClassifier([("a", SVC(probability=True))], voting="soft", weights=[2]), 3),
        (make_pipeline(preprocessing.PolynomialFeatures(), StandardScaler(), SVC()), 2),
        (make_pipeline(preprocessing.PowerTransformer(), SVR()), 2),
    ],
    ids=lambda each: "".join(repr(each).split())[:60],
)
def test_searches_ensembles_and_other_steps(model, classes, dtype):
    (X, y), Z = blobs(0, n=90, classes=classes), blobs(1, n=100)[0].astype(dtype)
    model = clone(model).fit(X, y)
    found = run(karush.to_onnx(model, dtype=dtype), Z)
    assert_allclose(found["prediction"], model.predict(Z), atol=1e-5)
    if hasattr(model, "predict_proba"):
        assert_allclose(found["probabilities"], model.predict_proba(Z), atol=1e-5)


def test_a_pipeline_that_ends_in_passthrough_gives_its_features():
    X, _ = blobs(0)
    model = make_pipeline(karush.PolynomialMap(), "passthrough").fit(X)
    assert_allclose(run(karush.to_onnx(model), X)["features"], model[0].transform(X))


def test_a_step_that_brings_its_own_onnx_functions():
    X, y = blobs(0, d=3)
    model, Z = make_pipeline(KNNImputer(), SVR()).fit(X, y), blobs(1, d=3)[0].astype(np.float32)
    Z[::4, 1] = np.nan
    found = run(karush.to_onnx(model, dtype=np.float32), Z)
    assert_allclose(found["prediction"], model.predict(Z), atol=1e-5)


def test_many_labels_a_row():
    X, y = blobs(0, n=90)
    model = OneVsRestClassifier(SVC(probability=True)).fit(X, np.c_[y, X[:, 1] > 0])
    found = run(karush.to_onnx(model), X)
    assert_array_equal(found["prediction"], model.predict(X))
    assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-9)


def test_a_calibration_of_a_frozen_model():
    X, y = blobs(0, classes=3)
    model = CalibratedClassifierCV(FrozenEstimator(SVC().fit(X, y))).fit(X, y)
    found = run(karush.to_onnx(model), X)
    assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-5)


def test_missing_values():
    X, y = table(90)
    X = X.astype({"floor": float}).assign(
        time=1.7e9 + X["v"], empty=np.nan, town=X["town"].where(X["u"] < 1)
    )
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    coded = SimpleImputer(missing_values=0, strategy="constant", fill_value=3)
    steps = (numbers, ["empty", "time", "u"]), (words, ["town"]), (coded, ["floor"])
    model = make_pipeline(make_column_transformer(*steps), SVR())
    with pytest.warns(UserWarning, match="without any observed"):
        expected = model.fit(X, y == "top").predict(X)
    assert X["town"].isna().any()
    assert_allclose(run(karush.to_onnx(model), X)["prediction_"], expected, atol=1e-6)


@pytest.mark.parametrize("odd_word", ["e-mail", "CAFÉ"])
@pytest.mark.parametrize("settings", [{"ngram_range": (1, 2)}, {"stop_words": ["blue"]}])
def test_documents(settings, odd_word):
    words = np.random.default_rng(0).choice(["red", "Green's", "blue", "a", odd_word], (60, 5))
    documents, y = ["", *map(" ".join, words[1:])], (words == "red").any(axis=1)
    model = make_pipeline(TfidfVectorizer(**settings), LinearSVC()).fit(documents, y)
    found = run(karush.to_onnx(model), np.c_[documents])
    assert_allclose(found["decisions"][:, 0], model.decision_function(documents), atol=1e-5)


def test_what_cannot_be_exported_is_named():
    X, y = blobs(0)
    with pytest.raises(ValueError, match="not fitted"):
        karush.to_onnx(make_pipeline(StandardScaler(), SVC()))
    with pytest.raises(ValueError, match="built-in kernel"):
        karush.to_onnx(make_pipeline(StandardScaler(), SVC(kernel=np.inner)).fit(X, y))
    for faulty in [
        AdaBoostClassifier(SVC(C=100, decision_function_shape="ovo"), n_estimators=2),
        BaggingClassifier(SVC(), 2),
        CalibratedClassifierCV(SVC(), method="isotonic", cv=2),
        OneVsOneClassifier(SVC()),
        OneVsRestClassifier(make_pipeline(SVC(probability=True))),
        StackingClassifier([("a", SVC())], SVC(), cv=2),
        TunedThresholdClassifierCV(SVC(), cv=2),
    ]:
        with pytest.raises(ValueError, match=f"cannot convert this {type(faulty).__name__}"):
            karush.to_onnx(faulty.fit(X, y))
    clipping = preprocessing.MaxAbsScaler()
    clipping.clip = True  # not yet a parameter in scikit-learn 1.7
    for step in preprocessing.Normalizer("max"), clipping:
        with pytest.raises(ValueError, match=f"cannot convert this {type(step).__name__}"):
            karush.to_onnx(make_pipeline(step, SVC()).fit(X, y))
    with pytest.raises(ValueError, match="cannot convert this MultiOutputClassifier"):
        karush.to_onnx(MultiOutputClassifier(SVC()).fit(X, np.c_[y, y]))
    inner = CalibratedClassifierCV(SVC(), method="isotonic", cv=2)
    with pytest.raises(ValueError, match="cannot convert this CalibratedClassifierCV"):
        karush.to_onnx(VotingClassifier([("a", inner)], voting="soft").fit(X, y))
    pairs = {"stop_words": ["cc"], "ngram_range": (1, 2)}
    for settings in {"sublinear_tf": True}, {"analyzer": "char"}, pairs:
        model = make_pipeline(TfidfVectorizer(**settings), SVC()).fit(["aa", "bb"], [0, 1])
        with pytest.raises(ValueError, match=next(iter(settings))):
            karush.to_onnx(model)
    with pytest.raises(ValueError, match="Only a fitted karush model"):
        karush.to_onnx(StandardScaler().fit(X))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"transformer": StandardScaler()},
        {"transformer": preprocessing.MinMaxScaler((-1, 1))},
        {"transformer": preprocessing.RobustScaler()},
        {"func": np.log, "inverse_func": np.exp},
        {"func": np.log1p, "inverse_func": np.expm1},
    ],
    ids=str,
)
def test_a_transformed_target_comes_back_in_its_own_units(how):
    X = blobs(0, 80, 3)[0]
    y = 300 + 40 * np.tanh(X[:, 0])
    for model in (
        TransformedTargetRegressor(SVR(epsilon=0.01), **how),
        make_pipeline(StandardScaler(), TransformedTargetRegressor(SVR(epsilon=0.01), **how)),
        TransformedTargetRegressor(make_pipeline(StandardScaler(), LinearSVR()), **how),
        TransformedTargetRegressor(VotingRegressor([("a", SVR()), ("b", LinearSVR())]), **how),
    ):
        found = run(karush.to_onnx(model.fit(X, y)), X)["prediction"]
        assert_allclose(found, model.predict(X), rtol=1e-9)


def test_other_transformed_targets_are_refused_with_a_remedy():
    X = blobs(0, 40, 3)[0]
    powered = TransformedTargetRegressor(SVR(), transformer=preprocessing.PowerTransformer())
    with pytest.raises(ValueError, match=r"PowerTransformer cannot be undone.*regressor_"):
        karush.to_onnx(powered.fit(X, X[:, 0]))
    with pytest.raises(ValueError, match="around the whole ensemble"):
        karush.to_onnx(VotingRegressor([("a", powered), ("b", SVR())]).fit(X, X[:, 0]))


@pytest.mark.parametrize("encode", ["onehot", "onehot-dense", "ordinal"])
def test_rows_at_the_edge_of_a_bin_stay_in_it(encode):
    X, y = blobs(0, 200, 3)
    X = X.round(1) + np.array([0, 0, 1.7e9])
    bins = preprocessing.KBinsDiscretizer([10, 3, 7], encode=encode, strategy="uniform")
    model = make_pipeline(bins, SVC()).fit(X, y)
    found = run(karush.to_onnx(model), X)["decisions"].ravel()
    assert_allclose(found, model.decision_function(X), atol=1e-9)
