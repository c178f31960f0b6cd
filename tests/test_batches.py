"""Many small classes, which are solved, calibrated and certified in batches."""

import time
import warnings
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import CLASSIFIERS, ESTIMATORS, data_for, values
from reference import assert_optimal, audit, kernel_matrix
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import karush
from karush import SVC, SVCCV
from karush.runtime.ragged import Ragged
from karush.training import batches, solving
from karush.training.tasks import Classes


def uneven(counts, seed=0, d=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return 2 * rng.normal(size=(len(counts), d))[y] + rng.normal(size=(len(y), d)), y


@given(
    st.lists(st.sampled_from([0, 1, 2, 7, 30, 90, 500]), min_size=2, max_size=25),
    st.integers(4, 900),
)
def test_class_blocks_hold_each_small_pair_once_with_its_rows(counts, most):
    codes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    classes = Classes.of(codes, np.ones(len(codes)), np.ones(len(counts)))
    seen = []
    for block in batches.class_blocks(classes, SimpleNamespace(cost=1, most_stored=most), 1e9):
        assert len(set(block.rows)) == len(block.rows) <= most
        for numbers in block.batches:
            batch = classes.task(numbers)
            for pair, rows, signs, weights in zip(classes.pairs[numbers], *batch, strict=True):
                assert set(rows) == set(np.flatnonzero(np.isin(codes, pair))) <= set(block.rows)
                assert_array_equal(signs > 0, codes[rows] == pair[0])
                assert weights.sum() == len(set(rows))
                seen.append(tuple(pair))
    small = [code for code, count in enumerate(counts) if 0 < count <= min(400, most / 2)]
    assert sorted(seen) == [(i, j) for i in small for j in small if i < j and len(small) > 3]


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), min_size=1, max_size=6), st.data())
def test_ragged_arrays_index_like_a_list(lists, data):
    ragged = Ragged.chain([Ragged.one(np.array(items, int)) for items in lists])
    chosen = data.draw(st.lists(st.integers(0, len(lists) - 1), min_size=1))
    assert [part.tolist() for part in ragged[chosen]] == [lists[number] for number in chosen]
    assert [part.tolist() for part in ragged[1:]] == lists[1:]
    assert ragged[-1].tolist() == lists[-1]


@pytest.mark.filterwarnings("ignore::karush.DegenerateWarning")  # a lone row inside a class
@pytest.mark.parametrize("cache_size", [200, 0.05])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_every_pair_of_uneven_classes_is_optimal(kernel, cache_size):
    X, y = uneven([1, 30, 2, 9, 60, 3, 25, 14, 1, 33])
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    model = SVC(C=5, kernel=kernel, cache_size=cache_size, class_weight={3: 4}).fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    found, report = karush.certify(model, X, y, weights), karush.explain(model, X, y, weights)
    for pair, truth in audit(model, X, y, weights).items():
        assert found.pairs[pair].primal == pytest.approx(truth.primal)
        assert report[pair].certificate.dual == pytest.approx(truth.dual)
        assert_array_equal(report[pair].rows["row"], np.flatnonzero(np.isin(y, pair)))
    assert all(course[0, 0] == 0 for course in model.history_)
    ends = [course[-1] for course in model.history_]
    duals = [part.dual for part in model.certificate_.pairs.values()]
    assert_allclose(np.array(ends)[:, :2], np.column_stack([model.n_iter_, duals]))


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_batches_give_what_solving_one_by_one_gives(estimator, monkeypatch):
    X, y = uneven([40, 25, 33, 50, 28])
    model = estimator(tol=1e-7, probability=True, random_state=0)
    decisions, chances = model.fit(X, y).decision_function(X), model.predict_proba(X)
    monkeypatch.setattr(batches, "SMALL_CLASS", 0)
    assert_allclose(model.fit(X, y).decision_function(X), decisions, atol=1e-5)
    assert_allclose(model.predict_proba(X), chances, atol=0.02)  # the folds have few digits


@pytest.mark.parametrize(("n", "accuracy"), [(60, 1e-8), (300, 5e-3)])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_small_fit_is_one_batch_that_gives_what_the_whole_solver_gives(
    estimator, kernel, n, accuracy, monkeypatch
):
    X, y = data_for(estimator, n=n)
    X += 3  # or else a linear one-class model has w = 0
    with monkeypatch.context() as patch:
        patch.setattr(solving, "solve", None)
        model = estimator(kernel=kernel).fit(X, y)
    assert_optimal(model, X, y)
    monkeypatch.setattr(batches, "SMALL_CLASS", 0)
    whole = values(estimator(kernel=kernel).fit(X, y), X)
    assert_allclose(values(model, X), whole, atol=accuracy * abs(whole).max())


def test_each_tiny_pair_of_three_classes_is_solved_far_beyond_tol():
    X, y = uneven([30, 40, 200])
    assert SVC().fit(X / 3, y).certificate_.pairs[0, 1].kkt_violation < 1e-11


def test_pairs_that_smo_cannot_finish_are_handed_on():
    X, y = uneven([60] * 4)
    X[:, 0] *= 1e3
    assert_optimal(SVC(kernel="linear", C=100).fit(X, y), X, y, accuracy=1e-4)


def test_a_deadline_after_the_batch_keeps_its_work(monkeypatch):
    X, y = uneven([100] * 4)
    X, clock, solve_batch = X / 4, SimpleNamespace(now=0.0), solving.solve_batch

    def slow(*arguments):
        found = solve_batch(*arguments)
        clock.now = 1e9
        return found

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(solving, "solve_batch", slow)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(C=1e6, gamma=0.1, max_time=10).fit(X, y)
    assert model.n_iter_.min() > 0
    assert min(part.dual for part in model.certificate_.pairs.values()) > 0


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(12))
def test_a_margin_within_rounding_is_not_taken_for_an_optimum(seed, classes):
    """C times the last digit of a decision value is a large share of this objective."""
    X, y = make_blobs(120, centers=classes, cluster_std=0.3, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        model = SVC(kernel="linear", C=1e6).fit(1000 * X, y)
    exact = np.vectorize(Fraction, otypes=[object])
    parts = model.certificate_.pairs or {(1, 0): model.certificate_}
    for ((i, j), part), w, b in zip(parts.items(), model.coef_, model.intercept_, strict=True):
        margins = (exact(1000 * X) @ exact(w) + Fraction(b)) * (1 * (y == i) - (y == j))
        primal = w @ w / 2 + 1e6 * float(np.maximum(1 - margins, 0)[np.isin(y, (i, j))].sum())
        assert not part.converged or primal - part.dual <= 2e-3 * primal


@pytest.mark.parametrize(("limit", "value"), [("max_iter", 3), ("max_time", 1e-9)])
def test_limits_end_a_stack_and_say_so(limit, value):
    X, y = uneven([40] * 5)
    with pytest.warns(ConvergenceWarning, match=limit):
        model = SVC(**{limit: value}).fit(X, y)
    assert {part.status for part in model.certificate_.pairs.values()} == {limit}
    assert model.n_iter_.max() <= 3


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_a_warm_stack_starts_at_the_optimum(estimator):
    X, y = uneven([40, 25, 33, 50])
    model = estimator(warm_start=True).fit(X, y)
    cold = model.n_iter_.sum()
    assert_optimal(model.fit(X, y), X, y)
    assert model.n_iter_.sum() < cold / 20
    assert model.set_params(max_iter=0, tol=2e-3).fit(X, y).certificate_.converged


def test_a_search_over_batches_scores_as_grid_search_does():
    X, y = uneven([12, 30, 9, 20, 15, 450])
    grid = {"C": [0.5, 8, 200], "gamma": [0.05, 0.5]}
    ours = SVCCV(Cs=grid["C"], gammas=grid["gamma"], cv=3, tol=1e-6).fit(X, y).cv_results_
    theirs = GridSearchCV(SVC(tol=1e-6), grid, cv=3).fit(X, y).cv_results_
    assert ours["params"] == theirs["params"]
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("counts", [[50, 50], [30] * 4])
def test_a_lopsided_table_is_certified_as_it_will_be_read(counts, order):
    X, y = uneven(counts)
    K = kernel_matrix(X, X) * (1 + 1e-6 * np.random.default_rng(0).random((len(y), len(y))))
    K = np.asarray(K, order=order)
    assert_optimal(SVC(kernel="precomputed").fit(K, y), K, y, accuracy=1e-9)


@pytest.mark.parametrize("k", [2, 3, 13])
def test_coupling_minimises_the_disagreement_of_the_pairs(k):
    X, y = uneven([15] * k)
    model = SVC(probability=True, decision_function_shape="ovo", random_state=0).fit(X, y)
    decisions = model.decision_function(X[:11]).reshape(11, -1) * (-1 if k == 2 else 1)
    for f, found in zip(decisions, model.predict_proba(X[:11]), strict=True):
        r = np.zeros((k, k))
        r[np.triu_indices(k, 1)] = expit(-model.probA_ * f - model.probB_)
        r += np.tril(1 - r.T, -1)
        Q = np.diag(np.square(r).sum(axis=0)) - r * r.T
        bordered = np.block([[Q, np.ones((k, 1))], [np.ones(k), 0]])
        assert_allclose(found, np.linalg.solve(bordered, np.eye(k + 1)[k])[:k], atol=1e-9)
