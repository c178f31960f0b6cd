"""A classifier's outputs: its prediction, probabilities and decision values."""

import numpy as np

from karush.model import Model
from karush.multiclass import class_pairs
from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.runtime.arrays import Floats


def label_output(g: Graph, codes: str, classes: Floats) -> None:
    classes = np.array(classes.tolist())
    classes = classes if classes.dtype.kind in "bif" else classes.astype(str).astype(object)
    g.output("prediction", g("Gather", classes, codes), classes.dtype)


def _by_pair(g: Graph, values: str, model: Model) -> str:
    """As `Model.by_pair`."""
    if not model.spec.linear or model.n_classes == 2:
        return values
    return g("Sub", *(g("Gather", values, side, axis=1) for side in class_pairs(model.n_classes).T))


def classifier_outputs(
    g: Graph,
    values: str,
    model: Model,
    classes: Floats,
    break_ties: bool = False,
    votes: bool = True,
    threshold: tuple[int, float] | None = None,
) -> None:
    """The prediction is the class that the functions vote for, or else the most probable.

    A `threshold` overrules both. It is one of two classes, and the probability that it needs.
    """
    probabilities = None
    if model.sigmoids is not None:
        probabilities = functions.probabilities(g, _by_pair(g, values, model), model)
    if threshold and probabilities:
        positive, least = threshold
        found = g("GreaterOrEqual", g("Gather", probabilities, positive, axis=1), float(least))
        label_output(g, g("Where", found, positive, 1 - positive), classes)
    elif votes or probabilities is None:
        label_output(g, functions.winners(g, values, model, break_ties), classes)
    else:
        label_output(g, g("ArgMax", probabilities, axis=1, keepdims=0), classes)
    if probabilities is not None:
        g.output("probabilities", probabilities, np.float64, model.n_classes)
    g.output("decisions", values, np.float64, len(model.intercepts))
