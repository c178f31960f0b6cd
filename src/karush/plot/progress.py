"""How a fit approached the optimum."""

import itertools
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from karush.inspection.reading import final_step
from karush.plot.style import COLOURS, axes, legend


def _history(model: Any, pair: Any) -> Any:
    """That of the given pair of labels, or else the longest."""
    if not hasattr(model, "history_"):
        check_is_fitted(model)
        raise ValueError("This model has no history_. Fit one of karush's kernel estimators.")
    if pair is None:
        return max((h for h in model.history_ if len(h)), key=lambda h: h[-1, 0])
    pairs = itertools.combinations(model.classes_.tolist(), 2)
    for labels, history in zip(pairs, model.history_, strict=True):
        if set(labels) == set(pair) and len(history):
            return history
    raise ValueError(f"The model was not trained on the pair of classes {pair}.")


def convergence(model: Any, *, pair: Any = None, ax: Any = None) -> Any:
    """Plot the dual objective and the KKT violation against the solver's steps.

    With more than two classes, `pair` gives two labels; by default they are the slowest pair.
    For the hard margin, the objective is −½ (distance between the classes' convex hulls)².
    """
    ax, model = axes(ax), final_step(model)[0]
    steps, dual, violation = _history(model, pair).T
    right = ax.twinx()
    lines = [
        *ax.plot(steps, dual, color=COLOURS[0], label="dual objective (left)"),
        *right.plot(
            steps,
            np.where(violation > 0, violation, np.nan),
            color=COLOURS[5],
            ls="--",
            label="KKT violation (right)",
        ),
        right.axhline(model.tol, color="0.4", ls=":", lw=1, label="tol"),
    ]
    ax.set(xlabel="solver steps", ylabel="dual objective")
    right.set(yscale="log", ylabel="KKT violation")
    legend(ax, lines)
    return ax
