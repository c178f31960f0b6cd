"""The losses, each as a function of a row's residuals r = target − f(x).

A loss is the largest value of u·r − price(u) over a set of *shares* u, and a row's multipliers are
its cost times its shares. Every solver moves by the *response* to a pull z with some softness,

    the share that maximises  u·z − price(u) − ½·softness·|u|².

With z = r + softness·u₀ that is a step from u₀: coordinate descent takes it with softness
cost·|x|², and Newton's method with a softness that it lowers as it goes.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from karush.runtime.arrays import Floats
from karush.runtime.jit import by_type, inner, jit
from karush.solvers.linear.row_algebra import inlined

_TINY = 1e-300
#: Rows of the totals that `assess` keeps, with a column for each separate problem.
LOSS, GAP, VIOLATION = range(3)


class Tube(NamedTuple):
    """max(0, |r| − ε) or its square, for several separate functions, one in each column.

    Unless `two_sided`, targets are ±1 and only a residual of the target's sign counts: the hinge.
    """

    targets: Floats
    costs: Floats
    epsilon: float
    squared: bool
    two_sided: bool


class Joint(NamedTuple):
    """Crammer and Singer's loss, r[own class] − min r, where targets mark each row's class with 1.

    A row's shares sum to zero, and none is above its target. Its costs are all the same.
    """

    targets: Floats
    costs: Floats
    epsilon: float = 0.0
    squared: bool = False
    two_sided: bool = False


Loss: TypeAlias = Tube | Joint


@inner
def _box(loss: Loss, target: float) -> tuple[float, float]:
    cap = np.inf if loss.squared else 1.0
    other = cap if loss.two_sided else 0.0
    return -(other if target > 0 else cap), cap if target > 0 else other


@inner
def _beyond(z: float, epsilon: float) -> float:
    return z - min(max(z, -epsilon), epsilon)


@inner
def _width(loss: Loss, softness: float) -> float:
    """The change of pull for a unit change of share. A squared loss has the price u²/4."""
    return max(softness + 0.5 * loss.squared, _TINY)


@inner
def _joint_response(targets: Floats, z: Floats, width: float) -> int:
    """Replace z by min(target, (z − level) / width), at the level where that sums to zero.

    Returns how many shares are below their targets. Michelot's iteration finds them.
    """
    level, count = np.inf, len(targets) + 1
    own = 0
    for j in range(len(targets)):
        own = j if targets[j] else own
    while True:
        capped = z[own] - width > level
        total, below = width * capped, 0
        for j in range(len(targets)):
            counts = not capped if j == own else z[j] <= level
            total += z[j] if counts else 0.0
            below += counts
        if not 0 < below < count:
            break
        level, count = total / below, below
    total = 0.0
    for j in range(len(targets)):
        z[j] = 0.0 if j == own else min(z[j] - level, 0.0) / width
        total -= z[j]
    if total > 1 or (capped and total > 0):  # by rounding
        for j in range(len(targets)):
            z[j] /= total
        total = 1.0
    z[own] = total
    return count


def _step_tube(loss: Loss, row: int, norm: float, shares: Floats, values: Floats) -> None:
    inlined()
    for j in range(shares.shape[1]):
        target, softness = loss.targets[row, j], norm * loss.costs[row, j]
        lower, upper = _box(loss, target)
        pull = _beyond(target - values[j] + softness * shares[row, j], loss.epsilon)
        values[j] = min(max(pull / _width(loss, softness), lower), upper)


def _step_joint(loss: Loss, row: int, norm: float, shares: Floats, values: Floats) -> None:
    softness = norm * loss.costs[row, 0]
    for j in range(shares.shape[1]):
        values[j] = loss.targets[row, j] - values[j] + softness * shares[row, j]
    _joint_response(loss.targets[row], values, _width(loss, softness))


#: Replace a row's values by the shares that are best while the other rows stay as they are.
step = by_type({Tube: _step_tube, Joint: _step_joint})


def _assess_tube(loss: Loss, row: int, shares: Floats, values: Floats, totals: Floats) -> float:
    inlined()
    worst, epsilon, give = -np.inf, loss.epsilon, 0.5 * loss.squared
    for j in range(shares.shape[1]):
        target, cost, share = loss.targets[row, j], loss.costs[row, j], shares[row, j]
        r = target - values[j]
        excess = max((abs(r) if loss.two_sided else target * r) - epsilon, 0.0)
        value = excess * excess if loss.squared else excess
        totals[LOSS, j] += cost * value
        totals[GAP, j] += cost * (value - share * (r - 0.5 * give * share) + epsilon * abs(share))
        lower, upper = _box(loss, target)
        r -= give * share
        rise = r - (epsilon if share >= 0 else -epsilon) if share < upper else -np.inf
        fall = (epsilon if share > 0 else -epsilon) - r if share > lower else -np.inf
        breach = max(rise, fall) if cost > 0 else -np.inf
        totals[VIOLATION, j] = max(totals[VIOLATION, j], breach)
        worst = max(worst, breach)
    return worst


def _assess_joint(loss: Loss, row: int, shares: Floats, values: Floats, totals: Floats) -> float:
    # Optimal shares are below their targets only where the residual is least.
    own, paid, holders = 0.0, 0.0, 0
    held, least, least_other = -np.inf, np.inf, np.inf
    for j in range(shares.shape[1]):
        target, share = loss.targets[row, j], shares[row, j]
        r = target - values[j]
        own, paid, least = own + target * r, paid + share * r, min(least, r)
        if share < target:
            held, holders = max(held, r), holders + 1
        else:
            least_other = min(least_other, r)
    cost = loss.costs[row, 0]
    totals[LOSS, 0] += cost * (own - least)
    totals[GAP, 0] += cost * (own - least - paid)
    breach = held - (least if holders > 1 else least_other) if cost > 0 else -np.inf
    totals[VIOLATION, 0] = max(totals[VIOLATION, 0], breach)
    return breach


#: Add a row's loss and its part of the duality gap to the totals, and return its *breach*: how
#: far its residuals are from what its shares ask for, or if negative, how far they may move.
assess = by_type({Tube: _assess_tube, Joint: _assess_joint})


@jit
def assess_rows(
    loss: Loss, shares: Floats, values: Floats, totals: Floats, breaches: Floats
) -> None:
    for row in range(len(shares)):
        breaches[row] = assess(loss, row, shares, values[row], totals)


class Response(NamedTuple):
    """Every row's shares, and the rate at which its multipliers follow the pull."""

    shares: Floats
    stiffness: Floats


def _respond_tube(
    loss: Loss, z: Floats, fall: Floats, length: float, softness: float, out: Response
) -> None:
    ease = 1 / _width(loss, softness)
    for at in range(np.uintp(z.size)):
        lower, upper = _box(loss, loss.targets.flat[at])
        pull = z.flat[at] - length * fall.flat[at]
        share = _beyond(pull, loss.epsilon) * ease
        free = (lower < share) & (share < upper) & (abs(pull) >= loss.epsilon)
        out.shares.flat[at] = min(max(share, lower), upper)
        out.stiffness.flat[at] = loss.costs.flat[at] * ease * free


def _respond_joint(
    loss: Loss, z: Floats, fall: Floats, length: float, softness: float, out: Response
) -> None:
    width = _width(loss, softness)
    for row in range(len(z)):
        shares, targets = out.shares[row], loss.targets[row]
        for j in range(len(shares)):
            shares[j] = z[row, j] - length * fall[row, j]
        rate = loss.costs[row, 0] / width * (_joint_response(targets, shares, width) > 1)
        for j in range(len(shares)):
            out.stiffness[row, j] = rate * (shares[j] < targets[j])


_respond = by_type({Tube: _respond_tube, Joint: _respond_joint})


@jit
def _respond_rows(
    loss: Loss, z: Floats, fall: Floats, length: float, softness: float, out: Response
) -> None:
    _respond(loss, z, fall, length, softness, out)


def respond(
    loss: Loss, z: Floats, softness: float, fall: Floats | None = None, length: float = 0.0
) -> Response:
    """The response of every row to the pull z − length·fall."""
    out = Response(np.empty_like(z), np.empty_like(z))
    _respond_rows(loss, z, z if fall is None else fall, float(length), float(softness), out)
    return out


def feasible(loss: Loss, shares: Floats) -> Floats:
    """The nearest shares that the loss allows."""
    return respond(loss._replace(epsilon=0.0), shares, 0.5 if loss.squared else 1.0).shares


def bend(stiffness: Floats, change: Floats) -> Floats:
    """The change of the multipliers for a small change of pull. Several columns are `Joint`."""
    product = stiffness * change
    if stiffness.shape[1] > 1:
        total = stiffness.sum(axis=1, keepdims=True)
        product -= stiffness * (product.sum(axis=1, keepdims=True) / np.maximum(total, _TINY))
    return product
