"""Whole models, from their inputs to their labels, as ONNX."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.onnx.outputs import classifier_outputs
from karush.onnx.tables import table_model
from karush.runtime.files import PathLike, replacing
from karush.tables.model import TableModel

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.base import BaseEstimator


def _estimator(g: Graph, estimator: "BaseEstimator", dtype: DTypeLike) -> None:
    model = estimator._current_model()
    if not (kernel := model.spec.kernel).built_in:
        raise ValueError(f"ONNX export needs a built-in kernel, not a {kernel.name} one.")
    values = functions.decisions(g, g.double(g.input("X", dtype, estimator.n_features_in_)), model)
    if model.spec.kind == "regression":
        g.output("prediction", g("Squeeze", values, [1]), np.float64)
    else:
        classes = getattr(estimator, "classes_", np.array([-1, 1]))
        classifier_outputs(g, values, model, classes, getattr(estimator, "break_ties", False))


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
        table_model(g, model, dtype)
    else:
        _estimator(g, getattr(model, "best_estimator_", model), dtype)
    proto = g.model(f"A support vector machine. Certificate: {model.certificate_}")
    if path is not None:
        with replacing(path) as file:
            file.write(proto.SerializeToString())
    return proto
