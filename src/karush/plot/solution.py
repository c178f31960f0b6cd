"""Where the rows lie about the margin, and what their multipliers are."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.inspection.explain import explain
from karush.inspection.explanation import ROLES, Explanation
from karush.plot.style import COLOURS, MARKERS, axes, legend
from karush.runtime.arrays import Floats

#: Grid points along each side of a picture.
_GRID = 200
_MARGIN_NAMES = {"classification": "margin y·f(x)", "regression": "y − f(x)", "one-class": "f(x)"}


def _one_function(report: Any, pair: Any) -> Explanation:
    if isinstance(report, Explanation):
        return report
    if pair is None or tuple(pair) not in report:
        raise ValueError(f"Choose two of the model's classes, as in pair={next(iter(report))}.")
    return report[tuple(pair)]


def _edges(report: Explanation) -> list[float]:
    """The values of the `margin` column at which a row is on the margin."""
    if report.epsilon is not None:
        return [-report.epsilon, report.epsilon]
    return [float(report.kind == "classification")]


def _scatter(ax: Any, report: Explanation, x: Floats, y: Floats, colours: Any) -> None:
    """A marker for each row, whose shape gives its role."""
    for rank, (role, count) in enumerate(report.counts.items()):
        if count:
            rows = report.rows["role"] == role
            style = {"marker": MARKERS[rank], "s": 42, "edgecolors": "black", "zorder": 3}
            width = (0.0, 1.4, 0.5, 0.5)[rank]
            ax.scatter(x[rows], y[rows], c=colours[rows], linewidths=width, gid=role, **style)
            shades = set(colours[rows])
            key = "0.7" if report.classes and len(set(colours)) > 1 else shades.pop()
            ax.scatter([], [], c=key, linewidths=width, label=f"{role} ({count})", **style)


def _colours(ax: Any, report: Explanation) -> Any:
    """Each row's colour: that of its class, or else of its role."""
    if report.classes is None:
        return np.array([COLOURS[ROLES[report.kind].index(role)] for role in report.rows["role"]])
    for label, colour, sign in zip(report.classes, COLOURS, "+−", strict=False):
        ax.plot([], [], "s", color=colour, label=f"class {label} (y = {sign}1)")
    return np.where(report.rows["target"] > 0, *COLOURS[:2])


def slackness(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pair: Any = None,
    ax: Any = None,
) -> Any:
    """Plot each row's α against its margin, for data of any dimension.

    At the optimum the rows lie on a step: α is 0 beyond the margin, at its bound inside it, and in
    between only on it. The arguments are those of `explain`, and two labels if there are more.
    """
    ax, report = axes(ax), _one_function(explain(model, X, y, sample_weight), pair)
    rows = report.rows
    _scatter(ax, report, rows["margin"], rows["alpha"], _colours(ax, report))
    for number, edge in enumerate(_edges(report)):
        ax.axvline(edge, color="black", ls="--", lw=1, label=None if number else "margin")
    bounds = np.unique((rows["alpha"] + rows["lambda"]).astype(np.float32))
    for number, bound in enumerate(bounds[np.isfinite(bounds)] if len(bounds) <= 4 else []):
        ax.axhline(bound, color="0.4", ls=":", lw=1, label=None if number else "bound on α")
    ax.set(xlabel=_MARGIN_NAMES[report.kind], ylabel="multiplier α")
    legend(ax)
    return ax


def boundary(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    pair: Any = None,
    ax: Any = None,
) -> Any:
    """Plot the boundary, the margins, the slacks and each row's role, for two features.

    For regression, plot the tube over one feature, or the function's contours over two.
    The arguments are those of `explain`, and two labels if there are more.
    """
    ax, report = axes(ax), _one_function(explain(model, X, y, sample_weight), pair)
    points = np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)[report.rows["row"]]
    if points.shape[1] != 2 and (points.shape[1], report.kind) != (1, "regression"):
        raise ValueError(
            f"boundary needs 2 features, or 1 for regression; X has {points.shape[1]}. "
            "karush.plot.slackness works in any dimension."
        )
    names = getattr(X, "columns", None)

    def f(Z: Floats) -> Floats:
        return report.decision_function(
            Z if names is None else type(X)(dict(zip(names, Z.T, strict=True)))
        )

    colours = _colours(ax, report)
    if points.shape[1] == 1:
        _tube(ax, report, points[:, 0], f)
        _scatter(ax, report, points[:, 0], report.rows["target"], colours)
    else:
        _plane(ax, report, points, f)
        _scatter(ax, report, points[:, 0], points[:, 1], colours)
    default = ["x", "y"] if points.shape[1] == 1 else ["x₁", "x₂"]
    labels = default if names is None else [*names, "y"]
    ax.set(xlabel=labels[0], ylabel=labels[1])
    legend(ax)
    return ax


def _span(values: Floats) -> Floats:
    room = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, _GRID)


def _slacks(ax: Any, starts: Floats, ends: Floats) -> None:
    if len(starts):
        path = np.stack([starts, ends, np.full_like(starts, np.nan)], axis=1).reshape(-1, 2)
        ax.plot(*path.T, color="0.35", lw=0.8, label="slack ξ", zorder=2)


def _tube(ax: Any, report: Explanation, x: Floats, f: Any) -> None:
    grid, rows = _span(x), report.rows
    values, (below, above) = f(grid[:, None]), _edges(report)
    ax.plot(grid, values, color="black", label="f(x)")
    ax.fill_between(grid, values + below, values + above, color="0.88", label="tube, f ± ε")
    out = rows["slack"] > report.tolerance
    edge = rows["target"] - np.sign(rows["margin"]) * rows["slack"]
    _slacks(ax, np.c_[x, rows["target"]][out], np.c_[x, edge][out])


def _plane(ax: Any, report: Explanation, points: Floats, f: Any) -> None:
    across, up = _span(points[:, 0]), _span(points[:, 1])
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
    if report.degenerate:
        return
    rows, margin = report.rows, _edges(report)[0]
    lines = {}
    for level in {0.0, -margin, margin}:
        style = {"colors": "black", "linestyles": "--" if level else "-", "linewidths": 1.2}
        contour = ax.contour(across, up, values, [level], **style)
        lines[level] = np.concatenate([path.vertices for path in contour.get_paths()])
    ax.plot([], [], color="black", lw=1.2, label="boundary, f = 0")
    if margin:
        ax.plot([], [], color="black", lw=1.2, ls="--", label="margins, f = ±1")
    # A slack is drawn to the nearest place in view where the row would have none.
    goals = margin * rows["target"]
    out = (rows["slack"] > report.tolerance) & np.array([len(lines[goal]) > 0 for goal in goals])
    ends = [
        lines[goal][np.square(lines[goal] - point).sum(axis=1).argmin()]
        for point, goal in zip(points[out], goals[out], strict=True)
    ]
    _slacks(ax, points[out], np.array(ends))
