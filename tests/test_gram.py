"""The vector tiles against the naive kernel, at the awkward edges of panels and batches."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_certificate_true, kernel_matrix

from karush import SVC
from karush.gram import Precision, make_gram, screening
from karush.gram.factor import factor
from karush.gram.stored import stored
from karush.kernels import kernel_named
from karush.runtime import threads
from karush.tolerances import SAFETY

IN_FLOAT32 = ["poly", "rbf", "sigmoid", "laplacian", "chi2", "tanimoto"]
NAMES = ["linear", "cosine", *IN_FLOAT32]


def naive(kernel, X, Z):
    return kernel_matrix(X, Z, kernel.name, kernel.gamma, kernel.degree, kernel.coef0)


def in_domain(name, X):
    return np.abs(X) if name == "chi2" else X


def rows_of(rng, n, d, share):
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < share)


@given(
    name=st.sampled_from(NAMES),
    n=st.sampled_from([1, 3, 31, 64, 65, 130, 2100]),
    d=st.sampled_from([1, 7, 16, 17, 40]),
    share=st.sampled_from([0.1, 1.0]),
    degree=st.integers(0, 6),
    seed=st.integers(0, 100),
)
def test_sums_and_blocks_equal_the_naive_kernel(name, n, d, share, degree, seed):
    rng = np.random.default_rng(seed)
    X = in_domain(name, rows_of(rng, n, d, share))
    kernel = kernel_named(name, 0.5 / d, degree, 0.7)
    gram = make_gram(kernel, X)
    sources, targets = rng.integers(n, size=min(n + 2, 131)), rng.permutation(n)
    K, c = naive(kernel, X[targets], X[sources]), rng.normal(size=len(sources))
    scale = np.abs(K).max() + 1e-300
    for own, accuracy in [(gram, 1e-13), (gram.at(Precision.FLOAT32), 1e-4)]:
        close = {"atol": accuracy * scale, "rtol": 0}
        assert_allclose(own.accumulate(targets, sources, c), K @ c, **close)
        square = naive(kernel, X[sources], X[sources])
        assert_allclose(own.block(sources)[: len(sources), : len(sources)], square, **close)
        assert_allclose(own.diagonal(sources), square.diagonal(), **close)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_several_sums_share_one_pass(form):
    rng = np.random.default_rng(0)
    X, Z, C = rng.normal(size=(300, 5)), rng.normal(size=(70, 5)), rows_of(rng, 9, 300, 0.2)
    kernel = kernel_named("rbf", 0.3)
    gram = make_gram(kernel, X)
    sums = gram.against(Z).accumulate(np.arange(70), np.arange(300), form(C))
    assert_allclose(sums, C @ naive(kernel, X, Z), atol=1e-13)


@pytest.mark.parametrize("share", [0.2, 1.0])
@pytest.mark.parametrize(("name", "offset"), [("rbf", 1e8), ("laplacian", 1e14), ("chi2", 1e14)])
def test_clusters_far_apart_keep_their_digits(name, offset, share):
    rng = np.random.default_rng(0)
    X = in_domain(name, rows_of(rng, 90, 12, share))
    X[:20, 0] += offset
    kernel = kernel_named(name, 0.2)
    gram = make_gram(kernel, X)
    assert_allclose(gram.block(np.arange(90))[:90, :90], naive(kernel, X, X), rtol=1e-7, atol=1e-12)


def test_tanh_and_exp_are_accurate_over_their_range():
    x = np.geomspace(1e-12, 600, 500)
    rows, first = np.arange(501), (np.zeros(1, int), np.ones(1))
    tanh = make_gram(kernel_named("sigmoid"), np.r_[-1, x][:, None]).accumulate(rows, *first)
    assert_allclose(tanh[1:], np.tanh(-x), rtol=1e-14)
    exp = make_gram(kernel_named("rbf"), np.r_[0, x**0.5][:, None]).accumulate(rows, *first)
    assert_allclose(exp[1:], np.exp(-x), rtol=1e-12)


def test_columns_are_not_allocated_by_their_number():
    X = sp.csr_array(([1.0, 2.0, 3.0], [5, 2**40, 5], [0, 2, 3]), shape=(2, 2**41))
    new = sp.csr_array(([1.0, 1.0], [5, 77], [0, 2]), shape=(1, 2**41))
    gram = make_gram(kernel_named("rbf", 0.1), X).against(new)
    sums = gram.accumulate(np.arange(1), np.arange(2), np.eye(2))
    assert_allclose(sums[:, 0], np.exp([-0.5, -0.5]))


@pytest.mark.parametrize("name", IN_FLOAT32)
@pytest.mark.parametrize("d", [3, 200])
def test_float32_errors_stay_within_the_screening_margin(name, d):
    rng = np.random.default_rng(0)
    X, c, rows = rng.normal(size=(1500, d)) + 1, rng.normal(size=1500), np.arange(1500)
    gram = make_gram(kernel_named(name, 0.5 / d), in_domain(name, X))
    errors = np.abs(
        gram.at(Precision.FLOAT32).accumulate(rows, rows, c) - gram.accumulate(rows, rows, c)
    )
    ratio = errors / screening.errors(gram.at(Precision.FLOAT32), rows, c)
    assert 0.01 < ratio.max() < SAFETY


def test_screening_widens_when_errors_are_larger_than_estimated():
    clearance, done = np.arange(1000.0), np.zeros(1000, bool)
    screening.recheck(clearance, done, lambda rows: 50.0)
    assert_array_equal(done, clearance <= 50 * SAFETY)


def test_sums_are_identical_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    gram, rows = make_gram(kernel_named("rbf", 0.1), rng.normal(size=(3000, 9))), np.arange(3000)
    alone = gram.accumulate(rows, rows, np.sin(rows))
    with threads.using(5):
        assert_array_equal(gram.accumulate(rows, rows, np.sin(rows)), alone)


def test_stored_block_answers_like_the_kernel():
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(900, 50)), rng.permutation(900)[:500]
    kernel = kernel_named("rbf", 0.02)
    gram = make_gram(kernel, X)
    kept, some, c = stored(gram, rows, 1e7), rows[::7], rng.normal(size=72)
    assert kept is not gram.at(Precision.FLOAT32)
    assert_allclose(kept.accumulate(rows, some, c), naive(kernel, X[rows], X[some]) @ c, atol=1e-4)
    assert_allclose(kept.block(some)[:72, :72], naive(kernel, X[some], X[some]), atol=1e-6)
    assert stored(gram, rows, 1e5) is gram.at(Precision.FLOAT32)


def test_factor_has_the_rank_of_the_feature_space():
    X, rows = np.random.default_rng(0).normal(size=(80, 3)), np.arange(80)
    kernel = kernel_named("poly", 1.0, 2, 1.0)
    gram = make_gram(kernel, X)
    F = factor(gram, rows, 40)
    assert F.shape[1] <= 11  # ten monomials, and perhaps a column of rounding
    assert_allclose(F @ F.T, naive(kernel, X, X), atol=1e-10)
    assert factor(gram, rows, 5) is None


def test_certificate_holds_for_a_table_that_is_not_quite_symmetric():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3))
    y = X[:, 0] + rng.normal(size=700) > 0
    K = kernel_matrix(X, X, gamma=0.3) + 1e-4 * rng.normal(size=(700, 700)) + 0.1 * np.eye(700)
    with pytest.warns(UserWarning, match="symmetric part"):
        model = SVC(kernel="precomputed").fit(K, y)
    assert model.certificate_.converged
    assert_certificate_true(model, (K + K.T) / 2, y)


def repeated_rows(kind, rng):
    cells = rng.integers(0, 3, (6000, 3)) * 1.0
    return {
        "copies": cells,
        "near copies": cells + 1e-7 * rng.normal(size=cells.shape),
        "tenths": 0.1 * rng.integers(0, 2, (6000, 60)),
        "clusters": 3 * rng.normal(size=(40, 8))[rng.integers(40, size=6000)],
    }[kind]


@pytest.mark.parametrize("kind", ["copies", "near copies", "tenths", "clusters"])
@pytest.mark.parametrize("name", IN_FLOAT32)
@pytest.mark.parametrize("gamma", [0.01, 1.0])
def test_float32_errors_that_repeat_stay_within_the_screening_bound(name, kind, gamma):
    rng = np.random.default_rng(0)
    X, rows = repeated_rows(kind, rng), np.arange(6000)
    # As in a model: multipliers at their bound, in order of class, and copies mostly of one class.
    positive = X @ rng.normal(size=X.shape[1]) + 0.3 * rng.normal(size=6000)
    X, c = X[positive.argsort()], np.repeat([-1000.0, 1000.0], 3000)
    gram, some = make_gram(kernel_named(name, gamma), in_domain(name, X)), rows[::10]
    errors = np.abs(
        gram.at(Precision.FLOAT32).accumulate(some, rows, c) - gram.accumulate(some, rows, c)
    )
    bounds = SAFETY * screening.errors(gram.at(Precision.FLOAT32), rows, c)[some]
    bounds *= screening.locality(gram.at(Precision.FLOAT32), some, rows, c, np.zeros(600))
    assert (errors <= bounds).all()


@pytest.mark.parametrize("name", NAMES)
def test_wide_rows_with_unseen_columns_far_from_the_origin(name):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 12)) * (rng.random((60, 12)) < 0.3)
    rows[:, 7], rows[:40, [0, 3, 9]] = 2000 + rng.integers(-900, 900, 60) // 600 * 600, 0.0
    rows = in_domain(name, rows)
    wide = sp.csr_array(rows)
    wide = sp.csr_array((wide.data, 50_000 * wide.indices, wide.indptr), shape=(60, 2**20))
    kernel = kernel_named(name, 1e-7 if name in ("poly", "sigmoid") else 0.1)
    gram = make_gram(kernel, wide[:40])
    found = gram.against(wide[40:]).accumulate(np.arange(20), np.arange(40), np.eye(40))
    assert_allclose(found, naive(kernel, rows[:40], rows[40:]), rtol=1e-9)


def test_a_sentinel_in_most_rows_costs_the_others_no_digits():
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[5:, 0] = 1e18
    kernel = kernel_named("rbf", 0.3)
    gram = make_gram(kernel, X)
    assert_allclose(gram.block(np.arange(100))[:100, :100], naive(kernel, X, X), atol=1e-12)
