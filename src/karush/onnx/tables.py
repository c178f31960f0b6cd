"""A model of a table, from its columns to its prediction, as ONNX."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.onnx.outputs import classifier_outputs
from karush.onnx.text import tf_idf
from karush.runtime.arrays import Floats
from karush.tables.cells import LARGEST
from karush.tables.dates import DAY, Dates, waves
from karush.tables.encode import Categorical, ClassColumn, Indexed, Numeric, Vector
from karush.tables.model import Feature, TableModel
from karush.tables.number_format import NumberFormat
from karush.tables.text import Text


def _clipped(g: Graph, x: str, low: Floats | float, high: Floats | float) -> str:
    return g("Min", g("Max", x, low), high) if np.isfinite(high).any() else x


def _warped(g: Graph, x: str, part: Numeric) -> str:
    """The end of `Numeric.warped`, for a matrix of one column."""
    if part.knots:  # the line through them is a sum of ramps, one between each two
        places, heights = np.transpose(part.knots)
        ramps = _clipped(g, g("Div", g("Sub", x, places[:-1]), np.diff(places)), 0.0, 1.0)
        return g("Add", g("MatMul", ramps, np.diff(heights)[:, None]), heights[0])
    if not part.knee:
        return x
    return g("Mul", g("Sign", x), g("Log", g("Add", g("Div", g("Abs", x), float(part.knee)), 1.0)))


def _numbers(g: Graph, x: str, parts: Sequence[Numeric], missing: Floats) -> str:
    """As `Numeric.encode`, for a matrix with a column for each part."""
    empty = g("Or", g("IsNaN", x), g("Greater", g("Abs", x), LARGEST))
    for code in missing:
        empty = g("Or", empty, g("Equal", x, code))
    fill, centre, scale, low, high = np.transpose(
        [(part.fill, part.centre, part.scale, *part.bounds()) for part in parts]
    )
    x = g("Where", empty, fill, _clipped(g, x, low, high))
    if any(part.knee or part.knots for part in parts):
        columns = (_warped(g, g("Gather", x, [at], axis=1), part) for at, part in enumerate(parts))
        x = g("Concat", *columns, axis=1)
    return g("Div", g("Sub", x, centre), scale)


def _dates(g: Graph, feature: Dates) -> str:
    """As `Dates.encode`. The seconds are always float64, as float32 would lose minutes."""
    seconds = g("Unsqueeze", g.input(feature.name, np.float64), [1])
    seconds = g("Where", g("IsNaN", seconds), float(feature.fill), seconds)
    since = g("Max", g("Sub", seconds, float(feature.start)), 0.0)
    blocks = [g("Div", since, float(feature.scale))]
    for cycle in feature.cycles:
        if cycle == "week":
            days = g("Floor", g("Div", seconds, DAY))
            weekdays = g("Sub", days, g("Mul", g("Floor", g("Div", days, 7.0)), 7.0))
            blocks.append(g.double(g("Equal", weekdays, np.arange(7.0))))
        else:
            frequencies, phases = waves(cycle)
            sines = g("Sin", g("Add", g("Mul", seconds, frequencies), phases))
            blocks.append(g("Div", g("Add", sines, 1.0), 2.0))
    return g("Concat", *blocks, axis=1)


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
    if isinstance(feature, Text):  # its words are counted later, a few rows at a time
        return g.input(feature.name, object)
    if isinstance(feature, Dates):
        return _dates(g, feature)
    if isinstance(feature, Categorical):
        return _categories(g, feature, number_format)
    with np.errstate(over="ignore"):  # the codes are rounded as the input is
        missing = np.array(number_format.missing_numbers).astype(dtype).astype(np.float64)
    if isinstance(feature, Vector):
        x = g.double(g.input(feature.name, dtype, feature.width))
        return _numbers(g, x, feature.parts, missing)
    x = g("Unsqueeze", g.double(g.input(feature.name, dtype)), [1])
    return _numbers(g, x, [feature], missing)


def _decoded(g: Graph, outputs: str, target: Numeric) -> str:
    """As `Numeric.decode`."""
    x = g("Add", g("Mul", outputs, target.scale), target.centre)
    if not target.knee:
        return g("Max", x, 0.0) if target.non_negative else x
    return g("Mul", g("Sub", g("Exp", _clipped(g, x, *target.log_bounds())), 1.0), target.knee)


def _decisions(g: Graph, table: TableModel, dtype: DTypeLike) -> str:
    blocks = [_feature(g, feature, table.number_format, dtype) for feature in table.features]

    def decide(blocks: Iterable[str]) -> str:
        X = g("Concat", *blocks, axis=1)
        X = X if table.weights is None else g("Mul", X, table.weights)
        return functions.decisions(g, X, table.estimator.model)

    def decide_at(rows: str) -> str:
        some = zip((g("Gather", block, rows) for block in blocks), table.features, strict=True)
        return decide(tf_idf(g, x, each) if isinstance(each, Text) else x for x, each in some)

    if Text not in map(type, table.features):
        return decide(blocks)
    rows = g("Range", 0, g("Gather", g("Shape", blocks[0]), 0), 1)
    return g.in_batches(decide_at, rows, table.estimator.shape[1])


def table_model(g: Graph, table: TableModel, dtype: DTypeLike) -> None:
    values, model, target = _decisions(g, table, dtype), table.estimator.model, table.target
    if isinstance(target, ClassColumn):
        threshold = None if table.threshold is None else (table.positive, table.threshold)
        votes = table.rule == "vote"
        classifier_outputs(g, values, model, table.classes_, votes=votes, threshold=threshold)
    elif table.kind == "one-class":
        values = g("Sub", values, float(table.threshold or 0))
        classifier_outputs(g, values, model, np.array([-1, 1]))
    else:
        g.output("prediction", _decoded(g, g("Squeeze", values, [1]), target), np.float64)
