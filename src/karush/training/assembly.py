"""Make a `Model` of fitted machines and the rows that they were fitted on."""

from dataclasses import replace
from typing import Any

import numpy as np

from karush.gram import Gram
from karush.gram.rows import dense_copy
from karush.gram.supplied import needs_only
from karush.kernels import Kernel
from karush.runtime.arrays import Floats, Indices, length, take
from karush.training.machines import Machines
from karush.training.model import Model

#: A kernel function is tested only if it could do without this many rows, and half of them.
_WORTH_LEAVING_OUT = 200


def assemble(
    kernel: Kernel, gram: Gram, X: Any, machines: Machines, codes: Indices | None = None
) -> Model:
    """One model of the machines fitted on X. With class codes, support vectors go by class."""
    (support, coefficients), intercepts = machines.matrix(codes), machines.intercepts.copy()
    few = 0 < len(support) <= min(length(X) / 2, length(X) - _WORTH_LEAVING_OUT)
    if kernel.function is not None and few and needs_only(kernel.function, X, support):
        kernel = replace(kernel, name="pairwise")
    weights = _linear_weights(gram, machines, intercepts) if kernel.name == "linear" else None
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


def _linear_weights(gram: Any, machines: Machines, intercepts: Floats) -> Floats | None:
    """w for each machine, moving the intercepts from the Gram matrix's origin to the true one."""
    layout = gram.layout
    bulky = len(machines) * layout.n_columns > max(2**20, gram.sources.values.size)
    if layout.kept is not None or (bulky and layout.centre is None):
        return None
    # Scaled coefficients are rounded, and columns in large units would magnify that.
    weights = gram.all_weights(machines.support, machines.beta.joined)
    weights *= machines.scales[:, None]
    if layout.centre is not None:
        intercepts -= np.einsum("ij,j->i", weights, layout.centre)
    return weights
