"""Find a good (gamma, C) with no grid given, by climbing a grid in factors of four.

Good models lie along a ridge on which C·gamma is about constant. The search starts across that
ridge and always tries next the neighbours of the best point whose neighbours are untried. So it
follows the optimum wherever it goes, and never enters the corners that underfit or overfit.
"""

from collections.abc import Callable, Iterable

import numpy as np

from karush.gram import Gram
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import LEAST_GAIN, MOST_SEARCH_POINTS, MOST_STEPS_OF_C, SEARCH_PATIENCE

#: Steps of gamma and of C from the data's own scale.
GridPoint = tuple[int, int]

_FIRST = [(1, 0), (0, 0), (0, 1), (-1, 2), (-2, 3), (-3, 4)]
_MOVES = [(0, 1), (0, -1), (1, -1), (-1, 1), (-1, 2), (1, -2)]
#: A gamma is too fine once a typical row has fewer neighbours than this.
_NEIGHBOURS = 15


def origin(scale: float) -> float:
    """The nearest odd power of two, so that the grid is an endless form of LIBSVM's grid."""
    return float(2.0 ** (2 * np.round((np.log2(scale) - 1) / 2) + 1))


def mean_score(scores: Floats) -> float:
    """Of a cell's folds. Means that differ only by rounding are ties, and NaN is the worst."""
    return -np.inf if np.isnan(mean := scores.mean()) else float(f"{mean:.12g}")


def gains(scores: Floats, over: Floats) -> bool:
    """Whether one cell is enough better than another to be worth following."""
    return mean_score(scores) > mean_score(over) + LEAST_GAIN * np.nan_to_num(over.std())


def local_steps(gram: Gram, rows: Indices, gamma: float) -> int:
    """The steps of an RBF kernel's gamma after which a typical row still has some neighbours.

    In few dimensions that is many steps, and structure so fine shows at none of the first points.
    """
    # A copy, since a strided array would be another compilation.
    sample, ones = rows[:: 1 + len(rows) // 32].copy(), np.ones(len(rows))
    for steps in range(1, 12):
        neighbours = gram.with_gamma(gamma * 4.0 ** (steps + 1)).accumulate(sample, rows, ones)
        if np.median(neighbours) < _NEIGHBOURS:
            return steps
    return 1  # the rows are mostly copies of each other


def climb(
    evaluate: Callable[[list[GridPoint]], list[Floats]], axes: tuple[bool, bool], finest: int
) -> None:
    """Search along those of the two `axes` that are open. `evaluate` gives each fold's score.

    The first points reach up to `finest` steps of gamma.
    """
    scores: dict[GridPoint, Floats] = {}

    def visit(points: Iterable[GridPoint]) -> bool:
        within = {(g * axes[0], c * axes[1]) for g, c in points if c <= MOST_STEPS_OF_C}
        new = sorted(within - scores.keys())
        scores.update(zip(new, evaluate(new) if new else [], strict=True))
        return bool(new)

    def merit(point: GridPoint) -> tuple[float, int, int]:
        return mean_score(scores[point]), -point[1], -point[0]

    visit([*_FIRST, *((steps, 0) for steps in range(finest, 2, -3))])
    expanded: set[GridPoint] = set()
    idle = 0
    while idle < SEARCH_PATIENCE and len(expanded) < len(scores) < MOST_SEARCH_POINTS:
        best, (g, c) = max(scores, key=merit), max(scores.keys() - expanded, key=merit)
        expanded.add((g, c))
        if visit((g + dg, c + dc) for dg, dc in _MOVES):
            idle = 0 if gains(scores[max(scores, key=merit)], scores[best]) else idle + 1
