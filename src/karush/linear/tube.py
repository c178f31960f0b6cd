"""The hinge and the ε-insensitive loss, squared or not, in vectors. See `losses` for the terms.

A vector holds several functions of one row, or one function of several rows. Spare lanes have no
cost, and so count for nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from karush.linear.intrinsics import doubles, inlined, lane_sum, load_some, store_some
from karush.linear.loss_types import GAP, LOSS, TINY, VIOLATION, Response, Width
from karush.runtime.arrays import Floats
from karush.runtime.jit import inner
from karush.runtime.simd import NARROW, if_greater, lanes, largest, load, maximum, store, zeros


class Tube(NamedTuple):
    """max(0, |r| − ε) or its square, for several separate functions, one in each column.

    Unless `two_sided`, targets are ±1 and only a residual of the target's sign counts: the hinge.
    """

    targets: Floats
    costs: Floats
    epsilon: float
    squared: bool
    two_sided: bool


@inner
def _read(loss: Tube, shares: Floats, like: Any, at: int, count: int) -> Any:
    """Targets, costs and shares from a flat offset, and the two bounds of the shares."""
    inlined()
    target, cost = load_some(like, loss.targets, at, count), load_some(like, loss.costs, at, count)
    cap = np.inf if loss.squared else 1.0
    other = cap if loss.two_sided else 0.0
    lower, upper = if_greater(target, 0.0, -other, -cap), if_greater(target, 0.0, cap, other)
    return target, cost, load_some(like, shares, at, count), lower, upper


@inner
def _clip(x: Any, lower: Any, upper: Any) -> Any:
    inlined()
    return if_greater(x, upper, upper, maximum(x, lower))


@inner
def _terms(loss: Tube, read: Any, value: Any) -> Any:
    """The loss, the part of the duality gap and the breach, from what `_read` gives."""
    inlined()
    target, cost, share, lower, upper = read
    r, opposite, epsilon = target - value, share * -1.0, loss.epsilon
    outer = maximum(maximum(r, value - target) if loss.two_sided else target * r, epsilon)
    excess, size = outer - epsilon, maximum(share, opposite)
    paid = cost * (excess * excess if loss.squared else excess)
    # A squared loss has the price u²/4, and so asks for the residual u/2.
    asked = share * (0.5 * loss.squared)
    # The gap is written as two parts that are never negative, so a huge residual cannot cancel.
    miss = excess - size * 0.5
    gap = cost * (
        size * outer - share * r + (miss * miss if loss.squared else excess - size * excess)
    )
    rise = r - asked - if_greater(opposite, 0.0, -epsilon, epsilon)
    fall = asked - r + if_greater(share, 0.0, epsilon, -epsilon)
    rise, fall = if_greater(upper, share, rise, -np.inf), if_greater(share, lower, fall, -np.inf)
    return paid, gap, if_greater(cost, 0.0, maximum(rise, fall), -np.inf)


def assess(
    loss: Tube, row: int, shares: Floats, values: Floats, totals: Floats, width: Width
) -> float:
    inlined()
    like, count, stride = doubles(width), shares.shape[1], totals.shape[1]
    worst = like - np.inf
    for j in range(0, 1 if lanes(like) == 1 else count, lanes(like)):
        read = _read(loss, shares, like, row * count + j, count - j)
        paid, gap, breach = _terms(loss, read, load_some(like, values, j, count - j))
        store(load(like, totals, LOSS * stride + j) + paid, totals, LOSS * stride + j)
        store(load(like, totals, GAP * stride + j) + gap, totals, GAP * stride + j)
        at = VIOLATION * stride + j
        store(maximum(breach, load(like, totals, at)), totals, at)
        worst = maximum(breach, worst)
    return largest(worst)


def assess_column(
    loss: Tube, shares: Floats, values: Floats, totals: Floats, breaches: Floats
) -> None:
    """`assess` for every row of a single function."""
    like = all_paid = all_gaps = worst = zeros(values, NARROW)
    for at in range(0, len(shares), lanes(like)):
        left = len(shares) - at
        read = _read(loss, shares, like, at, left)
        paid, gap, breach = _terms(loss, read, load_some(like, values, at, left))
        all_paid, all_gaps, worst = all_paid + paid, all_gaps + gap, maximum(breach, worst)
        store_some(breach, breaches, at, left)
    totals[LOSS, 0], totals[GAP, 0] = lane_sum(all_paid), lane_sum(all_gaps)
    totals[VIOLATION, 0] = largest(worst)


def step(
    loss: Tube, row: int, norm: float, shares: Floats, values: Floats, room: Floats, width: Width
) -> None:
    inlined()
    like, count = doubles(width), shares.shape[1]
    for j in range(0, 1 if lanes(like) == 1 else count, lanes(like)):
        at, left = row * count + j, count - j
        target, cost, share, lower, upper = _read(loss, shares, like, at, left)
        softness = cost * norm
        ease = (like + 1.0) / maximum(softness + 0.5 * loss.squared, TINY)
        pull = target + softness * share - load_some(like, values, j, left)
        best = _clip((pull - _clip(pull, -loss.epsilon, loss.epsilon)) * ease, lower, upper)
        store_some(best, shares, at, left)
        store_some(cost * (best - share), values, j, lanes(like))


def respond(
    loss: Tube, last: Response, fall: Floats, length: float, softness: float, out: Response
) -> tuple[float, float]:
    like = slope = bending = zeros(fall, NARROW)
    ease = 1 / max(softness + 0.5 * loss.squared, TINY)
    for at in range(0, fall.size, lanes(like)):
        left = fall.size - at
        _, cost, before, lower, upper = _read(loss, last.shares, like, at, left)
        rate = load_some(like, fall, at, left)
        pull = load_some(like, last.pull, at, left) - rate * length
        wanted = (pull - _clip(pull, -loss.epsilon, loss.epsilon)) * ease
        stiffness = if_greater(upper, wanted, if_greater(wanted, lower, cost * ease, 0.0), 0.0)
        stiffness = if_greater(like + loss.epsilon, maximum(pull, like - pull), 0.0, stiffness)
        share = _clip(wanted, lower, upper)
        change = cost * (share - before)
        slope, bending = slope + change * rate, bending + stiffness * rate * rate
        store_some(pull, out.pull, at, left)
        store_some(share, out.shares, at, left)
        store_some(stiffness, out.stiffness, at, left)
        store_some(change, out.change, at, left)
    return lane_sum(slope), lane_sum(bending)
