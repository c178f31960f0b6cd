"""One pool of Python threads, for compiled code that releases the GIL.

Tasks that run side by side share the threads equally for their own parts, so the last ones to end
take over the threads of the others. The caller always takes part, so a busy pool delays nobody.
"""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from numba.core import types
from numba.extending import intrinsic

from karush.costs import THREAD_CYCLES
from karush.runtime import forks
from karush.runtime.cores import thread_count
from karush.runtime.native_pools import serial_blas as serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

#: The seconds between checkpoints, for a thread that is only waiting.
WAKE_INTERVAL = 0.05


class _Team:
    """Some threads that work on one thing."""

    def __init__(self, n_threads: int, count: int, parent: "_Team | None") -> None:
        self._n_threads, self._parent = n_threads, parent
        #: An item for each that has not finished. Threads may share a list.
        self.running = [None] * count
        #: Not empty once one of them has failed or been interrupted.
        self.failures: list[BaseException] = []

    @property
    def share(self) -> int:
        """The threads that each of them may use now."""
        return max(1, self._n_threads // max(1, len(self.running)))

    @property
    def failed(self) -> bool:
        return bool(self.failures) or (self._parent is not None and self._parent.failed)


class _Context(threading.local):
    #: Or the team whose share this thread has.
    n_jobs: int | _Team | None = 1
    team: _Team | None = None


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1024, "karush")  # threads start only when needed


_context = _Context()
_pool = _new_pool()


def _replace_pool() -> None:
    global _pool
    _pool = _new_pool()


forks.in_child(_replace_pool)


def available() -> int:
    """How many threads the caller may use."""
    if isinstance(_context.n_jobs, _Team):
        return _context.n_jobs.share
    count = _context.n_jobs = thread_count(_context.n_jobs)
    return count


class using:
    """Let the work of this thread spread over `thread_count(n_jobs)` threads.

    They are counted only when some work is large enough to share.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs

    def __enter__(self) -> None:
        self._before, _context.n_jobs = _context.n_jobs, self._n_jobs

    def __exit__(self, *_: object) -> None:
        _context.n_jobs = self._before


def checkpoint() -> None:
    """Give up if a task beside this one has. Ctrl-C reaches only the main thread by itself."""
    if _context.team and _context.team.failed:
        raise CancelledError


def together(task: Callable[[], None], count: int) -> None:
    """Call `task` on up to `count` threads at once. It must return only when no work is left."""
    if count <= 1 or (n_threads := available()) == 1:
        return task()
    count = min(count, n_threads)
    team = _Team(n_threads, count, _context.team)
    failures = team.failures

    def guarded() -> None:
        before = _context.n_jobs, _context.team
        try:
            _context.n_jobs = _context.team = team
            task()
        except BaseException as failure:
            failures.append(failure)
        finally:
            _context.n_jobs, _context.team = before
            team.running.pop()

    helpers: list[Future[None]] = []
    try:
        with contextlib.suppress(RuntimeError):  # no more threads, as when Python is exiting
            helpers.extend(_pool.submit(guarded) for _ in range(count - 1))
        guarded()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as failure:
        failures.append(failure)
    if failures:
        raise failures[0]


def side_by_side(
    function: Callable[[Item], Result], items: Sequence[Item], count: int | None = None
) -> list[Result]:
    """`function` of each item, in order, on up to `count` threads."""
    if len(items) == 1:
        checkpoint()
        return [function(items[0])]
    results: list[Any] = [None] * len(items)
    # Threads may share a deque. Without the GIL, an iterator can give two of them the same item.
    positions = deque(range(len(items)))

    def task() -> None:
        while True:
            try:
                position = positions.popleft()
            except IndexError:
                return
            checkpoint()
            results[position] = function(items[position])

    together(task, min(len(items), count or len(items)))
    return results


class Once(Generic[Result]):
    """A value that the first thread to need it computes, while any others wait."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self._make, self._made = make, list[Result]()
        #: A lock for each process, since a forked child may inherit its parent's held.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[type["Once[Result]"], tuple[Callable[[], Result]]]:
        return Once, (self._make,)

    def get(self) -> Result:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._made:
                self._made.append(self._make())
            return self._made[0]


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Atomically add one to counter[0] and return its old value, in compiled code."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", pointer, context.get_constant(types.intp, 1), "monotonic")

    return types.intp(counter), generate


def scheduled(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    cycles: Sequence[float],
    most_at_once: float = math.inf,
    in_order: bool = False,
) -> list[Result]:
    """`function` of each item, for tasks that take about so many cycles and can use threads too.

    They run side by side, the longest first unless they must begin `in_order`. One that is all
    Python runs alone, since threads would only contend for it.

    Memory limits `most_at_once`, and never a task's method, so results do not depend on threads.
    """
    if len(items) < 2 or max(cycles) <= THREAD_CYCLES:
        return [function(item) for item in items]
    count = int(max(1, min(most_at_once, len(items))))
    if in_order:
        return side_by_side(function, items, count)
    shared = [k for k, own in enumerate(cycles) if own > THREAD_CYCLES]
    shared.sort(key=lambda k: -cycles[k])
    results = dict(
        zip(shared, side_by_side(lambda k: function(items[k]), shared, count), strict=True)
    )
    return [results[k] if k in results else function(item) for k, item in enumerate(items)]
