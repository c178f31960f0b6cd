"""Seeded problems of awkward scale: each ends, and is as converged as it says.

Set KARUSH_STRESS to a number of seeds for a longer run.
"""

import os

import numpy as np
import pytest
from problems import ESTIMATORS
from reference import audit

from karush import SVC, SVR, NuSVC, NuSVR
from karush.costs import SMALL_CLASS
from karush.training import batches


def awkward(seed):
    rng = np.random.default_rng(seed)
    estimator, n, d = (
        rng.choice(ESTIMATORS),
        rng.choice([5, 20, 60, 150, 400]),
        rng.choice([1, 2, 5, 20]),
    )
    classes = min(n, rng.choice([2, 2, 4, 7])) if estimator in (SVC, NuSVC) else 2
    X, y = rng.normal(size=(n, d)), np.arange(n) % classes
    X[:, 0] += rng.choice([0, 1, 3, 10]) * y
    parameters = {"kernel": str(rng.choice(["rbf", "rbf", "poly", "sigmoid"]))}
    if estimator in (SVR, NuSVR):
        y = (X[:, 0] + rng.choice([0, 0.1, 1]) * rng.normal(size=n)) * rng.choice([1, 1e-5, 1e4])
    X = [
        X * 10.0 ** rng.integers(-3, 4, size=d),
        X * 10.0 ** rng.integers(-6, 7),
        X + 10.0 ** rng.integers(1, 5),
        X * (rng.random(X.shape) < 0.25),
        np.round(X),
    ][rng.integers(5)]
    if estimator in (SVC, SVR, NuSVR):
        parameters["C"] = 10.0 ** rng.integers(-4, 7)
    if estimator not in (SVC, SVR):
        parameters["nu"] = float(rng.choice([0.01, 0.1, 0.5, 0.8]))
    weight = 10.0 ** rng.uniform(-3, 3, n) if rng.random() < 0.2 else None
    return estimator(**parameters), X, y, weight


@pytest.mark.filterwarnings("ignore::UserWarning", "error:The specified nu is infeasible")
def test_no_certificate_claims_more_than_a_naive_check_finds(monkeypatch):
    seeds, checked = range(int(os.environ.get("KARUSH_STRESS", 250))), 0
    for seed in seeds:
        # Every other problem is kept from the batches, and goes to the solver of large problems.
        monkeypatch.setattr(batches, "SMALL_CLASS", SMALL_CLASS * (seed % 2))
        model, X, y, weight = awkward(seed)
        try:
            model.fit(X, y, sample_weight=weight)
        except (ValueError, UserWarning):
            if isinstance(model, NuSVC):  # a ν infeasible for some pair, or a margin of zero
                continue
            raise
        if model.certificate_.converged:
            for truth in audit(model, X, y, weight).values():
                assert abs(truth.gap) <= 3 * model.tol, seed
                assert truth.kkt_violation <= 3 * model.tol or not truth.variables_known, seed
            checked += 1
    assert checked > 0.8 * len(seeds)
