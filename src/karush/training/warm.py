"""Starting points made from the solutions of neighbouring problems.

When C changes, most variables at a bound stay at it, and the free ones change little.
"""

from typing import NamedTuple

import numpy as np

from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices
from karush.solvers.search import Start
from karush.solvers.solve import Estimate

#: With no larger share of the support vectors free, it is best to scale all of them.
_FEW_FREE = 0.1


def _followed(beta: Floats, bounds: Floats, growth: float) -> tuple[Floats, float | None]:
    """β for `bounds` that are `growth` times its own, and the multiple of β that it is, if any."""
    shares = np.maximum(growth * beta / bounds, 0.0)
    bound = shares > 1 - 1e-9
    if growth < 1 or np.count_nonzero(bound) >= (1 - _FEW_FREE) * np.count_nonzero(shares):
        return np.where(bound, 1.0, shares) * bounds, growth
    return np.where(bound, bounds, beta), None if bound.any() else 1.0


def along_path(found: Estimate, problem: DualProblem, growth: float) -> Start:
    """The start for the same problem with C `growth` times as large."""
    beta, multiple = _followed(found.beta, problem.lower + problem.upper, growth)
    return Start(beta, None if multiple is None else multiple * found.values)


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
        beta[beta * (bounds := problem.lower + problem.upper) <= 0] = 0.0
        if not beta.any():
            return Start()
        if 0 < self.growth < np.inf:
            return Start(_followed(beta, bounds, self.growth)[0])
        if problem.totals.any():  # the model's coefficients may be any multiple of β
            beta *= min(
                1 / (beta / bounds).max(), np.abs(problem.totals).sum() / np.abs(beta).sum()
            )
        return Start(_followed(beta, bounds, 1.0)[0])
