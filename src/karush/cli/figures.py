"""The report's plots. Each draws on the axes that it is given, and none holds users' text."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from karush.cli.sections import Summary
from karush.plot.tuning import draw_scores
from karush.runtime.arrays import Floats, Mask
from karush.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _GREY = "#2b6cb0", "#718096"
_MOST_POINTS = 5000


def figure_class() -> type["Figure"]:
    return require("matplotlib.figure", "plot").Figure


def png(draw: Callable[..., None], *data: object) -> bytes:
    figure = figure_class()((4.6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, *data)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=180, metadata={"Software": None})
    return buffer.getvalue()


def reliability(axes: "Axes", confidence: Floats, right: Mask) -> None:
    """Rows go into bins of equal count, by the probability of their predicted class."""
    bins = np.array_split(np.argsort(confidence), int(np.clip(len(right) // 30, 1, 10)))
    claimed, found = (
        np.array([each[rows].mean() for rows in bins]) for each in (confidence, right)
    )
    errors = np.sqrt(claimed * (1 - claimed) / [len(rows) for rows in bins])
    low, high = (claimed - 2 * errors).clip(0), (claimed + 2 * errors).clip(max=1)
    axes.fill_between(claimed, low, high, color=_GREY, alpha=0.2, linewidth=0)
    axes.axline((1, 1), slope=1, color=_GREY, linestyle=":")
    axes.plot(claimed, found, marker="o", color=_BLUE)
    axes.set(xlabel="probability of the predicted class", ylabel="share that is right")


def agreement(axes: "Axes", actual: Floats, predicted: Floats) -> None:
    step = 1 + len(actual) // _MOST_POINTS
    axes.scatter(actual[::step], predicted[::step], s=8, alpha=0.4, color=_BLUE, linewidths=0)
    axes.axline((actual[0], actual[0]), slope=1, color=_GREY, linestyle=":")
    axes.set(xlabel="actual", ylabel="predicted")
    axes.locator_params(nbins=5)


def histogram(axes: "Axes", values: Floats, label: str, marks: tuple[float, ...]) -> None:
    axes.hist(values, bins=int(np.clip(len(values) ** 0.5, 5, 60)), color=_BLUE)
    for mark in marks:
        axes.axvline(mark, color=_GREY, linestyle=":")
    axes.set(xlabel=label, ylabel="rows")
    axes.locator_params(nbins=5)


def search(axes: "Axes", tuning: Summary) -> None:
    """The heat map of a search, of which a model file keeps only the scores."""
    tried = tuning["tried"]
    draw_scores(axes, tried, [setting["score"] for setting in tried], tuning["best"])
