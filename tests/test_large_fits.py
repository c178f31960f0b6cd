"""What only large problems reach: integers, the cache, faces and head starts.

Set KARUSH_STRESS to a number of seeds for a longer run.
"""

import os
import tracemalloc

import numpy as np
import pytest
from messy import FLAWS, quantised, repeated
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, trend
from reference import assert_certificate_true, assert_optimal, kernel_matrix
from sklearn.base import clone, is_regressor
from test_verdicts import REFUSALS, check_certify_agrees, check_kernel

from karush import SVC, SVR, NuSVC, NuSVR, OneClassSVM, certify
from karush.dual import faces
from karush.gram import cached, make_gram
from karush.kernels import RBF, kernel_named
from karush.runtime import threads
from karush.training import head_start, solving, train


def wide_problem(seed):
    """Half of them have repeated or quantised rows, whose rounding errors repeat too."""
    rng = np.random.default_rng(seed)
    model = ESTIMATORS[rng.choice([0, 0, 0, 1, 2, 3, 4])](max_time=2)
    kernel = str(rng.choice(["rbf", "rbf", "rbf", "poly", "tanimoto"]))
    model.set_params(kernel=kernel, cache_size=float(rng.choice([200, 200, 0.5])))
    if hasattr(model, "C"):
        model.set_params(C=10.0 ** rng.integers(-1, 4))
    n, d = rng.choice([700, 1200]), rng.choice([97, 128])
    hidden = rng.normal(size=(n, 4))
    X = hidden @ rng.normal(size=(4, d)) + rng.choice([0.01, 0.3, 1]) * rng.normal(size=(n, d))
    X = rng.choice([repeated, quantised] if seed % 2 else FLAWS)(rng, X)
    signal = X[:, 0] / X[:, 0].std() + rng.choice([0, 0.5]) * rng.normal(size=n)
    return model, X, signal if is_regressor(model) else signal.argsort().argsort() * 2 // n


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("KARUSH_STRESS", 6))))
@pytest.mark.parametrize("with_cache", [False, True])
def test_verdicts_on_wide_rows_are_true(seed, with_cache, monkeypatch):
    if with_cache:
        monkeypatch.setattr(cached, "CACHED_COST", 0)
        monkeypatch.setattr(cached, "CACHED_ROW_CYCLES", 0)
    model, X, y = wide_problem(seed)
    try:
        model.fit(X, y)
    except ValueError as error:
        if not any(refusal in str(error) for refusal in REFUSALS):
            raise
        return
    check_kernel(model, X, y, None)
    check_certify_agrees(model, X, y, None)


@pytest.mark.parametrize("cache_size", [50, 1])
def test_wide_rows_converge_whatever_the_cache_and_threads(cache_size):
    X, y = blobs(0, 4200, 791, gap=5.0)
    assert cached.cache_bytes(make_gram(RBF(1 / 791), X), len(X), cache_size * 2**20)
    one, two = (SVC(C=10, cache_size=cache_size, n_jobs=k).fit(X, y) for k in (1, 2))
    assert_optimal(one, X, y)
    assert_array_equal(one.dual_coef_, two.dual_coef_)
    assert_array_equal(one.predict(X), one.decision_function(X) > 0)


@pytest.mark.parametrize("share", [1.0, 0.2])
def test_a_symmetric_product_is_the_plain_one_on_any_threads(share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 10)) * (rng.random((2500, 10)) < share)
    rows, c, gram = rng.permutation(2500)[:1999], rng.normal(size=1999), make_gram(RBF(0.1), X)
    sums = gram.accumulate(rows, rows, c)
    assert_allclose(sums, kernel_matrix(X[rows], X[rows], gamma=0.1) @ c, atol=1e-12)
    with threads.using(2):
        assert_array_equal(gram.accumulate(rows, rows, c), sums)


@pytest.mark.parametrize(
    "model", [SVC(C=1e5), SVR(C=1e4), NuSVR(C=1e4, nu=0.3), NuSVC(nu=0.25)], ids=repr
)
def test_many_free_variables_at_a_large_C_are_solved_face_by_face(model, monkeypatch):
    X, y = trend(0, 1100, 10) if is_regressor(model) else blobs(0, 1500, 10, gap=1.0)
    X, y = np.r_[X, X[:50]], np.r_[y, y[:50]]  # copies make K singular
    gains, solve_on_faces = [], faces.solve_on_faces

    def watched(*arguments):
        steps, gained = solve_on_faces(*arguments)
        gains.append(gained)
        return steps, gained

    monkeypatch.setattr(faces, "solve_on_faces", watched)
    model = clone(model).set_params(gamma=0.02).fit(X, y)
    assert_optimal(model, X, y, accuracy=1e-5)
    assert min(gains) > 0


def noisy_data(model, n):
    return trend(0, n, 3) if is_regressor(model) else blobs(0, n, 3, gap=1.0)


@pytest.mark.parametrize("model", [SVC(), SVR(), OneClassSVM()], ids=repr)
def test_a_head_start_saves_steps_and_ends_at_the_same_optimum(model, monkeypatch):
    X, y = noisy_data(model, 4000)
    cold = clone(model).fit(X, y)
    monkeypatch.setattr(solving, "HEAD_START_ROWS", 0)
    monkeypatch.setattr(head_start, "HEAD_START_CYCLES", 0)
    monkeypatch.setattr(head_start, "HEAD_START_FREE", 1)
    model = clone(model).fit(X, y)
    assert_optimal(model, X, y)
    assert model.certificate_.dual == pytest.approx(cold.certificate_.dual, rel=1e-6)
    assert model.history_[0][0, 1] == pytest.approx(cold.certificate_.dual, rel=0.01)


def test_many_noisy_rows_get_a_head_start_unless_time_is_short():
    X, y = blobs(0, 30_000, 2, gap=1.0)
    model = SVC().fit(X, y)
    assert certify(model, X, y).converged
    assert model.history_[0][0, 1] > 0.99 * model.certificate_.dual
    with pytest.warns(UserWarning, match="max_vectors"):
        assert SVC(max_time=1e-3).fit(X, y).history_[0][0, 1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memory_mapped_file_is_not_copied(dtype, tmp_path):
    X, y = blobs(0, 60_000, 80, gap=2.0)
    np.save(tmp_path / "rows.npy", (X + 50).astype(dtype))  # far enough to be centred
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    held = SVC(max_vectors=30, cache_size=1000).fit(X, y)
    tracemalloc.start()
    model = SVC(max_vectors=30, cache_size=10).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.size
    assert certify(model, X, y).converged
    assert model.certificate_.primal == pytest.approx(held.certificate_.primal, rel=2e-3)


def test_the_progress_of_a_long_exact_fit_names_max_vectors(monkeypatch, capsys):
    X, y = blobs(0, 200)
    assert_certificate_true(SVC(verbose=True).fit(X, y), X, y)
    assert "max_vectors" not in capsys.readouterr().err
    monkeypatch.setattr(train, "LONG_FIT_CYCLES", 0)
    SVC(verbose=True).fit(X, y)
    assert capsys.readouterr().err.count("max_vectors") == 1
    SVC(verbose=True, kernel="sigmoid").fit(X, y)
    assert "max_vectors" not in capsys.readouterr().err


@pytest.mark.parametrize("kernel", ["rbf", "tanimoto"])
@pytest.mark.parametrize("n", [1001, 1003])
def test_the_spare_lanes_of_a_panel_add_nothing_to_a_symmetric_product(kernel, n):
    """They hold the last row without its norm, and so may divide by zero or overflow."""
    rng = np.random.default_rng(0)
    X, c, rows = rng.integers(-9, 9, (n, 16)) * 1.0, rng.normal(size=n), np.arange(n)
    X[::100], X[1::100] = X[-1], 1.5 * X[-1]
    for gamma in np.linspace(0.5, 10, 8):
        sums = make_gram(kernel_named(kernel, gamma), X).accumulate(rows, rows, c)
        assert_allclose(sums, kernel_matrix(X, X, kernel, gamma) @ c, atol=1e-9)
