"""Arrays of CuPy, PyTorch and other libraries as input to the estimators, and `device="cuda"`.

Kernel values are computed where the rows are, and predictions go back there. A model itself is
always on the host, so it can be used anywhere.
"""

import re
import warnings
from typing import NoReturn

import numpy as np
import scipy.sparse as sp

from karush.data.device import Array, Device, DeviceMatrix, in_host_memory, is_foreign, to_host
from karush.kernels import BUILT_IN
from karush.runtime import forks
from karush.runtime.arrays import Floats, Given


def has_device_values(kernel: object) -> bool:
    """Whether the named kernel has values to compute. An explicit one is solved through w."""
    return isinstance(kernel, str) and kernel in BUILT_IN and not BUILT_IN[kernel].explicit


def _refuse_sparse() -> NoReturn:
    raise TypeError(
        "Sparse rows cannot be used on a device. Make them dense, or pass a SciPy sparse matrix "
        "with no `device`, which stays sparse on the CPU."
    )


def _plain(array: Array) -> Array:
    """A dense array, apart from any gradient that PyTorch is recording."""
    if hasattr(array, "nnz") or "sparse" in str(getattr(array, "layout", "")):
        _refuse_sparse()
    return array.detach() if hasattr(array, "detach") else array


def on_host(values: Given) -> Given:
    """An array of another library as NumPy's. Anything else is left as it is."""
    if isinstance(values, DeviceMatrix):
        return values.on_host()
    return to_host(_plain(values)) if is_foreign(values) else values


def rows_in_place(X: Array) -> DeviceMatrix | Floats:
    """A foreign array as rows that stay where they are. The CPU's own code reads those it can."""
    X = _plain(X)
    if in_host_memory(X):
        return to_host(X)
    if X.ndim != 2 or not min(X.shape) > 0:
        raise ValueError(
            f"X must have two dimensions, and at least one row and column; got shape "
            f"{tuple(X.shape)}. Reshape it to (rows, features)."
        )
    rows = DeviceMatrix(X)
    if rows.device.xp.isdtype(X.dtype, "complex floating"):
        raise ValueError("Complex data not supported. Give each part a column of its own.")
    return rows


def _long_labels(results: Floats) -> bool:
    """Whether these are whole numbers, as labels are, that 32 bits would change."""
    with np.errstate(over="ignore"):
        short = results.astype(f"{results.dtype.kind}{min(results.itemsize, 4)}")
    return bool((short != results).any() and (results == np.round(results)).all())


def like(X: Array, results: Floats) -> Array:
    """Results in X's library and on its device, unless they are labels that only NumPy holds."""
    device = Device(X)
    if results.dtype.kind not in "biuf" or (not device.has_float64 and _long_labels(results)):
        return results
    return device.send(results)


def _gpu_number(name: str) -> int | None:
    """None stands for the current one."""
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"device must be None, 'cuda', or such as 'cuda:1'; got {name!r}.")
    return int(match[1]) if match[1] else None


def cuda_device(name: str) -> Device:
    """The GPU that "cuda" or "cuda:N" names, through CuPy."""
    number = _gpu_number(name)
    try:
        with forks.importing:
            import cupy
    except ImportError as error:
        raise ImportError(
            f"device={name!r} needs CuPy and an NVIDIA GPU. Run pip install cupy-cuda12x, or in "
            'karush\'s folder: pip install ".[cuda]". Or leave device out, to use the CPU.'
        ) from error
    try:
        with cupy.cuda.Device(number):
            return Device(cupy.zeros(1))
    except RuntimeError as error:  # which CuPy's errors of the driver and the runtime are
        raise ValueError(
            f"device={name!r} found no such GPU ({error}). Check the driver and "
            "CUDA_VISIBLE_DEVICES, or leave device out, to use the CPU."
        ) from error


def moved(X: Given, name: str, kernel: object) -> Given:
    """Checked training rows on the named GPU. Rows that are already on a device stay there."""
    _gpu_number(name)
    if isinstance(X, DeviceMatrix):
        return X
    if sp.issparse(X):
        _refuse_sparse()
    if not (isinstance(X, np.ndarray) and isinstance(kernel, str) and kernel in BUILT_IN):
        raise ValueError(
            f"device={name!r} needs a built-in kernel, and rows in memory. Leave device out for a "
            "precomputed or callable kernel, or a Dask array."
        )
    device = cuda_device(name)
    if has_device_values(kernel):
        return DeviceMatrix(device.send(X))
    message = f"The {kernel} kernel is solved through w on the CPU, so device={name!r} is not used."
    warnings.warn(message, stacklevel=5)
    return X
