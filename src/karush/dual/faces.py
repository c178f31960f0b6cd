"""Solve a working set with thousands of free variables, where SMO crawls.

Newton's step is followed to the first bound. That variable is fixed, the step is corrected for it,
and so on until a whole step fits in the box. No variable is freed again: that is left to the next
working set. So one Cholesky factor serves throughout, where `active_set.py` updates its own.

With M the inverse of K + ridge, the step is d = −M·gradient. Keeping a·d = 0 as well replaces M by
M − v·vᵀ, where v = M·a / √(a·M·a). Here a marks a group, or a variable that is fixed.
"""

import math

import numpy as np
from scipy import linalg

from karush.dual.working_set import Variables
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.caching import cached_property
from karush.tolerances import FACE_RIDGES


class _Step:
    """Newton's step `d`, under ever more constraints."""

    def __init__(self, H: Floats, gradient: Floats, members: Mask) -> None:
        """`members` has a row for each group. H is overwritten."""
        factor = linalg.cho_factor(H.T, overwrite_a=True, check_finite=False)
        right = np.vstack([-gradient, members]).T
        self.d, *columns = linalg.cho_solve(factor, right, check_finite=False).T
        self._factor = factor[0]
        #: Each v so far.
        self._V, self._count = np.empty((len(H) + len(members), len(H))), 0
        self._members, self.live = members, np.ones(len(H), bool)
        for group, column in zip(members, columns, strict=True):
            self._constrain(column, group)
        self._mend()

    @cached_property
    def _inverse(self) -> Floats:
        """The upper triangle of the first M."""
        return linalg.lapack.dpotri(self._factor, overwrite_c=True)[0]

    def _constrain(self, column: Floats, marked: Mask | list[int]) -> None:
        V = self._V[: self._count]
        v = column - V[:, marked].sum(axis=1) @ V
        if (square := v[marked].sum()) > 0:  # or else the other constraints imply this one
            self.d = self.d - v * (self.d[marked].sum() / square)
            self._V[self._count], self._count = v / math.sqrt(square), self._count + 1

    def _mend(self) -> None:
        """Rounding must neither move a fixed variable nor change a group's sum."""
        self.d *= self.live
        for group in self._members & self.live:
            self.d -= group * (self.d @ group / max(1, np.count_nonzero(group)))

    def fix(self, place: int) -> None:
        """Hold a variable still."""
        M, self.live[place] = self._inverse, False
        self._constrain(np.concatenate([M[:place, place], M[place, place:]]), [place])
        self._mend()


def _follow(step: _Step, beta: Floats, lower: Floats, upper: Floats, most: float) -> int:
    """Move β, for at `most` so many steps. Returns how many it took."""
    steps = 0
    while steps < most and np.isfinite(step.d).all():
        threads.checkpoint()
        d, steps = step.d, steps + 1
        bounds = np.where(d > 0, upper, lower)
        reach = np.where(d == 0, np.inf, (bounds - beta) / d)
        first = int(reach.argmin())
        np.clip(beta + min(reach[first], 1.0) * d, lower, upper, out=beta)
        if reach[first] >= 1:
            break
        beta[first], step.d = bounds[first], (1 - reach[first]) * d
        step.fix(first)
    return steps


def _residuals(v: Variables, chosen: Indices) -> Floats:
    """The gradient, less each group's multiplier as its free variables have it."""
    r, beta, groups = v.values[v.row[chosen]] + v.linear[chosen], v.beta[chosen], v.group[chosen]
    free = (v.lower[chosen] < beta) & (beta < v.upper[chosen])
    for own in np.equal.outer(np.unique(groups), groups):
        r[own] -= np.median(r[own & free]) if (own & free).any() else r[own].mean()
    return r


def solve_on_faces(v: Variables, chosen: Indices, K: Floats, max_steps: float) -> tuple[int, float]:
    """Move the chosen variables, whose float64 kernel values are K, leaving `v.values` stale.

    Returns the steps taken and the objective gained. If that is 0, nothing has moved.
    """
    r, start, count = _residuals(v, chosen), v.beta[chosen], len(chosen)
    rising, falling = start < v.upper[chosen], start > v.lower[chosen]
    (places,) = ((rising & (falling | (r < 0))) | (falling & (r > 0))).nonzero()
    if not len(places):
        return 0, 0.0
    chosen, r, start, H = chosen[places], r[places], start[places], K[np.ix_(places, places)]
    lower, upper, groups, beta = v.lower[chosen], v.upper[chosen], v.group[chosen], start.copy()
    # The ridge keeps a step along a flat direction to a few widths of the box.
    least, share = FACE_RIDGES
    ridge = least * H.diagonal().mean() + share * np.abs(r).mean() / (upper - lower)
    H[np.diag_indices(len(H))] += ridge
    with threads.serial_blas(), np.errstate(all="ignore"):
        try:
            step = _Step(H, r, np.equal.outer(np.unique(groups), groups))
        except linalg.LinAlgError:  # the kernel is indefinite
            return 0, 0.0
        steps, change = _follow(step, beta, lower, upper, max_steps), beta - start
        every = np.bincount(places, change, count)
        gained = -r @ change - every @ (K[:count, :count] @ every) / 2
    if not gained > 0:
        return steps, 0.0
    v.beta[chosen] = beta
    return steps, float(gained)
