"""Exported models, run by onnxruntime."""

import numpy as np
import onnx
import pytest
import scipy.sparse as sp
from problems import ESTIMATORS, blobs, data_for

import karush

onnxruntime = pytest.importorskip("onnxruntime")  # its wheels lag behind a new Python


def run(model, X, **options):
    proto = karush.to_onnx(model, **options)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": X}), strict=True))


def assert_agrees(model, X, **options):
    outputs, predicted = run(model, X, **options), model.predict(X)
    if "decisions" not in outputs:
        np.testing.assert_allclose(outputs["prediction"], predicted, rtol=1e-7, atol=1e-7)
        return
    assert outputs["prediction"].tolist() == predicted.tolist()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-8)
    best = getattr(model, "best_estimator_", model)
    values = best.decision_function(X)
    if values.ndim == 1 or getattr(best, "decision_function_shape", "ovo") == "ovo":
        np.testing.assert_allclose(outputs["decisions"].ravel(), values.ravel(), atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_kernel(estimator, kernel):
    X, y = data_for(estimator)
    model = estimator(kernel=kernel, gamma=0.05, coef0=0.1).fit(sp.csr_array(X), y)
    assert_agrees(model, data_for(estimator, seed=1)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"decision_function_shape": "ovo"},
        {"break_ties": True},
        {"probability": True},
        {"probability": True, "class_weight": {"b": 0}},
    ],
)
@pytest.mark.parametrize("n_classes", [3, 6])
def test_votes_and_probabilities(options, n_classes):
    X, y = blobs(0, 90, classes=n_classes, gap=0.5)
    model = karush.SVC(gamma=2, **options).fit(X, np.array(list("abcdef"))[y])
    assert_agrees(model, blobs(1, 500)[0])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR", "SVCCV", "SVRCV"])
def test_linear_estimators_and_searches(name, n_classes):
    options = {"Cs": [1, 4], "gammas": [0.5]} if name.endswith("CV") else {}
    model = getattr(karush, name)(**options).fit(*blobs(0, 45, classes=n_classes))
    assert_agrees(model, blobs(1)[0])


def test_an_offset_and_large_coefficients_do_not_cancel():
    X, y = blobs(0, 80, gap=1)
    X = (X + 1e4).astype(np.float32)
    model = karush.SVC(C=1e6, gamma=0.05, probability=True).fit(X, y)
    assert_agrees(model, X, dtype=np.float32)


def test_a_constant_and_what_cannot_be_exported(tmp_path):
    X, y = blobs(0)
    with pytest.warns(karush.DegenerateWarning):
        assert_agrees(karush.SVR(epsilon=9).fit(X, y), X, path=tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx").producer_name == "karush"
    with pytest.raises(ValueError, match="needs a built-in kernel"):
        karush.to_onnx(karush.SVC(kernel="precomputed").fit(X @ X.T, y))
    with pytest.raises(ValueError, match="fitted"):
        karush.to_onnx(karush.SVC())
