"""The relative duality gap of a fitted model, from its public attributes, in float64 NumPy.

With β = `dual_coef_` and b = `intercept_`, the model is f = Kβ + b and |w|² = βᵀKβ. Every
formulation has the primal ½|w|² + loss(f) and the dual gain(β) − ½|w|².
"""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import Matrix, dense

TILE = 512
# How far β may stray from its constraints, relatively: room for a solver's float32 rounding.
FEASIBILITY = 1e-3


class Fitted(NamedTuple):
    """What the gap needs of a model. It unpickles without the library that fitted it."""

    params: dict[str, Any]
    support: np.ndarray
    dual_coef: np.ndarray
    intercept: np.ndarray

    @classmethod
    def of(cls, model: Any) -> "Fitted":
        return cls(
            model.get_params(),
            np.asarray(model.support_, np.intp),
            np.atleast_2d(np.asarray(dense(model.dual_coef_), np.float64)),
            np.atleast_1d(np.asarray(model.intercept_, np.float64)),
        )


class Terms(NamedTuple):
    """A formulation's objective terms, the box on each β, and the sum that β must have."""

    loss: float
    gain: float
    lower: float | np.ndarray
    upper: float | np.ndarray
    total: float = 0.0


def _hinge(values: np.ndarray) -> float:
    return np.maximum(values, 0).sum()


def _svc(params, y, f, beta, bias) -> Terms:
    C = params["C"]
    return Terms(C * _hinge(1 - y * f), y @ beta, np.minimum(C * y, 0), np.maximum(C * y, 0))


def _nu_svc(params, y, f, beta, bias) -> Terms:
    # The public model is divided by the margin ρ. That makes the margin 1 and, as Σα = νn, the
    # upper bound Σ|β| / νn. Both objectives are divided by ρ², which leaves the ratio alone.
    mass = y @ beta
    terms = _svc({"C": mass / (params["nu"] * len(y))}, y, f, beta, bias)
    return terms._replace(loss=terms.loss - mass, gain=0.0)


def _svr(params, y, f, beta, bias) -> Terms:
    C, epsilon = params["C"], params["epsilon"]
    return Terms(C * _hinge(abs(y - f) - epsilon), y @ beta - epsilon * abs(beta).sum(), -C, C)


def _nu_svr(params, y, f, beta, bias) -> Terms:
    # The tube's width is not public, so take the best one: it leaves a share ν of rows outside.
    C, nu, errors = params["C"], params["nu"], abs(y - f)
    epsilon = np.quantile(errors, 1 - nu, method="inverted_cdf")
    budget = C * nu * len(y)
    within_budget = abs(beta).sum() <= budget * (1 + FEASIBILITY)
    gain = y @ beta if within_budget else -np.inf
    return Terms(budget * epsilon + C * _hinge(errors - epsilon), gain, -C, C)


def _one_class(params, y, f, beta, bias) -> Terms:
    total = params["nu"] * len(f)
    return Terms(total * bias + _hinge(-f), 0.0, 0.0, 1.0, total)


FORMULATIONS = {
    "SVC": _svc,
    "NuSVC": _nu_svc,
    "SVR": _svr,
    "NuSVR": _nu_svr,
    "OneClassSVM": _one_class,
}


def relative_gap(estimator: str, fitted: Fitted, X: Matrix, y: np.ndarray) -> float:
    """Return |primal − dual| / |primal|: the worst over class pairs, infinite if β is infeasible.

    The model must have been fitted without weights.
    """
    X = dense(X)
    problems = _class_pairs if estimator.endswith("SVC") else _single_problem
    gaps = []
    for (targets, beta, products), bias in zip(
        problems(fitted, X, y), fitted.intercept, strict=True
    ):
        terms = FORMULATIONS[estimator](fitted.params, targets, products + bias, beta, bias)
        half_norm = beta @ products / 2
        primal, dual = half_norm + terms.loss, terms.gain - half_norm
        gaps.append(abs((primal - dual) / primal) if _feasible(beta, terms) else np.inf)
    return float(np.max(gaps))


def _feasible(beta: np.ndarray, terms: Terms) -> bool:
    outside = np.maximum(terms.lower - beta, beta - terms.upper).max()
    return (
        outside <= FEASIBILITY * abs(beta).max()
        and abs(beta.sum() - terms.total) <= FEASIBILITY * abs(beta).sum()
    )


def _coefficients_by_row(fitted: Fitted, rows: int) -> np.ndarray:
    coefficients = np.zeros((rows, len(fitted.dual_coef)))
    coefficients[fitted.support] = fitted.dual_coef.T
    return coefficients


def _single_problem(fitted: Fitted, X: np.ndarray, y: np.ndarray):
    """Yield the targets, β and Kβ."""
    beta = _coefficients_by_row(fitted, len(X))[:, 0]
    (products,) = _kernel_products(fitted, X, np.zeros(len(X), np.intp))
    yield y, beta, products[:, 0]


def _class_pairs(fitted: Fitted, X: np.ndarray, y: np.ndarray):
    """Yield the signs, β and Kβ of each class pair, in the order of `intercept_`.

    In the pair i < j, class i keeps its coefficients in row j − 1 of `dual_coef_` and class j in
    row i. Class i is the positive one, except in a binary model, where scikit-learn flips signs.
    """
    classes, labels = np.unique(y, return_inverse=True)
    coefficients = _coefficients_by_row(fitted, len(X))
    products = _kernel_products(fitted, X, labels)
    for i, j in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((labels == i) | (labels == j))
        first = labels[rows] == i
        signs = np.where(first, 1.0, -1.0) * (-1 if len(classes) == 2 else 1)
        beta = coefficients[rows, np.where(first, j - 1, i)]
        yield signs, beta, products[i, rows, j - 1] + products[j, rows, i]


def _kernel_products(fitted: Fitted, X: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return K(X, a group's support vectors) @ their coefficients, for each group of rows.

    Each kernel value is computed once, whatever the number of class pairs.
    """
    left, right, finish = _kernel_factors(fitted.params, X)
    tiles = []
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups[fitted.support] == group)
        for chosen in np.split(members, range(TILE, len(members), TILE)):
            tiles.append((group, right(X[fitted.support[chosen]]), fitted.dual_coef[:, chosen].T))
    products = np.zeros((groups.max() + 1, len(X), len(fitted.dual_coef)))

    def fill(start: int) -> None:
        rows = left(X[start : start + TILE])
        for group, vectors, coefficients in tiles:
            products[group, start : start + TILE] += finish(rows @ vectors.T) @ coefficients

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(0, len(X), TILE)))
    return products


def _kernel_factors(params: dict[str, Any], X: np.ndarray):
    """Return three functions such that K(A, B) = finish(left(A) @ right(B).T)."""
    gamma = params["gamma"]
    if isinstance(gamma, str):
        gamma = 1 / (X.shape[1] * (X.var() if gamma == "scale" else 1))
    if params["kernel"] == "rbf":
        # Two more columns make the matrix product the whole exponent, 2γ a·b − γ|a|² − γ|b|².
        return (
            lambda A: np.c_[A, (A * A).sum(axis=1), np.ones(len(A))],
            lambda B: gamma * np.c_[2 * B, -np.ones(len(B)), -(B * B).sum(axis=1)],
            lambda exponents: np.exp(exponents, out=exponents),
        )
    finish = {
        "linear": lambda dots: dots,
        "poly": lambda dots: (gamma * dots + params["coef0"]) ** params["degree"],
    }[params["kernel"]]
    return np.asarray, np.asarray, finish
