"""Who computes kernel values. Everything above this layer sees only the `Gram` protocol."""

from dataclasses import replace
from typing import Any

import numpy as np

from karush.data.moments import Features
from karush.gram.cluster import ClusterGram
from karush.gram.cpu import CpuGram
from karush.gram.linear import LinearGram
from karush.gram.protocol import Gram
from karush.gram.remote import RemoteFeatures, RemoteMatrix
from karush.gram.supplied import FunctionGram, function_gram
from karush.gram.table import TableGram
from karush.kernels import Kernel
from karush.runtime.arrays import Floats

__all__ = ["Gram", "gram_for_prediction", "make_gram"]


def make_gram(
    kernel: Kernel,
    X: Any,
    *,
    weights: Floats | None = None,
    scale_gamma: bool = False,
    free_origin: bool = False,
    memory: float = 0.0,
) -> tuple[Gram, Kernel]:
    """The Gram matrix of the rows of X, and the kernel with its gamma settled.

    With `scale_gamma`, gamma becomes 1 / (columns × variance), a row counting `weights` times.
    `free_origin` lets the linear kernel measure from the data's centre, which changes only the
    bias of a model whose coefficients sum to zero. `memory` is the bytes that a kernel
    function's matrix may take.
    """
    if kernel.function is not None:
        return function_gram(kernel.function, X, memory), kernel
    if kernel.name == "precomputed":
        return TableGram.square(X), kernel
    linear = kernel.name == "linear"
    centred = kernel.name == "rbf" or (linear and free_origin)
    features = (RemoteFeatures if isinstance(X, RemoteMatrix) else Features)(X, weights, centred)
    if scale_gamma:
        variance = features.variance()
        kernel = replace(kernel, gamma=1 / (X.shape[1] * variance) if variance else 1.0)
    if kernel.name == "rbf":
        features.keep_digits(X, kernel.gamma)
    if isinstance(features, RemoteFeatures):
        return ClusterGram(kernel, features), kernel
    return (LinearGram if linear else CpuGram)(kernel, features.layout, features.rows), kernel


def gram_for_prediction(kernel: Kernel, X: Any) -> Gram:
    """A matrix whose sources are the rows of X, and whose only use is `facing` new rows."""
    if kernel.function is not None:
        return FunctionGram(kernel.function, X)
    return make_gram(kernel, X)[0] if kernel.built_in else TableGram(np.empty((0, 0)))
