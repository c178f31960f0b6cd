"""The report's plots. Each draws on the axes that it is given, and none holds users' text."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from karush.cli.scoring import Guess
from karush.cli.sections import Summary
from karush.plot.tuning import draw_scores
from karush.runtime.arrays import Floats, Mask
from karush.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _GREY, _ORANGE = "#2b6cb0", "#718096", "#dd6b20"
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


def _curves(axes: "Axes", guess: Guess, points: Callable[[Mask, Floats], Sequence[Floats]]) -> None:
    """A curve for the positive class or for each, with a dot where the model's labels lie."""
    sides = guess.against_the_rest()
    for k, found, scores in sides:
        style = "steps-post" if points is _recall_and_precision else "default"
        axes.plot(*points(found, scores), color=_BLUE, alpha=max(0.3, 1 / len(sides)), ds=style)
        if (said := guess.predicted == k).any() and not said.all():
            x, y = points(found, said)
            axes.plot(x[1], y[1], "o", color=_ORANGE, markersize=5, zorder=3)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _recall_and_precision(found: Mask, scores: Floats) -> Sequence[Floats]:
    return precision_recall_curve(found, scores)[1::-1]


def roc(axes: "Axes", guess: Guess) -> None:
    _curves(
        axes, guess, lambda found, scores: roc_curve(found, scores, drop_intermediate=False)[:2]
    )
    axes.axline((0, 0), slope=1, color=_GREY, linestyle=":")
    axes.set(xlabel="false positive rate", ylabel="recall")


def precision_recall(axes: "Axes", guess: Guess) -> None:
    _curves(axes, guess, _recall_and_precision)
    if guess.positive is not None:
        axes.axhline(np.mean(guess.truth == guess.positive), color=_GREY, linestyle=":")
    axes.set(xlabel="recall", ylabel="precision")


def reliability(axes: "Axes", guess: Guess) -> None:
    """Rows go into bins of equal count, by the probability of the positive or predicted class."""
    assert guess.probabilities is not None
    sought = guess.predicted if guess.positive is None else guess.positive
    chances, right = guess.probabilities[np.arange(len(guess.truth)), sought], guess.truth == sought
    bins = np.array_split(np.argsort(chances), int(np.clip(len(right) // 30, 1, 10)))
    claimed, found = (np.array([each[rows].mean() for rows in bins]) for each in (chances, right))
    errors = np.sqrt(claimed * (1 - claimed) / [len(rows) for rows in bins])
    low, high = (claimed - 2 * errors).clip(0), (claimed + 2 * errors).clip(max=1)
    axes.fill_between(claimed, low, high, color=_GREY, alpha=0.2, linewidth=0)
    axes.axline((claimed[0], claimed[0]), slope=1, color=_GREY, linestyle=":")
    axes.plot(claimed, found, marker="o", color=_BLUE)
    which = "predicted" if guess.positive is None else "positive"
    axes.set(xlabel=f"probability of the {which} class", ylabel="share of rows that have it")


def _scatter(axes: "Axes", x: Floats, y: Floats) -> None:
    step = 1 + len(x) // _MOST_POINTS
    axes.scatter(x[::step], y[::step], s=8, alpha=0.4, color=_BLUE, linewidths=0)
    axes.locator_params(nbins=5)


def residuals(axes: "Axes", guess: Guess) -> None:
    _scatter(axes, guess.predicted, guess.truth - guess.predicted)
    axes.axhline(0, color=_GREY, linestyle=":")
    axes.set(xlabel="predicted", ylabel="actual − predicted")


def agreement(axes: "Axes", guess: Guess) -> None:
    _scatter(axes, guess.truth, guess.predicted)
    axes.axline((guess.truth[0], guess.truth[0]), slope=1, color=_GREY, linestyle=":")
    axes.set(xlabel="actual", ylabel="predicted")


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
