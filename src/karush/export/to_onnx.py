"""Whole models, from their inputs to their labels, as ONNX."""

from typing import Any

import numpy as np

from karush.export import functions
from karush.export.graph import Graph
from karush.io.files import PathLike, replacing
from karush.tables.encode import Categorical, Feature, Indexed, Labels
from karush.tables.model import TableModel
from karush.training.model import Model


def _feature(g: Graph, feature: Feature, dtype: Any) -> str:
    if isinstance(feature, Indexed):
        columns = feature.indices - feature.first_index
        X = g.double(g.input("X", dtype, int(columns.max()) + 1))
        return g("Div", g("Gather", X, columns, axis=1), feature.ranges)
    if isinstance(feature, Categorical):
        words = g("Unsqueeze", g.input(feature.name, object), [1])
        return g.double(g("Equal", words, feature.levels))
    x = g("Unsqueeze", g.double(g.input(feature.name, dtype)), [1])
    filled = g("Where", g("IsNaN", x), feature.fill, x)
    return g("Div", g("Sub", filled, feature.centre), feature.scale)


def _labels(g: Graph, codes: str, classes: Any) -> None:
    classes = np.array(classes.tolist())
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)
    g.output("prediction", g("Gather", classes, codes), classes.dtype)


def _classifier(g: Graph, values: str, model: Model, classes: Any, break_ties: bool) -> None:
    if model.sigmoids is None:
        _labels(g, functions.winners(g, values, model.n_classes, break_ties), classes)
    else:
        probabilities = functions.probabilities(g, values, model)
        _labels(g, g("ArgMax", probabilities, axis=1, keepdims=0), classes)
        g.output("probabilities", probabilities, np.float64, model.n_classes)
    g.output("decisions", values, np.float64, len(model.intercepts))


def _table_model(g: Graph, table: TableModel, dtype: Any) -> None:
    X = g("Concat", *(_feature(g, feature, dtype) for feature in table.features), axis=1)
    model, target = table.estimator.attributes["_model"], table.target
    values = functions.decisions(g, X, model)
    if isinstance(target, Labels):
        _classifier(g, values, model, table.classes_, False)
    else:
        values = g("Add", g("Mul", g("Squeeze", values, [1]), target.scale), target.centre)
        g.output("prediction", values, np.float64)


def _linear(g: Graph, X: str, estimator: Any) -> None:
    weights = estimator.coef_.reshape(-1, estimator.n_features_in_)
    values = functions.affine(g, X, weights, estimator.intercept_)
    if not hasattr(estimator, "classes_"):
        return g.output("prediction", g("Squeeze", values, [1]), np.float64)
    scores = g("Pad", values, [0, 1, 0, 0]) if weights.shape[0] == 1 else values  # f against 0
    _labels(g, g("ArgMax", scores, axis=1, keepdims=0), estimator.classes_)
    g.output("decisions", values, np.float64, weights.shape[0])


def _estimator(g: Graph, estimator: Any, dtype: Any) -> None:
    model = getattr(estimator, "_model", None)
    if isinstance(model, Model) and not model.kernel.built_in:
        raise ValueError(f"ONNX export needs a built-in kernel, not a {model.kernel.name} one.")
    X = g.double(g.input("X", dtype, estimator.n_features_in_))
    if not isinstance(model, Model):
        return _linear(g, X, estimator)
    values = functions.decisions(g, X, model)
    classes = np.array([-1, 1]) if hasattr(estimator, "offset_") else None
    if (classes := getattr(estimator, "classes_", classes)) is None:
        g.output("prediction", g("Squeeze", values, [1]), np.float64)
    else:
        _classifier(g, values, model, classes, getattr(estimator, "break_ties", False))


def to_onnx(model: Any, path: PathLike | None = None, *, dtype: Any = np.float64) -> Any:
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
