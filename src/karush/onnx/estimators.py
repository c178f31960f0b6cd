"""One of karush's estimators as ONNX, from its rows to its outputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from karush.estimators.nested import require_usual_predictions
from karush.model import Model
from karush.onnx import functions
from karush.onnx.graph import Graph
from karush.onnx.outputs import classifier_outputs
from karush.runtime.arrays import Labels

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def chosen(estimator: "BaseEstimator") -> "BaseEstimator":
    """A search's best estimator, and any other itself."""
    return getattr(estimator, "best_estimator_", estimator)


def exported_model(estimator: "BaseEstimator") -> Model:
    """The model of an SVM or a search, if ONNX can hold it."""
    svm = chosen(estimator)
    if "_model" not in getattr(svm, "__dict__", {}):
        raise ValueError(
            f"Only a fitted karush model can be exported, not this {type(estimator).__name__}."
        )
    require_usual_predictions(estimator, "karush")
    model = svm._current_model()
    if not (kernel := model.spec.kernel).built_in:
        raise ValueError(f"ONNX export needs a built-in kernel, not a {kernel.name} one.")
    return model


def estimator_outputs(
    g: Graph, X: str, estimator: "BaseEstimator", decode: Callable[[str], str] = lambda y: y
) -> str:
    """Add the outputs for the rows X, and give the graph's description.

    `decode` gives a regression's predictions from the SVM's.
    """
    model, labels = exported_model(estimator), getattr(estimator, "classes_", None)
    values = functions.decisions(g, g.double(X), model)
    if model.spec.kind == "regression":
        g.output("prediction", decode(g("Squeeze", values, [1])), np.float64)
    else:
        classes = np.array([-1, 1]) if labels is None else labels
        break_ties = getattr(chosen(estimator), "break_ties", False)
        classifier_outputs(g, values, model, classes, break_ties)
    return description(model, labels)


def description(model: Model, labels: Labels | None) -> str:
    certificate = model.certificate(labels) if model.outcome else "none"
    return f"A support vector machine. Certificate: {certificate}"
