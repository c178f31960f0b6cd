"""`LinearSVCCV` and `LinearSVRCV`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import blobs, counts, sparse_data_for, trend, values
from sklearn import svm
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import karush
from karush import LinearSVC, LinearSVCCV, LinearSVR, LinearSVRCV

Cs = [3.0, 0.03, 0.3]


def assert_same_search(ours, plain, X, y, Cs=Cs, **arguments):
    ours.set_params(Cs=Cs, tol=1e-11).fit(X, y, **arguments)
    theirs = GridSearchCV(plain.set_params(tol=1e-10), {"C": Cs}, cv=ours.cv, scoring=ours.scoring)
    theirs.fit(X, y, **arguments)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in ours.cv_results_:
        if key.endswith("_score") and not key.startswith("rank"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-4, err_msg=key)
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(values(ours, X), values(theirs, X), atol=1e-3)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"class_weight": "balanced"}], ids=str)
def test_classifier_scores_are_scikit_learns(options, scoring):
    X, y = blobs(0, 200, 8, classes=3)
    X, labels = pd.DataFrame(X, columns=list("abcdefgh")), np.array(list("cba"))[y]
    plain = svm.LinearSVC(max_iter=10**5, **options)
    assert_same_search(LinearSVCCV(scoring=scoring, **options), plain, X, labels)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_regressor_scores_on_wide_sparse_rows_are_scikit_learns(scoring):
    X, y = sparse_data_for(LinearSVR, 300, 2000, 20)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    plain = svm.LinearSVR(max_iter=10**6, random_state=0)
    assert_same_search(LinearSVRCV(scoring=scoring), plain, X, y)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_weights_and_groups_stay_within_each_fold(scoring):
    X, y = blobs(1, n=180, d=3)
    options = {"class_weight": "balanced", "average_loss": True, "penalize_intercept": False}
    search = LinearSVCCV(cv=GroupKFold(3), scoring=scoring, **options)
    extra = {"groups": np.arange(180) // 20, "sample_weight": counts(180) + 0.5}
    assert_same_search(search, LinearSVC(**options), X, y, [0.1, 100.0], **extra)


def test_ties_go_to_the_least_C():
    search = LinearSVCCV(Cs=[100, 1, 10]).fit(*blobs(5, n=60, gap=12))
    assert (search.cv_results_["mean_test_score"] == 1).all()
    assert search.best_params_ == {"C": 1.0}


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_walk_crosses_the_level_scores_of_unscaled_columns(penalty):
    assert LinearSVCCV(penalty=penalty).fit(*load_wine(return_X_y=True)).best_score_ > 0.94


def test_walk_goes_down_if_less_is_better():
    search = LinearSVCCV(scoring=lambda model, X, y: -abs(np.log2(model.C) + 21))
    assert search.fit(*blobs(0)).best_params_ == {"C": 2.0**-21}


def test_walk_follows_the_units_and_stops():
    X, y = trend(7, n=200)
    plain = LinearSVRCV(fit_intercept=False).fit(X, y)
    large = LinearSVRCV(fit_intercept=False).fit(X / 1024, y * 4**8)
    assert large.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)
    assert plain.best_score_ > 0.9
    assert len(plain.cv_results_["params"]) < 8


def test_search_is_identical_at_any_thread_count():
    X, y = sparse_data_for(LinearSVC, 3000, 5000, 40)
    one, three = (LinearSVCCV(Cs=3, scoring="roc_auc", n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.cv_results_["mean_test_score"], three.cv_results_["mean_test_score"])


@pytest.mark.parametrize("kind", [LinearSVCCV, LinearSVRCV])
def test_search_is_saved_certified_and_exported(kind, tmp_path):
    X, y = blobs(0, n=90, classes=3)
    karush.save(search := kind().fit(X, y), tmp_path / "model")
    loaded = karush.load(tmp_path / "model")
    assert (type(loaded), loaded.best_params_) == (kind, search.best_params_)
    assert_array_equal(values(loaded, X), values(search, X))
    assert karush.certify(loaded, X, y).converged
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(karush.to_onnx(search).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], search.predict(X))


def test_unfinished_folds_are_reported_and_progress_is_shown(capsys):
    search = LinearSVCCV(Cs=[100], loss="hinge", max_iter=1, verbose=True)
    with pytest.warns(ConvergenceWarning) as caught:
        search.fit(*blobs(0, n=200))
    assert "5 of the 5 validation fits" in str(caught[0].message)
    assert "100%" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([LinearSVCCV(Cs=[1, 10], cv=2), LinearSVRCV(Cs=[1, 10], cv=2)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_walk_goes_on_until_the_intercept_is_free(loss):
    X, y = trend(7, n=60)
    assert LinearSVRCV(loss=loss, cv=3).fit(1e4 * (X - X.mean(axis=0)), y + 20).best_score_ > 0.8
