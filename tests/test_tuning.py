"""Warm starts, the C path, and the cross-validated estimators."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, counts, data_for, trend, values
from reference import assert_optimal, kernel_matrix
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import karush
from karush import SVC, SVCCV, SVR, SVRCV, LinearSVC, svm_path

Cs, GAMMAS = [0.3, 3.0, 30.0], [0.05, 0.5]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_warm_start_from_the_optimum_has_little_to_do(estimator):
    X, y = data_for(estimator, n=900, classes=3)
    model = estimator(warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold / 10
    assert_optimal(model, X, y)


@pytest.mark.parametrize("change", ["price", "weights", "fewer rows", "other data"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_warm_start_reaches_the_cold_optimum(estimator, change):
    X, y = data_for(estimator, n=300, classes=3)
    model, weight = estimator(warm_start=True, tol=1e-7).fit(X, y), None
    if change == "price":
        model.set_params(**({"C": 7.0} if hasattr(model, "C") else {"nu": 0.3}))
    elif change == "weights":
        weight = counts(300)
    else:
        X, y = (X[:150], y[:150]) if change == "fewer rows" else data_for(estimator, 1, 400, d=7)
    cold = clone(model).fit(X, y, sample_weight=weight)
    assert_optimal(model.fit(X, y, sample_weight=weight), X, y, weight)
    assert_allclose(values(model, X), values(cold, X), atol=1e-4)


def test_warm_start_resumes_a_fit_that_a_limit_stopped():
    X, y = blobs(0, n=1500, d=5)
    with pytest.warns(ConvergenceWarning):
        model = SVC(max_iter=300, warm_start=True).fit(X, y)
    reached = model.certificate_.dual
    assert model.set_params(max_iter=-1).fit(X, y).history_[0][0, 1] == pytest.approx(reached)
    assert_optimal(model, X, y)


@pytest.mark.parametrize(
    "estimator", [SVC(gamma=0.3), SVR(gamma=0.3), SVC(kernel="linear")], ids=repr
)
def test_path_holds_the_optimum_at_each_price(estimator):
    X, y = data_for(type(estimator), n=200)
    path = svm_path(X, y, [10, 0.1, 1], estimator=estimator, tol=1e-8)
    assert path.Cs.tolist() == [model.C for model in path.models] == [0.1, 1, 10]
    for number, model in enumerate(path.models):
        assert_optimal(model, X, y)
        K = kernel_matrix(model.support_vectors_, model.support_vectors_, model.kernel, 0.3)
        norm = np.sqrt(model.dual_coef_[0] @ K @ model.dual_coef_[0])
        assert path.margins[number] == pytest.approx(2 / norm)
        assert path.objectives[number] == model.certificate_.primal
        assert path.n_support[number] == len(model.support_)
    assert not hasattr(estimator, "certificate_")


def test_path_of_a_linear_estimator_under_the_average_loss():
    X, y = blobs(0, n=200, classes=3)
    path = svm_path(X, y, [20, 200], estimator=LinearSVC(average_loss=True, tol=1e-10))
    plain = svm.LinearSVC(C=1, tol=1e-10).fit(X, y).coef_
    assert_allclose(path.models[1].coef_, plain, atol=1e-4)
    assert path.margins[1] == pytest.approx(2 / np.linalg.norm(plain, axis=1).max(), rel=1e-3)
    assert karush.certify(path.models[0], X, y).converged


def assert_same_search(ours, plain, X, y, grid=None, **arguments):
    grid = grid or {"C": Cs, "gamma": GAMMAS}
    ours.set_params(Cs=grid["C"], gammas=grid.get("gamma"), tol=1e-7).fit(X, y, **arguments)
    theirs = GridSearchCV(plain.set_params(tol=1e-7), grid, cv=ours.cv, scoring=ours.scoring)
    theirs.fit(X, y, **arguments)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_:
        if key.endswith("_score") and not key.startswith("rank"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-4, err_msg=key)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-4)
    assert ours.certificate_.converged


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
@pytest.mark.parametrize(("n", "d", "classes"), [(150, 3, 2), (200, 3, 4), (600, 60, 3)])
def test_classifier_scores_are_scikit_learns(n, d, classes, scoring):
    X, y = blobs(0, n, d, classes=classes)
    X, labels = X / np.sqrt(d / 3), np.array(list("dcba"))[y]
    assert_same_search(SVCCV(scoring=scoring), svm.SVC(), X, labels)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_regressor_scores_are_scikit_learns(scoring):
    X, y = trend(0, n=150)
    assert_same_search(
        SVRCV(scoring=scoring, cv=ShuffleSplit(3, random_state=0), epsilon=0.1),
        svm.SVR(),
        X,
        y + 50,
    )


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_weights_groups_and_scale_stay_within_each_fold(scoring):
    X, y = blobs(1, n=180, d=3)
    X[:20] *= 4
    search = SVCCV(cv=GroupKFold(3), class_weight="balanced", average_loss=True, scoring=scoring)
    plain = SVC(class_weight="balanced", average_loss=True)
    grid = {"C": [100.0, 1000.0], "gamma": ["scale", 0.5]}
    extra = {"groups": np.arange(180) // 20, "sample_weight": counts(180) + 0.5}
    assert_same_search(search, plain, X, y, grid, **extra)


@pytest.mark.parametrize("form", ["sparse", "frame", "linear", "precomputed"])
def test_other_forms_of_input(form):
    X, y = blobs(2, n=120, d=4)
    kernel, grid = "rbf", None
    if form in ("linear", "precomputed"):
        kernel, grid = form, {"C": Cs}
    makers = {"sparse": sp.csr_array, "frame": lambda X: pd.DataFrame(X, columns=list("abcd"))}
    X = kernel_matrix(X, X, gamma=0.3) if form == "precomputed" else makers.get(form, np.array)(X)
    search = SVCCV(kernel=kernel, scoring="average_precision")
    assert_same_search(search, SVC(kernel=kernel), X, y, grid)
    assert_array_equal(search.predict(X), search.best_estimator_.predict(X))


def test_scoring_by_probabilities():
    X, y = blobs(3, n=150, classes=3)
    search = SVCCV(scoring="neg_log_loss", probability=True, random_state=0, cv=3)
    assert_same_search(search, SVC(probability=True, random_state=0), X, y)
    assert_allclose(search.predict_proba(X).sum(axis=1), 1)


def test_validation_rows_do_not_reach_their_folds_solution():
    X, y = blobs(4, n=400, d=60)
    models, folds = (
        [],
        [(np.arange(100, 400), np.arange(100)), (np.arange(300), np.arange(300, 400))],
    )
    search = SVCCV(Cs=Cs, gammas=[0.01], cv=folds, scoring=lambda m, X, y: models.append(m) or 0.0)
    search.fit(X, y)
    before = [model.decision_function(X) for model in models[:3]]
    models.clear()
    search.fit(np.r_[-X[:100], X[100:]], np.r_[1 - y[:100], y[100:]])
    assert_allclose([model.decision_function(X) for model in models[:3]], before, atol=5e-3)


def test_ties_go_to_the_smoothest_model():
    X, y = blobs(5, n=60, gap=12)
    search = SVCCV(Cs=[100, 1, 10], gammas=[0.1, 0.01]).fit(X, y)
    assert (search.cv_results_["mean_test_score"] == 1).all()
    assert search.best_params_ == {"C": 1.0, "gamma": 0.01}


def test_default_search_follows_the_optimum_far_from_the_datas_scale():
    X = np.random.default_rng(6).uniform(0, 1e4, size=(900, 1))
    y = np.sin(X[:, 0] / 60) > 0
    search = SVCCV().fit(X, y)
    assert search.best_params_["gamma"] > 100 / X.var()
    assert search.best_score_ > 0.9
    assert len(search.cv_results_["params"]) < 70


def test_default_search_follows_the_targets_units():
    X, y = trend(7, n=200)
    plain, large = SVRCV().fit(X, y), SVRCV().fit(X / 1024, y * 4**8)
    assert large.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)
    assert plain.best_score_ > 0.9


def test_default_epsilon_is_a_tenth_of_the_spread_without_outliers():
    X, y = trend(7, n=100)
    assert SVRCV(Cs=[1], gammas=[1]).fit(X, y / 2).best_estimator_.epsilon == 0.1
    search = SVRCV(gammas=[1])
    assert search.fit(X, y / 50).best_estimator_.epsilon == pytest.approx(y.std() / 500)
    assert search.fit(X, np.r_[1e6, y[1:]]).best_estimator_.epsilon < 0.3 * y.std()
    assert search.set_params(epsilon=0.25).fit(X, y / 2).best_estimator_.epsilon == 0.25
    with pytest.raises(ValueError, match="'epsilon' parameter of SVRCV"):
        SVRCV(epsilon="wide").fit(X, y)


@pytest.mark.parametrize("search", [SVCCV(gammas=[0.5]), karush.LinearSVCCV()], ids=repr)
def test_default_score_counts_the_class_weights_unless_a_grid_is_given(search):
    X, y = blobs(0, n=400, gap=1.5)
    rows = np.r_[np.flatnonzero(y == 0)[:150], np.flatnonzero(y == 1)[:15]]
    search = clone(search).set_params(class_weight="balanced")

    def best(**settings):
        return clone(search).set_params(**settings).fit(X[rows], y[rows]).best_score_

    assert best() == pytest.approx(best(scoring="balanced_accuracy"))
    assert best() != pytest.approx(best(scoring="accuracy"), abs=1e-3)
    assert best(Cs=[0.1, 10]) == best(Cs=[0.1, 10], scoring="accuracy")


def smooth_targets():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (200, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 1e-3 * rng.normal(size=len(X))


@pytest.mark.parametrize("cache_size", [200, 0.01])
@pytest.mark.parametrize("unit", [2.0**-10, 1e-6])
def test_scores_do_not_depend_on_the_targets_unit(unit, cache_size):
    X, y = smooth_targets()
    search = SVRCV(gammas=[0.02], epsilon=0.01 * unit, cache_size=cache_size)
    scores = search.set_params(Cs=[1e6 * unit, 1e8 * unit]).fit(X, y * unit).cv_results_
    plain = GridSearchCV(karush.SVR(gamma=0.02, epsilon=0.01), {"C": [1e6, 1e8]}).fit(X, y)
    assert_allclose(scores["mean_test_score"], plain.cv_results_["mean_test_score"], atol=1e-4)
    with pytest.warns(ConvergenceWarning) as caught:
        search.set_params(Cs=[100 * unit], gammas=[1], max_iter=5).fit(X, y * unit)
    assert "5 of the 5 validation fits" in str(caught[0].message)


def test_a_climb_follows_scores_however_small():
    X, y = smooth_targets()

    def choice(search, factor):
        def scoring(model, X, y):
            return factor * model.score(X, y)

        found = search(scoring=scoring).fit(X, y)
        return found.best_params_, found.cv_results_["params"]

    for search in SVRCV, karush.LinearSVRCV:
        assert choice(search, 2.0**-60) == choice(search, 1)


def test_a_climb_ends_where_float64_can_still_certify():
    assert SVRCV().fit(*smooth_targets()).certificate_.status == "optimal"


def test_a_score_of_probabilities_asks_for_them():
    with pytest.raises(ValueError, match=r"SVCCV\(probability=True\)"):
        SVCCV(scoring="neg_log_loss").fit(*blobs(0))


def test_a_parameter_that_passed_does_not_excuse_an_equal_one_of_another_type():
    X, y = blobs(0)
    SVC(degree=2).fit(X, y)
    for _ in range(2):
        with pytest.raises(ValueError, match="'degree' parameter of SVC"):
            SVC(degree=2.0).fit(X, y)


def test_one_given_axis_is_searched_whole():
    search = SVCCV(gammas=GAMMAS).fit(*blobs(8, n=100))
    cells = {(cell["C"], cell["gamma"]) for cell in search.cv_results_["params"]}
    assert cells == {(C, gamma) for C, _ in cells for gamma in GAMMAS}


def test_search_is_identical_at_any_thread_count_and_pickles():
    X, y = blobs(9, n=700, d=40, classes=3)
    one, three = (SVCCV(n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.cv_results_["mean_test_score"], three.cv_results_["mean_test_score"])
    assert_array_equal(
        pickle.loads(pickle.dumps(one)).decision_function(X), three.decision_function(X)
    )
    assert karush.certify(one, X, y).converged


def test_metadata_routing_delivers_groups():
    X, y = blobs(0, n=90)
    with sklearn.config_context(enable_metadata_routing=True):
        search = SVCCV(Cs=Cs, gammas=GAMMAS, cv=GroupKFold(2)).set_fit_request(groups=True)
        found = cross_validate(search, X, y, cv=2, params={"groups": np.arange(90) // 10})
    assert found["test_score"].min() > 0.6


@sklearn.config_context(enable_metadata_routing=True)
@pytest.mark.parametrize("kind", [SVCCV, SVRCV])
@pytest.mark.parametrize("alias", [True, "site"])
def test_splitter_gets_the_groups_that_it_requests(kind, alias):
    (X, y), groups = blobs(0, n=90), np.arange(90) % 7
    search = kind(Cs=[1], gammas=[0.5], cv=GroupKFold(3).set_split_request(groups=alias))
    make_pipeline(search).fit(X, y, **{"groups" if alias is True else alias: groups})
    direct = clone(search).set_params(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert search.best_score_ == direct.best_score_


@sklearn.config_context(enable_metadata_routing=True)
def test_scorer_gets_its_folds_share_of_what_it_requests():
    (X, y), seen = blobs(0, n=60), []

    def metric(y_true, y_pred, cost, sample_weight=None):
        seen.append((cost.tolist(), sample_weight))
        return 0.0

    scorer = make_scorer(metric).set_score_request(cost=True, sample_weight=False)
    search = SVCCV(Cs=[1], gammas=[0.5], cv=KFold(2), scoring=scorer)
    pipeline = make_pipeline(search.set_fit_request(sample_weight=True))
    pipeline.fit(X, y, cost=np.arange(60), sample_weight=counts(60))
    assert seen == [(list(range(30)), None), (list(range(30, 60)), None)]
    undecided = make_scorer(accuracy_score).set_score_request(sample_weight=None)
    with pytest.raises(UnsetMetadataPassedError):
        search.set_params(scoring=undecided).fit(X, y, sample_weight=counts(60))
    with pytest.raises(TypeError, match="colour"):
        search.fit(X, y, colour=y)


def test_other_metadata_needs_routing():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        SVCCV().fit(*blobs(0), cost=1)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("scoring", [None, "neg_max_error", "neg_median_absolute_error"])
def test_rows_of_no_weight_are_in_no_score(scoring):
    (X, y), weights = trend(0, n=90), np.ones(90)
    y[:30], y[[0, 50]], weights[[0, 50]] = 1.0, 1e3, 0.0  # the first fold is otherwise constant
    folds = list(KFold(3).split(X))
    without = [[rows[weights[rows] > 0] for rows in fold] for fold in folds]
    search = SVRCV(Cs=[1], gammas=[0.1], scoring=scoring, epsilon=0.1, tol=1e-8)
    ours = search.set_params(cv=folds).fit(X, y, weights).best_score_
    assert ours == pytest.approx(search.set_params(cv=without).fit(X, y, np.ones(90)).best_score_)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("scoring", "classes"), [("roc_auc", 2), ("neg_log_loss", 2), ("roc_auc_ovr", 3)]
)
def test_fold_that_lacks_a_class_is_named(scoring, classes):
    X, labels = blobs(0, n=90)[0], np.array(["a", "b"])[np.arange(90) % (classes - 1)].astype("U4")
    labels[[3, 40]] = "rare"
    search = SVCCV(Cs=[1], gammas=[0.1], cv=KFold(3), scoring=scoring, probability=True)
    with pytest.raises(ValueError, match="no row of class 'rare'"):
        search.fit(X, labels)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("scoring", [None, make_scorer(accuracy_score)])
def test_labels_are_scored_by_the_vote_whatever_the_probabilities(scoring, break_ties):
    X, y = blobs(0, n=240, classes=6, gap=0.5)
    options = {"break_ties": break_ties, "tol": 1e-7}
    search = SVCCV(Cs=[1], gammas=[0.5], cv=2, scoring=scoring, probability=True, **options)
    expected = cross_validate(SVC(gamma=0.5, **options), X, y, cv=2)["test_score"].mean()
    assert search.fit(X, y).best_score_ == pytest.approx(expected)


def test_interrupted_search_keeps_its_last_fit(monkeypatch):
    search = SVCCV(Cs=[1], gammas=[0.5], cv=2).fit(*blobs(0))
    before, steps = dict(vars(search)), []

    def record(self, name, value):
        steps.extend([name] * (self is search))
        object.__setattr__(self, name, value)

    monkeypatch.setattr(SVCCV, "__setattr__", record)
    with monkeypatch.context() as patch:
        patch.setattr(SVC, "_fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            search.fit(*blobs(1))
    assert all(vars(search)[name] is value for name, value in before.items())
    assert search.fit(*blobs(1)).best_estimator_ is not before["best_estimator_"]
    assert steps == ["__dict__"]  # no attribute is set on its own


def test_memory_for_many_classes_does_not_grow_with_the_grid():
    random, y = np.random.default_rng(0), np.arange(320) % 80
    X = 2 * random.normal(size=(80, 5))[y] + random.normal(size=(320, 5))
    search, peaks = SVCCV(gammas=[0.1], cv=2, cache_size=2, tol=1e-7, n_jobs=1), []
    for count in (4, 4, 24):
        tracemalloc.start()
        search.set_params(Cs=np.geomspace(1, 100, count)).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
    expected = cross_validate(SVC(C=100, gamma=0.1, tol=1e-7), X, y, cv=2)["test_score"].mean()
    assert search.cv_results_["mean_test_score"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"Cs": []}, "Cs"),
        ({"Cs": [1, -1]}, "Cs"),
        ({"gammas": ["wide"]}, "gammas"),
        ({"gammas": [1], "kernel": "linear"}, "has no gamma"),
        ({"gammas": 3, "kernel": "precomputed"}, "has no gamma"),
        ({"gammas": ["scale"], "kernel": np.inner}, "has no gamma"),
        ({"tol": 0}, "tol"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVCCV(**parameters).fit(*blobs(0))


def test_unfinished_folds_are_reported_and_progress_is_shown(capsys):
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV(Cs=[1], gammas=[1], max_iter=3, verbose=True).fit(*blobs(0, n=200))
    assert "5 of the 5 validation fits" in str(caught[0].message)
    assert "100%" in capsys.readouterr().err


def test_plots_show_the_results():
    X, y = blobs(0, n=100)
    search, path = SVCCV(Cs=Cs, gammas=GAMMAS).fit(X, y), svm_path(X, y, Cs)
    left, right = Figure().subplots(1, 2)
    table = karush.plot.heat_map(search, ax=left).images[0].get_array()
    assert_array_equal(table.T.ravel(), search.cv_results_["mean_test_score"])
    assert_array_equal(karush.plot.path(path, ax=right).lines[0].get_ydata(), path.margins)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [SVCCV(Cs=[1, 10], gammas=["scale"], cv=2), SVRCV(Cs=[1, 10], gammas=[0.1], cv=2)]
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
