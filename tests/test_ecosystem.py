"""The estimators keep scikit-learn's contract and work inside its tools."""

import warnings

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from problems import ESTIMATORS, blobs, counts, data_for
from reference import kernel_matrix
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from karush import SVC, NuSVC

X, y = blobs(0, n=120, d=5, gap=2, classes=3)


@parametrize_with_checks([*(estimator() for estimator in ESTIMATORS), SVC(probability=True)])
def test_scikit_learns_estimator_checks(estimator, check):
    with warnings.catch_warnings():
        if isinstance(estimator, NuSVC) and "weight" in check.func.__name__:
            # These weights put ν out of reach for some pairs, which deserves a warning.
            warnings.filterwarnings("ignore", "The specified nu is infeasible")
            warnings.filterwarnings("ignore", "Solver terminated early")
        warnings.filterwarnings("ignore", "There are too few rows to calibrate")
        check(estimator)


@pytest.mark.parametrize(
    ("wrap", "method"),
    [
        (lambda model: make_pipeline(StandardScaler(), model), "decision_function"),
        (lambda model: CalibratedClassifierCV(model, cv=3), "predict_proba"),
        (lambda model: RFE(model.set_params(kernel="linear")), "decision_function"),
        (lambda model: GridSearchCV(model, {"C": [0.1, 10]}, cv=3, n_jobs=2), "decision_function"),
    ],
    ids=["pipeline", "calibration", "feature-elimination", "grid-search-in-processes"],
)
def test_meta_estimator_gives_scikit_learns_result(wrap, method):
    ours, theirs = (wrap(estimator(tol=1e-7)).fit(X, y) for estimator in (SVC, svm.SVC))
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


def test_bagging():
    ours, theirs = (
        BaggingClassifier(estimator(gamma=0.2, tol=1e-7), random_state=0).fit(X, y)
        for estimator in (SVC, svm.SVC)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


def test_cross_validation_slices_a_precomputed_kernel():
    scores = cross_val_score(SVC(kernel="precomputed"), kernel_matrix(X, X, gamma=0.2), y)
    assert_allclose(scores, cross_val_score(SVC(gamma=0.2), X, y))


def test_metadata_routing_delivers_weights():
    weight, train, test = counts(120), np.arange(90), np.arange(90, 120)
    with sklearn.config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        [routed] = cross_validate(
            model, X, y, cv=[(train, test)], params={"sample_weight": weight}, return_estimator=True
        )["estimator"]
    direct = SVC().fit(X[train], y[train], sample_weight=weight[train])
    assert_array_equal(routed.dual_coef_, direct.dual_coef_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_clone_keeps_parameters_and_drops_the_fit(estimator):
    model = estimator(n_jobs=1, max_time=600.0, gamma=0.3).fit(*data_for(estimator))
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "certificate_")
