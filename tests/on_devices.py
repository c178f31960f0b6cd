"""Devices that a machine without a GPU has."""

import array_api_strict as strict
import numpy as np
import pytest

from karush.estimators import devices as handling

#: NumPy cannot read an array on these devices of array-api-strict, so a stray conversion fails.
STRICT = "device1"
WITHOUT_FLOAT64 = "no_x64"
NAMES = [STRICT, WITHOUT_FLOAT64, "torch"]


def on(name, array):
    """The array on a device. Where that has no float64, its values must be exact in float32."""
    array = np.asarray(array)
    if name == "torch":
        torch = pytest.importorskip("torch")
        torch.set_num_threads(1)  # its idle threads would spin
        return torch.asarray(array.copy())
    if name == WITHOUT_FLOAT64:
        narrow = array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
        assert (narrow == array).all()
        array = narrow
    return strict.asarray(array, device=strict.Device(name))


def rounded(array):
    return array.astype(np.float32).astype(np.float64)


@pytest.fixture(params=NAMES)
def device(request, monkeypatch):
    """Each device's name. PyTorch's CPU tensors take the path that its GPU tensors would."""
    monkeypatch.setattr(handling, "in_host_memory", lambda _: False)
    return request.param
