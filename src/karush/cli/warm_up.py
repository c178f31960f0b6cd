"""karush warm-up: fill the compile cache, by solving small problems of every kind.

Numba compiles a function anew for each combination of argument types. Those follow the form of the
rows, the precision, and the method that a problem's shape calls for.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

import karush
from karush.cli.terminal import working
from karush.libsvm.text import format_lines, read_examples
from karush.runtime import compile_cache
from karush.runtime.arrays import Floats, Indices

#: An estimator, with its X and y.
Problem = tuple[BaseEstimator, Floats, Floats]


def _rows(n: int, d: int, filled: float = 1.0) -> Floats:
    """Random rows with that share of non-zeros, which decides their form."""
    random = np.random.default_rng(0)
    return random.normal(size=(n, d)) * (random.random((n, d)) < filled)


def _target(X: Floats) -> Floats:
    return X.sum(axis=1) / X.sum(axis=1).std() + np.random.default_rng(1).normal(0, 0.3, len(X))


def _classes(X: Floats, count: int) -> Indices:
    return _target(X).argsort().argsort() * count // len(X)


def _use(model: BaseEstimator, X: Floats, y: Floats) -> None:
    """Fit, certify, and predict both many rows and one."""
    karush.certify(model.fit(X, y), X, y)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            getattr(model, method)(X)
            getattr(model, method)(X[:1])


def _kernel_problems(X: Floats, kernel: str) -> Iterator[Problem]:
    yield karush.SVC(kernel=kernel, C=100), X, _classes(X, 2)
    yield karush.SVC(kernel=kernel, probability=True, random_state=0), X, _classes(X, 6)
    yield karush.SVR(kernel=kernel), X, _target(X)
    yield karush.OneClassSVM(kernel=kernel), X, _target(X)
    gammas = [0.1] if kernel == "rbf" else None
    yield karush.SVCCV(kernel=kernel, Cs=[1, 4], gammas=gammas), X, _classes(X, 2)


def _linear_problems(X: Floats) -> Iterator[Problem]:
    for y in (_classes(X, 2), _classes(X, 3)):
        yield karush.LinearSVC(), X, y
        yield karush.LinearSVC(loss="hinge"), X, y
        yield karush.LinearSVC(multi_class="crammer_singer"), X, y
        yield karush.LinearSVC(penalty="l1"), X, y
    yield karush.LinearSVR(), X, _target(X)


def _problems() -> Iterator[Problem]:
    small, long, wide = _rows(100, 5), _rows(2000, 5), _rows(600, 200)
    small_sparse, long_sparse = _rows(100, 50, 0.1), _rows(2000, 50, 0.1)
    for X in (small, long, wide, small_sparse, long_sparse):
        yield from _kernel_problems(X, "rbf")  # its code serves "poly" and "sigmoid" too
        yield from _linear_problems(X)
        # `karush fit` tries this kernel on every table.
        yield karush.SVC(kernel="laplacian", C=100), X, _classes(X, 2)
        yield karush.SVC(kernel="laplacian"), X, _classes(X, 6)
    for X in (small, small_sparse):
        yield from _kernel_problems(X, "linear")
        yield karush.LinearSVC(multi_class="crammer_singer"), X, _classes(X, 20)
        yield karush.SVC(gamma=1e4), X, _classes(X, 2)  # distances that need extra care
    yield karush.SVCCV(), small, _classes(small, 2)  # cells that start from their neighbours
    for X in (long, long_sparse):
        yield karush.SVC(max_vectors=50), X, _classes(X, 2)
    for X in (small, long[:1600]):
        K = X @ X.T / 50
        for table in (K, K.T, K.astype(np.float32)):
            yield from _kernel_problems(table, "precomputed")


def _read_and_write_text() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        path.write_bytes(format_lines(np.ones((2, 1)), sp.csr_array(np.eye(2))))
        read_examples(path)


def _require_saved() -> None:
    if compile_cache.write_errors:
        raise OSError(
            f"The compiled code could not be saved: {compile_cache.write_errors[0]}. Set "
            "NUMBA_CACHE_DIR to a folder that can be written, now and whenever karush runs."
        )


def warm_up(_: SimpleNamespace | None = None) -> None:
    compile_cache.write_errors.clear()
    with working("Compiling"), warnings.catch_warnings(action="ignore"):
        _read_and_write_text()
        for problem in _problems():
            _require_saved()
            _use(*problem)
    _require_saved()
    print("The compile cache is ready.")
