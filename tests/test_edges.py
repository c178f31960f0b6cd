"""Uncommon input that once went wrong."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from problems import blobs, trend
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, LeaveOneOut

import karush
from karush import SVC, SVCCV, SVR, SVRCV, OneClassSVM


def test_hard_margin_on_columns_in_mixed_units():
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(C=np.inf, kernel="linear").fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() >= 1
    assert np.square(model.coef_).sum() / 2 == pytest.approx(292126014, rel=1e-3)  # by Clarabel
    assert karush.certify(model, X, y).converged


def test_tube_that_nothing_fits_is_refused():
    with pytest.raises(ValueError, match="C=inf"):
        SVR(C=np.inf).fit(np.zeros((130, 5)), trend(0, n=130)[1])


def test_one_class_model_around_the_origin_says_that_w_is_zero():
    with pytest.warns(ConvergenceWarning, match="w = 0"):
        model = OneClassSVM(kernel="linear").fit(blobs(0, n=200, d=4)[0])
    assert model.certificate_.degenerate
    assert np.abs(model.coef_).max() < 1e-6


def test_kernel_function_on_a_frame_too_large_to_tabulate():
    X, y = blobs(0, n=300)
    model = SVC(kernel=lambda a, b: np.asarray(a) @ np.asarray(b).T, cache_size=0.1)
    assert karush.certify(model.fit(pd.DataFrame(X), y), pd.DataFrame(X), y).converged


def test_dense_model_densifies_sparse_rows_a_few_at_a_time():
    model = SVC(n_jobs=1).fit(*blobs(0, n=20, d=2000))
    rows = sp.csr_array((np.ones(20_000), np.arange(20_000) % 2000, np.arange(20_001)))
    model.predict(rows[:2000])
    tracemalloc.start()
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 8 / 4


def test_extreme_weight_and_long_doubles():
    X, y = blobs(0, n=90, classes=3)
    model = SVC(kernel="linear", probability=True).fit(X, y, np.r_[1e17, np.ones(89)])
    assert np.allclose(model.predict_proba(X.astype(np.longdouble)).sum(axis=1), 1)


def test_r2_of_single_rows_is_refused():
    with pytest.raises(ValueError, match="neg_mean_squared_error"):
        SVRCV(Cs=[0.1, 1], gammas=[0.1], cv=LeaveOneOut()).fit(*trend(0, n=12))


def test_scorer_that_takes_no_weights_scores_without_them():
    search = SVRCV(Cs=[1], gammas=[0.1], scoring="neg_max_error")
    with pytest.warns(UserWarning, match="unweighted"):
        search.fit(*trend(0), sample_weight=np.ones(40))
    assert search.best_score_ == search.fit(*trend(0)).best_score_


def test_fold_of_one_class_is_named():
    with pytest.raises(ValueError, match="fold"):
        SVCCV(cv=KFold(2)).fit(np.arange(8.0)[:, None], [0, 0, 0, 0, 1, 1, 1, 1])


def test_fit_in_a_thread_that_outlives_the_main_one():
    script = """
import threading, numpy, karush
X, model = numpy.random.default_rng(0).normal(size=(3000, 10)), karush.SVC(n_jobs=2)
def job():
    threading.main_thread().join()
    print(model.fit(X, X[:, 0] > 0).certificate_.status)
threading.Thread(target=job).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "optimal\n"


def test_large_sparse_linear_prediction_is_the_plain_product():
    X = sp.random_array((3000, 500), density=0.1, format="csr", rng=0)
    model = karush.LinearSVC(n_jobs=3).fit(X[:300], np.arange(300) % 20)
    assert np.array_equal(model.decision_function(X), X @ model.coef_.T + model.intercept_)
