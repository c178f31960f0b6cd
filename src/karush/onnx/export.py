"""Whole models, from their inputs to their labels, as ONNX."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from karush.estimators.nested import is_karush, parts
from karush.onnx.estimators import description, estimator_outputs
from karush.onnx.graph import Graph
from karush.onnx.tables import table_model
from karush.runtime.extras import require
from karush.runtime.files import PathLike, replacing
from karush.tables.model import TableModel

if TYPE_CHECKING:
    from onnx import ModelProto
    from sklearn.base import BaseEstimator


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
        does its own preprocessing. A pipeline, search or ensemble of scikit-learn that holds
        karush's estimators is converted whole, by skl2onnx. If it has a `ColumnTransformer` and
        was fitted on a data frame, each column that it uses is an input, of shape (rows, 1).
    path : path, optional
    dtype : float64 or float32
        The type of the numeric inputs. karush's arithmetic is in float64 either way.

    Notes
    -----
    The outputs are `prediction`, then `probabilities` if the model is calibrated, and for all
    but regression `decisions`, with a column for each decision function.
    """
    g = Graph()
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}.")
    if isinstance(model, TableModel):
        table_model(g, model, dtype)
        proto = g.model(description(model.estimator.model, model.estimator.labels))
    elif is_karush(model) or not parts(model, is_karush):
        width = getattr(model, "n_features_in_", 0)
        proto = g.model(estimator_outputs(g, g.input("X", dtype, width), model))
    else:
        require("skl2onnx", "onnx")
        from karush.onnx.pipelines import pipeline_model

        proto = pipeline_model(model, dtype)
    if path is not None:
        with replacing(path) as file:
            file.write(proto.SerializeToString())
    return proto
