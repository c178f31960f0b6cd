"""Everything that `Gram` declares holds for every kind of Gram matrix."""

import logging
import pickle
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from on_devices import STRICT, WITHOUT_FLOAT64, on, rounded
from reference import kernel_matrix

from karush.data.device import DeviceMatrix
from karush.estimators.lazy import on_cluster
from karush.gram import Gram, Precision, make_gram, screening
from karush.gram.cached import CachedGram
from karush.gram.stored import StoredGram
from karush.gram.streamed import StreamedMatrix
from karush.kernels import RBF, KernelFunction, Linear, Polynomial, Precomputed, kernel_named
from karush.runtime.ragged import Ragged
from karush.tolerances import SAFETY

RNG = np.random.default_rng(0)
X, Z = (RNG.normal(size=(n, 12)) * (RNG.random((n, 12)) < 0.6) for n in (300, 9))
THIN = X * (RNG.random(X.shape) < 0.3)
# Three values, like genotypes, whose rounding errors could all fall the same way.
WIDE = RNG.choice([0.0, 0.1, 0.3], (300, 301))
ROWS, SOME, C = np.arange(300), RNG.permutation(300)[:70], RNG.normal(size=(3, 70))


def rbf(A, B):
    return kernel_matrix(A, B, gamma=0.1)


def square(A, B):
    return (A @ B.T + 1) ** 2


def linear(A, B):
    return A @ B.T


def remote(rows):
    return on_cluster(da.from_array(rows, chunks=(100, -1)), np.asarray)


def on_cluster_with(name, rows):
    naive = partial(kernel_matrix, kernel=name, gamma=0.1)
    return lambda: make_gram(kernel_named(name, 0.1), remote(rows)), rows, naive


def on_device_with(device, name, rows):
    naive = partial(kernel_matrix, kernel=name, gamma=0.1, degree=2, coef0=0.5)
    kernel, rows = kernel_named(name, 0.1, 2, 0.5), rounded(rows)
    return lambda: make_gram(kernel, DeviceMatrix(on(device, rows))), rows, naive


#: For each kind: how to make one, its rows, and the naive kernel.
KINDS = {
    "tiles": (lambda: make_gram(RBF(0.1), X), X, rbf),
    "sparse tiles": (lambda: make_gram(RBF(0.1), sp.csr_array(THIN)), THIN, rbf),
    "polynomial": (lambda: make_gram(Polynomial(1, 2, 1), X), X, square),
    "linear": (lambda: make_gram(Linear(), X), X, linear),
    "stored": (lambda: StoredGram(make_gram(RBF(0.1), X), ROWS), X, rbf),
    "integers": (lambda: make_gram(RBF(0.1), WIDE), WIDE, rbf),
    "integer powers": (lambda: make_gram(Polynomial(1, 2, 1), WIDE), WIDE, square),
    "cached": (lambda: CachedGram(make_gram(RBF(0.1), WIDE), ROWS, 1e9), WIDE, rbf),
    "full cache": (
        lambda: CachedGram(make_gram(Polynomial(1, 2, 1), WIDE).at(Precision.INT16), ROWS, 31e3),
        WIDE,
        square,
    ),
    "streamed": (lambda: make_gram(RBF(0.1), StreamedMatrix(X)), X, rbf),
    "precomputed": (lambda: make_gram(Precomputed(), rbf(X, X)), X, rbf),
    "whole function": (lambda: make_gram(KernelFunction(function=rbf), X, memory=1e9), X, rbf),
    "function": (lambda: make_gram(KernelFunction(function=rbf), X), X, rbf),
    "cluster": (lambda: make_gram(RBF(0.1), remote(X)), X, rbf),
    "linear cluster": (lambda: make_gram(Linear(), remote(X)), X, linear),
    "laplacian cluster": on_cluster_with("laplacian", THIN),
    "chi2 cluster": on_cluster_with("chi2", np.abs(X)),
    "cosine cluster": on_cluster_with("cosine", X),
    "tanimoto cluster": on_cluster_with("tanimoto", THIN),
}
KINDS |= {
    f"{name} on {device}": on_device_with(device, name, np.abs(X) if name == "chi2" else X + 3)
    for device in (STRICT, WITHOUT_FLOAT64, "torch")
    for name in ("rbf", "poly", "sigmoid", "laplacian", "chi2", "tanimoto")
}


@pytest.fixture(scope="module")
def client():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, processes=False, protocol="tcp://", **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def concrete(base):
    return {
        kind
        for sub in base.__subclasses__()
        for kind in {sub, *concrete(sub)}
        if not kind.__abstractmethods__
    }


def test_no_kind_is_left_out(client):
    assert {type(make()) for kind, (make, *_) in KINDS.items() if "torch" not in kind} == concrete(
        Gram
    )


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_right_to_their_stated_rounding(kind, precision, client):
    make, rows, naive = KINDS[kind]
    whole, K = make(), naive(rows, rows)
    gram = whole.at(precision)
    assert min(precision, whole.precision) <= gram.precision <= whole.precision
    assert gram.kernel.built_in == whole.kernel.built_in
    assert gram.symmetric
    assert min(gram.cost, gram.overhead(300), gram.most_stored) > 0
    assert (np.abs(K) <= np.outer(gram.magnitudes, gram.magnitudes) * (1 + 1e-6)).all()
    allowed = SAFETY * np.outer(gram.rounding, gram.magnitudes)
    assert (
        allowed[np.ix_(SOME, SOME)] >= np.abs(gram.square(SOME) - K[np.ix_(SOME, SOME)]).T
    ).all()
    assert (np.abs(gram.diagonal(ROWS) - K.diagonal()) <= allowed.diagonal()).all()
    found = gram.rectangle(ROWS, SOME)[:, : len(ROWS)]
    assert (np.abs(found - K[SOME]) <= allowed[:, SOME].T).all()
    for terms in C[0], C, sp.csr_array(C):
        dense = terms.toarray() if sp.issparse(terms) else terms
        sizes = screening.size(dense * gram.magnitudes[SOME])
        errors = np.abs(gram.accumulate(ROWS, SOME, terms) - dense @ K[SOME])
        assert (errors <= SAFETY * np.multiply.outer(sizes, gram.rounding)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_features_gamma_and_new_rows(kind, client):
    make, rows, naive = KINDS[kind]
    gram = make()
    assert (gram.features is not None) == (naive is linear or "cosine" in kind)
    if naive is linear:
        space = gram.features
        assert_allclose(space.take(SOME), rows[SOME])
        assert_allclose(space.sums(Ragged.one(SOME), C[0]), C[:1] @ rows[SOME], atol=1e-13)
    if gram.kernel.name == "rbf":
        other = gram.with_gamma(0.2).accumulate(ROWS, SOME, C[0])
        assert_allclose(other, C[0] @ naive(rows[SOME], rows) ** 2, atol=1e-12)
    if "cache" in kind:  # which serves one search
        return
    if "cluster" in kind:
        with pytest.raises(TypeError, match="in memory"):
            gram.against(Z)
        return
    fresh = np.abs(np.resize(Z, (9, rows.shape[1])))
    new = naive(fresh, rows) if kind in ("precomputed", "whole function") else fresh
    found = pickle.loads(pickle.dumps(gram)).against(new).accumulate(np.arange(9), SOME, C[0])
    assert_allclose(found, C[0] @ naive(rows[SOME], fresh), atol=1e-11)
