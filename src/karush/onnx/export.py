"""Whole models, from their inputs to their labels, as ONNX."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from karush.model import Model
from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.runtime.arrays import Floats
from karush.runtime.files import PathLike, replacing
from karush.tables.cells import LARGEST
from karush.tables.encode import Categorical, ClassColumn, Feature, Indexed, Numeric, Vector
from karush.tables.model import TableModel
from karush.tables.number_format import NumberFormat

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.base import BaseEstimator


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


def _labels(g: Graph, codes: str, classes: Floats) -> None:
    classes = np.array(classes.tolist())
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)
    g.output("prediction", g("Gather", classes, codes), classes.dtype)


def _classifier(
    g: Graph,
    values: str,
    model: Model,
    classes: Floats,
    break_ties: bool = False,
    votes: bool = True,
) -> None:
    """The prediction is the class that the functions vote for, or else the most probable."""
    probabilities = None if model.sigmoids is None else functions.probabilities(g, values, model)
    if votes or probabilities is None:
        _labels(g, functions.winners(g, values, model, break_ties), classes)
    else:
        _labels(g, g("ArgMax", probabilities, axis=1, keepdims=0), classes)
    if probabilities is not None:
        g.output("probabilities", probabilities, np.float64, model.n_classes)
    g.output("decisions", values, np.float64, len(model.intercepts))


def _table_model(g: Graph, table: TableModel, dtype: DTypeLike) -> None:
    blocks = (_feature(g, feature, table.number_format, dtype) for feature in table.features)
    X = g("Concat", *blocks, axis=1)
    model, target = table.estimator.model, table.target
    values = functions.decisions(g, X, model)
    if isinstance(target, ClassColumn):
        _classifier(g, values, model, table.classes_, votes=table.rule == "vote")
    else:
        values = g("Add", g("Mul", g("Squeeze", values, [1]), target.scale), target.centre)
        g.output("prediction", values, np.float64)


def _estimator(g: Graph, estimator: "BaseEstimator", dtype: DTypeLike) -> None:
    model = estimator._current_model()
    if not (kernel := model.spec.kernel).built_in:
        raise ValueError(f"ONNX export needs a built-in kernel, not a {kernel.name} one.")
    values = functions.decisions(g, g.double(g.input("X", dtype, estimator.n_features_in_)), model)
    if model.spec.kind == "regression":
        g.output("prediction", g("Squeeze", values, [1]), np.float64)
    else:
        classes = getattr(estimator, "classes_", np.array([-1, 1]))
        _classifier(g, values, model, classes, getattr(estimator, "break_ties", False))


def to_onnx(
    model: "BaseEstimator | TableModel",
    path: PathLike | None = None,
    *,
    dtype: DTypeLike = np.float64,
) -> "ModelProto":
    """A fitted model as an `onnx.ModelProto`, which is also written to `path` if there is one.

    Parameters
    ----------
    model : estimator or TableModel
        An estimator has the one input `X`. A model of a table has an input for each column, and
        does its own preprocessing.
    path : path, optional
    dtype : float64 or float32
        The type of the numeric inputs. The arithmetic is in float64 either way.

    Notes
    -----
    The outputs are `prediction`, then `probabilities` if the model is calibrated, and for all
    but regression `decisions`, with a column for each decision function.
    """
    g = Graph()
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}.")
    if not hasattr(model, "certificate_"):
        raise ValueError(
            f"Only a fitted karush model can be exported, not this {type(model).__name__}."
        )
    if isinstance(model, TableModel):
        _table_model(g, model, dtype)
    else:
        _estimator(g, getattr(model, "best_estimator_", model), dtype)
    proto = g.model(f"A support vector machine. Certificate: {model.certificate_}")
    if path is not None:
        with replacing(path) as file:
            file.write(proto.SerializeToString())
    return proto
