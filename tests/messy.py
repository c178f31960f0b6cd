"""Seeded problems with the kinds of data that users have, for every estimator."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from linear_reference import KINDS, build
from problems import ESTIMATORS
from sklearn.base import is_classifier, is_regressor

from karush import SVC, SVR, NuSVC, NuSVR

INTERCEPTS = [{}, {}, {"fit_intercept": False}, {"penalize_intercept": False}]


class Data(NamedTuple):
    X: object
    y: np.ndarray
    weight: np.ndarray | None


def timestamps(rng, X):
    unit = rng.choice([1, 1, 1000])
    X[:, -1] = unit * 1.7e9 + np.round(unit * 10.0 ** rng.integers(2, 8) * X[:, -1])
    return X


def offsets(rng, X):
    return X + 10.0 ** rng.integers(0, 6, size=rng.choice([1, X.shape[1]]))


def mixed_units(rng, X):
    return X * 10.0 ** rng.integers(-3, 5, size=X.shape[1])


def outliers(rng, X):
    X[rng.integers(len(X), size=2)] *= 10.0 ** rng.integers(1, 7)
    return X


def sentinels(rng, X):
    X[rng.random(len(X)) < rng.choice([0.01, 0.3]), -1] = rng.choice([-1, -999, 99999, 999999999])
    return X


def quantised(rng, X):
    return np.round(X / rng.choice([0.5, 2])) * rng.choice([1, 0.1, 16])


def repeated(rng, X):
    """Copies, exact or nearly so, which may disagree on their targets."""
    copies = X[rng.integers(max(8, len(X) // rng.choice([2, 200])), size=len(X))]
    return copies + rng.choice([0, 0, 1e-9, 1e-6]) * rng.normal(size=X.shape)


def hashed(rng, X):
    """Beside the columns, each row has one of many words, hashed into a million columns."""
    n, d = X.shape
    places = np.sort(rng.choice(2**20, d + n, replace=False))
    own, words = np.split(rng.permutation(places), [d])
    columns = np.c_[np.tile(own, (n, 1)), rng.choice(words[: rng.choice([5, min(n, 100)])], n)]
    entries = np.c_[X, np.ones(n)].ravel(), (np.repeat(np.arange(n), d + 1), columns.ravel())
    return sp.csr_array(entries, shape=(n, 2**20))


FLAWS = [timestamps, offsets, mixed_units, outliers, sentinels, quantised, repeated]


def _targets(rng, model, signal):
    signal = signal + rng.choice([0, 0.1, 1]) * rng.normal(size=len(signal))
    if not is_regressor(model):
        classes = rng.choice([2, 2, 2, 3, 6]) if is_classifier(model) else 2
        return signal.argsort().argsort() * classes // len(signal)
    y = signal * rng.choice([1, 1, 1e-5, 1e4]) + rng.choice([0, 0, 0, 1e3, 1.7e9, 1.7e12])
    if rng.random() < 0.2:
        y[rng.integers(len(y), size=rng.choice([1, len(y) // 10]))] = 999_999_999
    return y


def _data(rng, model, n, d):
    X = rng.normal(size=(n, d))
    y = _targets(rng, model, X[:, 0] + 0.5 * X[:, -1] * X[:, d // 2])
    for flaw in rng.choice(FLAWS, rng.choice([0, 1, 1, 1, 2])):
        X = flaw(rng, X)
    if hasattr(model, "kernel") and rng.random() < 0.1:
        X = hashed(rng, X)
    elif rng.random() < 0.15:
        X = sp.csr_array(X * (rng.random(X.shape) < 0.3))
    weights = [None, rng.integers(1, 5, n) * 1.0, 10.0 ** rng.uniform(-2, 2, n)]
    return Data(X, y, weights[rng.choice([0, 0, 0, 0, 1, 2])])


def _settings(rng, model):
    """The parameters that users tune."""
    settings = {
        "C": 10.0 ** rng.choice([-3, -1, 0, 0, 0, 1, 2, 3, 5]),
        "nu": float(rng.choice([0.02, 0.1, 0.5, 0.8])),
        "gamma": ["scale", "scale", "scale", 0.01, 1.0][rng.integers(5)],
    }
    return {name: value for name, value in settings.items() if hasattr(model, name)}


def _estimator(rng):
    if rng.random() < 0.25:
        return build(rng.choice(list(KINDS)), **rng.choice(INTERCEPTS))
    kind = rng.choice([*ESTIMATORS, SVC])
    model = kind(
        kernel=str(rng.choice(["rbf", "rbf", "rbf", "linear", "linear", "poly", "sigmoid"]))
    )
    if model.kernel == "poly":
        model.set_params(degree=int(rng.choice([2, 3])), coef0=float(rng.choice([0, 1])))
    if kind is SVR:
        model.set_params(epsilon=float(rng.choice([0.1, 0.1, 1e-6])))
    return model


def messy(seed):
    """An estimator, and the (parameters, data) of each fit, of which any second starts warm.

    One problem in eight is large enough for float32, working sets and shrinking.
    """
    rng = np.random.default_rng(seed)
    model = _estimator(rng)
    n = rng.choice([3000, 4000]) if seed % 8 == 7 else rng.choice([24, 60, 150, 400, 800])
    d = rng.choice([1, 2, 5, 20])
    fits = [(_settings(rng, model), _data(rng, model, n, d))]
    if rng.random() < 0.3:
        (settings, (X, y, weight)), change = fits[0], rng.integers(4)
        data = [
            Data(X, y, weight),
            Data(X * rng.choice([1e-3, 1e3]), y, None),
            Data(X[: n // 2], y[: n // 2], None),
            _data(rng, model, n, d),
        ][change]
        fits.append((settings if change else _settings(rng, model), data))
    if isinstance(model, SVC) and model.kernel != "sigmoid" and n < 200 and rng.random() < 0.2:
        fits[-1][0]["C"] = np.inf
    if isinstance(model, SVC | NuSVC) and rng.random() < 0.1:
        model.set_params(probability=True, random_state=0)
    if isinstance(model, SVC | SVR | NuSVR) and rng.random() < 0.05:
        model.set_params(tol=1e-6)
    return model.set_params(warm_start=True), fits
