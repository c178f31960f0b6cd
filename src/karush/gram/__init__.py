"""Who computes kernel values. Everything above this layer sees only `Gram`."""

import numpy as np

from karush.data.device import DeviceMatrix
from karush.data.moments import PreparedRows
from karush.gram.base import FeatureSpace, Gram, Precision
from karush.gram.cluster import ClusterGram
from karush.gram.cpu import CpuGram
from karush.gram.device import DeviceGram, PreparedDeviceRows
from karush.gram.linear import LinearGram
from karush.gram.remote import RemoteMatrix, RemoteRows
from karush.gram.streamed import StreamedGram, StreamedMatrix, StreamedRows
from karush.gram.supplied import FunctionGram, PrecomputedGram, function_gram
from karush.kernels import Kernel, KernelFunction
from karush.runtime.arrays import Floats, Given
from karush.runtime.records import replaced

__all__ = ["FeatureSpace", "Gram", "Precision", "gram_for_prediction", "make_gram"]


#: How rows that are not copied into the host's memory are prepared.
_ELSEWHERE: dict[type, type[PreparedRows]] = {
    RemoteMatrix: RemoteRows,
    DeviceMatrix: PreparedDeviceRows,
    StreamedMatrix: StreamedRows,
}


def make_gram(
    kernel: Kernel,
    X: Given,
    *,
    weights: Floats | None = None,
    scale_gamma: bool = False,
    free_origin: bool = False,
    memory: float = 0.0,
) -> Gram:
    """The Gram matrix of the rows of X.

    With `scale_gamma`, its kernel's gamma is `Kernel.scaled_gamma`, a row counting `weights`
    times. `free_origin` lets the linear kernel measure from the data's centre, which changes only
    the bias of a model whose coefficients sum to zero. `memory` is the bytes that a kernel
    function's matrix may take.
    """
    if isinstance(kernel, KernelFunction):
        return function_gram(kernel, X, memory)
    if not kernel.built_in:
        return PrecomputedGram.of_training_set(X)
    euclidean = kernel.comparison == "euclidean"
    centred = euclidean or (kernel.explicit and free_origin)
    prepare = _ELSEWHERE.get(type(X), PreparedRows)
    prepared = prepare(X, weights, centred, kernel.comparison)
    if scale_gamma:
        mean, variance = prepared.mean(), prepared.variance()
        gamma = kernel.scaled_gamma(X.shape[1], mean, variance) if variance else 1.0
        kernel = replaced(kernel, gamma=gamma)
    if euclidean:
        prepared.keep_digits(X, kernel.gamma)
    if isinstance(prepared, RemoteRows):
        return ClusterGram(kernel, prepared)
    if isinstance(prepared, StreamedRows):
        return StreamedGram(kernel, prepared)
    if isinstance(prepared, PreparedDeviceRows):
        host = None if X.device.has_float64 else make_gram(kernel, X.on_host(), weights=weights)
        return DeviceGram(kernel, prepared, host)
    return (LinearGram if kernel.explicit else CpuGram)(kernel, prepared.layout, prepared.rows)


def gram_for_prediction(kernel: Kernel, X: Given) -> Gram:
    """A matrix whose sources are the rows of X, and whose only use is `against` new rows."""
    if isinstance(kernel, KernelFunction):
        return FunctionGram(kernel, X)
    return make_gram(kernel, X) if kernel.built_in else PrecomputedGram(np.empty((0, 0)))
