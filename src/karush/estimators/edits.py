"""A kernel model's `dual_coef_` and `intercept_`, which users may edit after the fit.

The edited model is then the one that predicts, and the one that is saved, exported and certified.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from karush.model import Model
from karush.multiclass import pair_coefficients
from karush.runtime.arrays import Floats, Given, Indices, Matrix


def _entries(array: Given) -> Floats:
    return np.ascontiguousarray(array.data if sp.issparse(array) else array)


def coefficients_of(dual_coef: Given, intercept: Given, counts: Indices) -> tuple[Matrix, Floats]:
    """A `Model`'s coefficients and intercepts, given each class's number of support vectors."""
    lines = np.asarray(dual_coef.toarray() if sp.issparse(dual_coef) else dual_coef, np.float64)
    intercepts, k = np.ravel(intercept).astype(np.float64), max(len(counts), 2)
    shapes = (k - 1, int(counts.sum())), (math.comb(k, 2),)
    if (lines.shape, intercepts.shape) != shapes:
        raise ValueError(
            f"dual_coef_ or intercept_ has the wrong shape: they must be {shapes[0]} and "
            f"{shapes[1]}. Restore them, or fit the model again."
        )
    if not (np.isfinite(lines).all() and np.isfinite(intercepts).all()):
        raise ValueError("dual_coef_ or intercept_ is not finite. Restore them, or fit again.")
    return pair_coefficients(lines, counts), intercepts


class Published:
    """The attributes as a fit set them. Every prediction compares them, and bytes are quickest."""

    def __init__(self, dual_coef: Matrix, intercept: Floats) -> None:
        self._dual_coef = bytearray(_entries(dual_coef).tobytes())
        self._intercept = bytearray(intercept.tobytes())

    def model(self, fitted: Model, dual_coef: Given, intercept: Given) -> Model:
        """The fitted model, or else one with the edits, which the fit's certificate is not of."""
        same_w = self._dual_coef == _entries(dual_coef).data
        if same_w and self._intercept == _entries(intercept).data:
            return fitted
        assert fitted.support_counts is not None
        coefficients, intercepts = coefficients_of(dual_coef, intercept, fitted.support_counts)
        edited = replace(fitted, intercepts=intercepts, outcome=None)
        return edited if same_w else replace(edited, coefficients=coefficients, weights=None)
