"""The certificate on models that are not optimal, and the solver's harder paths."""

from functools import partial

import numpy as np
import pytest
from problems import blobs, trend
from reference import assert_optimal, kernel_matrix, optimum

from karush import SVC, SVR, NuSVC, NuSVR
from karush.dual.solution import Start
from karush.dual.solve import as_it_is, solve
from karush.gram import make_gram
from karush.kernels import RBF
from karush.limits import Limits
from karush.measurement import measure
from karush.training.formulations import SoftMargin
from karush.training.tasks import Task

X, y = blobs(0, n=80)
SIGNS, K = 2.0 * y - 1, kernel_matrix(X, X, gamma=0.5)
PROBLEM = SoftMargin(2.0).problem(Task(np.arange(80)[None], SIGNS[None], np.ones((1, 80))))


def solved(start=None):
    gram = make_gram(RBF(0.5), X)
    return solve(PROBLEM, gram, Limits(), partial(as_it_is, 1e-3), start).iterate


@pytest.mark.parametrize("spoil", ["bias", "scale", "swap"])
def test_certificate_rejects_a_spoiled_model(spoil):
    solution = solved()
    beta, bias = solution.beta[0].copy(), solution.measurement.multipliers
    assert measure(PROBLEM, beta[None], (K @ beta)[None], bias).distance < 1e-9
    if spoil == "bias":
        bias = bias + 0.05
    elif spoil == "scale":
        beta *= 0.95
    else:
        used, unused = beta.argmax(), np.flatnonzero((beta == 0) & (SIGNS > 0))[0]
        beta[[used, unused]] = beta[[unused, used]]
    found = measure(PROBLEM, beta[None], (K @ beta)[None], bias)
    hinge = np.maximum(0, 1 - SIGNS * (K @ beta + bias)).sum()
    assert found.primal == pytest.approx(beta @ K @ beta / 2 + 2 * hinge)
    assert found.dual == pytest.approx(np.abs(beta).sum() - beta @ K @ beta / 2)
    assert found.gap > 1e-3
    assert found.violation > 1e-2


@pytest.mark.parametrize("seed", range(5))
def test_any_start_reaches_the_same_optimum(seed):
    start = Start(5 * np.random.default_rng(seed).normal(size=(1, 80)))
    assert solved(start).measurement.dual == pytest.approx(solved().measurement.dual, rel=1e-10)


@pytest.mark.parametrize(
    "model", [SVC(C=1e5, gamma=0.05), SVR(C=1e4, gamma=0.05), NuSVC(nu=0.52, gamma=0.02)], ids=repr
)
def test_ill_conditioned_problem_takes_newton_steps_to_the_optimum(model):
    X, y = trend(1, n=300) if isinstance(model, SVR) else blobs(1, n=300)
    model.fit(X, y)
    assert_optimal(model, X, y, accuracy=1e-5)
    assert model.certificate_.dual == pytest.approx(optimum(model, X, y), rel=1e-3, abs=1e-9)
    assert np.max(model.n_iter_) < 50_000  # SMO alone takes millions


@pytest.mark.parametrize("C", [1e6, 1e12, 1e300])
def test_huge_price_on_separable_data_is_certified(C):
    X, y = blobs(2, n=500, gap=9)
    model = SVC(C=C, gamma=0.1).fit(X, y)
    assert model.certificate_.converged
    assert model.certificate_.dual == pytest.approx(optimum(SVC(C=1e4, gamma=0.1), X, y), rel=1e-3)


def test_tiny_targets_close_the_tube_and_still_certify():
    X, y = trend(3, n=20, d=8)
    model = NuSVR(C=1e3, nu=0.8).fit(X, 1e-5 * y)
    assert model.certificate_.converged
    assert model.predict(X) == pytest.approx(1e-5 * y, abs=1e-12)
