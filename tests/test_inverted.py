"""Kernel values of very sparse rows, by way of an inverted index."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import kernel_matrix

from karush.data.rows import Layout
from karush.gram import Precision, cpu
from karush.kernels import kernel_named


def text(n, d=3000):
    """A few common columns, one that is full, and many rare ones. Some rows have only the one."""
    rng = np.random.default_rng(n)
    chances = np.r_[1.0, 0.5, 0.2, 0.08, np.full(d - 4, 0.02)]
    kept = (rng.random((n, d), np.float32) < chances) & (np.arange(n) % 50 > 0)[:, None]
    kept[:, 0] = True
    X = sp.csr_array(kept).astype(float)
    X.data = rng.normal(size=X.nnz) / 8
    return X


@pytest.mark.parametrize(
    ("name", "precision", "error"),
    [
        ("rbf", Precision.FLOAT64, 1e-12),
        ("rbf", Precision.FLOAT32, 2e-5),
        ("poly", Precision.FLOAT64, 1e-12),
    ],
)
def test_sums_and_blocks_are_the_naive_ones(monkeypatch, name, precision, error):
    X, Z, calls, indexed = text(2300), text(333), [], cpu.indexed
    monkeypatch.setattr(cpu, "indexed", lambda *given: calls.append(1) or indexed(*given))
    layout, rng = Layout.choose(X), np.random.default_rng(0)
    whole = cpu.CpuGram(kernel_named(name, 0.7, 2, 1.0), layout, layout.rows(X))
    products, norms = (X @ X.T).toarray(), (X * X).sum(axis=1)
    K = (
        np.exp(-0.7 * (norms + norms[:, None] - 2 * products))
        if name == "rbf"
        else (0.7 * products + 1) ** 2
    )
    rows, c = rng.permutation(2300)[:2211], rng.normal(size=2211) / 50
    gram, K = whole.at(precision), K[rows][:, rows]
    new = kernel_matrix(Z.toarray(), X[rows[:900]].toarray(), name, gamma=0.7, degree=2, coef0=1.0)
    for compute, expected in [
        (lambda: gram.square(rows), K),
        (lambda: gram.accumulate(rows, rows, c), K @ c),
        (lambda: gram.accumulate(rows[:701], rows, c), K[:701] @ c),
        (
            lambda: whole.against(Z).at(precision).accumulate(np.arange(333), rows[:900], c[:900]),
            new @ c[:900],
        ),
    ]:
        calls.clear()
        assert_allclose(compute(), expected, atol=error)
        assert calls
