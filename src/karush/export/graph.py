"""Building an ONNX graph by writing expressions."""

from typing import Any

import numpy as np

from karush.runtime.extras import require

#: The first that compares strings.
_OPSET = 19


def _onnx() -> Any:
    """Imported on use, so that `from karush import *` does not need it."""
    return require("onnx", "onnx")


def _tensor_type(dtype: Any) -> int:
    return _onnx().helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A value is its name. Anything else that is given as an operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [part if isinstance(part, str) else self._constant(part) for part in operands]
        result = f"karush/{operator}{len(self._nodes)}"
        self._nodes.append(_onnx().helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"karush/constant{len(self._constants)}"
        array = array.astype(object) if array.dtype.kind in "SU" else array
        self._constants.append(_onnx().numpy_helper.from_array(array, name))
        return name

    def double(self, value: str) -> str:
        return self("Cast", value, to=_tensor_type(np.float64))

    def input(self, name: str, dtype: Any, *width: int) -> str:
        self._inputs.append(_described(name, dtype, width))
        return name

    def output(self, name: str, value: str, dtype: Any, *width: int) -> None:
        while any(name == given.name for given in self._inputs):
            name += "_"
        self._nodes.append(_onnx().helper.make_node("Identity", [value], [name]))
        self._outputs.append(_described(name, dtype, width))

    def model(self, description: str) -> Any:
        helper = _onnx().helper
        graph = helper.make_graph(
            self._nodes, "karush", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="karush", doc_string=description
        )


def _described(name: str, dtype: Any, width: tuple[int, ...]) -> Any:
    return _onnx().helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *width])


def signature(values: Any) -> dict[str, str]:
    """The type and shape of each of a graph's inputs or outputs."""
    described = {value.name: _onnx().helper.printable_type(value.type) for value in values}
    return {name: text.lower().replace("rowsx", "rows × ") for name, text in described.items()}
