"""The last step of a `TransformedTargetRegressor`, which skl2onnx does not know."""

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator

from karush.onnx.graph import Graph

_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
#: A scaler's slope is measured from 0 to this, so that a large offset costs it no digits.
_FAR = 2.0**100


def decoded(g: Graph, transformers: list[BaseEstimator], y: str) -> str:
    """Predictions in the target's own units, if it went through these transformers in turn."""
    for transformer in reversed(transformers):
        inverse = getattr(transformer, "inverse_func", transformer)
        if type(transformer) in _SCALERS:
            ends = np.outer([0, _FAR], np.ones(transformer.n_features_in_))
            offset, far = transformer.inverse_transform(ends)
            y = g("Add", g("Mul", y, (far - offset) / _FAR), offset)
        elif inverse in (np.exp, np.expm1):
            y = g("Sub", g("Exp", y), float(inverse is np.expm1))
        elif inverse is not None:
            raise ValueError(
                f"The target's {type(transformer).__name__} cannot be undone in ONNX. Use a scaler "
                "such as StandardScaler, or inverse_func=numpy.exp or numpy.expm1. Or export the "
                "regressor_, and apply transformer_.inverse_transform to its output."
            )
    return y
