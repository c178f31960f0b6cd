"""Rows that stay in an array of another library, such as CuPy or PyTorch, on its own device.

Everything goes through the Python array API standard. Every transfer is a call of `Device.send`,
`to_host` or `fetch_into`. array-api-compat is imported only once such an array arrives.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from karush.runtime import forks
from karush.runtime.arrays import Floats, Indices

#: An array of any library that follows the standard.
Array: TypeAlias = Any

#: Values in the largest array that a step makes. An operation on so many takes a GPU several times
#: as long as launching it does.
BLOCK_VALUES = 2**25
#: The side of a product that is large enough for a GPU to use its matrix units.
_PROBE_SIDE = 512
#: DLPack's number for the host's memory.
_DLPACK_CPU = 1

#: Threads take turns with the device, so that its memory does not grow with their number.
_turn = threading.RLock()
forks.wait_for(_turn.acquire, _turn.release)


@cache
def _compat() -> ModuleType:
    with forks.importing:
        import array_api_compat

    return array_api_compat


def is_foreign(X: object) -> bool:
    """Whether X is an array of a library other than NumPy and Dask. This imports none."""
    if isinstance(X, np.ndarray | np.generic) or hasattr(type(X), "__dask_graph__"):
        return False
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    of_cupy = type(X).__module__.startswith("cupy")
    return of_cupy or isinstance(X, tensor) or hasattr(type(X), "__array_namespace__")


def in_host_memory(X: Array) -> bool:
    """Whether this is an array of PyTorch or JAX on the CPU, which NumPy can read in place."""
    place = _compat().device(X)
    return "cpu" in (getattr(place, "type", None), getattr(place, "platform", None))


def to_host(array: Array) -> Floats:
    """The array as NumPy's, which may share its memory."""
    compat = _compat()
    if compat.is_torch_array(array):  # NumPy has no bfloat16
        short = array.is_floating_point() and array.itemsize < 4
        return (array.float() if short else array).numpy(force=True)
    if compat.is_cupy_array(array):
        return array.get()
    on_cpu = array.__dlpack_device__()[0] == _DLPACK_CPU  # NumPy 2.0 takes no `device`
    return np.from_dlpack(array) if on_cpu else np.from_dlpack(array, device="cpu")


def fetch_into(target: Floats, array: Array) -> None:
    """Fill a contiguous NumPy array of the same shape and type, with no copy in between."""
    compat = _compat()
    if compat.is_torch_array(array):
        sys.modules["torch"].from_numpy(target).copy_(array)
    elif compat.is_cupy_array(array):
        array.get(out=target)
    else:
        target[...] = to_host(array)


class Device:
    """An array library, and one of its devices."""

    def __init__(self, example: Array) -> None:
        self.place = _compat().device(example)
        xp = _compat().array_namespace(example)
        info = xp.__array_namespace_info__()
        self.has_float64 = "float64" in info.dtypes(device=self.place, kind="real floating")
        self._index_type = info.default_dtypes(device=self.place)["indexing"]
        self._example = xp.zeros(0, dtype=xp.float32, device=self.place)

    @property
    def xp(self) -> Any:
        """The library's functions."""
        return _compat().array_namespace(self._example)

    @property
    def key(self) -> tuple[str, str]:
        return self.xp.__name__, str(self.place)

    @contextlib.contextmanager
    def working(self) -> Iterator[Any]:
        """Gives `xp`, for this thread alone."""
        with _turn, self._settings():
            yield self.xp

    def _settings(self) -> contextlib.AbstractContextManager[object]:
        """CuPy computes only on its current device. PyTorch's autocast would overflow float16."""
        if _compat().is_torch_array(self._example):
            return sys.modules["torch"].autocast(self.place.type, enabled=False)
        return self.place if _compat().is_cupy_array(self._example) else contextlib.nullcontext()

    def send(self, array: Floats) -> Array:
        """A NumPy array on this device, with 32 bits to a number where it has no wider type."""
        xp, dtype = self.xp, None
        if array.dtype == np.float64 and not self.has_float64:
            dtype = xp.float32
        if array.dtype == np.intp and self._index_type != xp.int64:
            dtype = self._index_type
        # PyTorch takes no array that is read-only or runs backwards.
        return xp.asarray(
            np.require(array, requirements=["C", "W"]), dtype=dtype, device=self.place
        )

    def product_precision(self) -> float:
        """The epsilon of the factors in a float32 matrix product, as the library is set now.

        A GPU may round them to TF32's 10 bits or bfloat16's 7. The standard has no way to ask, so
        this sees which of the numbers 1 + 2⁻ᵏ come through a product with the identity.
        """
        steps = 2.0 ** -np.minimum(np.arange(_PROBE_SIDE), 23)
        numbers = (1 + steps).astype(np.float32)
        with self.working() as xp:
            factors = self.send(numbers)[:, None]
            factors = factors * xp.ones((1, _PROBE_SIDE), dtype=xp.float32, device=self.place)
            identity = xp.eye(_PROBE_SIDE, dtype=xp.float32, device=self.place)
            found = to_host(xp.matmul(factors, identity)[:, 0])
        return float(steps[found == numbers].min(initial=1.0))


def spans(count: int, values_each: float) -> list[slice]:
    """Runs of about equal length, each of at most `BLOCK_VALUES` values or else of one item."""
    most = max(1, int(BLOCK_VALUES / max(1, values_each)))
    n_runs = max(1, -(-count // most))
    return [slice(count * k // n_runs, count * (k + 1) // n_runs) for k in range(n_runs)]


class DeviceMatrix:
    """A user's matrix of real numbers, which is never changed, or copied whole unless need be."""

    ndim = 2

    def __init__(self, array: Array) -> None:
        """The rows of a device that has no float64 are `exact` only in a copy on the host."""
        self.device = Device(array)
        #: The rows, and the device on which float64 can read them.
        self.array = array if self.device.has_float64 else to_host(array)
        self.exact = self.device if self.device.has_float64 else Device(self.array)
        self.shape: tuple[int, ...] = tuple(array.shape)

    def on_host(self) -> Floats:
        return to_host(self.array) if self.device.has_float64 else self.array

    def part(self, rows: slice) -> "DeviceMatrix":
        """A view of a run of rows."""
        part = object.__new__(DeviceMatrix)
        array = self.array[slice(*rows.indices(self.shape[0])), :]
        vars(part).update(vars(self), array=array, shape=tuple(array.shape))
        return part

    def __getitem__(self, rows: Indices) -> Floats:
        """Some rows, in float64 on the host."""
        rows = np.asarray(rows, np.intp)
        copy = np.empty((len(rows), self.shape[1]))
        with self.exact.working() as xp:
            places = self.exact.send(rows)
            for span in spans(len(rows), self.shape[1]):
                copy[span] = to_host(xp.take(self.array, places[span], axis=0))
        return copy

    def products(self, vector: Floats) -> Floats:
        """X·vector, in float64 on the host."""
        with self.exact.working() as xp:
            vector = self.exact.send(vector)
            blocks = (xp.astype(self.array[span, :], xp.float64) for span in spans(*self.shape))
            return to_host(xp.concat([xp.sum(block * vector, axis=1) for block in blocks]))
