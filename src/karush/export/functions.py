"""A kernel model's arithmetic as ONNX operators, all in float64.

ONNX's own SVM operators hold float32, in which large coefficients of opposite sign cancel to
noise and an offset in the data swallows the distances.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.export.graph import Graph
from karush.runtime.arrays import Floats, Matrix
from karush.training.coupling import LEAST_PROBABILITY
from karush.training.model import Model
from karush.training.pairs import class_pairs

#: Protocol buffers end at 2 GB.
_MOST_VALUES = 2e8


def dense(matrix: Matrix) -> Floats:
    if matrix.shape[0] * matrix.shape[1] > _MOST_VALUES:
        raise ValueError(
            f"An ONNX file is at most 2 GB, too small for a dense matrix of shape {matrix.shape}. "
            "Use a linear model, or fewer features."
        )
    return matrix.toarray() if sp.issparse(matrix) else matrix


def affine(g: Graph, X: str, weights: Matrix, intercepts: Any) -> str:
    return g("Add", g("MatMul", X, dense(weights).T.astype(np.float64)), intercepts)


def decisions(g: Graph, X: str, model: Model) -> str:
    """A column for each function."""
    kernel = model.kernel
    if not len(model.support):
        zeros = np.zeros((len(model.intercepts), model.vectors.shape[1]))
        return affine(g, X, zeros, model.intercepts)
    if kernel.name == "linear":
        weights = model.coefficients @ model.vectors if model.weights is None else model.weights
        return affine(g, X, weights, model.intercepts)
    vectors, gamma = dense(model.vectors), float(kernel.gamma)
    if kernel.name == "rbf":
        centre = vectors.mean(axis=0)
        X, vectors = g("Sub", X, centre), vectors - centre
        cross = affine(g, X, 2 * gamma * vectors, -gamma * np.square(vectors).sum(axis=1))
        exponent = g("Sub", cross, g("Mul", g("ReduceSumSquare", X, [1]), gamma))
        K = g("Exp", g("Min", exponent, 0.0))
    else:
        inner = affine(g, X, gamma * vectors, float(kernel.coef0))
        K = g("Tanh", inner) if kernel.name == "sigmoid" else g("Pow", inner, float(kernel.degree))
    return affine(g, K, model.coefficients, model.intercepts)


def winners(g: Graph, values: str, n_classes: int, break_ties: bool) -> str:
    """As `Tally.winners`."""
    first, second = np.eye(n_classes)[class_pairs(n_classes).T]
    wins = g.double(g("GreaterOrEqual" if n_classes == 2 else "Greater", values, 0.0))
    votes = affine(g, wins, (first - second).T, second.sum(axis=0))
    if break_ties:
        confidence = g("MatMul", values, first - second)
        squeezed = g("Div", confidence, g("Add", g("Abs", confidence), 1.0))
        votes = g("Add", votes, g("Div", squeezed, 3.0))
    return g("ArgMax", votes, axis=1, keepdims=0)


def probabilities(g: Graph, values: str, model: Model) -> str:
    """As `couple`, whose system is positive definite, so Gauss-Jordan needs no pivoting."""
    assert model.sigmoids is not None
    real = np.flatnonzero(~np.isnan(model.sigmoids[:, 0]))
    slopes, offsets = model.sigmoids[real].T
    odds = g("Exp", g("Sub", g("Mul", g("Gather", values, real, axis=1), -slopes), offsets))
    wins = g(
        "Max",
        g("Min", g("Div", 1.0, g("Add", odds, 1.0)), 1 - LEAST_PROBABILITY),
        LEAST_PROBABILITY,
    )
    pairs = class_pairs(model.n_classes)[real]
    present = np.unique(pairs)
    (first, second), k = np.searchsorted(present, pairs).T, len(present)
    # r[i, j] is a win, a loss or 0: a place in [wins, losses, 0].
    places = np.full((k, k), 2 * len(real))
    places[first, second], places[second, first] = np.arange(2 * len(real)).reshape(2, -1)
    outcomes = g("Pad", g("Concat", wins, g("Sub", 1.0, wins), axis=1), [0, 0, 0, 1])
    r, transposed = (g("Gather", outcomes, each, axis=1) for each in (places, places.T))
    diagonal = g("Mul", g("ReduceSumSquare", r, [1]), np.eye(k))
    system = g("Add", g("Sub", 1.0, g("Mul", r, transposed)), diagonal)
    system = g("Pad", system, [0, 0, 0, 0, 0, 1], 1.0)  # the right-hand side
    for pivot in range(k):
        row, column = (g("Gather", system, [pivot], axis=axis) for axis in (1, 2))
        row = g("Div", row, g("Gather", row, [pivot], axis=2))
        system = g("Sub", system, g("Mul", g("Sub", column, np.eye(k)[:, [pivot]]), row))
    p = g("Max", g("Gather", system, k, axis=2), LEAST_PROBABILITY**2)
    return g("MatMul", g("Div", p, g("ReduceSum", p, [1])), np.eye(model.n_classes)[present])
