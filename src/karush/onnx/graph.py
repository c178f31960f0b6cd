"""Building an ONNX graph by writing expressions, such as `g("Add", g("MatMul", X, w), b)`.

ONNX wants a flat list of named nodes and constants. `Graph` makes up the names and keeps the list,
so that the code which exports a model reads like its formula.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from karush.runtime.extras import require

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

#: The first version of ONNX's operators that can compare strings.
_OPSET = 19
#: Only a graph with text needs the next one, and the operators for machine learning.
_TEXT_OPSET, _ML, _ML_OPSET = 20, "ai.onnx.ml", 2
#: An ONNX file is a protocol buffer, which holds at most 2 GB.
_MOST_BYTES = 2e9
#: Values in the largest intermediate result of a batch of rows. This bounds the memory used.
_BATCH_VALUES = 2**20
#: With at most this many intermediate values a row, memory is no concern, and no loop is made.
_FEW_VALUES = 256


def _onnx() -> ModuleType:
    """Imported on use, so that `from karush import *` does not need it."""
    return require("onnx", "onnx")


def _tensor_type(dtype: DTypeLike) -> int:
    return _onnx().helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def require_room(n_bytes: float) -> None:
    """Refuse a model that is too large for an ONNX file."""
    if n_bytes > _MOST_BYTES:
        raise ValueError(
            f"An ONNX file is at most 2 GB, and this model needs over {n_bytes / 1e9:.1f} GB. "
            "Use a linear model, or fewer features."
        )


class Graph:
    """A graph under construction. Calling it adds a node, and returns the name of the result.

    An operand that is a string names an earlier result. Every other becomes a constant.
    """

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._numbers = itertools.count()
        self._n_bytes = 0
        self._opsets = {"": _OPSET}

    def _name(self, kind: str) -> str:
        return f"karush/{kind}{next(self._numbers)}"

    def __call__(self, operator: str, *operands: ArrayLike, **attributes: object) -> str:
        names = [part if isinstance(part, str) else self._constant(part) for part in operands]
        result = self._name(operator)
        self._nodes.append(_onnx().helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: ArrayLike) -> str:
        array, name = np.asarray(value), self._name("constant")
        self._n_bytes += array.nbytes
        require_room(self._n_bytes)
        array = array.astype(object) if array.dtype.kind in "SU" else array
        self._constants.append(_onnx().numpy_helper.from_array(array, name))
        return name

    def double(self, value: str) -> str:
        """The value as float64."""
        return self("Cast", value, to=_tensor_type(np.float64))

    def split(self, texts: str, separator: str) -> str:
        """A row of parts for each string."""
        self._opsets[""] = _TEXT_OPSET
        parts = self("StringSplit", texts, delimiter=separator)
        self._nodes[-1].output.append(self._name("counts"))
        return parts

    def look_up(self, texts: str, numbers: dict[str, int], otherwise: int) -> str:
        """The number of each string."""
        self._opsets[_ML] = _ML_OPSET
        table = {"keys_strings": list(numbers), "values_int64s": list(numbers.values())}
        return self("LabelEncoder", texts, domain=_ML, default_int64=otherwise, **table)

    def in_batches(self, function: Callable[[str], str], X: str, values_a_row: int) -> str:
        """A float64 function of the rows of X, taken a few at a time so that memory stays bounded.

        `values_a_row` is the size of the function's largest intermediate result, for one row.
        """
        if values_a_row <= _FEW_VALUES:
            return function(X)
        helper, step = _onnx().helper, max(1, _BATCH_VALUES // values_a_row)
        iteration, condition, results = (
            self._name(kind) for kind in ("iteration", "condition", "results")
        )
        outer, self._nodes = self._nodes, []
        start = self("Mul", iteration, [step])
        batch = self("Slice", X, start, self("Add", start, step), [0])
        next_condition, next_results = (
            self("Identity", condition),
            self("SequenceInsert", results, function(batch)),
        )
        body = helper.make_graph(
            self._nodes,
            self._name("batch"),
            [_scalar(iteration, np.int64), _scalar(condition, bool), _sequence(results)],
            [_scalar(next_condition, bool), _sequence(next_results)],
        )
        self._nodes = outer
        # Even with no rows there is one iteration, which gives the result its width.
        n_rows = self("Gather", self("Shape", X), 0)
        n_iterations = self("Div", self("Add", self("Max", n_rows, 1), step - 1), step)
        nothing = self("SequenceEmpty", dtype=_tensor_type(np.float64))
        return self(
            "ConcatFromSequence", self("Loop", n_iterations, True, nothing, body=body), axis=0
        )

    def input(self, name: str, dtype: DTypeLike, *width: int) -> str:
        """Declare an input, with any number of rows."""
        self._inputs.append(_rows(name, dtype, width))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *width: int) -> None:
        """Declare a value to be an output. Its name gains underscores if an input has it."""
        while any(name == given.name for given in self._inputs):
            name += "_"
        # An Identity that ends in an output is a copy, so the value's own node takes the name.
        (place,) = (place for place, node in enumerate(self._nodes) if node.output[0] == value)
        self._nodes[place].output[0] = name
        self._nodes.insert(place + 1, _onnx().helper.make_node("Identity", [name], [value]))
        self._outputs.append(_rows(name, dtype, width))

    def model(self, description: str) -> ModelProto:
        helper = _onnx().helper
        graph = helper.make_graph(
            self._nodes, "karush", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        return helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="karush", doc_string=description
        )


def _scalar(name: str, dtype: DTypeLike) -> ValueInfoProto:
    return _onnx().helper.make_tensor_value_info(name, _tensor_type(dtype), [])


def _sequence(name: str) -> ValueInfoProto:
    return _onnx().helper.make_tensor_sequence_value_info(name, _tensor_type(np.float64), None)


def _rows(name: str, dtype: DTypeLike, width: tuple[int, ...]) -> ValueInfoProto:
    return _onnx().helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *width])


def signature(values: Iterable[ValueInfoProto]) -> dict[str, str]:
    """The type and shape of each of a graph's inputs or outputs."""
    described = {value.name: _onnx().helper.printable_type(value.type) for value in values}
    return {name: text.lower().replace("rowsx", "rows × ") for name, text in described.items()}
