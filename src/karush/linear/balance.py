"""Make multipliers sum to zero, as a free intercept demands, by making some of them smaller."""

import numpy as np

from karush.linear.losses import Joint, Loss
from karush.runtime.arrays import Floats


def balanced(loss: Loss, shares: Floats) -> Floats:
    """The shares with some made smaller, so that each function's multipliers sum to zero."""
    beta = loss.costs * shares
    if isinstance(loss, Joint):
        flows = np.maximum(-(loss.targets.T @ beta), 0.0)
        factors = _circulation(flows) / np.where(flows > 0, flows, np.inf)
        rivals = shares * (loss.targets @ factors)
        changed = ((rivals != shares) & (loss.targets == 0)).any(axis=1, keepdims=True)
        return np.where(changed, rivals - loss.targets * rivals.sum(axis=1, keepdims=True), shares)
    shares = shares.copy()
    for column, multipliers in zip(shares.T, beta.T, strict=True):
        if excess := multipliers.sum():
            heavy = multipliers * np.sign(excess) > 0
            # Shares at a bound stay there if the others can take it all.
            free = heavy & (np.abs(column) != 1)
            heavy = free if abs(multipliers @ free) >= abs(excess) else heavy
            column *= 1 - heavy * min(excess / (multipliers @ heavy), 1.0)
    return shares


def _circulation(flows: Floats) -> Floats:
    """What is left of the flows between classes once each class receives what it sends.

    Any surplus leads along some path to a deficit, and is taken off that path.
    """
    flows, rounding = flows.copy(), 1e-13 * flows.sum()
    for _ in range(2 * flows.size):
        surplus = flows.sum(axis=1) - flows.sum(axis=0)
        source = int(surplus.argmax())
        if not surplus[source] > rounding:
            return flows
        # The widest path, by Dijkstra's method.
        width, before, left = (
            np.zeros(len(flows)),
            np.zeros(len(flows), np.intp),
            set(range(len(flows))),
        )
        width[source] = surplus[source]
        while left:
            left.remove(node := max(left, key=width.__getitem__))
            wider = np.minimum(width[node], flows[node]) > width
            width[wider], before[wider] = np.minimum(width[node], flows[node, wider]), node
        sink = int(np.minimum(width, -surplus).argmax())
        amount = min(width[sink], -surplus[sink])
        while sink != source and amount > 0:
            flows[before[sink], sink] -= amount
            sink = before[sink]
    return np.zeros_like(flows)
