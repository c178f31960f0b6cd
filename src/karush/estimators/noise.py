"""Refuse to convert a model whose decision values would round differently in another library."""

import numpy as np

from karush.certificate import CODES, Status
from karush.model import Model
from karush.runtime.arrays import Floats

#: A model is refused if rounding changes its values by more than this share.
_MOST_NOISE = 1e-4


def require_same_values(model: Model, values: Floats, rounded: Floats, library: str) -> None:
    """`values` are the model's at some rows, and `rounded` are the same with other rounding."""
    # With no margin the values are all rounding, even if they happen to agree at these rows.
    collapsed = model.outcome and CODES[Status.ZERO_MARGIN] in model.outcome.figures["status"]
    # A value near zero is measured against the usual size of the function, or of its bias.
    usual = np.maximum(np.median(np.abs(values), axis=0), np.abs(model.intercepts).clip(max=1))
    agree = np.abs(rounded - values) <= _MOST_NOISE * np.maximum(np.abs(values), usual)
    if agree.all() and not collapsed:
        return
    remedy = "A margin is zero, so raise nu" if collapsed else "Centre and scale the features"
    raise ValueError(
        f"This model's decision values are partly rounding error, so {library} would give other "
        f"predictions. {remedy}, and fit it again."
    )
