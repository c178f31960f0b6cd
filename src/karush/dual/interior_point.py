"""Mehrotra's interior-point method for a box-constrained programme with a factored Hessian.

    minimise ½|Fᵀx|² + gradient·x,  with  lower ≤ x ≤ upper  and each group of x summing to 0

w = Fᵀx and the groups' multipliers are unknowns of their own, so that each iteration solves one
system of the size of F's rank. Its progress hardly depends on the problem's conditioning.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from karush.runtime.arrays import Floats, Indices, Mask

_MOST_ITERATIONS = 100
#: The gap, relative to the objective, at which the bounds that hold are plain.
_CLOSE = 1e-11
_SIGNS = np.array([[1.0], [-1.0]])


class InteriorSolution(NamedTuple):
    x: Floats
    #: Which variables are heading for their lower bound (row 0) and their upper bound (row 1).
    at_bound: Mask


class _Iterate:
    """x lies `slack` from its two bounds, which have multipliers `price`. u is (w, biases)."""

    def __init__(self, design: Floats, rank: int, gradient: Floats, bounds: Floats) -> None:
        self.design, self.gradient, self.bounds = design, gradient, bounds
        self.penalty = (np.arange(design.shape[1]) < rank).astype(np.float64)
        self.u = np.zeros(design.shape[1])
        self.slack = np.tile(0.5 * (bounds[1] - bounds[0]), (2, 1))
        self.price = np.maximum(_SIGNS * gradient, 0) + np.abs(gradient).mean()
        self.at_bound = np.zeros(self.slack.shape, bool)

    @property
    def x(self) -> Floats:
        """Measured from the nearer bound, where its digits are."""
        near = self.bounds + _SIGNS * self.slack
        return np.where(self.slack[0] < self.slack[1], near[0], near[1])

    def advance(self) -> None:
        """One predictor-corrector iteration."""
        design, slack, price = self.design, self.slack, self.price
        ease = 1 / (price / slack).sum(axis=0)
        scaled = design * np.sqrt(ease)[:, None]
        cholesky = linalg.cho_factor(scaled.T @ scaled + np.diag(self.penalty))
        residual, x = self.gradient + design @ self.u, self.x

        def direction(aim: Floats) -> tuple[Floats, Floats, Floats]:
            """The Newton step towards slack·price = aim."""
            pull = (_SIGNS * aim / slack).sum(axis=0) - residual
            du = linalg.cho_solve(cholesky, (ease * pull + x) @ design - self.penalty * self.u)
            d_slack = _SIGNS * (ease * (pull - design @ du))
            return du, d_slack, (aim - price * d_slack) / slack - price

        def longest(d_slack: Floats, d_price: Floats) -> float:
            return 1 / max(-(d_slack / slack).min(), -(d_price / price).min(), 1e-3)

        mean = (slack * price).mean()
        _, d_slack, d_price = direction(np.zeros_like(slack))
        step = min(1.0, longest(d_slack, d_price))
        centring = (((slack + step * d_slack) * (price + step * d_price)).mean() / mean) ** 3
        du, d_slack, d_price = direction(centring * mean - d_slack * d_price)
        step = min(1.0, 0.995 * longest(d_slack, d_price))
        # Of a slack and its price, the one that shrinks faster is the one that ends at zero.
        self.at_bound = d_slack / slack < d_price / price
        self.u, self.slack = self.u + step * du, slack + step * d_slack
        self.price = price + step * d_price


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
    for _ in range(_MOST_ITERATIONS):
        w = point.u[:rank]
        objective = offset + gradient @ point.x + 0.5 * (w @ w)
        if not (point.slack * point.price).sum() > _CLOSE * abs(objective) or not carry_on():
            break
        try:
            point.advance()
        except (linalg.LinAlgError, ValueError):  # singular, or not finite: float64 has run out
            break
    nearer = point.slack <= point.slack[::-1]
    return InteriorSolution(point.x, point.at_bound & nearer)
