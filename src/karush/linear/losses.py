"""The losses of the linear SVMs, and the dual update by which every solver moves.

Each loss is a function of a row's residuals r = target − f(x), and has a dual form

    loss(r) = max over feasible u of  u·r − loss*(u),

where loss* is its convex conjugate and u = β/C. The row's part of the duality gap is
C·(loss(r) + loss*(u) − u·r), which is never negative. The *dual update* for z and a proximal
parameter σ ≥ 0 is

    the feasible u that maximises  u·z − loss*(u) − ½·σ·|u|².

With the shifted residual z = r + σ·u₀, that is a proximal step from u₀. Coordinate descent takes
it with σ = C·|x|², and Newton's method with a σ that it lowers as it goes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from karush.costs import LINEAR_PREFETCH_VALUES
from karush.linear.products import FULL_WIDTH, Width
from karush.runtime.arrays import Floats
from karush.runtime.intrinsics import (
    always_inline,
    float64_zeros,
    lane_sum,
    load_partial,
    prefetch,
    store_partial,
)
from karush.runtime.jit import by_type, inner, jit
from karush.runtime.simd import (
    NARROW,
    Vector,
    if_greater,
    lanes,
    largest,
    load,
    maximum,
    store,
    zeros,
)
from karush.tolerances import LINEAR_AT_BOUND, LINEAR_LEAST_DIVISOR

#: Rows of the totals that `assess` keeps, with a column for each separate problem.
LOSS, GAP, VIOLATION = range(3)


class HingeLoss(NamedTuple):
    """max(0, |r| − ε) or its square, for several separate functions, one in each column.

    That is the ε-insensitive loss if `two_sided`. Otherwise targets are ±1 and only a residual of
    the target's sign counts, which gives max(0, 1 − y·f(x)).
    """

    targets: Floats
    C: Floats
    epsilon: float
    squared: bool
    two_sided: bool


class CrammerSingerLoss(NamedTuple):
    """r[own class] − min r, where the targets are 1 for a row's own class and 0 for the others.

    A row's u sums to zero, and no item is above its target. Its C is the same for every class.
    """

    targets: Floats
    C: Floats
    epsilon: float = 0.0
    squared: bool = False
    two_sided: bool = False


Loss: TypeAlias = HingeLoss | CrammerSingerLoss


class DualUpdate(NamedTuple):
    """The dual update of every row."""

    #: The shifted residuals z, and the u that they give.
    residuals: Floats
    u: Floats
    #: dβ/dz, which is the generalised Hessian of the row's smoothed loss.
    curvature: Floats
    #: How far β is from that of the last update.
    change: Floats


# The hinge loss, in SIMD vectors. A vector holds several functions of one row, or one function of
# several rows. Spare lanes have C = 0, and so count for nothing.

#: Targets, C, u, and the lower and upper bounds of u.
_HingeLanes: TypeAlias = tuple[Vector, Vector, Vector, Vector, Vector]


@inner
def _load_hinge(loss: HingeLoss, u: Floats, like: Vector, at: int, count: int) -> _HingeLanes:
    always_inline()
    target, C = load_partial(like, loss.targets, at, count), load_partial(like, loss.C, at, count)
    bound = np.inf if loss.squared else 1.0
    other = bound if loss.two_sided else 0.0
    lower, upper = if_greater(target, 0.0, -other, -bound), if_greater(target, 0.0, bound, other)
    return target, C, load_partial(like, u, at, count), lower, upper


@inner
def _clip(x: Vector, lower: Vector, upper: Vector) -> Vector:
    always_inline()
    return if_greater(x, upper, upper, maximum(x, lower))


@inner
def _hinge_terms(
    loss: HingeLoss, loaded: _HingeLanes, value: Vector
) -> tuple[Vector, Vector, Vector]:
    """C·loss, the part of the duality gap, and the KKT violation, at a decision value."""
    always_inline()
    target, C, u, lower, upper = loaded
    r, minus_u, epsilon = target - value, u * -1.0, loss.epsilon
    distance = maximum(maximum(r, value - target) if loss.two_sided else target * r, epsilon)
    slack, abs_u = distance - epsilon, maximum(u, minus_u)
    weighted_loss = C * (slack * slack if loss.squared else slack)
    # The gap is written as two parts that are never negative, so a huge residual cannot cancel.
    miss = slack - abs_u * 0.5
    gap = C * (abs_u * distance - u * r + (miss * miss if loss.squared else slack - abs_u * slack))
    # The dual's slopes as u rises and as it falls. A squared loss has u²/4 in its conjugate.
    conjugate_slope = u * (0.5 * loss.squared)
    up = r - conjugate_slope - if_greater(minus_u, 0.0, -epsilon, epsilon)
    down = conjugate_slope - r + if_greater(u, 0.0, epsilon, -epsilon)
    up, down = if_greater(upper, u, up, -np.inf), if_greater(u, lower, down, -np.inf)
    return weighted_loss, gap, if_greater(C, 0.0, maximum(up, down), -np.inf)


def _assess_hinge(
    loss: HingeLoss, row: int, u: Floats, values: Floats, totals: Floats, width: Width
) -> float:
    always_inline()
    like, count, stride = float64_zeros(width), u.shape[1], totals.shape[1]
    worst = like - np.inf
    for j in range(0, 1 if lanes(like) == 1 else count, lanes(like)):
        loaded = _load_hinge(loss, u, like, row * count + j, count - j)
        value = load_partial(like, values, j, count - j)
        weighted_loss, gap, violation = _hinge_terms(loss, loaded, value)
        store(load(like, totals, LOSS * stride + j) + weighted_loss, totals, LOSS * stride + j)
        store(load(like, totals, GAP * stride + j) + gap, totals, GAP * stride + j)
        at = VIOLATION * stride + j
        store(maximum(violation, load(like, totals, at)), totals, at)
        worst = maximum(violation, worst)
    return largest(worst)


@jit
def _assess_hinge_column(
    loss: HingeLoss, u: Floats, values: Floats, totals: Floats, violations: Floats
) -> None:
    """`assess` for every row of a single function, a vector of rows at a time."""
    like = losses = gaps = worst = zeros(values, NARROW)
    for at in range(0, len(u), lanes(like)):
        left = len(u) - at
        loaded = _load_hinge(loss, u, like, at, left)
        value = load_partial(like, values, at, left)
        weighted_loss, gap, violation = _hinge_terms(loss, loaded, value)
        losses, gaps, worst = losses + weighted_loss, gaps + gap, maximum(violation, worst)
        store_partial(violation, violations, at, left)
    totals[LOSS, 0], totals[GAP, 0] = lane_sum(losses), lane_sum(gaps)
    totals[VIOLATION, 0] = largest(worst)


def _step_hinge(
    loss: HingeLoss, row: int, norm: float, u: Floats, values: Floats, scratch: Floats, width: Width
) -> None:
    always_inline()
    like, count = float64_zeros(width), u.shape[1]
    for j in range(0, 1 if lanes(like) == 1 else count, lanes(like)):
        at, left = row * count + j, count - j
        target, C, old, lower, upper = _load_hinge(loss, u, like, at, left)
        sigma = C * norm
        inverse = (like + 1.0) / maximum(sigma + 0.5 * loss.squared, LINEAR_LEAST_DIVISOR)
        z = target + sigma * old - load_partial(like, values, j, left)
        new = _clip((z - _clip(z, -loss.epsilon, loss.epsilon)) * inverse, lower, upper)
        store_partial(new, u, at, left)
        store_partial(C * (new - old), values, j, lanes(like))


@jit
def _update_hinge(
    loss: HingeLoss,
    last: DualUpdate,
    direction: Floats,
    length: float,
    sigma: float,
    out: DualUpdate,
) -> tuple[float, float]:
    like = slope = second_derivative = zeros(direction, NARROW)
    inverse = 1 / max(sigma + 0.5 * loss.squared, LINEAR_LEAST_DIVISOR)
    for at in range(0, direction.size, lanes(like)):
        left = direction.size - at
        _, C, old, lower, upper = _load_hinge(loss, last.u, like, at, left)
        rate = load_partial(like, direction, at, left)
        z = load_partial(like, last.residuals, at, left) - rate * length
        unclipped = (z - _clip(z, -loss.epsilon, loss.epsilon)) * inverse
        # β follows z only while u is between its bounds and |z| is at least ε.
        curvature = if_greater(
            upper, unclipped, if_greater(unclipped, lower, C * inverse, 0.0), 0.0
        )
        curvature = if_greater(like + loss.epsilon, maximum(z, like - z), 0.0, curvature)
        new = _clip(unclipped, lower, upper)
        change = C * (new - old)
        slope = slope + change * rate
        second_derivative = second_derivative + curvature * rate * rate
        store_partial(z, out.residuals, at, left)
        store_partial(new, out.u, at, left)
        store_partial(curvature, out.curvature, at, left)
        store_partial(change, out.change, at, left)
    return lane_sum(slope), lane_sum(second_derivative)


# Crammer and Singer's loss, which couples the classes of a row.


@inner
def _project(targets: Floats, z: Floats, sigma: float) -> int:
    """Replace z by u = min(target, (z − level) / σ), at the level where that sums to zero.

    This is a projection onto a simplex, by Michelot's iteration. Returns how many items of u are
    below their targets.
    """
    level, count, sigma = np.inf, len(targets) + 1, max(sigma, LINEAR_LEAST_DIVISOR)
    own = 0
    for j in range(len(targets)):
        own = j if targets[j] else own
    while True:
        capped = z[own] - sigma > level
        total, below = sigma * capped, 0
        for j in range(len(targets)):
            counts = not capped if j == own else z[j] <= level
            total += z[j] if counts else 0.0
            below += counts
        if not 0 < below < count:
            break
        level, count = total / below, below
    total = 0.0
    for j in range(len(targets)):
        z[j] = 0.0 if j == own else min(z[j] - level, 0.0) / sigma
        total -= z[j]
    if total > 1 or (capped and total > 0):  # rounding has moved the own class off its bound
        for j in range(len(targets)):
            z[j] /= total
        total = 1.0
    z[own] = total
    return count


def _assess_crammer_singer(
    loss: CrammerSingerLoss, row: int, u: Floats, values: Floats, totals: Floats, width: Width
) -> float:
    # At the optimum, u is free (below its target) only for the classes of least residual.
    own, u_times_r, n_free = 0.0, 0.0, 0
    largest_free, least, least_bound = -np.inf, np.inf, np.inf
    for j in range(u.shape[1]):
        target, u_j = loss.targets[row, j], u[row, j]
        r = target - values[j]
        own, u_times_r, least = own + target * r, u_times_r + u_j * r, min(least, r)
        if u_j < target - LINEAR_AT_BOUND:
            largest_free, n_free = max(largest_free, r), n_free + 1
        else:
            least_bound = min(least_bound, r)
    C = loss.C[row, 0]
    totals[LOSS, 0] += C * (own - least)
    totals[GAP, 0] += C * (own - least - u_times_r)
    violation = largest_free - (least if n_free > 1 else least_bound) if C > 0 else -np.inf
    totals[VIOLATION, 0] = max(totals[VIOLATION, 0], violation)
    return violation


def _step_crammer_singer(
    loss: CrammerSingerLoss,
    row: int,
    norm: float,
    u: Floats,
    values: Floats,
    scratch: Floats,
    width: Width,
) -> None:
    C = loss.C[row, 0]
    for j in range(len(scratch)):
        scratch[j] = loss.targets[row, j] - values[j] + norm * C * u[row, j]
    _project(loss.targets[row], scratch, norm * C)
    for j in range(len(scratch)):
        values[j], u[row, j] = C * (scratch[j] - u[row, j]), scratch[j]


@jit
def _update_crammer_singer(
    loss: CrammerSingerLoss,
    last: DualUpdate,
    direction: Floats,
    length: float,
    sigma: float,
    out: DualUpdate,
) -> tuple[float, float]:
    slope, second_derivative = 0.0, 0.0
    for row in range(len(direction)):
        u, targets, C, least = out.u[row], loss.targets[row], loss.C[row, 0], np.inf
        for j in range(len(u)):
            u[j] = last.residuals[row, j] - length * direction[row, j]
            least = min(least, u[j])
        # Only differences count, and those near the least need the most digits.
        for j in range(len(u)):
            out.residuals[row, j] = u[j] = u[j] - least
        n_free = _project(targets, u, sigma)
        curvature, total, squares = C / max(sigma, LINEAR_LEAST_DIVISOR) * (n_free > 1), 0.0, 0.0
        for j in range(len(u)):
            rate = direction[row, j] * (u[j] < targets[j])
            out.curvature[row, j] = curvature * (u[j] < targets[j])
            out.change[row, j] = C * (u[j] - last.u[row, j])
            slope += out.change[row, j] * direction[row, j]
            total, squares = total + rate, squares + rate * rate
        second_derivative += curvature * (squares - total * total / n_free)
    return slope, second_derivative


# What the solvers call, for either loss.


def _by_loss(hinge: Callable[..., object], joint: Callable[..., object]) -> Callable[..., float]:
    return by_type({HingeLoss: hinge, CrammerSingerLoss: joint})


#: Add a row's loss and its part of the duality gap to the totals, and return its KKT violation.
#: A negative violation is how far the residuals may move before u would.
assess = _by_loss(_assess_hinge, _assess_crammer_singer)
#: Give a row the u that is best while the other rows stay as they are, and replace its decision
#: values by the change of its β.
coordinate_step = _by_loss(_step_hinge, _step_crammer_singer)


def zero_totals(loss: Loss) -> Floats:
    """Totals for `assess`, with spare columns to fill the last vector."""
    count, n_lanes = loss.targets.shape[1], len(FULL_WIDTH)
    return np.zeros((3, 1 if count == 1 else -(-count // n_lanes) * n_lanes))


@jit
def _assess_rows(
    loss: Loss, u: Floats, values: Floats, totals: Floats, violations: Floats, width: Width
) -> None:
    for row in range(len(u)):
        for array in (loss.targets, loss.C, u, values):
            prefetch(array, row * u.shape[1] + LINEAR_PREFETCH_VALUES)
        violations[row] = assess(loss, row, u, values[row], totals, width)


def assess_rows(loss: Loss, u: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The totals over all the rows, and each row's violation."""
    totals, violations, count = zero_totals(loss), np.empty(len(values)), values.shape[1]
    if isinstance(loss, HingeLoss) and count == 1:
        _assess_hinge_column(loss, u, values, totals, violations)
        return totals, violations
    _assess_rows(loss, u, values, totals, violations, FULL_WIDTH)
    return totals[:, : count if isinstance(loss, HingeLoss) else 1], violations


def dual_update_along(
    loss: Loss, last: DualUpdate, direction: Floats, length: float, sigma: float
) -> tuple[DualUpdate, float, float]:
    """The update once the decision values have moved by length·direction.

    Also returns what a line search needs: change·direction, and the second derivative of the
    smoothed loss in the length.
    """
    shape = direction.shape
    out = DualUpdate(np.empty(shape), np.empty(shape), np.empty(shape), np.empty(shape))
    if isinstance(loss, HingeLoss):
        return out, *_update_hinge(loss, last, direction, length, sigma, out)
    return out, *_update_crammer_singer(loss, last, direction, length, sigma, out)


def dual_update(loss: Loss, z: Floats, sigma: float, old_u: Floats | None = None) -> DualUpdate:
    """The update for the shifted residuals z. Its change means something only given `old_u`."""
    last = DualUpdate(z, z if old_u is None else old_u, z, z)
    return dual_update_along(loss, last, z, 0.0, float(sigma))[0]


def nearest_feasible(loss: Loss, beta: Floats) -> Floats:
    """The feasible u that is nearest to β/C."""
    u = beta / np.where(loss.C > 0, loss.C, np.inf)
    # With no ε and a quadratic term of ½|u|² in all, the dual update is a projection.
    return dual_update(loss._replace(epsilon=0.0), u, 0.5 if loss.squared else 1.0).u


def curvature_times(curvature: Floats, change: Floats) -> Floats:
    """The change of β for a small change of z. Several columns mean Crammer and Singer's loss."""
    product = curvature * change
    if curvature.shape[1] > 1:
        total = np.maximum(curvature.sum(axis=1, keepdims=True), LINEAR_LEAST_DIVISOR)
        product -= curvature * (product.sum(axis=1, keepdims=True) / total)
    return product
