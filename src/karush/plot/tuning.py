"""Plots for choosing C and gamma: a path of models along C, and the scores of a search."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from karush.plot.solution import COLOURS, axes, legend
from karush.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from karush.estimators.path import SVMPath


def path(result: SVMPath, *, ax: Axes | None = None) -> Axes:
    """Plot the margin, the number of support vectors and the objective of an `svm_path`."""
    ax = axes(ax)
    right, Cs = ax.twinx(), result.Cs
    lines = [
        *ax.plot(Cs, result.margins, "o-", color=COLOURS[0], label="margin 2 / |w|"),
        *ax.plot(Cs, result.objectives, "^-", color=COLOURS[2], label="objective"),
        *right.plot(Cs, result.n_support, "s--", color=COLOURS[1], label="support vectors (right)"),
    ]
    ax.set(xscale="log", yscale="log", xlabel="C", ylabel="margin and objective")
    right.set(ylabel="support vectors", ylim=(0, 1.05 * result.n_support.max() + 1))
    legend(ax, lines)
    return ax


def _ticks(values: Sequence[float | str]) -> tuple[Indices, list[str]]:
    """Positions and labels for an axis: powers of two if all are, and otherwise three digits."""
    exponents = [math.log2(v) if isinstance(v, float) and v > 0 else math.nan for v in values]
    if all(exponent.is_integer() for exponent in exponents):
        return np.arange(len(values)), [f"$2^{{{exponent:.0f}}}$" for exponent in exponents]
    return np.arange(len(values)), [f"{v:.3g}" if isinstance(v, float) else v for v in values]


def heat_map(search: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Plot the mean score of each (C, gamma) that a search tried, with the best one marked.

    The colours span the better half of the cells, where the differences matter.
    """
    ax = axes(ax)
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    return draw_scores(ax, results["params"], results["mean_test_score"], search.best_index_)


def draw_scores(
    ax: Axes,
    settings: Sequence[Mapping[str, float | str]],
    means: Floats | Sequence[float],
    best: int,
) -> Axes:
    """The heat map of each setting's mean score. `best` is the index of the setting to mark."""
    cells = [(float(cell["C"]), cell.get("gamma", "none")) for cell in settings]
    Cs = sorted({C for C, _ in cells})
    gammas = sorted({gamma for _, gamma in cells}, key=lambda g: (isinstance(g, str), g))
    places = [(gammas.index(gamma), Cs.index(C)) for C, gamma in cells]
    scores = np.full((len(gammas), len(Cs)), np.nan)
    scores[tuple(zip(*places, strict=True))] = means
    top, middle = np.nanmax(means), np.nanmedian(means)
    low = middle if middle < top else np.nanmin(means)
    image = ax.imshow(scores, origin="lower", aspect="auto", cmap="viridis", vmin=low, vmax=top)
    ax.figure.colorbar(image, ax=ax, extend="min", label="mean cross-validated score")
    row, column = places[best]
    label = f"best: {means[best]:.4g}"
    ax.plot(column, row, "*", color="white", mec="black", ms=16, label=label)
    ax.set_xticks(*_ticks(Cs), fontsize="small", rotation=45 if len(Cs) > 7 else 0)
    ax.set_yticks(*_ticks(gammas), fontsize="small")
    ax.set(xlabel="C", ylabel="gamma")
    legend(ax)
    return ax
