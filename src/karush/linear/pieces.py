"""Cut work into pieces by its size alone, counted in cycles.

Sums then do not depend on the number of threads, and no compiled call keeps Ctrl-C waiting.
"""

from collections.abc import Callable

from karush.runtime import threads
from karush.runtime.arrays import Floats

#: Cycles of work that are worth a thread, and that one compiled call may take.
THREAD_WORK, CALL_WORK = 6e5, 3e7


def slices(start: int, stop: int, step: float) -> list[slice]:
    step = max(1, int(step))
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def in_pieces(fill: Callable[[slice], None], count: int, cost: float) -> None:
    """Call `fill` on pieces of `count` rows of `cost` cycles each, side by side."""
    if count * cost < 2 * THREAD_WORK:
        return fill(slice(0, count))
    work = min(max(count * cost / 8, THREAD_WORK), CALL_WORK)
    threads.side_by_side(fill, slices(0, count, 1 + work / cost))


def summed(
    add: Callable[[slice, Floats], None], count: int, cost: float, zeros: Callable[[], Floats]
) -> Floats:
    """The sum over `count` rows of `cost` cycles each, which `add` takes a piece at a time."""
    total = zeros()
    if count * cost < 2 * THREAD_WORK:
        add(slice(0, count), total)
        return total
    n_shares = int(min(8, count * cost / max(THREAD_WORK, 30 * total.size)))
    n_shares = max(1, n_shares - n_shares % 2)

    def partial_sum(share: slice) -> Floats:
        out = zeros() if share.start else total
        for part in slices(share.start, share.stop, max(CALL_WORK / cost, 64)):
            threads.checkpoint()
            add(part, out)
        return out

    for other in threads.side_by_side(partial_sum, slices(0, count, -(-count // n_shares)))[1:]:
        total += other
    return total
