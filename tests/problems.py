"""Seeded data for the tests."""

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_regressor

from karush import SVC, SVR, NuSVC, NuSVR, OneClassSVM

CLASSIFIERS = [SVC, NuSVC]
ESTIMATORS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def blobs(seed, n=40, d=2, gap=1.5, classes=2):
    """Unit Gaussian clouds with interleaved labels, neighbouring centres `gap` apart."""
    y = np.arange(n) % classes
    X = np.random.default_rng(seed).normal(size=(n, d))
    X[:, 0] += gap * (y - (classes - 1) / 2)
    return X, y


def trend(seed, n=40, d=2):
    """Gaussian features and a noisy linear target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, X[:, 0] - 0.5 * X[:, 1] + 0.3 * rng.normal(size=n)


def data_for(estimator, seed=0, n=60, d=4, classes=2):
    """Data that suit an estimator class.

    The rows are moved off the origin, where a linear one-class problem has the solution w = 0.
    """
    if is_regressor(estimator()):
        X, y = trend(seed, n, d)
    else:
        X, y = blobs(seed, n, d, gap=2.5, classes=classes)
    return X + 1, y


def sparse_data_for(estimator, n, d, per_row):
    """Unit-norm CSR rows whose early columns are the common ones, as with words."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n), per_row)
    columns = (d * rng.uniform(size=rows.size) ** 4).astype(int)
    X = sp.csr_array((rng.uniform(size=rows.size), (rows, columns)), shape=(n, d))
    X = sp.csr_array(sp.diags_array(1 / sp.linalg.norm(X, axis=1)) @ X)
    y = X @ rng.normal(size=d) + 0.2 * rng.normal(size=n)
    return X, y if is_regressor(estimator()) else (y > np.median(y)).astype(int)


def counts(n, seed=0):
    """Whole-number weights from 0 to 3."""
    return np.random.default_rng(seed).integers(0, 4, size=n)


def values(model, X):
    """A model's real-valued output."""
    return model.predict(X) if is_regressor(model) else model.decision_function(X)
