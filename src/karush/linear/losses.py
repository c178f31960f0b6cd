"""The losses, each as a function of a row's residuals r = target − f(x).

A loss is the largest value of u·r − price(u) over a set of *shares* u, and a row's multipliers are
its cost times its shares. Every solver moves by the *response* to a pull z with some softness,

    the share that maximises  u·z − price(u) − ½·softness·|u|².

With z = r + softness·u₀ that is a step from u₀: coordinate descent takes it with softness
cost·|x|², and Newton's method with a softness that it lowers as it goes.
"""

from typing import Any, TypeAlias

import numpy as np

from karush.linear import joint, tube
from karush.linear.intrinsics import prefetch
from karush.linear.joint import Joint
from karush.linear.loss_types import TINY, Response, Width
from karush.linear.row_algebra import Several
from karush.linear.tube import Tube
from karush.runtime.arrays import Floats
from karush.runtime.jit import by_type, jit

Loss: TypeAlias = Tube | Joint


def _variants(for_tube: Any, for_joint: Any) -> dict[type, Any]:
    return {Tube: for_tube, Joint: for_joint}


#: Add a row's loss and its part of the duality gap to the totals, and return its *breach*: how
#: far its residuals are from what its shares ask for, or if negative, how far they may move.
assess = by_type(_variants(tube.assess, joint.assess))
#: Give a row the shares that are best while the other rows stay as they are, and replace its
#: values by the change of its multipliers.
step = by_type(_variants(tube.step, joint.step))

_assess_column = jit(tube.assess_column)
_responders = _variants(jit(tube.respond), jit(joint.respond))
_VECTOR = Several(0.0).width


def no_totals(loss: Loss) -> Floats:
    """Totals of zero, with spare columns to fill the last vector."""
    count, lanes = loss.targets.shape[1], len(_VECTOR)
    return np.zeros((3, 1 if count == 1 else -(-count // lanes) * lanes))


@jit
def _assess_rows(
    loss: Loss, shares: Floats, values: Floats, totals: Floats, breaches: Floats, width: Width
) -> None:
    for row in range(len(shares)):
        for array in (loss.targets, loss.costs, shares, values):
            prefetch(array, row * shares.shape[1] + 128)
        breaches[row] = assess(loss, row, shares, values[row], totals, width)


def assess_rows(loss: Loss, shares: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The totals over all the rows, and each row's breach."""
    totals, breaches, count = no_totals(loss), np.empty(len(values)), values.shape[1]
    if isinstance(loss, Tube) and count == 1:
        _assess_column(loss, shares, values, totals, breaches)
        return totals, breaches
    _assess_rows(loss, shares, values, totals, breaches, _VECTOR)
    return totals[:, : 1 if isinstance(loss, Joint) else count], breaches


def respond_along(
    loss: Loss, last: Response, fall: Floats, length: float, softness: float
) -> tuple[Response, float, float]:
    """The response to the last pull less length·fall, with change·fall and the rate of its fall."""
    shape = fall.shape
    out = Response(np.empty(shape), np.empty(shape), np.empty(shape), np.empty(shape))
    slope, bending = _responders[type(loss)](loss, last, fall, length, softness, out)
    return out, slope, bending


def respond(loss: Loss, pull: Floats, softness: float, before: Floats | None = None) -> Response:
    """The response of every row to a pull. Its change is from the shares `before`."""
    last = Response(pull, pull if before is None else before, pull, pull)
    return respond_along(loss, last, pull, 0.0, float(softness))[0]


def feasible(loss: Loss, shares: Floats) -> Floats:
    """The nearest shares that the loss allows."""
    return respond(loss._replace(epsilon=0.0), shares, 0.5 if loss.squared else 1.0).shares


def bend(stiffness: Floats, change: Floats) -> Floats:
    """The change of the multipliers for a small change of pull. Several columns are `Joint`."""
    product = stiffness * change
    if stiffness.shape[1] > 1:
        total = stiffness.sum(axis=1, keepdims=True)
        product -= stiffness * (product.sum(axis=1, keepdims=True) / np.maximum(total, TINY))
    return product
