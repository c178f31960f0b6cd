"""What C and gamma do to a model."""

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from karush.plot.style import COLOURS, axes, legend


def path(result: Any, *, ax: Any = None) -> Any:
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


def _ticks(values: list[Any]) -> tuple[Any, list[str]]:
    """Powers of two, if they all are, and otherwise three digits."""
    if all(isinstance(v, float) and math.log2(v).is_integer() for v in values):
        return np.arange(len(values)), [f"$2^{{{math.log2(v):.0f}}}$" for v in values]
    return np.arange(len(values)), [f"{v:.3g}" if isinstance(v, float) else v for v in values]


def heat_map(search: Any, *, ax: Any = None) -> Any:
    """Plot the mean score of each (C, gamma) that a search tried, with the best one marked.

    The colours span the better half of the cells, where the differences matter.
    """
    ax = axes(ax)
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    return draw_scores(ax, results["params"], results["mean_test_score"], search.best_index_)


def draw_scores(ax: Any, settings: list[dict[str, Any]], means: Any, best: int) -> Any:
    cells = [(float(cell["C"]), cell.get("gamma", "none")) for cell in settings]
    Cs = sorted({C for C, _ in cells})
    gammas = sorted({gamma for _, gamma in cells}, key=lambda g: (isinstance(g, str), g))
    places = [(gammas.index(gamma), Cs.index(C)) for C, gamma in cells]
    table = np.full((len(gammas), len(Cs)), np.nan)
    table[tuple(zip(*places, strict=True))] = means
    top, middle = np.nanmax(means), np.nanmedian(means)
    low = middle if middle < top else np.nanmin(means)
    image = ax.imshow(table, origin="lower", aspect="auto", cmap="viridis", vmin=low, vmax=top)
    ax.figure.colorbar(image, ax=ax, extend="min", label="mean cross-validated score")
    row, column = places[best]
    label = f"best: {means[best]:.4g}"
    ax.plot(column, row, "*", color="white", mec="black", ms=16, label=label)
    ax.set_xticks(*_ticks(Cs), fontsize="small", rotation=45 if len(Cs) > 7 else 0)
    ax.set_yticks(*_ticks(gammas), fontsize="small")
    ax.set(xlabel="C", ylabel="gamma")
    legend(ax)
    return ax
