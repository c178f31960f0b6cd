"""Starting points made from the solutions of neighbouring problems.

When C or a weight changes, a variable keeps its share of its bound: most of those at a bound stay
there. If none was at its bound, the bounds did not matter, and the point is kept as it is.
"""

from typing import NamedTuple

import numpy as np

from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices
from karush.solvers.search import Start
from karush.solvers.solve import Estimate


def along_path(old: DualProblem, found: Estimate, new: DualProblem) -> Start:
    """The start for a problem whose bounds are a multiple of the old one's. It costs no kernel."""
    shares, widths = found.beta / (old.upper - old.lower), new.upper - new.lower
    growth = widths[0] / (old.upper[0] - old.lower[0])
    if growth >= 1 and np.abs(shares).max() < 1:
        return Start(found.beta, found.values)
    return Start(shares * widths, growth * found.values)


class Footing(NamedTuple):
    """An earlier decision function. It is only a guess: Kβ is computed afresh from it, so the
    data may have changed.
    """

    support: Indices
    coefficients: Floats
    #: C now, over C then. It is not a finite, positive number if there was or is no C.
    growth: float

    def start(self, problem: DualProblem) -> Start:
        by_row = np.zeros(max(problem.rows.max(), self.support.max(initial=0)) + 1)
        by_row[self.support] = self.coefficients
        beta = np.tile(by_row[problem.rows], len(problem.linear) // len(problem.rows))
        bounds = problem.lower + problem.upper
        shares = np.maximum(beta / bounds, 0.0)
        if not shares.any():
            return Start()
        if 0 < self.growth < np.inf:
            saturated = self.growth * shares.max() > 1 - 1e-9
            shares *= self.growth if saturated else 1.0
        elif problem.totals.any():  # the model's coefficients may be any multiple of β
            shares *= min(1 / shares.max(), np.abs(problem.totals).sum() / np.abs(beta).sum())
        return Start(np.where(shares > 1 - 1e-9, 1.0, shares) * bounds)
