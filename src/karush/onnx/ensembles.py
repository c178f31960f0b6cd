"""`OneVsRestClassifier`, for which skl2onnx's graph would not give its own predictions."""

import numpy as np
from sklearn.multiclass import OneVsRestClassifier

from karush.onnx import functions
from karush.onnx.estimators import exported_model
from karush.onnx.graph import Graph
from karush.onnx.outputs import label_output


def one_against_rest(g: Graph, X: str, ensemble: OneVsRestClassifier) -> str:
    """Add the outputs of an ensemble of karush's classifiers, and give the graph's description.

    skl2onnx would predict the most probable class, and not that of the largest value.
    """
    models, X = [exported_model(each) for each in ensemble.estimators_], g.double(X)
    each = [functions.decisions(g, X, model) for model in models]
    values, k = g("Concat", *each, axis=1), len(ensemble.classes_)
    if ensemble.multilabel_:
        g.output("prediction", g("Where", g("Greater", values, 0.0), 1, 0), np.int64, k)
    else:  # a single function stands against 0
        padded = g("Pad", values, [0, k - len(models), 0, 0])
        label_output(g, g("ArgMax", padded, axis=1, keepdims=0), ensemble.classes_)
    if hasattr(ensemble, "predict_proba"):
        shares = [functions.probabilities(g, *both) for both in zip(each, models, strict=True)]
        if len(shares) > 1:
            shares = [g("Gather", share, [1], axis=1) for share in shares]
        joined = g("Concat", *shares, axis=1)
        joined = joined if ensemble.multilabel_ else g("Div", joined, g("ReduceSum", joined, [1]))
        g.output("probabilities", joined, np.float64, k)
    g.output("decisions", values, np.float64, len(models))
    return "Support vector machines, each for one class against the rest."
