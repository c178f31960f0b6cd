"""Crammer and Singer's loss, which couples a row's classes. See `losses` for the terms."""

from typing import NamedTuple

import numpy as np

from karush.linear.loss_types import GAP, LOSS, TINY, VIOLATION, Response, Width
from karush.runtime.arrays import Floats
from karush.runtime.jit import inner


class Joint(NamedTuple):
    """r[own class] − min r, where targets mark each row's class with 1.

    A row's shares sum to zero, and none is above its target. Its costs are all the same.
    """

    targets: Floats
    costs: Floats
    epsilon: float = 0.0
    squared: bool = False
    two_sided: bool = False


@inner
def _project(targets: Floats, z: Floats, softness: float) -> int:
    """Replace z by min(target, (z − level) / softness), at the level where that sums to zero.

    Returns how many shares are below their targets. Michelot's iteration finds them.
    """
    level, count, softness = np.inf, len(targets) + 1, max(softness, TINY)
    own = 0
    for j in range(len(targets)):
        own = j if targets[j] else own
    while True:
        capped = z[own] - softness > level
        total, below = softness * capped, 0
        for j in range(len(targets)):
            counts = not capped if j == own else z[j] <= level
            total += z[j] if counts else 0.0
            below += counts
        if not 0 < below < count:
            break
        level, count = total / below, below
    total = 0.0
    for j in range(len(targets)):
        z[j] = 0.0 if j == own else min(z[j] - level, 0.0) / softness
        total -= z[j]
    if total > 1 or (capped and total > 0):  # by rounding
        for j in range(len(targets)):
            z[j] /= total
        total = 1.0
    z[own] = total
    return count


def assess(
    loss: Joint, row: int, shares: Floats, values: Floats, totals: Floats, width: Width
) -> float:
    # Optimal shares are below their targets only where the residual is least.
    own, paid, holders = 0.0, 0.0, 0
    held, least, least_other = -np.inf, np.inf, np.inf
    for j in range(shares.shape[1]):
        target, share = loss.targets[row, j], shares[row, j]
        r = target - values[j]
        own, paid, least = own + target * r, paid + share * r, min(least, r)
        if share < target - 1e-15:  # a stored multiplier gives its share back only to rounding
            held, holders = max(held, r), holders + 1
        else:
            least_other = min(least_other, r)
    cost = loss.costs[row, 0]
    totals[LOSS, 0] += cost * (own - least)
    totals[GAP, 0] += cost * (own - least - paid)
    breach = held - (least if holders > 1 else least_other) if cost > 0 else -np.inf
    totals[VIOLATION, 0] = max(totals[VIOLATION, 0], breach)
    return breach


def step(
    loss: Joint, row: int, norm: float, shares: Floats, values: Floats, room: Floats, width: Width
) -> None:
    cost = loss.costs[row, 0]
    for j in range(len(room)):
        room[j] = loss.targets[row, j] - values[j] + norm * cost * shares[row, j]
    _project(loss.targets[row], room, norm * cost)
    for j in range(len(room)):
        values[j], shares[row, j] = cost * (room[j] - shares[row, j]), room[j]


def respond(
    loss: Joint, last: Response, fall: Floats, length: float, softness: float, out: Response
) -> tuple[float, float]:
    slope, bending = 0.0, 0.0
    for row in range(len(fall)):
        shares, targets, cost, least = (
            out.shares[row],
            loss.targets[row],
            loss.costs[row, 0],
            np.inf,
        )
        for j in range(len(shares)):
            shares[j] = last.pull[row, j] - length * fall[row, j]
            least = min(least, shares[j])
        # Only differences count, and those that count most are near the least.
        for j in range(len(shares)):
            out.pull[row, j] = shares[j] = shares[j] - least
        count = _project(targets, shares, softness)
        rate, total, squares = cost / max(softness, TINY) * (count > 1), 0.0, 0.0
        for j in range(len(shares)):
            moving = fall[row, j] * (shares[j] < targets[j])
            out.stiffness[row, j] = rate * (shares[j] < targets[j])
            out.change[row, j] = cost * (shares[j] - last.shares[row, j])
            slope += out.change[row, j] * fall[row, j]
            total, squares = total + moving, squares + moving * moving
        bending += rate * (squares - total * total / count)
    return slope, bending
