"""A search's compiled paths, and the stored matrix that they read."""

import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import trend
from reference import kernel_matrix
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit

from karush import SVCCV, SVRCV
from karush.dual import path
from karush.training import folds


def rows(seed, n, classes, d=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % classes)
    return rng.normal(size=(classes, d))[y] + rng.normal(size=(n, d)), y


def violation(model, X, y, train):
    """The KKT violation of a fold's model on its training rows, from a naive float64 matrix."""
    beta = np.zeros(len(X))
    beta[model.support_] = model.dual_coef_[0]
    f = kernel_matrix(X, X[model.support_], gamma=model.gamma) @ model.dual_coef_[0]
    C, f, y, beta = model.C, f[train] + model.intercept_[0], y[train], beta[train]
    assert abs(beta.sum()) < 1e-9 * max(1, np.abs(beta).sum())
    assert np.abs(beta).max() <= C * (1 + 1e-12)
    if hasattr(model, "epsilon"):
        rising = f - y + model.epsilon * np.where(beta >= 0, 1, -1)
        falling = f - y + model.epsilon * np.where(beta > 0, 1, -1)
        lower, upper = -C, C
    else:
        rising = falling = f - (2 * y - 1)
        lower, upper = -C * (y == 0), C * (y == 1)
    return max(-rising[beta < upper].min(), 0) + max(falling[beta > lower].max(), 0)


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(8, 700), st.booleans(), st.sampled_from([1e-3, 1e-6]))
@example(7, 354, False, 1e-3)
def test_every_cell_meets_the_optimality_conditions(seed, n, regression, tol):
    X, y = rows(seed, n, 2)
    X[::7] = X[0]
    y, models = X[:, 0] * X[:, 1] + y if regression else y, []
    train = np.sort(np.argsort(y)[np.arange(n) % 4 != 1])
    search = (SVRCV if regression else SVCCV)(
        Cs=[0.02, 1, 8, 500],
        gammas=[1e-4, 0.05, 3.0],
        cv=[(train, np.delete(np.arange(n), train))],
        scoring=lambda model, *_: models.append(model) or 0.0,
        tol=tol,
    )
    search.fit(X, y)
    assert len(models) == 12
    for model in models:
        # At the default tol the matrix is in float32, whose rounding a large C magnifies.
        rounding = 10 if tol == 1e-3 and model.C == 500 else 0.5
        assert violation(model, X, y, train) < (1 + rounding) * tol


GRID = {"C": [0.5, 8, 200], "gamma": [0.05, 0.5]}


def split_scores(search):
    results = search.cv_results_
    return np.array([results[f"split{k}_test_score"] for k in range(search.n_splits_)])


@pytest.mark.parametrize("cache_size", [200, 0.25, 0.03, 0.001])
def test_scores_do_not_depend_on_how_much_is_stored(cache_size):
    """All the rows, groups of classes, single pairs, or nothing. One fold lacks a class."""
    X, y = rows(0, 300, 7)
    y[y == 6], y[:2] = 5, 6
    theirs = GridSearchCV(svm.SVC(tol=1e-5), GRID, cv=KFold(3)).fit(X, y)
    options = {"Cs": GRID["C"], "gammas": GRID["gamma"], "cv": KFold(3), "cache_size": cache_size}
    one, two = (split_scores(SVCCV(**options, n_jobs=n).fit(X, y)) for n in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(one, split_scores(theirs), atol=0.011)
    assert np.count_nonzero(abs(one - split_scores(theirs)) > 1e-9) <= 2


@pytest.mark.parametrize(("kernel", "n"), [("rbf", 500), ("poly", 200), ("poly", 1700)])
def test_regression_scores_from_the_stored_matrix(kernel, n):
    X, y = rows(1, n, 3)
    y, grid = np.sin(X[:, 0]) + y + 100, {"C": [0.1, 2], "gamma": [0.01, 0.1]}
    cv = ShuffleSplit(2, train_size=0.4, test_size=0.6, random_state=0)
    ours = SVRCV(kernel=kernel, Cs=grid["C"], gammas=grid["gamma"], cv=cv).fit(X, y)
    theirs = GridSearchCV(svm.SVR(kernel=kernel, tol=1e-5), grid, cv=cv).fit(X, y)
    assert_allclose(split_scores(ours), split_scores(theirs), atol=1e-3)


@pytest.mark.parametrize(
    ("module", "name", "value"), [(path, "HARD_STEPS", (150, 0)), (folds, "FOLD_NOISE", 0.01)]
)
def test_hard_and_noisy_cells_go_to_the_whole_solver(monkeypatch, module, name, value):
    X, y = rows(2, 240, 3)
    search, calls, estimate = SVCCV(Cs=GRID["C"], gammas=GRID["gamma"], cv=2), [], folds.estimate
    monkeypatch.setattr(folds, "estimate", lambda *a, **k: calls.append(1) or estimate(*a, **k))
    expected = split_scores(search.fit(X, y))
    assert not calls
    monkeypatch.setattr(module, name, value)
    assert_allclose(split_scores(search.fit(X, y)), expected, atol=0.009)
    assert calls


def test_a_slow_cell_is_stopped_by_max_time():
    X, y = rows(3, 3000, 2)
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV(Cs=[1e4], gammas=[3.0], cv=2, max_time=1e-6).fit(X, y)
    assert "2 of the 2 validation fits" in str(caught[0].message)


@pytest.mark.parametrize("scale", [1e-60, 1e-44, 1e25])
def test_targets_beyond_float32_give_the_same_scores(scale):
    X, y = trend(0, 1200, 3)
    plain = SVRCV(Cs=[1.0], gammas=[0.3], epsilon=0.1, cv=2).fit(X, y)
    scaled = SVRCV(Cs=[scale], gammas=[0.3], epsilon=0.1 * scale, cv=2)
    with warnings.catch_warnings(action="ignore"):  # an absolute violation is out of reach
        scaled.fit(X, scale * y)
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=2e-3)
    assert scaled.score(X, scale * y) == pytest.approx(plain.score(X, y), abs=2e-3)


def test_a_fold_with_no_free_variable_takes_the_middle_bias():
    train, test, folds_seen = np.arange(40), np.arange(40, 60), []

    def keep(model, X, y, sample_weight=None):
        folds_seen.append(model)
        return 0.0

    for seed in range(60):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(60, 4)), rng.random(60) < 0.3
        search = SVCCV(Cs=[0.01], gammas=[1], cv=[(train, test)], scoring=keep)
        search.set_params(class_weight="balanced").fit(X, y, rng.choice([1, 5, 0.01], 60))
        model, y = folds_seen.pop(), y[train]
        sums = model.decision_function(X[train]) - model.intercept_
        middle = -(sums[y].max() + sums[~y].min()) / 2
        assert model.intercept_[0] == pytest.approx(middle, abs=0.05), seed
