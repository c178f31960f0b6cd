"""A classifier's outputs: its prediction, probabilities and decision values."""

import numpy as np

from karush.model import Model
from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.runtime.arrays import Floats


def _labels(g: Graph, codes: str, classes: Floats) -> None:
    classes = np.array(classes.tolist())
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)
    g.output("prediction", g("Gather", classes, codes), classes.dtype)


def classifier_outputs(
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
