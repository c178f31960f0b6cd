"""Calibrated probabilities."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import CLASSIFIERS, blobs
from reference import assert_optimal, kernel_matrix
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from karush import SVC


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_probabilities_are_proper_and_change_no_label(estimator, classes):
    X, y = blobs(0, n=200, d=4, classes=classes)
    Z = blobs(1, n=2000, d=4, classes=classes)[0]
    model = estimator(probability=True, random_state=0).fit(X, y + 10)
    probabilities = model.predict_proba(Z)
    assert probabilities.shape == (2000, classes)
    assert probabilities.min() > 0
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(model.predict_log_proba(Z), np.log(probabilities))
    assert_array_equal(model.predict(Z), estimator().fit(X, y + 10).predict(Z))
    assert_optimal(model, X, y + 10)


@pytest.mark.skipif("probability" not in svm.SVC().get_params(), reason="no peer to compare with")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_log_loss_is_no_worse_than_libsvms(estimator, classes):
    X, y = blobs(0, n=400, d=4, gap=2, classes=classes)
    Z, truth = blobs(1, n=2000, d=4, gap=2, classes=classes)
    ours = estimator(probability=True, random_state=0).fit(X, y).predict_proba(Z)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        peer = getattr(svm, estimator.__name__)(probability=True, random_state=0)
        theirs = peer.fit(X, y).predict_proba(Z)
    # The two draw different folds, which alone moves the loss by about a per cent.
    assert log_loss(truth, ours) <= 1.02 * log_loss(truth, theirs)


def test_calibration_uses_held_out_rows():
    # This kernel memorises random labels, so its training outputs look certain.
    X, y = blobs(0, n=300, d=10, gap=0)
    model = SVC(C=100, gamma=0.3, probability=True, random_state=0).fit(X, y)
    assert abs(model.predict_proba(blobs(1, n=500, d=10, gap=0)[0]) - 0.5).mean() < 0.1


def test_random_state_seeds_the_folds():
    X, y = blobs(0, n=100)
    first, again, other = (
        SVC(probability=True, random_state=seed).fit(X, y).predict_proba(X) for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_precomputed_kernel_gives_the_same_probabilities_but_for_the_folds():
    X, y = blobs(0, n=600, classes=3)
    K = kernel_matrix(X, X, gamma=0.5)
    model = SVC(gamma=0.5, probability=True, random_state=0, tol=1e-7)
    expected = model.fit(X, y).predict_proba(X)
    model.set_params(kernel="precomputed")
    assert_allclose(model.fit(K, y).predict_proba(K), expected, atol=0.03)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5}])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_follow_the_real_class_shares(classes, class_weight):
    X, y = blobs(0, n=3000, d=3, gap=1, classes=classes)
    kept = (y != 1) | (np.arange(3000) < 400)
    X, y = X[kept], y[kept]
    model = SVC(class_weight=class_weight, probability=True, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(y) / len(y), atol=0.025)


def test_sample_weights_count_in_the_shares():
    X, y = blobs(0, n=600, gap=0.5)
    model = SVC(probability=True, random_state=0).fit(X, y, 1 + 3.0 * y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("form", ["weights", "copies", "float32", "matrix", "lists"])
def test_copies_of_a_row_do_not_make_random_labels_look_certain(form):
    (X, y), Z = blobs(0, n=120, d=10, gap=0), blobs(1, n=200, d=10, gap=0)[0]
    model, weight = SVC(C=100, gamma=0.1, probability=True, random_state=0), None
    if form == "weights":
        weight = np.full(120, 4)
    else:
        X, y = np.tile(X, (4, 1)), np.tile(y, 4)
    if form == "float32":
        X[:240] = X[:240].astype(np.float32)
    elif form == "matrix":
        X, Z = kernel_matrix(X, X, gamma=0.1) + 1e-8 * np.eye(480), kernel_matrix(Z, X, gamma=0.1)
        model.set_params(kernel="precomputed")
    elif form == "lists":
        X, Z = X.tolist(), Z.tolist()
        model.set_params(kernel=partial(kernel_matrix, gamma=0.1))
    assert abs(model.fit(X, y, weight).predict_proba(Z) - 0.5).mean() < 0.12


def test_a_limit_that_cuts_the_calibration_short_is_named():
    X, y = blobs(0, n=900, gap=0.5)
    model = SVC(warm_start=True, random_state=0).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="calibration was cut short"):
        model.set_params(probability=True, max_iter=3).fit(X, y)
    assert model.certificate_.converged


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_scikit_learns_parameters_are_accepted(estimator):
    model = estimator(**getattr(svm, estimator.__name__)().get_params()).fit(*blobs(0))
    assert not hasattr(model, "predict_proba")
    assert not len(model.probA_)
