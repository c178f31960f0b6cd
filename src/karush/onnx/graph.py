"""Building an ONNX graph by writing expressions."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from karush.runtime.extras import require

#: The first that compares strings.
_OPSET = 19
#: Protocol buffers end at 2 GB.
_MOST_BYTES = 2e9
#: The largest intermediate result of a batch of rows has about so many values.
_BATCH_VALUES = 2**20
#: Up to so many intermediate values a row, all the rows are taken at once.
_FEW_VALUES = 256


def _onnx() -> Any:
    """Imported on use, so that `from karush import *` does not need it."""
    return require("onnx", "onnx")


def _tensor_type(dtype: Any) -> int:
    return _onnx().helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def require_room(n_bytes: float) -> None:
    if n_bytes > _MOST_BYTES:
        raise ValueError(
            f"An ONNX file is at most 2 GB, and this model needs over {n_bytes / 1e9:.1f} GB. "
            "Use a linear model, or fewer features."
        )


class Graph:
    """A value is its name. Anything else that is given as an operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._serials = itertools.count()
        self._n_bytes = 0

    def _name(self, kind: str) -> str:
        return f"karush/{kind}{next(self._serials)}"

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [part if isinstance(part, str) else self._constant(part) for part in operands]
        result = self._name(operator)
        self._nodes.append(_onnx().helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), self._name("constant")
        self._n_bytes += array.nbytes
        require_room(self._n_bytes)
        array = array.astype(object) if array.dtype.kind in "SU" else array
        self._constants.append(_onnx().numpy_helper.from_array(array, name))
        return name

    def double(self, value: str) -> str:
        return self("Cast", value, to=_tensor_type(np.float64))

    def in_batches(self, function: Callable[[str], str], X: str, values_a_row: int) -> str:
        """A float64 function of the rows of X, taken a few at a time so that memory stays bounded.

        `values_a_row` is the size of the function's largest intermediate result, for one row.
        """
        if values_a_row <= _FEW_VALUES:
            return function(X)
        helper, step = _onnx().helper, max(1, _BATCH_VALUES // values_a_row)
        trip, going, done = (self._name(kind) for kind in ("trip", "going", "done"))
        outer, self._nodes = self._nodes, []
        start = self("Mul", trip, [step])
        batch = self("Slice", X, start, self("Add", start, step), [0])
        still_going, now_done = (
            self("Identity", going),
            self("SequenceInsert", done, function(batch)),
        )
        body = helper.make_graph(
            self._nodes,
            self._name("batch"),
            [_scalar(trip, np.int64), _scalar(going, bool), _sequence(done)],
            [_scalar(still_going, bool), _sequence(now_done)],
        )
        self._nodes = outer
        # Even with no rows there is one trip, which gives the result its width.
        n_rows = self("Gather", self("Shape", X), 0)
        n_trips = self("Div", self("Add", self("Max", n_rows, 1), step - 1), step)
        nothing = self("SequenceEmpty", dtype=_tensor_type(np.float64))
        return self("ConcatFromSequence", self("Loop", n_trips, True, nothing, body=body), axis=0)

    def input(self, name: str, dtype: Any, *width: int) -> str:
        self._inputs.append(_described(name, dtype, width))
        return name

    def output(self, name: str, value: str, dtype: Any, *width: int) -> None:
        while any(name == given.name for given in self._inputs):
            name += "_"
        # An Identity that ends in an output is a copy, so the value's own node takes the name.
        (place,) = (place for place, node in enumerate(self._nodes) if node.output[0] == value)
        self._nodes[place].output[0] = name
        self._nodes.insert(place + 1, _onnx().helper.make_node("Identity", [name], [value]))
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


def _scalar(name: str, dtype: Any) -> Any:
    return _onnx().helper.make_tensor_value_info(name, _tensor_type(dtype), [])


def _sequence(name: str) -> Any:
    return _onnx().helper.make_tensor_sequence_value_info(name, _tensor_type(np.float64), None)


def _described(name: str, dtype: Any, width: tuple[int, ...]) -> Any:
    return _onnx().helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *width])


def signature(values: Any) -> dict[str, str]:
    """The type and shape of each of a graph's inputs or outputs."""
    described = {value.name: _onnx().helper.printable_type(value.type) for value in values}
    return {name: text.lower().replace("rowsx", "rows × ") for name, text in described.items()}
