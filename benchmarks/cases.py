"""The cases of the sweep: settings drawn from every axis, and data made to fit them."""

import itertools
import random
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

ROWS = (100, 3_000, 100_000)
AXES: dict[str, tuple[Any, ...]] = {
    "estimator": ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"),
    "kernel": ("rbf", "linear", "poly", "sigmoid", "precomputed", "callable"),
    "form": ("dense", "csr", "float32", "fortran", "frame", "weights", "probabilities"),
    "columns": (2, 50, 5_000),
    "classes": (2, 10, 100),
    "C": (0.01, 1.0, 100.0),
    "gamma": (0.1, 1.0, 10.0),
    "data": ("clusters", "bands"),
}
#: ν plays the part of C: a small one leaves few margin errors.
NU = {0.01: 0.6, 1.0: 0.3, 100.0: 0.1}
PREDICTED_ROWS = 3_000
#: The most values in a dense matrix: features, or a whole kernel matrix.
MOST_VALUES = 10**8
NON_ZEROS = {2: 2, 50: 10, 5_000: 50}


class Case(NamedTuple):
    """`gamma` is a multiple of "scale". An axis that the estimator lacks has its plain value."""

    rows: int
    estimator: str
    kernel: str
    form: str
    columns: int
    classes: int
    C: float
    gamma: float
    data: str

    def __str__(self) -> str:
        kernel = "" if self.linear else f" {self.kernel}"
        classes = f" k={self.classes}" if self.classifies else ""
        price = f"ν={NU[self.C]}" if self.has_nu else f"C={self.C:g}"
        gamma = "" if self.kernel == "linear" else f" γ×{self.gamma:g}"
        shape = f"{self.rows}×{self.columns}{classes}"
        return f"{self.estimator}{kernel} {self.form} {shape} {price}{gamma} {self.data}"

    @property
    def linear(self) -> bool:
        return self.estimator.startswith("Linear")

    @property
    def classifies(self) -> bool:
        return self.estimator.endswith("SVC")

    @property
    def has_nu(self) -> bool:
        return self.estimator.startswith(("Nu", "OneClass"))

    @property
    def possible(self) -> bool:
        """Whether the settings go together, and the peers have room for the input."""
        supplied = self.kernel in ("precomputed", "callable")
        width = self.rows if supplied else 0 if self.form == "csr" else self.columns
        return not (
            (self.linear and self.kernel != "linear")
            or (self.kernel == "linear" and self.gamma != 1)
            or (self.classes > 2 and not self.classifies)
            or (self.form == "probabilities" and (self.linear or not self.classifies))
            or (self.form == "csr" and self.kernel == "precomputed")
            or self.rows * width > MOST_VALUES
        )


def draw(rows: int, axes: dict[str, tuple[Any, ...]], together: int, seed: int) -> list[Case]:
    """Cases in which the values of any `together` axes meet in every possible way."""
    cases = [Case(rows, *values) for values in itertools.product(*axes.values())]
    cases = [case for case in cases if case.possible]
    random.Random(seed).shuffle(cases)
    left = {case: {*itertools.combinations(enumerate(case[1:]), together)} for case in cases}
    chosen = []
    while left:
        chosen.append(max(left, key=lambda case: len(left[case])))
        met = left[chosen[-1]]
        left = {case: rest for case, meetings in left.items() if (rest := meetings - met)}
    return chosen


class Problem(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    X_test: Any
    parameters: dict[str, Any]

    def estimator(self, module: str, name: str) -> Any:
        return getattr(import_module(module), name)(**self.parameters)


def _hidden(case: Case, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points in at most ten dimensions, and a noisy score whose quantiles are the classes."""
    points = rng.standard_normal((n, min(case.columns, 10)))
    if case.data == "bands":
        a, b, c = (points @ rng.standard_normal((points.shape[1], 3)) / points.shape[1] ** 0.5).T
        return points, a + np.sin(2 * b) + 0.3 * b * c + 0.1 * rng.standard_normal(n)
    # Each class is two clusters, about as far from the others whatever their number.
    codes, count = np.arange(n) % case.classes, 2 * case.classes
    centres = rng.standard_normal((count, points.shape[1])) * count ** (1 / points.shape[1])
    points += centres[2 * codes + rng.integers(2, size=n)]
    return points / points.std(), codes + 0.9 * rng.random(n)


def _features(case: Case, points: np.ndarray, rng: np.random.Generator) -> Any:
    """The points seen through noisy columns. A sparse row has its strongest columns only."""
    n, count = len(points), NON_ZEROS[case.columns]
    directions = rng.standard_normal((case.columns, points.shape[1]))
    if case.columns == points.shape[1]:
        return sparse.csr_matrix(points) if case.form == "csr" else points
    if case.form != "csr":
        X = np.einsum("ik,jk->ij", points, directions / points.shape[1] ** 0.5, optimize=True)
        return X + 0.5 * rng.standard_normal(X.shape)
    # In each of `count` stretches of columns, the best of a few that are drawn at random.
    stretch = case.columns // count
    columns, values = np.zeros((n, count), np.int32), np.zeros((n, count))
    for _ in range(4):
        tried = rng.integers(stretch, size=(n, count)) + stretch * np.arange(count)
        strengths = np.abs(np.einsum("ijk,ik->ij", directions[tried], points) + 1)
        columns, values = np.where(strengths > values, tried, columns), np.fmax(values, strengths)
    parts = values.ravel() / values.mean() / count**0.5, columns.ravel(), np.arange(n + 1) * count
    return sparse.csr_matrix(parts, shape=(n, case.columns))


def _parameters(case: Case, X: Any) -> dict[str, Any]:
    if case.linear:  # peers too must go on to their tolerance
        return {"C": case.C, "max_iter": 10**7, "random_state": 0}
    square = X.multiply(X).mean() if sparse.issparse(X) else np.square(X).mean()
    gamma = float(case.gamma / (case.columns * (square - X.mean() ** 2)))
    kernel = partial(rbf_kernel, gamma=gamma) if case.kernel == "callable" else case.kernel
    parameters = {"kernel": kernel, "gamma": gamma, "nu" if case.has_nu else "C": case.C}
    if case.has_nu:
        parameters["nu"] = NU[case.C]
    if case.kernel == "poly":
        parameters.update(coef0=1.0, gamma=gamma / 3)
    if case.kernel == "sigmoid":
        parameters.update(gamma=gamma / 10)
    if case.form == "probabilities":
        parameters.update(probability=True, random_state=0)
    return parameters


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}


def make(case: Case, seed: int) -> Problem:
    rng, n = np.random.default_rng(seed), case.rows
    points, score = _hidden(case, n + min(n, PREDICTED_ROWS), rng)
    X, score = _features(case, points, rng), score[:n]
    X, X_test, parameters = X[:n], X[n:], _parameters(case, X[:n])
    y = score.argsort().argsort() * case.classes // n if case.classifies else score / score.std()
    if case.kernel == "precomputed":
        X, X_test = (rbf_kernel(rows, X, gamma=parameters["gamma"]) for rows in (X, X_test))
    weights = rng.uniform(0.5, 2, n) if case.form == "weights" else None
    convert = FORMS.get(case.form, lambda X: X)
    return Problem(convert(X), y, weights, convert(X_test), parameters)
