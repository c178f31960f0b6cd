"""Finish a problem that is too ill-conditioned for SMO, by Mehrotra's interior-point method.

Huge C, mixed units and small gamma all give a kernel matrix of low numerical rank, or leave few
variables in doubt. Either way K = F·Fᵀ for a small factor F, and the step x is the solution of

    minimise ½|Fᵀx|² + gradient·x,  with  lower ≤ x ≤ upper  and each group of x summing to 0.

w = Fᵀx and the groups' multipliers are unknowns of their own, so that each iteration solves one
system of the size of F's rank. Its progress hardly depends on the problem's conditioning.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from karush.costs import INTERIOR_POINT_CYCLES, MAX_RANK
from karush.dual.decomposition import descend
from karush.dual.search import Search
from karush.gram.factor import factor
from karush.limits import Limits
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Mask
from karush.tolerances import INTERIOR_GAP, MOST_INTERIOR_ITERATIONS, POLISH_STEPS

_SIGNS = np.array([[1.0], [-1.0]])


class InteriorSolution(NamedTuple):
    x: Floats
    #: Which variables are heading for their lower bound (row 0) and their upper bound (row 1).
    at_bound: Mask


class _Iterate:
    """x lies `slack` from its two bounds, whose multipliers are z. u is (w, biases)."""

    def __init__(self, design: Floats, rank: int, gradient: Floats, bounds: Floats) -> None:
        self.design, self.gradient, self.bounds = design, gradient, bounds
        self.penalty = (np.arange(design.shape[1]) < rank).astype(np.float64)
        self.u = np.zeros(design.shape[1])
        self.slack = np.tile(0.5 * (bounds[1] - bounds[0]), (2, 1))
        self.z = np.maximum(_SIGNS * gradient, 0) + np.abs(gradient).mean()
        self.at_bound = np.zeros(self.slack.shape, bool)

    @property
    def x(self) -> Floats:
        """Measured from the nearer bound, where its digits are."""
        near = self.bounds + _SIGNS * self.slack
        return np.where(self.slack[0] < self.slack[1], near[0], near[1])

    def advance(self) -> None:
        """One predictor-corrector iteration."""
        design, slack, z = self.design, self.slack, self.z
        inverse_curvature = 1 / (z / slack).sum(axis=0)
        scaled = design * np.sqrt(inverse_curvature)[:, None]
        cholesky = linalg.cho_factor(scaled.T @ scaled + np.diag(self.penalty))
        residual, x = self.gradient + design @ self.u, self.x

        def direction(aim: Floats) -> tuple[Floats, Floats, Floats]:
            """The Newton step towards slack·z = aim."""
            right_side = (_SIGNS * aim / slack).sum(axis=0) - residual
            du = linalg.cho_solve(
                cholesky, (inverse_curvature * right_side + x) @ design - self.penalty * self.u
            )
            d_slack = _SIGNS * (inverse_curvature * (right_side - design @ du))
            return du, d_slack, (aim - z * d_slack) / slack - z

        def longest(d_slack: Floats, d_z: Floats) -> float:
            return 1 / max(-(d_slack / slack).min(), -(d_z / z).min(), 1e-3)

        mean = (slack * z).mean()
        _, d_slack, d_z = direction(np.zeros_like(slack))
        step = min(1.0, longest(d_slack, d_z))
        centring = (((slack + step * d_slack) * (z + step * d_z)).mean() / mean) ** 3
        du, d_slack, d_z = direction(centring * mean - d_slack * d_z)
        step = min(1.0, 0.995 * longest(d_slack, d_z))
        # Of a slack and its multiplier, the one that shrinks faster is the one that ends at zero.
        self.at_bound = d_slack / slack < d_z / z
        self.u, self.slack = self.u + step * du, slack + step * d_slack
        self.z = z + step * d_z


def interior_point(
    factor: Floats,
    gradient: Floats,
    bounds: Floats,
    group: Indices,
    offset: float,
    carry_on: Callable[[], bool],
) -> InteriorSolution:
    """Solve the programme, whose `bounds` are a row of lower and a row of higher numbers.

    `offset` is the constant that the objective lacks. `carry_on` is asked before each iteration.
    """
    members = group[:, None] == np.unique(group)
    # A constant within a group changes only its multiplier.
    gradient = gradient - members @ (gradient @ members / members.sum(axis=0))
    rank = factor.shape[1]
    point = _Iterate(np.hstack([factor, members]), rank, gradient, bounds)
    for _ in range(MOST_INTERIOR_ITERATIONS):
        w = point.u[:rank]
        objective = offset + gradient @ point.x + 0.5 * (w @ w)
        if not (point.slack * point.z).sum() > INTERIOR_GAP * abs(objective) or not carry_on():
            break
        try:
            point.advance()
        except (linalg.LinAlgError, ValueError):  # singular, or not finite: float64 has run out
            break
    nearer = point.slack <= point.slack[::-1]
    return InteriorSolution(point.x, point.at_bound & nearer)


def _carry_on(search: Search, limits: Limits) -> Callable[[], bool]:
    """A test to make before each iteration, which counts it."""

    def carry_on() -> bool:
        threads.checkpoint()
        if limits.reached(search.iterations):
            return False
        search.iterations += 1
        return True

    return carry_on


def _restricted(search: Search, chosen: Indices) -> DualProblem:
    """The problem in the chosen variables, whose linear term is the gradient where it stands."""
    problem, v = search.problem, search.variables
    totals = np.bincount(v.group[chosen], v.beta[chosen], problem.totals.shape[1])
    arrays = chosen, search.gradient()[chosen], v.lower[chosen], v.upper[chosen], v.group[chosen]
    return DualProblem._make(
        (*(a[None] for a in arrays), totals - problem.excess(v.beta[None]), 1.0)
    )


def _solve_exactly(
    search: Search, chosen: Indices, F: Floats, target: float, limits: Limits
) -> None:
    """Optimise the chosen variables, given the factor of their kernel matrix."""
    start, before = search.beta.copy(), search.measured()
    part, origin = _restricted(search, chosen), start[chosen]
    bounds, carry_on = np.vstack([part.lower, part.upper]), _carry_on(search, limits)
    x, at_bound = interior_point(
        F, part.linear[0], bounds - origin, part.group[0], -before.dual[0], carry_on
    )
    beta = start.copy()
    beta[chosen] = part.feasible(np.select(list(at_bound), list(bounds), origin + x)[None])[0]
    search.jump(beta)
    search.recompute()
    # The bounds are now nearly right. Newton's method on the free variables makes it exact.
    descend(search, target, POLISH_STEPS, limits, newton_first=True)
    search.recompute()
    after = search.measured()
    if not (after.dual >= before.dual or after.primal - after.dual < before.primal - before.dual):
        search.jump(start)
        search.recompute()


def _factor(search: Search, chosen: Indices, work: float, limits: Limits) -> Floats | None:
    """A factor for the chosen variables, if solving with it fits the work and memory allowed."""
    affordable = (
        math.sqrt(work / (INTERIOR_POINT_CYCLES * len(chosen))),
        limits.memory / (32 * len(chosen)),
    )
    rows, places = np.unique(search.variables.row[chosen], return_inverse=True)
    F = factor(search.exact, search.rows[rows], int(min(*affordable, MAX_RANK)))
    return None if F is None else F[places]


def finish(search: Search, target: float, work: float, limits: Limits) -> bool:
    """Try to solve the problem outright, in about `work` cycles at a time.

    Returns whether that was affordable. If so, only rounding keeps the violation above `target`.
    If the whole problem is too large, the variables in doubt are solved, then those together with
    any that came into doubt, and so on.
    """
    v = search.variables
    with threads.serial_blas(), np.errstate(all="ignore"):
        chosen = v.lower < v.upper
        F = _factor(search, np.flatnonzero(chosen), work, limits)
        if F is None:
            free = (v.beta > v.lower) & (v.beta < v.upper)
            chosen = free | (search.clearance() <= 0)
        while chosen.any() and not limits.reached(search.iterations):
            places = np.flatnonzero(chosen)
            if F is None and (F := _factor(search, places, work, limits)) is None:
                return False
            search.gram = search.exact
            _solve_exactly(search, places, F, target, limits)
            in_doubt = ~chosen & (search.clearance() < -0.5 * target)
            if not in_doubt.any():
                return True
            chosen, F, work = chosen | in_doubt, None, 0.8 * work
    return False
