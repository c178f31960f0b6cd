"""Make a `Model` of fitted machines and the rows that they were fitted on."""

from dataclasses import replace
from typing import Any

import numpy as np

from karush.data.rows import dense_copy
from karush.gram import Gram
from karush.gram.linear import is_linear
from karush.gram.supplied import needs_only
from karush.kernels import Kernel
from karush.runtime.arrays import Floats, Indices, Matrix, length, take
from karush.training.machines import Machines
from karush.training.model import Model

#: A kernel function is tested only if it could do without this many rows, and half of them.
_WORTH_LEAVING_OUT = 200


def assemble(
    kernel: Kernel,
    gram: Gram,
    X: Any,
    machines: Machines,
    codes: Indices | None = None,
    hard: bool = False,
) -> Model:
    """One model of the machines fitted on X. With class codes, support vectors go by class."""
    (support, coefficients), intercepts = machines.matrix(codes), machines.intercepts.copy()
    few = 0 < len(support) <= min(length(X) / 2, length(X) - _WORTH_LEAVING_OUT)
    if kernel.function is not None and few and needs_only(kernel.function, X, support):
        kernel = replace(kernel, name="pairwise")
    explicit = keeps_w(gram, len(machines))
    weights = _linear_weights(gram, machines, intercepts, hard, X.shape[1]) if explicit else None
    sigmoids = None if np.isnan(machines.sigmoids).all() else machines.sigmoids
    n_classes = round(0.5 + (0.25 + 2 * len(machines)) ** 0.5)
    vectors = _vectors(kernel, gram, X, support)
    return Model(kernel, support, vectors, coefficients, intercepts, weights, n_classes, sigmoids)


def _vectors(kernel: Kernel, gram: Any, X: Any, support: Indices) -> Any:
    if not kernel.built_in:
        return take(X, support) if kernel.name == "pairwise" else X if kernel.function else None
    if not isinstance(X, np.ndarray):
        return X[support].astype(np.float64, copy=False)
    as_given = gram.layout.centre is None and not gram.layout.sparse
    return dense_copy(gram.sources.values if as_given else X, support)  # whose rows lie together


def keeps_w(gram: Gram, n_functions: int) -> bool:
    """Whether a model predicts by w itself, as a linear one does unless w is far larger."""
    if not is_linear(gram):
        return False
    bulky = n_functions * gram.layout.n_columns > max(2**20, gram.sources.values.size)
    return not bulky or gram.layout.centre is not None


def _linear_weights(
    gram: Any, machines: Machines, intercepts: Floats, hard: bool, width: int
) -> Matrix:
    """w for each machine, moving the intercepts from the Gram matrix's origin to the true one."""
    if hard:  # a thin margin has huge coefficients, whose rounding would move it visibly
        weights = machines.scales[:, None] * gram.all_weights(
            machines.support, machines.beta.joined
        )
    else:
        weights = gram.all_weights(machines.support, machines.coefficients.joined)
    if gram.layout.centre is not None:
        intercepts -= np.einsum("ij,j->i", weights, gram.layout.centre)
    return gram.layout.widened(weights, width)
