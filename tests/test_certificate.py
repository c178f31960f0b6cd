"""The certificate is true of the returned model, whichever way the fit went."""

import dataclasses
from itertools import combinations

import numpy as np
import pytest
from problems import CLASSIFIERS, ESTIMATORS, blobs, counts, data_for, sparse_data_for
from reference import assert_certificate_true, assert_optimal, kernel_matrix
from sklearn.exceptions import ConvergenceWarning

from karush import SVC, SVR, Certificate, Status


def test_certificate_is_a_frozen_record():
    certificate = SVC().fit(*blobs(0)).certificate_
    assert isinstance(certificate, Certificate)
    assert certificate.status is Status("optimal")
    assert certificate.definite is True
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.gap = 0.0


@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_multiclass_gives_every_pair_and_reports_the_worst(estimator):
    X, y = blobs(0, n=400, d=4, classes=4)
    y = np.array(["d", "b", "a", "c"])[y]
    model = estimator().fit(X, y)
    assert_optimal(model, X, y)
    certificate = model.certificate_
    assert list(certificate.pairs) == list(combinations("abcd", 2))
    pairs = certificate.pairs.values()
    assert (certificate.primal, certificate.dual) in [(p.primal, p.dual) for p in pairs]
    assert certificate.gap == max(p.gap for p in pairs)


# Thousands of rows take the float32 search with shrinking, which small problems never reach.
@pytest.mark.parametrize("form", ["dense", "sparse", "wide"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_large_problem(estimator, form):
    if form == "dense":
        X, y = data_for(estimator, n=4000, d=10)
    else:
        X, y = sparse_data_for(estimator, 3000, 60 if form == "sparse" else 50_000, per_row=10)
    assert_optimal(estimator(gamma=0.1 if form == "dense" else 1.0).fit(X, y), X, y)


@pytest.mark.parametrize(
    "parameters",
    [
        {"C": 100.0},
        {"tol": 1e-8},
        {"shrinking": False},
        {"kernel": "linear"},
        {"kernel": "poly", "coef0": 1.0},
        {"class_weight": "balanced", "cache_size": 1},
    ],
    ids=str,
)
def test_large_weighted_problem(parameters):
    X, y = blobs(1, n=6000, d=6, gap=3)
    weight = counts(len(y))
    assert_optimal(SVC(**parameters).fit(X, y, sample_weight=weight), X, y, weight)


@pytest.mark.parametrize("form", ["multiclass", "float32", "offset", "precomputed", "columns"])
def test_large_problem_of_another_form(form):
    d, classes = 300 if form == "columns" else 5, 3 if form == "multiclass" else 2
    X, y = blobs(2, n=1500 * classes, d=d, gap=4, classes=classes)
    if form == "precomputed":
        X = kernel_matrix(X, X, gamma=0.2)
    X = X.astype(np.float32) if form == "float32" else X + 1e4 * (form == "offset")
    model = SVC(kernel="precomputed" if form == "precomputed" else "rbf", gamma=1 / d).fit(X, y)
    assert model.certificate_.converged
    assert_certificate_true(model, X, y)


@pytest.mark.parametrize("n", [200, 3000])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_iteration_limit(estimator, n):
    X, y = data_for(estimator, n=n)
    with pytest.warns(ConvergenceWarning, match="(?s)max_iter.*gap|gap.*max_iter"):
        model = estimator(max_iter=5).fit(X, y)
    assert model.certificate_.status == "max_iter"
    assert not model.certificate_.converged
    assert model.fit_status_ == 1
    assert np.all(model.n_iter_ == 5)
    assert_certificate_true(model, X, y)


def test_iteration_limit_after_rows_were_shrunk():
    X, y = blobs(3, n=5000, d=6)
    limit = int(0.7 * SVC(C=10).fit(X, y).n_iter_[0])
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = SVC(C=10, max_iter=limit).fit(X, y)
    assert_certificate_true(model, X, y)


def test_one_unfinished_pair_makes_the_model_unconverged():
    X, y = blobs(4, n=300, gap=0.5)
    X, y = np.r_[X, [[50, 50]]], np.r_[y, 2]
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = SVC(kernel="linear", max_iter=30).fit(X, y)
    assert model.certificate_.pairs[0, 2].converged
    assert not model.certificate_.converged
    assert model.certificate_.gap == model.certificate_.pairs[0, 1].gap
    assert_certificate_true(model, X, y)


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_time_limit(estimator):
    X, y = blobs(5, n=5000, d=8, gap=0)
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = estimator(C=1e3, max_time=1e-3).fit(X, y)
    assert model.certificate_.status == "max_time"
    assert not model.certificate_.converged
    assert_certificate_true(model, X, y)


def test_unreachable_tolerance_ends_with_a_warning():
    X, y = blobs(6, n=200)
    with pytest.warns(ConvergenceWarning, match="gap"):
        model = SVC(C=100, tol=1e-30).fit(X, y)
    assert model.certificate_.status in ("precision_limit", "stalled")
    assert model.certificate_.gap < 1e-8
    assert_certificate_true(model, X, y)


@pytest.mark.parametrize("kernel", ["sigmoid", "precomputed"])
def test_indefinite_kernel_is_only_stationary(kernel):
    X, y = blobs(7, n=80)
    K = kernel_matrix(X, X, "sigmoid")
    assert np.linalg.eigvalsh(K)[0] < -1
    X = K if kernel == "precomputed" else X
    model = SVC(kernel=kernel, gamma=1.0).fit(X, y)
    assert model.certificate_.status == "stationary"
    assert model.certificate_.converged
    assert model.certificate_.definite is False
    assert_certificate_true(model, X, y)


def test_verbose_shows_progress_and_the_default_is_silent(capfd):
    X, y = blobs(8, n=3000)
    SVC().fit(X, y)
    assert capfd.readouterr() == ("", "")
    SVC(verbose=True).fit(X, y)
    assert "violation" in capfd.readouterr().err
