"""The features in seeded combinations: no false `converged`, and every route predicts the same.

Set KARUSH_STRESS to a number of seeds for a longer run.
"""

import os
import pickle
import re
from importlib.util import find_spec
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from problems import values
from reference import audit, decision_values, dense, gamma_of, kernel_matrix
from sklearn.base import is_classifier, is_regressor
from test_dask import client, small_allowance  # noqa: F401
from test_restricted import assert_restricted_certificate_true

import karush
from karush import SVC, SVR, NuSVC, NuSVR, OneClassSVM

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::ResourceWarning", "error:The specified nu is infeasible"
)

DEFINITE = ["rbf", "laplacian", "poly", "chi2", "linear", "tanimoto", "cosine"]
BUILT_IN = [*DEFINITE, "sigmoid"]
N_NEW = 150


def similarity(A, B):
    return kernel_matrix(A, B, "tanimoto") ** 2


KERNELS = [*BUILT_IN, "precomputed", similarity]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_rows(rng, n, d, n_classes):
    """Overlapping classes, as measurements, pixels, bits or sparse values, and a numeric target."""
    label = rng.choice(n_classes, n, p=rng.dirichlet(np.full(n_classes, 8)))
    centres = rng.normal(size=(n_classes, d)) * pick(rng, 1, 3) / d**0.5
    X = centres[label] + rng.normal(size=(n, d))
    number = X[:, :3].sum(axis=1) + pick(rng, 0.1, 1) * rng.normal(size=n)
    X = pick(rng, X, X + 4, np.round(40 * X + 100).clip(0, 255), 1.0 * (X > 0), X * (X > 0.9))
    if rng.random() < 0.3:  # copies, which may disagree on their targets
        X[n // 2 :] = X[rng.integers(pick(rng, 5, n // 2), size=n - n // 2)]
    return X, label, number


def draw_model(rng, kernel, X, labels):
    kind = pick(rng, SVC, SVC, SVC, NuSVC, SVR, SVR, NuSVR, OneClassSVM)
    model = kind(kernel=kernel, coef0=1, degree=2, tol=pick(rng, 1e-3, 1e-3, 1e-5))
    if kernel in ("poly", "sigmoid") or rng.random() < 0.5:
        size = X.var() / (X**2).mean() if kernel in ("poly", "sigmoid") else 1
        model.set_params(gamma=pick(rng, 0.2, 1, 4) * size * gamma_of(model, X))
    if kind in (SVC, SVR, NuSVR):
        model.set_params(C=pick(rng, 0.1, 1, 30) / (X.var() if kernel == "linear" else 1))
    if kind in (NuSVC, NuSVR, OneClassSVM):
        model.set_params(nu=pick(rng, 0.1, 0.4))
    elif kind is SVC:
        model.set_params(class_weight=pick(rng, None, "balanced", {labels[0]: 5}))
    if is_classifier(model):
        model.set_params(probability=rng.random() < 0.4, decision_function_shape="ovo")
        model.set_params(random_state=0)
    if kind in (SVC, SVR, OneClassSVM) and kernel in DEFINITE and rng.random() < 0.4:
        model.set_params(max_vectors=pick(rng, 12, 40), random_state=0)
    # A small cache makes a restricted fit stream its rows, and an exact one recompute its kernel.
    return model.set_params(cache_size=pick(rng, 200, 200, 1))


def draw(seed):
    """From 96 dense columns on, the solver and `predict` work in 16-bit integers."""
    rng, kernel = np.random.default_rng(seed), KERNELS[seed % len(KERNELS)]
    n, d = pick(rng, 120, 500, 1300), pick(rng, 4, 20, 97, 200)
    labels = pick(rng, np.array([3, 7]), np.array(["a", "b", "c"]), np.arange(5))
    X, label, number = draw_rows(rng, n + N_NEW, d, len(labels))
    X = abs(X) if kernel == "chi2" else X.astype(np.float32).astype(float)
    model = draw_model(rng, kernel, X, labels)
    form = pick(rng, np.asarray, np.asarray, np.asfortranarray, sp.csr_array)
    if kernel == "precomputed":
        X, form = similarity(X, X[:n]), np.asarray
    return SimpleNamespace(
        model=model,
        X=form(X[:n]),
        y=(labels[label] if is_classifier(model) else number)[:n],
        new=X[n:],
        weight=pick(rng, None, None, rng.integers(3, size=n), 10 ** rng.uniform(-1, 1, n)),
        start=pick(rng, "cold", "cold", "stopped", "other rows", "other limit", "converted"),
        # With more rows, the cluster would take many slow trips.
        on_cluster=rng.random() < 0.15 and n <= 500 and kernel in BUILT_IN,
    )


def warm_up(case):
    """Leave the model with the start that the case names, for its next fit."""
    model, X, y, weight = case.model, case.X, case.y, case.weight
    parameters = model.get_params()
    if case.start == "stopped":
        model.set_params(max_iter=5)
    elif case.start == "other rows":
        X = X[::-1, ::-1] if model.kernel == "precomputed" else X[::-1]
        y, weight = y[::-1], None
    elif parameters.get("max_vectors"):
        model.set_params(max_vectors=None)
    elif "max_vectors" in parameters and model.kernel in DEFINITE:
        model.set_params(max_vectors=20)
    model.fit(X, y, sample_weight=weight)
    if case.start == "converted" and model.certificate_.converged and sklearn_can_hold(model):
        model = karush.from_sklearn(model.to_sklearn())
    case.model = model.set_params(**{**parameters, "warm_start": True})


def sklearn_can_hold(model):
    sparse = sp.issparse(model.support_vectors_)
    return model.kernel != "tanimoto" and not (model.kernel == "chi2" and sparse)


def chunked(X):
    return da.from_array(X, chunks=(110, -1), asarray=False)


def fit(case):
    if case.start != "cold":
        warm_up(case)
    X = chunked(case.X) if case.on_cluster else case.X
    return case.model.fit(X, case.y, sample_weight=case.weight)


def assert_converged_is_deserved(case):
    model, data = case.model, (case.X, case.y, case.weight)
    assert karush.certify(model, *data).converged
    if model.certificate_.restricted:
        assert_restricted_certificate_true(model, *data)
        return
    for pair, truth in audit(model, *data).items():
        assert abs(truth.gap) <= 1.01 * model.tol, pair
        assert truth.kkt_violation <= 1.01 * model.tol or not truth.variables_known, pair


def answers(model, X):
    """Real-valued outputs in columns, labels or targets, and probabilities if there are any."""
    chances = model.predict_proba(X) if hasattr(model, "predict_proba") else np.empty(0)
    return np.asarray(values(model, X)).reshape(N_NEW, -1), model.predict(X), chances


def onnx_answers(model, X):
    import onnxruntime

    session = onnxruntime.InferenceSession(karush.to_onnx(model).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"X": X}), strict=True))
    outputs = found.get("decisions", found["prediction"]).reshape(N_NEW, -1)
    return outputs, found["prediction"], found.get("probabilities", np.empty(0))


def routes(model, new, folder):
    """Each other way to predict: its name, its answers, and the error of its probabilities."""
    if not callable(model.kernel):
        karush.save(model, folder / "model.karush")
        yield "file", answers(karush.load(folder / "model.karush"), new), 0
    yield "pickle", answers(pickle.loads(pickle.dumps(model)), new), 0
    if model.kernel != "precomputed":
        yield "sparse", answers(model, sp.csr_array(new)), 1e-7
    yield "dask", da.compute(*answers(model, chunked(new)), scheduler="sync"), 1e-7
    if model.kernel in BUILT_IN and find_spec("onnxruntime"):  # its wheels lag behind a new Python
        yield "onnx", onnx_answers(model, new), 1e-7
    if sklearn_can_hold(model):
        peer = model.to_sklearn()
        yield "to_sklearn", answers(peer, new), 0.01  # LIBSVM stops its coupling early
        yield "from_sklearn", answers(karush.from_sklearn(peer), new), 1e-7


def assert_routes_agree(case, folder):
    model, new = case.model, case.new
    outputs, labels, chances = answers(model, new)
    rounding = 1e-9 * max(1, abs(dense(model.dual_coef_)).sum(), abs(outputs).max())
    truth = decision_values(model, new, case.X, case.y, case.weight)
    assert_allclose(outputs, truth, rtol=0, atol=rounding)
    # A row on a boundary, as a one-class model's free support vectors are, can go either way.
    clear = (abs(truth) > rounding).all(axis=1) & (not is_regressor(model))
    for name, (its_outputs, its_labels, its_chances), error in routes(model, new, folder):
        assert_allclose(its_outputs, outputs, rtol=0, atol=rounding, err_msg=name)
        assert_array_equal(its_labels[clear], labels[clear], err_msg=name)
        assert_allclose(its_chances, chances, rtol=0, atol=error, err_msg=name)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KARUSH_STRESS", 30))))
def test_features_work_together(seed, tmp_path, request):
    case = draw(seed)
    if case.on_cluster:
        request.getfixturevalue("client")
    try:
        certificate = fit(case).certificate_
    except (ValueError, UserWarning) as error:
        if not re.search("margin is zero|nu is infeasible", str(error)):
            raise
        return
    # A ν-model's margin can be zero or next to it, as when copies of a row have both labels.
    assert certificate.converged or isinstance(case.model, NuSVC | OneClassSVM)
    if certificate.converged:
        assert_converged_is_deserved(case)
        assert_routes_agree(case, tmp_path)
