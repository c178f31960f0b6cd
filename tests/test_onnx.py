"""Exported models, run by onnxruntime."""

import numpy as np
import onnx
import pytest
import scipy.sparse as sp
from problems import ESTIMATORS, blobs, data_for

import karush
from karush.onnx import graph, products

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


def rbf_by_definition(model, X):
    distances = np.square(X[:, None] - model.support_vectors_).sum(axis=2)
    return np.exp(-model.gamma * distances) @ model.dual_coef_.T + model.intercept_


def awkward(kind, seed):
    X, y = blobs(seed, 120, 4, gap=1)
    rng = np.random.default_rng(seed)
    if kind in ("clusters", "all columns"):
        X[:, : 1 if kind == "clusters" else 4] += 1e9 * rng.integers(3, size=(120, 1))
    elif kind == "nanoseconds":
        X[:, 2] = 1.7e18 + 8.64e13 * rng.integers(3, size=120)
    else:
        X[rng.random(X.shape) < 0.05] = -999999999
    return X, y


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", ["clusters", "all columns", "nanoseconds", "sentinels"])
def test_rows_that_lie_far_apart(kind, dtype):
    X, y = awkward(kind, 0)
    model = karush.SVC(gamma=0.3, C=50).fit(X.astype(dtype), y)
    new = np.vstack([awkward(kind, 1)[0], X, X[:3] + 1e30]).astype(dtype)
    expected = rbf_by_definition(model, new.astype(np.float64))
    np.testing.assert_allclose(run(model, new, dtype=dtype)["decisions"], expected, atol=1e-9)
    assert_agrees(model, new, dtype=dtype)


@pytest.mark.filterwarnings("ignore")
def test_a_model_of_rounding_errors_is_refused():
    X, y = blobs(0, 60, gap=1)
    with pytest.raises(ValueError, match="Centre and scale"):
        karush.to_onnx(karush.SVC(kernel="poly", max_iter=10**4).fit(X + 1e4, y))
    assert_agrees(karush.SVC(kernel="linear").fit(X + 1e6, y), X + 1e6)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_a_wide_sparse_model_stays_sparse(kernel):
    rng, n, width = np.random.default_rng(0), 150, 2**15
    X = np.zeros((n, width))
    X[rng.integers(1, n, 3000), rng.integers(width, size=3000)] = rng.normal(size=3000)
    if kernel == "rbf":
        X[:, 7] = 1e8 * rng.integers(2, size=n)
    model = karush.SVC(kernel=kernel, gamma=0.05, coef0=0.3, decision_function_shape="ovo")
    model.fit(sp.csr_array(X[:130]), np.arange(130) % 3)
    assert karush.to_onnx(model).ByteSize() < 2e6  # the dense support vectors take 3e7
    assert_agrees(model, X[100:])  # some of which have columns that the model never saw


@pytest.mark.parametrize("options", [{"break_ties": True}, {"probability": True}])
def test_many_classes(options):
    rng, y = np.random.default_rng(0), np.arange(70 * 6) % 70
    X = 3 * rng.normal(size=(70, 2))[y] + 0.3 * rng.normal(size=(len(y), 2))
    model = karush.SVC(**options).fit(X, y)
    assert karush.to_onnx(model).ByteSize() < 2e6  # the dense coefficients take 8e6
    assert_agrees(model, X + 0.1)


@pytest.mark.parametrize("n_rows", [0, 1, 5, 11])
def test_batches_and_sparse_products_change_nothing(n_rows, monkeypatch):
    X, y = blobs(0, classes=3)
    model = karush.SVC(probability=True).fit(X, y)
    whole = run(model, X)
    for module, name, value in [
        *((graph, "_FEW_VALUES", 0), (graph, "_BATCH_VALUES", 45)),
        *((products, "_SMALL", 0), (products, "_DENSE_RATIO", 0), (products, "_GROUP_VALUES", 8)),
    ]:
        monkeypatch.setattr(module, name, value)
    for name, values in run(model, X[:n_rows]).items():
        assert values.shape == whole[name][:n_rows].shape
        np.testing.assert_allclose(values, whole[name][:n_rows], atol=1e-12)


@pytest.mark.filterwarnings("ignore:The margin is zero")
@pytest.mark.parametrize("convert", [karush.to_onnx, karush.to_sklearn])
def test_a_function_of_zero_margin_is_refused_with_its_own_remedy(convert):
    """The first two classes have the same rows, and the third lies apart."""
    X, _ = blobs(0, 30)
    model = karush.NuSVC(kernel="poly").fit(np.r_[X, X, X + 9], np.repeat([0, 1, 2], 30))
    with pytest.raises(ValueError, match="raise nu"):
        convert(model)
