"""The one quadratic programme that every kernel SVM is."""

import math
from typing import NamedTuple

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit


class DualProblem(NamedTuple):
    """Minimise ½ βᵀKβ + linear·β, with lower ≤ β ≤ upper and each group's sum fixed.

    This is always a *batch* of such problems, often of one: the first axis of each array, and of
    every β and Kβ, counts the problems. The shorter ones are padded with variables held at 0.

    `rows` are rows of a Gram matrix. There may be two variables to a row: with n rows,
    variable v belongs to row v % n. All bounds are finite, and each interval contains 0.
    """

    rows: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    group: Indices
    totals: Floats
    #: The KKT violation is compared with `tol` times this. It is below 1 where the differences
    #: that matter are tiny, since a large constant in the objective can hide them from the gap.
    unit: float = 1.0

    def part(self, number: int) -> "DualProblem":
        """A batch of only that problem."""
        return DualProblem._make((*(array[number : number + 1] for array in self[:-1]), self.unit))

    @property
    def fold_unit(self) -> float:
        """The `unit` of a fold, which has no gap to show that its linear term is tiny."""
        return min(self.unit, float(np.abs(self.linear).mean()))

    def coefficients(self, beta: Floats) -> Floats:
        """Each row's coefficient in the model: the sum of its variables."""
        if beta.shape == self.rows.shape:
            return beta
        return beta[:, : self.rows.shape[1]] + beta[:, self.rows.shape[1] :]

    def gradient(self, values: Floats) -> Floats:
        """Kβ + linear for each variable, from Kβ for each row."""
        by_row = self.linear.reshape(len(values), -1, values.shape[1])
        return (by_row + values[:, None]).reshape(self.linear.shape)

    def excess(self, beta: Floats) -> Floats:
        """How far each group's sum is above its total."""
        sums = [(beta * (self.group == g)).sum(axis=1) for g in range(self.totals.shape[1])]
        return np.array(sums).T - self.totals

    def feasible(self, beta: Floats) -> Floats:
        """A feasible point near `beta` that moves few variables, and free ones first.

        Each variable that moves costs a row of kernel values.
        """
        beta = np.maximum(beta, self.lower)
        np.minimum(beta, self.upper, out=beta)
        _balance(self, beta)
        return beta


@inner
def less(total: float, lost: float, term: float) -> tuple[float, float]:
    """total − term, carrying what rounding has lost so that it does not build up (Kahan)."""
    term -= lost
    result = total - term
    return result, (total - result) - term


@jit
def _balance(problems: DualProblem, betas: Floats) -> None:
    for k in range(len(betas)):
        beta, lower, upper = betas[k], problems.lower[k], problems.upper[k]
        for group in range(problems.totals.shape[1]):
            short, lost, size = problems.totals[k, group], 0.0, 0.0
            for i in range(len(beta)):
                size += abs(beta[i])
                if problems.group[k, i] == group:
                    short, lost = less(short, lost, beta[i])
            # A remainder at rounding level would leave a variable a hair from its bound.
            left, lost, slack = abs(short), 0.0, max(1e-13 * abs(short), 1e-15 * size)
            for turn in range(2 * len(beta)):
                if left <= slack:
                    break
                i = turn % len(beta)
                its_turn = turn >= len(beta) or lower[i] < beta[i] < upper[i]
                if problems.group[k, i] == group and its_turn:
                    bound = upper[i] if short > 0 else lower[i]
                    room = abs(bound - beta[i])
                    beta[i] = (
                        bound if room <= left + slack else beta[i] + math.copysign(left, short)
                    )
                    left, lost = less(left, lost, room)


def typical_spread(targets: Floats) -> float:
    """How far targets usually lie from their median, however large a few of them are.

    Each distance counts once, so a code for "missing" may be common too. Differences that
    rounding could account for are never typical. With no spread at all, this is infinite.
    """
    sample = np.sort(targets[:: 1 + len(targets) // 1024])
    middle = sample[len(sample) // 2]
    distances = np.unique(np.abs(sample[sample != middle] - middle))
    if not len(distances):
        return math.inf
    return float(max(distances[(len(distances) - 1) // 2], 1e-10 * abs(middle)))
