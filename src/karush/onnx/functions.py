"""A kernel model's arithmetic as ONNX operators, all in float64.

ONNX's own SVM operators hold float32, in which large coefficients of opposite sign cancel to
noise and an offset in the data swallows the distances.
"""

import numpy as np

from karush.estimators.noise import require_same_values
from karush.kernels import Transform
from karush.model import Model
from karush.multiclass import class_pairs
from karush.onnx.graph import Graph
from karush.onnx.products import Product, comparer, unit_rows
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tolerances import LEAST_PROBABILITY

#: The effect of rounding is measured on so many rows.
_N_PROBES = 64


def affine(g: Graph, X: str, weights: Matrix, intercepts: Floats | float) -> str:
    """X @ weightsᵀ + intercepts."""
    product = Product(weights)
    biases = np.asarray(intercepts, np.float64)
    return g.in_batches(lambda rows: g("Add", product(g, rows), biases), X, product.values_a_row)


def decisions(g: Graph, X: str, model: Model) -> str:
    """A column for each function."""
    kernel, (n_functions, n_support) = model.spec.kernel, model.coefficients.shape
    if n_support and not kernel.of_distance and not model.spec.linear:
        _refuse_noise(model)
    X = unit_rows(g, X) if kernel.comparison == "cosine" else X
    if model.weights is not None or not n_support or (kernel.explicit and n_functions <= n_support):
        return affine(g, X, model.expanded_weights(), model.intercepts)
    compare, scale = comparer(kernel.comparison, model.vectors, kernel.transform.scale)
    transform, combine = kernel.transform._replace(scale=scale), Product(model.coefficients)

    def decide(rows: str) -> str:
        return g("Add", combine(g, _kernel(g, compare(g, rows), transform)), model.intercepts)

    return g.in_batches(decide, X, max(compare.values_a_row, combine.values_a_row))


def _refuse_noise(model: Model) -> None:
    """Far from the origin, inner products are huge and their weighted sum is mostly rounding.

    Another runtime rounds differently, and so would give other answers. To see by how much, this
    changes the last bit of some typical rows, which lie between support vectors.
    """
    ends = np.random.default_rng(0).integers(len(model.support), size=(2, _N_PROBES))
    rows = (model.vectors[ends[0]] + model.vectors[ends[1]]) / 2
    values, nudged = model.decisions(rows), model.decisions(rows * (1 + np.finfo(float).eps))
    require_same_values(model, values, nudged, "ONNX")


def _kernel(g: Graph, compared: str, transform: Transform) -> str:
    function, scale, offset, degree = transform
    inner = compared if scale == 1 else g("Mul", compared, float(scale))
    inner = g("Add", inner, float(offset)) if offset else inner
    if function == "power":
        return g("Pow", inner, float(degree))
    return inner if function == "identity" else g(function.capitalize(), inner)


def _against(g: Graph, for_first: str, for_second: str, pairs: Indices, k: int) -> str:
    """A k × k matrix for each row: at [i, j], what class i got from its pair with j, or else 0."""
    first, second = pairs.T
    places = np.full((k, k), 2 * len(pairs))
    places[first, second], places[second, first] = np.arange(2 * len(pairs)).reshape(2, -1)
    outcomes = g("Pad", g("Concat", for_first, for_second, axis=1), [0, 0, 0, 1])
    return g("Gather", outcomes, places, axis=1)


def winners(g: Graph, values: str, model: Model, break_ties: bool) -> str:
    """As `Model.classes`."""
    n_classes = model.n_classes
    if model.spec.linear:  # the largest value wins, and a single one stands against 0
        return g("ArgMax", g("Pad", values, [0, int(n_classes == 2), 0, 0]), axis=1, keepdims=0)

    def totals(for_first: str, for_second: str) -> str:
        matrix = _against(g, for_first, for_second, class_pairs(n_classes), n_classes)
        return g("ReduceSum", matrix, [2], keepdims=0)

    def scores(rows: str) -> str:
        wins = g.double(g("GreaterOrEqual" if n_classes == 2 else "Greater", rows, 0.0))
        votes = totals(wins, g("Sub", 1.0, wins))
        if not break_ties:
            return votes
        confidence = totals(rows, g("Neg", rows))
        squeezed = g("Div", confidence, g("Mul", g("Add", g("Abs", confidence), 1.0), 3.0))
        return g("Add", votes, squeezed)

    return g("ArgMax", g.in_batches(scores, values, n_classes**2), axis=1, keepdims=0)


def probabilities(g: Graph, values: str, model: Model) -> str:
    """As `Coupling`: a class with no calibrated pair gets no probability."""
    assert model.sigmoids is not None
    real = np.flatnonzero(~np.isnan(model.sigmoids[:, 0]))
    slopes, offsets = model.sigmoids[real].T
    pairs = class_pairs(model.n_classes)[real]
    present = np.unique(pairs)
    k = len(present)
    places = np.full(model.n_classes, k)  # an absent class takes the zero that is padded on
    places[present] = np.arange(k)

    def couple(rows: str) -> str:
        odds = g("Exp", g("Sub", g("Mul", g("Gather", rows, real, axis=1), -slopes), offsets))
        wins = g("Div", 1.0, g("Add", odds, 1.0))
        wins = g("Max", g("Min", wins, 1 - LEAST_PROBABILITY), LEAST_PROBABILITY)
        r = _against(g, wins, g("Sub", 1.0, wins), places[pairs], k)
        diagonal = g("Mul", g("ReduceSumSquare", r, [1]), np.eye(k))
        off_diagonal = g("Sub", 1.0, g("Mul", r, g("Transpose", r, perm=[0, 2, 1])))
        system = g("Pad", g("Add", off_diagonal, diagonal), [0, 0, 0, 0, 0, 1], 1.0)
        p = g("Max", g("Squeeze", _solve(g, system, k), [2]), LEAST_PROBABILITY**2)
        p = g("Pad", g("Div", p, g("ReduceSum", p, [1])), [0, 0, 0, 1])
        return g("Gather", p, places, axis=1)

    return g.in_batches(couple, values, k * k)


def _solve(g: Graph, system: str, k: int) -> str:
    """A⁻¹B for each k-row matrix [A B], by block elimination.

    A is positive definite, so no pivoting is needed. Halving puts the work in matrix products.
    """

    def split(matrix: str, at: int, axis: int) -> tuple[str, str]:
        return g("Slice", matrix, [0], [at], [axis]), g("Slice", matrix, [at], [2**62], [axis])

    if k == 1:
        A, B = split(system, 1, axis=2)
        return g("Div", B, A)
    half = k // 2
    top, bottom = split(system, half, axis=1)
    # The first unknowns are `known` − `shares` @ the last, which leaves a system in the last alone.
    reduced = _solve(g, top, half)
    left, right = split(bottom, half, axis=2)
    last = _solve(g, g("Sub", right, g("MatMul", left, reduced)), k - half)
    shares, known = split(reduced, k - half, axis=2)
    return g("Concat", g("Sub", known, g("MatMul", shares, last)), last, axis=1)
