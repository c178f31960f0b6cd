"""Seeded linear problems of awkward scale: each ends, and is as converged as it says.

Set KARUSH_STRESS to a number of seeds for a longer run.
"""

import os

import numpy as np
import pytest
import scipy.sparse as sp
from linear_reference import KINDS, Problem, build, certificates
from problems import ESTIMATORS, blobs
from reference import audit_function, dense, functions_of, primal_objective, row_weights
from sklearn.base import is_classifier, is_regressor

from karush import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM, certify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
INTERCEPTS = [
    {},
    {"fit_intercept": False},
    {"intercept_scaling": 50},
    {"penalize_intercept": False},
]


def seeds(usual):
    return range(int(os.environ.get("KARUSH_STRESS", usual)))


def awkward_data(rng, model, n, d, classes):
    X, y = rng.normal(size=(n, d)), np.arange(n) % classes
    X[np.arange(n), y % d] += rng.choice([0, 1, 3, 10]) * (1 + y // d)
    if is_regressor(model):
        y = (X[:, 0] + rng.choice([0, 0.1, 1]) * rng.normal(size=n)) * rng.choice([1, 1e-5, 1e4])
    X = [
        X,
        X * 10.0 ** rng.integers(-6, 7, size=d),
        X * 10.0 ** rng.integers(-6, 7),
        X + 10.0 ** rng.integers(1, 5),
        X * (rng.random(X.shape) < 0.15),
        np.round(X),
        X[:, rng.integers(d, size=d)],
    ][rng.integers(7)]
    if rng.random() < 0.3:  # copies, which may disagree on their targets
        X[rng.integers(n, size=n // 2)] = X[rng.integers(n, size=n // 2)]
    weight = None
    if rng.random() < 0.3:
        weight = 10.0 ** (rng.choice([1, 3, 6]) * rng.uniform(-1, 1, n))
        weight[classes:] *= rng.random(n - classes) < 0.9
    return sp.csr_array(X) if rng.random() < 0.2 else X, y, weight


def awkward_linear(seed):
    rng = np.random.default_rng(seed)
    model = build(rng.choice(list(KINDS)), C=10.0 ** rng.integers(-4, 5), **rng.choice(INTERCEPTS))
    n, d = rng.choice([12, 40, 100, 400]), rng.choice([1, 2, 5, 20, 60])
    return model, *awkward_data(rng, model, n, d, rng.choice([2, 2, 3, 10]))


def awkward_kernel(seed):
    rng = np.random.default_rng(seed)
    model = rng.choice(ESTIMATORS)(kernel="linear")
    if isinstance(model, SVC | SVR | NuSVR):
        model.set_params(C=10.0 ** rng.integers(-4, 5))
    if isinstance(model, NuSVC | NuSVR | OneClassSVM):
        model.set_params(nu=float(rng.choice([0.01, 0.1, 0.5, 0.8])))
    # The largest size gets its head start from the linear solvers.
    n = rng.choice([12, 60, 150, 2600 if isinstance(model, SVC | SVR) else 400])
    classes = rng.choice([2, 3, 6]) if is_classifier(model) and n < 2600 else 2
    return model, *awkward_data(rng, model, n, rng.choice([1, 2, 5, 12]), classes)


def check_linear(model, X, y, weight):
    """Whether the fit converged, having checked every part of it that says so."""
    model.fit(X, y, sample_weight=weight)
    assert np.isfinite(model.coef_).all()
    assert np.isfinite(model.intercept_).all()
    problem = Problem(model, X, y, weight)
    for found, primal, dual in zip(
        certificates(model), problem.primal(), problem.dual(), strict=True
    ):
        assert not found.converged or primal - dual <= 1.1 * model.tol * primal
    if model.certificate_.converged:
        assert certify(model, X, y, weight, tol=1.1 * model.tol).converged
    return model.certificate_.converged


def linear_kernel_gaps(model, X, y, weight):
    """For each function, the primal objective of coef_ beside the dual one of dual_coef_.

    They are in extended precision, and go through w: a kernel matrix would round too much.
    """
    X, weight = dense(X).astype(np.longdouble), row_weights(model, y, len(y), weight)
    # Multipliers sum to zero only to rounding, which a distant origin would magnify.
    centred = X - X.mean(axis=0) * (not isinstance(model, OneClassSVM))
    functions = zip(functions_of(model, y, len(y)), dense(model.coef_), strict=True)
    for (_, rows, target, beta, bias), w in functions:
        rows = rows[weight[rows] > 0]
        target = target[rows]
        if (
            isinstance(model, NuSVC)
            and abs(np.average(target, weights=weight[rows])) > 1 - model.nu
        ):
            continue  # this pair cannot reach ν, and has a smaller one of its own
        outputs = centred[rows] @ (beta @ centred)
        dual = audit_function(model, target, weight[rows], beta[rows], outputs, bias).dual
        scale = model.nu * weight[rows].sum() / abs(beta).sum() if isinstance(model, NuSVC) else 1
        terms = scale**2 * (w @ w) / 2, X[rows] @ w + bias, scale
        yield primal_objective(model, target, weight[rows], *terms), dual


def check_kernel(model, X, y, weight):
    try:
        model.fit(X, y, sample_weight=weight)
    except ValueError:
        if isinstance(model, NuSVC | OneClassSVM):  # an infeasible ν, or a margin of zero
            return False
        raise
    if model.certificate_.converged:
        for primal, dual in linear_kernel_gaps(model, X, y, weight):
            assert primal - dual <= 3 * model.tol * abs(primal)
    return model.certificate_.converged


def test_certify_allows_the_l1_constraint_its_rounding():
    X, y = blobs(0, n=400, d=5, gap=0)
    model = LinearSVC("l1", C=3e8, intercept_scaling=50).fit(X, y)
    assert certify(model, X, y).converged


@pytest.mark.parametrize(
    ("draw", "check", "usual", "share"),
    [(awkward_linear, check_linear, 120, 0.9), (awkward_kernel, check_kernel, 40, 0.6)],
    ids=["linear estimators", "linear kernel"],
)
def test_no_certificate_claims_more_than_a_naive_check_finds(draw, check, usual, share):
    converged = 0
    for seed in seeds(usual):
        print(seed)  # the last one shown is the one that failed
        converged += check(*draw(seed))
    assert converged > share * len(seeds(usual))
