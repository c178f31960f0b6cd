"""The passes of dual coordinate descent, in compiled code that can stop and resume at any row."""

from typing import NamedTuple

import numpy as np

from karush.data.rows import Rows
from karush.linear.intrinsics import inlined, prefetch
from karush.linear.loss_types import GAP, VIOLATION
from karush.linear.losses import Loss, assess, step
from karush.linear.row_algebra import Way, add_row, fetch, fetch_weights, row_times
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

#: Rows are set aside when they are further from moving than this share of the largest violation.
CLEAR = 0.1
#: Rows whose breach is above this share of the largest get up to half a pass to themselves.
_HOT = 0.3
#: Steps are taken as if rows were this much shorter. Any factor above ½ converges.
_RELAX = 0.75


class Walk(NamedTuple):
    """Where a round has got to, and room to work in."""

    #: The active rows, then extra visits to the hot ones, and the breaches they were found with.
    queue: Indices
    breaches: Floats
    #: The next place in the queue, the end of the active rows, and the end of the extra visits.
    marks: Indices
    seed: Indices
    #: What `assess` has found in this pass.
    totals: Floats
    #: The centre of a free intercept's penalty, or else empty.
    centre: Floats
    values: Floats
    room: Floats


@inner
def shuffle(order: Indices, start: int, stop: int, seed: Indices) -> None:
    """Fisher and Yates's shuffle of a stretch, by Knuth's 64-bit congruential generator."""
    state = seed[0]
    for last in range(stop - 1, start, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.intp((state >> np.uint64(32)) * np.uint64(last + 1 - start) >> np.uint64(32))
        order[last], order[start + other] = order[start + other], order[last]
    seed[0] = state


@inner
def _requeue(walk: Walk, active: int, aim: Floats, violation: float) -> tuple[int, int]:
    """After a pass, the ends of the active rows and of the extra visits. Both are 0 when done."""
    worst, done = 0.0, True
    for j in range(len(aim)):
        worst = max(worst, walk.totals[VIOLATION, j])
        done &= walk.totals[GAP, j] <= aim[j]
    if done and worst <= violation:
        return 0, 0
    kept, n_hot = 0, 0
    for place in range(active):
        breach = walk.breaches[place]
        walk.queue[kept], walk.breaches[kept] = walk.queue[place], breach
        kept, n_hot = kept + (breach > -CLEAR * worst), n_hot + (breach > _HOT * worst)
    # A few rows, such as near copies with opposite labels, can need most of the steps.
    end, visits = kept, min(active // (2 * n_hot + 1), 100)
    for place in range(kept if visits > 2 else 0):
        for _ in range(visits if walk.breaches[place] > _HOT * worst else 0):
            walk.queue[end] = walk.queue[place]
            end += 1
    return kept, end


@inner
def _look_ahead(rows: Rows, loss: Loss, shares: Floats, soon: int, later: int) -> None:
    inlined()
    fetch(rows, soon, later)
    prefetch(rows.norms, soon)
    count = shares.shape[1]
    for array in (shares, loss.targets, loss.costs):
        prefetch(array, soon * count)
        prefetch(array, soon * count + count - 1)


@jit
def sweep(
    way: Way,
    rows: Rows,
    loss: Loss,
    weights: Floats,
    shares: Floats,
    walk: Walk,
    aim: Floats,
    violation: float,
    most: int,
) -> int:
    """Visit at most so many rows, until a pass finds the gaps and violation asked for.

    Returns the number of visits. No row is left active once the round is over.
    """
    queue, breaches, marks, seed, totals, centre, values, room = walk
    place, active, end, visits = marks[0], marks[1], marks[2], 0
    while active and visits < most:
        stop = active if place < active else end
        if place == 0 or place == active:
            shuffle(queue, place, stop, seed)
            for j in range(totals.size):
                totals.flat[j] = 0.0
        last = min(stop, place + most - visits) - 1
        for at in range(place, last + 1):
            row = queue[at]
            _look_ahead(rows, loss, shares, queue[min(at + 4, last)], queue[min(at + 8, last)])
            if len(way.width) == 1:
                fetch_weights(rows, queue[min(at + 1, last)], weights)
            row_times(way, rows, row, weights, values)
            breaches[at] = breach = assess(loss, row, shares, values, totals, way.width)
            if breach > 0:
                norm = _RELAX * (rows.norms[row] + way.constant * way.constant)
                step(loss, row, norm, shares, values, room, way.width)
                add_row(way, rows, row, values, weights)
        place, visits = last + 1, visits + last + 1 - place
        if place < stop:
            break
        for j in range(len(centre)):
            shift = 0.5 * (weights[len(weights) - len(centre) + j] - centre[j])
            weights[len(weights) - len(centre) + j] += shift
            centre[j] += shift
        place = 0
        if stop == active:
            active, end = _requeue(walk, active, aim, violation)
            place = active if end > active else 0
    marks[0], marks[1], marks[2] = place, active, end
    return visits
