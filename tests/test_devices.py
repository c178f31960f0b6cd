"""Arrays of other libraries: the same optimum, few transfers, and results where the rows are."""

import contextlib
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
import scipy.sparse as sp
from array_api_compat import array_namespace
from array_api_compat import device as device_of
from numpy.testing import assert_allclose, assert_array_equal
from on_devices import STRICT, WITHOUT_FLOAT64, device, on, rounded  # noqa: F401
from problems import ESTIMATORS, blobs, counts, data_for, values
from reference import assert_optimal, kernel_matrix, optimum
from test_named_kernels import awkward_rows, seeds

import karush
from karush import SVC, SVCCV, SVR, SVRCV, LinearSVC, OneClassSVM
from karush.data import device as device_module
from karush.data.device import Device, DeviceMatrix, to_host
from karush.estimators import devices as handling
from karush.gram import Precision, make_gram, screening
from karush.kernels import kernel_named
from karush.tolerances import SAFETY

# ruff: noqa: F811
KERNELS = {
    "rbf": {},
    "poly": {"kernel": "poly", "gamma": 0.2, "coef0": 1.0},
    "laplacian": {"kernel": "laplacian"},
    "linear": {"kernel": "linear"},
}


@pytest.fixture
def counting(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.transfers import counting

    return counting


def cloud(n, classes=2, d=5):
    X, y = blobs(0, n, d, gap=3.0, classes=classes)
    return rounded(X), y


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_objective_is_clarabels(estimator, kernel, device):
    (X, y), weight = map(rounded, data_for(estimator)), 0.75 * counts(60)
    model = estimator(**KERNELS[kernel], tol=1e-6)
    model.fit(on(device, X), on(device, y), sample_weight=on(device, weight))
    assert_optimal(model, X, y, weight)
    assert model.certificate_.dual == pytest.approx(optimum(model, X, y, weight), rel=2e-6)


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_a_search_of_many_rounds_is_certified(estimator, device):
    X, y = cloud(2600)
    X = rounded(X + 64)
    model = estimator().fit(on(device, X), y)
    assert_optimal(model, X, y)


def test_results_go_back_to_the_device_and_the_model_works_anywhere(device, tmp_path):
    X, y = cloud(900, classes=3)
    there = on(device, X)
    model = SVC(probability=True, random_state=0).fit(there, on(device, y))
    for method in "predict", "decision_function", "predict_proba", "predict_log_proba":
        found = getattr(model, method)(there)
        assert array_namespace(found) is array_namespace(there)
        assert device_of(found) == device_of(there)
        assert_allclose(to_host(found), getattr(model, method)(X), rtol=1e-6, atol=1e-9)
    assert model.score(there, on(device, y)) == model.score(X, y) > 0.85
    assert karush.certify(model, there, on(device, y)).status == "optimal"
    karush.save(model, tmp_path / "model")
    for copy in karush.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    assert not any(word in pickle.dumps(model) for word in (b"torch", b"array_api"))


def test_other_results(device):
    X, y = cloud(80)
    there, words = on(device, X), np.array(["no", "yes"])[y]
    assert_array_equal(SVC().fit(there, words).predict(there), SVC().fit(X, words).predict(X))
    novel = OneClassSVM().fit(sp.csr_array(X))
    assert_allclose(to_host(novel.score_samples(there)), novel.score_samples(X), rtol=1e-6)
    K = rounded(kernel_matrix(X, X))
    for model, rows in (LinearSVC(), X), (SVC(kernel="precomputed"), K), (SVR(epsilon=9), X):
        with (
            pytest.warns(karush.DegenerateWarning)
            if isinstance(model, SVR)
            else contextlib.nullcontext()
        ):
            model.fit(on(device, rows), on(device, y))
        assert_allclose(to_host(model.predict(on(device, rows))), model.predict(rows))


@pytest.mark.parametrize("labels", [[1, 2**32 + 1], [2.0**24, 2.0**24 + 1], [3, 4], [False, True]])
def test_labels_are_not_rounded_to_fit_a_device(labels):
    X, y = cloud(40)
    model = SVC().fit(X, np.array(labels)[y])
    found = model.predict(on(WITHOUT_FLOAT64, X))
    assert isinstance(found, np.ndarray) == (max(labels) > 2**24)
    assert handling.on_host(found).tolist() == model.predict(X).tolist()


def test_autocast_changes_nothing(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(handling, "in_host_memory", lambda _: False)
    X, y = cloud(700)
    there, model = on("torch", 300 * X), SVC(n_jobs=1, max_iter=5000)
    expected = model.fit(there, y).dual_coef_
    with torch.autocast("cpu", dtype=torch.float16):
        assert_array_equal(model.fit(there, y).dual_coef_, expected)
        assert torch.is_autocast_enabled("cpu")


def test_searches_landmarks_and_the_hard_margin(device):
    X, y = cloud(500)
    there = on(device, X)
    for search in (
        SVCCV(scoring="roc_auc", gammas=[0.1, "scale"], Cs=[1], cv=2),
        SVRCV(Cs=2, gammas=2, cv=2),
    ):
        expected = search.fit(X, y).cv_results_["mean_test_score"]
        assert_allclose(
            search.fit(there, on(device, y)).cv_results_["mean_test_score"], expected, atol=5e-3
        )
        assert type(search.predict(there)) is type(there)
    few = SVC(max_vectors=12).fit(there, y)
    assert few.certificate_.restricted
    assert karush.certify(few, X, y).converged
    assert SVC(C=np.inf, gamma=1).fit(on(device, X[:60]), y[:60]).score(X[:60], y[:60]) == 1


@pytest.mark.parametrize("name", ["rbf", "chi2"])
def test_small_blocks_and_many_functions_change_nothing(name, monkeypatch):
    X, y = cloud(330, classes=13, d=3)
    X, sizes = np.abs(X), []
    model = SVC(kernel=name, decision_function_shape="ovo").fit(X, y)
    monkeypatch.setattr(device_module, "BLOCK_VALUES", 12_000)
    monkeypatch.setattr("karush.gram.device._DENSE_SOURCES", 100)
    monkeypatch.setattr("karush.gram.device._BATCH", 32)
    monkeypatch.setattr("karush.model.PREDICTED_VALUES", 2**16)
    exp = strict.exp
    monkeypatch.setattr(strict, "exp", lambda x: sizes.append(x.size) or exp(x))
    assert_allclose(to_host(values(model, on(STRICT, X))), values(model, X), atol=1e-11)
    assert_optimal(model.fit(on(STRICT, X), y), X, y)
    assert 1000 < max(sizes) <= 12_000


@pytest.mark.parametrize("name", ["rbf", "poly", "laplacian", "chi2", "tanimoto"])
def test_awkward_sums_are_right_to_their_stated_rounding(name, device):
    for seed in seeds(4):
        rng, rows = np.random.default_rng(seed), np.arange(600)
        X = rounded(awkward_rows(rng, 600, rng.choice([1, 5, 30])))
        gram = make_gram(kernel_named(name), DeviceMatrix(on(device, X)), scale_gamma=True)
        K = kernel_matrix(X[:20], X, name, gram.kernel.gamma)
        c = np.repeat([0.3, -0.3], 300)  # long runs of equal terms have errors of one sign
        for own, slack in (gram, 2), (gram.at(Precision.FLOAT32), 1):
            allowed = (
                slack * SAFETY * screening.errors(own, rows, c)[:20] + np.finfo(np.float32).tiny
            )
            assert (np.abs(own.accumulate(rows[:20], rows, c) - K @ c) <= allowed).all(), seed


def test_far_clusters_keep_their_digits():
    X, _ = cloud(90)
    X[:20, 0] += 1e8
    gram = make_gram(kernel_named("rbf", 0.2), DeviceMatrix(on(STRICT, X)))
    assert_allclose(gram.square(np.arange(90)), kernel_matrix(X, X, gamma=0.2), atol=1e-7)


@pytest.mark.parametrize("bits", [10, 7])
def test_products_of_rounded_factors_are_noticed_and_allowed_for(bits, monkeypatch):
    """TF32 keeps 10 bits of each factor, and bfloat16 keeps 7. At worst the rest is cut off."""
    matmul = strict.matmul

    def cut(factor):
        if factor.dtype != strict.float32:
            return factor
        kept = to_host(factor).view(np.uint32) & np.uint32(2**32 - 2 ** (23 - bits))
        return on(STRICT, kept.view(np.float32))

    X, y = cloud(2600)
    there, rows = on(STRICT, X), np.arange(300)
    assert Device(there).product_precision() == 2.0**-23
    monkeypatch.setattr(strict, "matmul", lambda a, b: matmul(cut(a), cut(b)))
    assert Device(there).product_precision() == 2.0**-bits
    fast = make_gram(kernel_named("rbf", 0.03), DeviceMatrix(there)).at(Precision.FLOAT32)
    errors = np.abs(fast.square(rows) - kernel_matrix(X[rows], X[rows], gamma=0.03))
    assert (errors <= SAFETY * fast.rounding[rows]).all()
    assert errors.max() > 1e-4
    narrow = make_gram(kernel_named("rbf", 30.0), DeviceMatrix(there))
    assert narrow.at(Precision.FLOAT32) is narrow  # its values would be too rough to guide a search
    model = SVC().fit(there, y)
    assert_optimal(model, X, y)
    assert_array_equal(to_host(model.predict(there)), model.decision_function(X) >= 0)


def test_a_fit_moves_only_blocks_and_vectors(counting):
    X, y = cloud(5000, d=100)
    there = on(STRICT, X)
    with counting() as count:
        model = SVC().fit(there, y)
    assert 2 < count.blocks < 30
    assert count.sent + count.fetched < 6 * count.blocks + 30
    assert count.bytes_sent < X.nbytes / 4
    assert count.bytes_fetched < model.support_vectors_.nbytes + count.blocks * 4 * 2400**2


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.float32])
def test_any_real_type_is_read_exactly(dtype, device):
    X, y = cloud(60)
    X = (3 * X.clip(min=0)).astype(dtype)
    assert_optimal(SVC().fit(on(device, X), y), X, y)


def test_bad_input(device):
    X, y = cloud(30)
    model = SVC().fit(X, y)
    for value, words in (np.nan, "contains NaN"), (np.inf, "contains infinity"):
        bad = X.astype(np.float32)
        bad[17, 2] = value
        there = array_namespace(on(device, X)).asarray(bad, device=device_of(on(device, X)))
        for use in model.predict, lambda rows: SVC().fit(rows, y):
            with pytest.raises(ValueError, match=words):
                use(there)
    for rows, words in [
        (X[:, 0], "two dimensions"),
        (X[:0], "at least one row"),
        (X[:, :3], "expecting 5 features"),
        (X.astype(np.complex64), "Complex"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.predict(on(device, rows))
    with pytest.raises(ValueError, match="chi2"):
        SVC(kernel="chi2").fit(on(device, X), y)


def test_pytorch_on_the_cpu_uses_the_compiled_code():
    torch = pytest.importorskip("torch")
    X, y = cloud(300)
    tensor = torch.tensor(X, requires_grad=True)
    found = SVC().fit(tensor, torch.tensor(y)).decision_function(tensor)
    assert_array_equal(found.numpy(), SVC().fit(X, y).decision_function(X))
    short = tensor.detach().bfloat16()
    assert_optimal(SVC().fit(short, y), short.double().numpy(), y)
    with pytest.raises(TypeError, match="Sparse rows"):
        SVC().fit(tensor.detach().to_sparse(), y)


def stand_in_for_cupy(n_gpus):
    def gpu(number):
        if (number or 0) >= n_gpus:
            raise RuntimeError("cudaErrorInvalidDevice")
        return contextlib.nullcontext()

    return SimpleNamespace(
        cuda=SimpleNamespace(Device=gpu),
        zeros=lambda n: on(STRICT, np.zeros(n)),
        ndarray=type(None),
    )


def test_device_moves_the_rows_of_a_fit_and_nothing_else_needs_it(counting, monkeypatch, tmp_path):
    X, y = cloud(80)
    monkeypatch.setitem(sys.modules, "cupy", stand_in_for_cupy(1))
    for model in SVCCV(Cs=[1], gammas=[0.1], device="cuda"), SVC(device="cuda:0"):
        with counting() as count:
            model.fit(X, y)
        assert count.blocks > 0
    with pytest.warns(UserWarning, match="through w on the CPU"):
        SVC(kernel="linear", device="cuda").fit(X, y)
    karush.save(model, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "cupy", None)
    loaded = karush.load(tmp_path / "model")
    assert_optimal(loaded, X, y)
    assert_array_equal(loaded.predict(X), SVC().fit(X, y).predict(X))
    assert karush.certify(loaded, X, y).converged


def test_device_never_falls_back(monkeypatch):
    X, y = cloud(20)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs CuPy.*\[cuda\]"):
        SVC(device="cuda").fit(X, y)
    monkeypatch.setitem(sys.modules, "cupy", stand_in_for_cupy(1))
    for options, rows, error, words in [
        ({"device": "cuda:1"}, X, ValueError, "no such GPU"),
        ({"device": "gpu"}, X, ValueError, "device must be"),
        ({"device": "gpu"}, on(STRICT, X), ValueError, "device must be"),
        ({"device": "cuda"}, sp.csr_array(X), TypeError, "Sparse rows"),
        ({"device": "cuda", "kernel": "precomputed"}, X @ X.T, ValueError, "built-in kernel"),
    ]:
        with pytest.raises(error, match=words):
            SVC(**options).fit(rows, y)


def test_numpy_input_does_not_import_the_compatibility_layer():
    program = (
        "import sys, karush; karush.SVC().fit([[0], [1]], [0, 1]).predict([[2]]); "
        "sys.exit('array_api_compat' in sys.modules)"
    )
    assert not subprocess.run([sys.executable, "-c", program]).returncode
