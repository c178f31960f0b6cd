"""The one quadratic programme that every kernel SVM is."""

from dataclasses import dataclass

import numpy as np

from karush.runtime.arrays import Floats, Indices


@dataclass(frozen=True)
class DualProblem:
    """Minimise ½ βᵀKβ + linear·β, with lower ≤ β ≤ upper and each group's sum fixed.

    `rows` are distinct rows of a Gram matrix. There may be several variables to a row:
    variable v belongs to rows[v % len(rows)]. All bounds are finite, and each variable's
    interval contains 0.
    """

    rows: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    group: Indices
    totals: Floats

    def coefficients(self, beta: Floats) -> Floats:
        """Each row's coefficient in the model: the sum of its variables."""
        if len(beta) == len(self.rows):
            return beta
        return beta.reshape(-1, len(self.rows)).sum(axis=0)

    def excess(self, beta: Floats) -> Floats:
        """How far each group's sum is above its total."""
        return np.bincount(self.group, beta, len(self.totals)) - self.totals

    def feasible(self, beta: Floats) -> Floats:
        """A feasible point near `beta` that moves few variables, and free ones first.

        Each variable that moves costs a row of kernel values.
        """
        beta = np.minimum(np.maximum(beta, self.lower), self.upper)
        rounding = 1e-15 * np.abs(beta).sum()
        for group, excess in enumerate(self.excess(beta)):
            if abs(excess) <= rounding:
                continue
            bound = self.lower if excess > 0 else self.upper
            members = ((self.group == group) & (beta != bound)).nonzero()[0]
            at_bound = ((beta == self.lower) | (beta == self.upper))[members]
            members = members[at_bound.argsort(kind="stable")]
            room = np.abs(bound - beta)[members]
            filled = room.cumsum()
            # A remainder at rounding level would leave a variable a hair from its bound.
            slack = 1e-13 * abs(excess)
            whole = int(filled.searchsorted(abs(excess) + slack, side="right"))
            beta[members[:whole]] = bound[members[:whole]]
            rest = abs(excess) - room[:whole].sum()
            if whole < len(members) and rest > slack:
                beta[members[whole]] -= np.copysign(min(rest, room[whole] * (1 - 1e-13)), excess)
        return beta
