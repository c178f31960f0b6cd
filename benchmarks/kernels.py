"""The kernels that scikit-learn's SVC lacks, beside its two ways to supply them."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Data, Matrix, dense, load, sample
from benchmarks.report import table

ROWS = 10_000
#: A kernel, and a workload whose rows it suits.
CASES = [
    ("laplacian", "ijcnn1"),
    ("laplacian", "covtype"),
    ("chi2", "covtype"),
    ("chi2", "histograms"),
    ("cosine", "a9a"),
    ("cosine", "histograms"),
    ("tanimoto", "w8a"),
    ("tanimoto", "fingerprints"),
]


def _generated(name: str) -> Data:
    """Shares of 64 bins, or 2,048 bits with about 50 set. Each row is a noisy copy of a pattern."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(200, size=2 * ROWS)
    if name == "histograms":
        X = rng.gamma(4 * rng.random((200, 64))[kinds])
        X /= X.sum(axis=1, keepdims=True)
    else:
        patterns = (rng.random((200, 2048)) < 0.03)[kinds]
        X = 1.0 * (rng.random(patterns.shape, np.float32) < np.where(patterns, 0.5, 0.01))
    y = (kinds % 2 == 0) ^ (rng.random(2 * ROWS) < 0.05)
    return Data(X[:ROWS], y[:ROWS], X[ROWS:], y[ROWS:])


def _data(name: str, options: Namespace) -> Data:
    if name in ("histograms", "fingerprints"):
        return _generated(name)
    X, y, *_ = load(name, options.data)
    X, y = sample(X, y, 2 * ROWS)
    return Data(dense(X[:ROWS]), y[:ROWS], dense(X[ROWS:]), y[ROWS:])


def _tanimoto(A: Matrix, B: Matrix) -> np.ndarray:
    """As a careful user would write it: in place, and with sparse products for long rows."""
    K = sparse.csr_array(A) @ B.T.copy() if A.shape[1] > 1000 else A @ B.T
    union = np.add.outer((A * A).sum(axis=1) + 1e-300, (B * B).sum(axis=1))
    union -= K
    K /= union
    return K


def _timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    result = action()
    return perf_counter() - start, result


def _race(kernel: str, data: Data) -> list[float]:
    """Seconds to fit and to predict, for karush and then for the peer, and how often they agree."""
    from sklearn import svm
    from sklearn.metrics import pairwise_kernels

    import karush

    X, y, X_test, _ = data
    model = karush.SVC(kernel=kernel)
    model.fit(X, y).predict(X_test)  # compiles
    fit, _ = _timed(lambda: model.fit(X, y))
    predict, ours = _timed(lambda: model.predict(X_test))
    gamma = {"gamma": model.gamma_} if hasattr(model, "gamma_") else {}
    function = partial(pairwise_kernels, metric=kernel, **gamma)
    function = _tanimoto if kernel == "tanimoto" else function
    peers = [(svm.SVC(kernel=function), np.asarray)]
    peers.append((svm.SVC(kernel="precomputed"), lambda rows: function(rows, X)))
    fits, predictions = [], []
    for peer, matrix in peers:
        fits.append(_timed(lambda: peer.fit(matrix(X), y))[0])  # noqa: B023
        seconds, theirs = _timed(lambda: peer.predict(matrix(X_test)))  # noqa: B023
        predictions.append(seconds)
    return [fit, predict, min(fits), min(predictions), float(np.mean(ours == theirs))]


def run(options: Namespace) -> list[list[float]]:
    return [_race(kernel, _data(name, options)) for kernel, name in CASES]


def markdown(run: list[list[float]]) -> str:
    rows = [
        [
            *case,
            *(f"{fit:.2f}", f"{peer_fit / fit:.0f}x"),
            *(f"{predict:.3f}", f"{peer_predict / predict:.0f}x"),
            f"{agreement:.2%}",
        ]
        for case, (fit, predict, peer_fit, peer_predict, agreement) in zip(CASES, run, strict=True)
    ]
    header = ["Kernel", "Data", "Fit, s", "Speed-up", "Predict, s", "Speed-up", "Same labels"]
    return f"### Kernels, at {ROWS:,} rows\n\n{table(header, rows)}"
