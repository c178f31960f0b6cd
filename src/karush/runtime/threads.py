"""One pool of Python threads, for compiled code that releases the GIL.

Work is split one level deep: a task that already runs beside others runs its own parts inline.
The caller always takes part, so a busy pool delays nobody.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from numba.core import types
from numba.extending import intrinsic
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Context(threading.local):
    count = 1
    #: Not empty once a task that runs beside this one has failed or been interrupted.
    failures: Sequence[BaseException] = ()


class _Process:
    """What a forked child must not inherit."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1024, "karush")  # threads start only when needed
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_context = _Context()
_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def available() -> int:
    """How many threads the caller may use."""
    return _context.count


@contextlib.contextmanager
def using(count: int) -> Iterator[None]:
    """Let the work of this thread spread over `count` threads."""
    before, _context.count = _context.count, count
    try:
        yield
    finally:
        _context.count = before


def checkpoint() -> None:
    """Give up if a task beside this one has. Ctrl-C reaches only the main thread by itself."""
    if _context.failures:
        raise CancelledError


def together(task: Callable[[], None], count: int) -> None:
    """Call `task` on up to `count` threads at once. It must return only when no work is left."""
    count = min(count, _context.count)
    if count <= 1:
        return task()
    failures: list[BaseException] = []

    def guarded() -> None:
        before = _context.count, _context.failures
        try:
            _context.count, _context.failures = 1, failures
            task()
        except BaseException as failure:
            failures.append(failure)
        finally:
            _context.count, _context.failures = before

    helpers: list[Future[None]] = []
    try:
        with contextlib.suppress(RuntimeError):  # no more threads, as when Python is exiting
            helpers.extend(_process.pool.submit(guarded) for _ in range(count - 1))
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
    results: list[Any] = [None] * len(items)
    positions = iter(range(len(items)))

    def task() -> None:
        for position in positions:
            checkpoint()
            results[position] = function(items[position])

    together(task, min(len(items), count or len(items)))
    return results


class Once(Generic[Result]):
    """A value that the first thread to need it computes, while any others wait."""

    def __init__(self, make: Callable[[], Result]) -> None:
        self._make, self._lock = functools.cache(make), threading.Lock()

    def get(self) -> Result:
        with self._lock:
            return self._make()


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Atomically add one to counter[0] and return its old value, in compiled code."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", pointer, context.get_constant(types.intp, 1), "monotonic")

    return types.intp(counter), generate


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that it neither competes with the pool nor varies its sums.

    The limit is process-wide: the first user sets it and the last one lifts it.
    """
    with _process.blas_lock:
        if not _process.blas_users:
            _process.blas_limit = _libraries().limit(limits=1, user_api="blas")
        _process.blas_users += 1
    try:
        yield
    finally:
        with _process.blas_lock:
            _process.blas_users -= 1
            if not _process.blas_users:
                _process.blas_limit.restore_original_limits()
