"""Starting points made from the solutions of neighbouring problems.

When C changes, most variables at a bound stay at it, and the free ones change little.
"""

from typing import NamedTuple

import numpy as np

from karush.costs import FEW_FREE
from karush.dual.solution import Estimate, Start
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import jit
from karush.runtime.ragged import Ragged


def _fractions(beta: Floats, bounds: Floats) -> Floats:
    return np.maximum(beta / np.where(bounds == 0, np.inf, bounds), 0.0)


def _followed(beta: Floats, bounds: Floats, growth: float) -> tuple[Floats, float | None]:
    """β for `bounds` that are `growth` times its own, and the multiple of β that it is, if any."""
    fractions = _fractions(growth * beta, bounds)
    bound = fractions > 1 - 1e-9
    few_free = bound.sum(axis=1) >= (1 - FEW_FREE) * (fractions > 0).sum(axis=1)
    scaled = (few_free | (growth < 1))[:, None]
    beta = np.where(bound, bounds, np.where(scaled, fractions * bounds, beta))
    return beta, growth if scaled.all() else None if (bound | scaled).any() else 1.0


def along_path(found: Estimate, problem: DualProblem, growth: float) -> Start:
    """The start for the same problem with C `growth` times as large."""
    beta, multiple = _followed(found.beta, problem.lower + problem.upper, growth)
    return Start(beta, None if multiple is None else multiple * found.values)


@jit
def _look_up(
    support: Indices, terms: Floats, starts: Indices, rows: Indices, by_row: Floats, out: Floats
) -> None:
    for k in range(len(rows)):
        for entry in range(starts[k], starts[k + 1]):
            by_row[support[entry]] = terms[entry]
        for i in range(rows.shape[1]):
            out[k, i] = by_row[rows[k, i]]
        for entry in range(starts[k], starts[k + 1]):
            by_row[support[entry]] = 0.0


class WarmStart(NamedTuple):
    """Earlier decision functions. They are only a guess: Kβ is computed afresh from them, so the
    data may have changed.
    """

    support: Ragged
    coefficients: Ragged
    #: C now, over C then. It is not a finite, positive number if there was or is no C.
    growth: float

    def start(self, problem: DualProblem, numbers: Indices) -> Start:
        """From the functions with these numbers."""
        bounds = problem.lower + problem.upper
        beta = self._at(problem.rows, numbers)
        beta = np.tile(beta, bounds.shape[1] // beta.shape[1])
        beta[beta * bounds <= 0] = 0.0
        if not beta.any():
            return Start()
        if 0 < self.growth < np.inf:
            return Start(_followed(beta, bounds, self.growth)[0])
        if problem.totals.any():  # the model's coefficients may be any multiple of β
            too_much = np.abs(beta).sum(axis=1) / np.abs(problem.totals).sum(axis=1)
            excess = np.maximum(_fractions(beta, bounds).max(axis=1), too_much)
            beta /= np.where(excess > 0, excess, 1.0)[:, None]
        return Start(_followed(beta, bounds, 1.0)[0])

    def _at(self, rows: Indices, numbers: Indices) -> Floats:
        support, terms = self.support[numbers], self.coefficients[numbers]
        by_row = np.zeros(max(rows.max(), support.joined.max(initial=0)) + 1)
        found = np.empty(rows.shape)
        _look_up(support.joined, terms.joined, terms.starts, rows, by_row, found)
        return found
