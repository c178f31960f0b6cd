"""How rows are split by default: duplicates, rows that repeat by chance, order and groups."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from problems import blobs
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.preprocessing import scale

import karush
from karush import SVC, SVCCV, SVRCV


def shops(n_shops, n, rates):
    """One-hot rows, their labels, and each row's true chance."""
    rng = np.random.default_rng(0)
    shop = rng.integers(0, n_shops, n)
    chances = np.resize(rates, n_shops)[shop]
    return np.eye(n_shops)[shop], rng.random(n) < chances, chances


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("kind", [SVCCV, SVRCV, karush.LinearSVCCV])
def test_default_folds_keep_copies_together(kind, form):
    X, y = blobs(0, n=60, gap=1)
    twice = form(np.r_[X, X]), np.r_[y, y]
    search = kind(Cs=[1], tol=1e-8)
    if "gammas" in search.get_params():
        search.set_params(gammas=[30])
    expected = clone(search).set_params(cv=5).fit(form(X), y, np.full(60, 2)).best_score_
    assert search.fit(*twice).best_score_ == pytest.approx(expected, abs=1e-6)
    if kind is SVCCV:
        assert search.set_params(cv=5).fit(*twice).best_score_ > expected + 0.2


def test_columns_with_few_combinations_have_the_usual_folds():
    X = np.random.default_rng(0).integers(0, 2, (200, 4))
    assert SVCCV(Cs=[100], gammas=[1]).fit(X, X.sum(axis=1) % 2).best_score_ == 1


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("rates", [(0.1, 0.9), (0, 1)], ids=["noisy", "exact"])
@pytest.mark.parametrize("n", [150, 400, 900])
def test_rows_that_repeat_by_chance_have_the_usual_folds(n, rates, form):
    X, y, _ = shops(100, n, rates)
    search = SVCCV(Cs=[1], gammas=[1])
    assert search.fit(form(X), y).best_score_ == search.set_params(cv=5).fit(X, y).best_score_


@pytest.mark.parametrize("n_shops", [2, 12, 60])
def test_probabilities_of_categories_are_their_rates(n_shops):
    X, y, chances = shops(n_shops, 1500, (0.15, 0.85))
    model = SVC(probability=True, random_state=0).fit(X, y)
    assert abs(model.predict_proba(X)[:, 1] - chances).mean() < 0.03
    backwards = clone(model).fit(X[::-1], y[::-1])
    assert_allclose(backwards.predict_proba(X), model.predict_proba(X), atol=0.01)


def test_a_table_of_counts_is_calibrated_by_its_cells():
    X, y = np.repeat(np.linspace(-3, 3, 30), 2)[:, None], np.tile([False, True], 30)
    chances = 1 / (1 + np.exp(-X[:, 0]))
    counts = np.round(50 * np.where(y, chances, 1 - chances))
    model = SVC(gamma=2, probability=True, random_state=0).fit(X, y, counts)
    assert abs(model.predict_proba(X)[:, 1] - chances).mean() < 0.12


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("kind", [SVRCV, karush.LinearSVRCV])
def test_rows_sorted_by_their_target_score_as_in_any_order(kind, direction):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X[:, 0] + X[:, 1] + 0.7 * X[:, 2]
    X, order = X[:, :2], np.argsort(direction * y)
    score = kind().fit(X[order], y[order]).best_score_
    assert score == pytest.approx(2 / 2.49, abs=0.05)  # the share of the variance that X explains
    assert kind(Cs=[1], cv=5).fit(X[order], y[order]).best_score_ < 0


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(("n", "curve"), [(20, np.sin), (200, np.sinc)])
def test_a_curve_is_learned_from_points_in_order(n, curve, form):
    x, new = np.linspace(-5, 5, n)[:, None], np.linspace(-4.9, 4.9, 77)[:, None]
    y = curve(x[:, 0]) + 0.02 * np.random.default_rng(0).normal(size=n)
    assert SVRCV().fit(form(x), y).score(form(new), curve(new[:, 0])) > 0.95


@pytest.mark.parametrize("n_groups", [3, 40])
@pytest.mark.parametrize(("kind", "splitter"), [(SVCCV, StratifiedGroupKFold), (SVRCV, GroupKFold)])
def test_groups_need_no_splitter(kind, splitter, n_groups):
    (X, y), groups = blobs(0, n=120, gap=1), np.arange(120) // 2 % n_groups
    search = kind(Cs=[1], gammas=[1])
    expected = clone(search).set_params(cv=splitter(min(5, n_groups))).fit(X, y, groups=groups)
    assert search.fit(X, y, groups=groups).best_score_ == expected.best_score_


def survey(rng, n):
    return np.c_[rng.integers(18, 80, n), rng.integers(0, 2, (n, 3)), rng.integers(1, 6, (n, 4))]


@pytest.mark.parametrize("case", ["survey", "imputed", "many classes"])
def test_oversampled_noise_cannot_be_learned(case):
    rng = np.random.default_rng(0)
    X = scale(survey(rng, 300)) if case == "survey" else rng.normal(size=(300, 5))
    y = np.maximum(np.arange(300) // 10 - (20 if case == "many classes" else 26), 0)
    y = y if case == "many classes" else y > 0
    if case == "imputed":
        X[::12] = 0
    most = np.bincount(y).max()
    rows = np.concatenate([np.resize(np.flatnonzero(y == label), most) for label in np.unique(y)])
    search = SVCCV(Cs=[100], gammas=[10])
    assert search.fit(X[rows], y[rows]).best_score_ < 0.6
    assert search.set_params(cv=5).fit(X[rows], y[rows]).best_score_ > 0.9


def patients(seed):
    """Ten alike rows each, with labels that only the patient explains."""
    rng, groups = np.random.default_rng(seed), np.arange(400) // 10
    centres = rng.normal(size=(40, 4))
    X = centres[centres[:, 0].argsort()][groups] + [0, 0.05, 0.05, 0.05] * rng.normal(size=(400, 4))
    return X, rng.permutation(40)[groups] % 2, groups


def test_one_sorted_column_among_several_does_not_mix_the_folds():
    X, y, _ = patients(0)
    search = SVCCV(Cs=[10], gammas=[2])
    assert search.fit(X, y).best_score_ == search.set_params(cv=5).fit(X, y).best_score_


@pytest.mark.parametrize("routing", [False, True])
def test_groups_govern_the_calibration_too(routing):
    (X, y, groups), new = patients(0), patients(1)[0]
    search = SVCCV(Cs=[10], gammas=[0.5], probability=True, random_state=0)
    assert search.fit(X, y).predict_proba(new).max(axis=1).mean() > 0.8
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, groups=pd.DataFrame({"patient": groups.astype(str)}))
    assert search.predict_proba(new).max(axis=1).mean() < 0.65


@pytest.mark.parametrize("kind", [SVCCV, SVRCV])
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "b", None] * 20, "20 rows have no group"),
        ([1, 2, np.nan] * 20, "20 rows have no group"),
        ([7] * 60, "in one group"),
        ([1, 2], "2 groups for 60 rows"),
    ],
)
def test_bad_groups_are_named(kind, groups, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(*blobs(0, n=60), groups=groups)


@pytest.mark.filterwarnings("ignore::karush.DegenerateWarning")
def test_a_rare_class_in_a_table_of_counts_keeps_its_share():
    X, y = np.repeat(np.arange(8.0), 2)[:, None], np.tile([0, 1], 8)
    counts = np.where(y, 3 + 2 * X[:, 0], 1000)
    chances = SVC(probability=True, random_state=0).fit(X, y, counts).predict_proba(X)[:, 1]
    assert np.average(chances, weights=counts) == pytest.approx(80 / 8080, rel=0.05)
