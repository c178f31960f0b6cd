"""A model of a table, from its columns to its prediction, as ONNX."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.onnx.outputs import classifier_outputs
from karush.runtime.arrays import Floats
from karush.tables.cells import LARGEST
from karush.tables.encode import Categorical, ClassColumn, Feature, Indexed, Numeric, Vector
from karush.tables.model import TableModel
from karush.tables.number_format import NumberFormat


def _clipped(g: Graph, x: str, low: Floats, high: Floats) -> str:
    return g("Min", g("Max", x, low), high) if np.isfinite(high).any() else x


def _numbers(g: Graph, x: str, parts: Sequence[Numeric], missing: Floats) -> str:
    """As `Numeric.encode`, for a matrix with a column for each part."""
    empty = g("Or", g("IsNaN", x), g("Greater", g("Abs", x), LARGEST))
    for code in missing:
        empty = g("Or", empty, g("Equal", x, code))
    fill, centre, scale, low, high = np.transpose(
        [(part.fill, part.centre, part.scale, *part.bounds()) for part in parts]
    )
    return g("Div", g("Sub", g("Where", empty, fill, _clipped(g, x, low, high)), centre), scale)


def _categories(g: Graph, feature: Categorical, number_format: NumberFormat) -> str:
    """As `Categorical.encode`, for the spellings of the training file and of the empty cell."""
    places = {level: place for place, level in enumerate(feature.levels)}
    places |= {text: places[level] for text, level in feature.aliases}
    if "" in places:
        places |= dict.fromkeys(number_format.missing, places[""])
    words = g("Unsqueeze", g.input(feature.name, object), [1])
    found = g.double(g("Equal", words, list(places)))
    if len(places) == feature.width:
        return found
    return g("MatMul", found, np.eye(feature.width)[list(places.values())])


def _feature(g: Graph, feature: Feature, number_format: NumberFormat, dtype: DTypeLike) -> str:
    if isinstance(feature, Indexed):
        width = max(feature.last_index, int(feature.indices.max())) + 1 - feature.first_index
        X = g.double(g.input("X", dtype, width))
        X = g("Gather", X, feature.indices - feature.first_index, axis=1)
        return g("Div", _clipped(g, X, *feature.bounds()), feature.ranges)
    if isinstance(feature, Categorical):
        return _categories(g, feature, number_format)
    with np.errstate(over="ignore"):  # the codes are rounded as the input is
        missing = np.array(number_format.missing_numbers).astype(dtype).astype(np.float64)
    if isinstance(feature, Vector):
        x = g.double(g.input(feature.name, dtype, feature.width))
        return _numbers(g, x, feature.parts, missing)
    x = g("Unsqueeze", g.double(g.input(feature.name, dtype)), [1])
    return _numbers(g, x, [feature], missing)


def table_model(g: Graph, table: TableModel, dtype: DTypeLike) -> None:
    blocks = (_feature(g, feature, table.number_format, dtype) for feature in table.features)
    X = g("Concat", *blocks, axis=1)
    model, target = table.estimator.model, table.target
    values = functions.decisions(g, X, model)
    if isinstance(target, ClassColumn):
        classifier_outputs(g, values, model, table.classes_, votes=table.rule == "vote")
    else:
        values = g("Add", g("Mul", g("Squeeze", values, [1]), target.scale), target.centre)
        g.output("prediction", values, np.float64)
