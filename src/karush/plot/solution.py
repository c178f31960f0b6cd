"""Plots of one fitted SVM: its boundary, its multipliers, and how the solver converged.

They show the textbook's quantities on the user's own data. The colours and the legend that all
of karush's plots use are here too. Colour never carries a meaning that shape or position does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from karush.estimators.devices import on_host
from karush.estimators.nested import final_step
from karush.inspection.explain import PairExplanations, explain
from karush.inspection.explanation import ROLES, Explanation
from karush.runtime.arrays import Floats, Given
from karush.runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

#: Two class labels.
Pair: TypeAlias = Sequence[object]

#: Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
#: A marker for each role that a row can have, in the order of `ROLES`.
_MARKERS = (".", "o", "^", "X")
#: The width of each marker's outline. Rows on the margin stand out most.
_OUTLINES = (0.0, 1.4, 0.5, 0.5)
#: f is evaluated at this many points along each axis, which is enough for smooth curves.
_GRID = 200
#: Weighted rows can each have their own bound on α. More lines than this would hide the rows.
_MOST_BOUNDS = 4
#: What the `margin` column of an explanation holds, for each kind of model.
_MARGIN_NAMES = {"classification": "margin y·f(x)", "regression": "y − f(x)", "one-class": "f(x)"}


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def legend(ax: Axes, handles: Sequence[Artist] | None = None) -> None:
    """Put the legend under the axes, where it hides nothing."""
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.2,
        ncols=3,
        fontsize="small",
        columnspacing=1.0,
        frameon=False,
    )


def _one_function(report: Explanation | PairExplanations, pair: Pair | None) -> Explanation:
    """The explanation of the model's only decision function, or of that pair's."""
    if isinstance(report, Explanation):
        return report
    if pair is None or tuple(pair) not in report:
        raise ValueError(f"Choose two of the model's classes, as in pair={next(iter(report))}.")
    return report[pair[0], pair[1]]


def _margin_levels(report: Explanation) -> list[float]:
    """The values of the `margin` column at which a row is on the margin."""
    if report.epsilon is not None:
        return [-report.epsilon, report.epsilon]
    return [float(report.kind == "classification")]


def _draw_rows(
    ax: Axes, report: Explanation, x: Floats, y: Floats, colours: NDArray[np.str_]
) -> None:
    """A marker for each row, whose shape gives its role."""
    for rank, (role, count) in enumerate(report.counts.items()):
        if count:
            rows = report.rows["role"] == role
            scatter = partial(
                ax.scatter,
                s=42,
                edgecolors="black",
                zorder=3,
                marker=_MARKERS[rank],
                linewidths=_OUTLINES[rank],
            )
            scatter(x[rows], y[rows], c=colours[rows], gid=role)
            # The legend's marker is grey where colour stands for the class.
            key = "0.7" if report.classes and len(set(colours)) > 1 else colours[rows][0]
            scatter([], [], c=key, label=f"{role} ({count})")


def _colours(ax: Axes, report: Explanation) -> NDArray[np.str_]:
    """Each row's colour: that of its class, or else of its role."""
    if report.classes is None:
        return np.array([COLOURS[ROLES[report.kind].index(role)] for role in report.rows["role"]])
    for label, colour, sign in zip(report.classes, COLOURS, "+−", strict=False):
        ax.plot([], [], "s", color=colour, label=f"class {label} (y = {sign}1)")
    return np.where(report.rows["target"] > 0, *COLOURS[:2])


def slackness(
    model: BaseEstimator,
    X: Given,
    y: Given = None,
    sample_weight: Given = None,
    *,
    pair: Pair | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's α against its margin, for data of any dimension.

    At the optimum the rows lie on a step: α is 0 beyond the margin, at its bound inside it, and in
    between only on it. The arguments are those of `explain`, and two labels if there are more.
    """
    ax, report = axes(ax), _one_function(explain(model, X, y, sample_weight), pair)
    rows = report.rows
    _draw_rows(ax, report, rows["margin"], rows["alpha"], _colours(ax, report))
    for number, edge in enumerate(_margin_levels(report)):
        ax.axvline(edge, color="black", ls="--", lw=1, label=None if number else "margin")
    bounds = np.unique((rows["alpha"] + rows["lambda"]).astype(np.float32))
    for number, bound in enumerate(
        bounds[np.isfinite(bounds)] if len(bounds) <= _MOST_BOUNDS else []
    ):
        ax.axhline(bound, color="0.4", ls=":", lw=1, label=None if number else "bound on α")
    ax.set(xlabel=_MARGIN_NAMES[report.kind], ylabel="multiplier α")
    legend(ax)
    return ax


def boundary(
    model: BaseEstimator,
    X: Given,
    y: Given = None,
    sample_weight: Given = None,
    *,
    pair: Pair | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the boundary, the margins, the slacks and each row's role, for two features.

    For regression, plot the tube over one feature, or the function's contours over two.
    The arguments are those of `explain`, and two labels if there are more.
    """
    X = on_host(X)
    ax, report = axes(ax), _one_function(explain(model, X, y, sample_weight), pair)
    points = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)[report.rows["row"]]
    if points.shape[1] != 2 and (points.shape[1], report.kind) != (1, "regression"):
        raise ValueError(
            f"boundary needs 2 features, or 1 for regression; X has {points.shape[1]}. "
            "karush.plot.slackness works in any dimension."
        )
    names = getattr(X, "columns", None)
    # The χ² kernel has no value below 0, so the view's border repeats the values at the data's.
    bounded = getattr(final_step(model)[0], "kernel", None) == "chi2"

    def f(Z: Floats) -> Floats:
        Z = np.maximum(Z, points.min(axis=0)) if bounded else Z
        return report.decision_function(
            Z if names is None else type(X)(dict(zip(names, Z.T, strict=True)))
        )

    colours = _colours(ax, report)
    if points.shape[1] == 1:
        _draw_tube(ax, report, points[:, 0], f)
        _draw_rows(ax, report, points[:, 0], report.rows["target"], colours)
    else:
        _draw_plane(ax, report, points, f)
        _draw_rows(ax, report, points[:, 0], points[:, 1], colours)
    default = ["x", "y"] if points.shape[1] == 1 else ["x₁", "x₂"]
    labels = default if names is None else [*names, "y"]
    ax.set(xlabel=labels[0], ylabel=labels[1])
    legend(ax)
    return ax


def _grid_over(values: Floats) -> Floats:
    """Evenly spaced points that cover the values, and a little more on each side."""
    padding = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - padding, values.max() + padding, _GRID)


def _draw_slacks(ax: Axes, starts: Floats, ends: Floats) -> None:
    """A line segment for each row's slack."""
    if len(starts):
        path = np.stack([starts, ends, np.full_like(starts, np.nan)], axis=1).reshape(-1, 2)
        ax.plot(*path.T, color="0.35", lw=0.8, label="slack ξ", zorder=2)


def _draw_tube(ax: Axes, report: Explanation, x: Floats, f: Callable[[Floats], Floats]) -> None:
    """A regression on one feature: f, the ε-tube about it, and the slacks."""
    grid, rows = _grid_over(x), report.rows
    values, (below, above) = f(grid[:, None]), _margin_levels(report)
    ax.plot(grid, values, color="black", label="f(x)")
    ax.fill_between(grid, values + below, values + above, color="0.88", label="tube, f ± ε")
    out = rows["slack"] > report.tolerance
    edge = rows["target"] - np.sign(rows["margin"]) * rows["slack"]
    _draw_slacks(ax, np.c_[x, rows["target"]][out], np.c_[x, edge][out])


def _draw_plane(
    ax: Axes, report: Explanation, points: Floats, f: Callable[[Floats], Floats]
) -> None:
    """A model of two features: the contours of f, or else the two sides of its boundary."""
    across, up = _grid_over(points[:, 0]), _grid_over(points[:, 1])
    values = f(np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)).reshape(_GRID, _GRID)
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    if 0.25 < np.ptp(across) / np.ptp(up) < 4:  # right angles then look like right angles
        ax.set_aspect("equal")
    if report.kind == "regression":
        ax.clabel(ax.contour(across, up, values, colors="0.3", linewidths=0.8), fontsize="small")
        ax.plot([], [], color="0.3", lw=0.8, label="contours of f")
        return
    sides = [COLOURS[1], COLOURS[0]] if report.classes else ["white", COLOURS[0]]
    ax.contourf(across, up, values, [-1e300, 0, 1e300], colors=sides, alpha=0.1)
    if not report.degenerate:
        curves = _draw_margins(ax, report, across, up, values)
        _draw_slacks_to_margins(ax, report, points, curves)


def _draw_margins(
    ax: Axes, report: Explanation, across: Floats, up: Floats, values: Floats
) -> dict[float, Floats]:
    """The boundary and the margins. Returns the points along each curve, by its value of f."""
    margin, curves = _margin_levels(report)[0], {}
    for level in {0.0, -margin, margin}:
        dashes = "--" if level else "-"
        contour = ax.contour(
            across, up, values, [level], colors="black", linestyles=dashes, linewidths=1.2
        )
        curves[level] = np.concatenate([path.vertices for path in contour.get_paths()])
    ax.plot([], [], color="black", lw=1.2, label="boundary, f = 0")
    if margin:
        ax.plot([], [], color="black", lw=1.2, ls="--", label="margins, f = ±1")
    return curves


def _draw_slacks_to_margins(
    ax: Axes, report: Explanation, points: Floats, curves: dict[float, Floats]
) -> None:
    """Join each row that has slack to the nearest point in view where it would have none."""
    rows = report.rows
    levels = _margin_levels(report)[0] * rows["target"]
    out = (rows["slack"] > report.tolerance) & np.array(
        [len(curves[level]) > 0 for level in levels]
    )
    ends = [
        curves[level][np.square(curves[level] - point).sum(axis=1).argmin()]
        for point, level in zip(points[out], levels[out], strict=True)
    ]
    _draw_slacks(ax, points[out], np.array(ends))


def _history(model: BaseEstimator, pair: Pair | None) -> Floats:
    """The solver's history for the given pair of labels, or else for the slowest pair."""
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


def convergence(model: BaseEstimator, *, pair: Pair | None = None, ax: Axes | None = None) -> Axes:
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
