"""The thread pools of BLAS and OpenMP: the limits that users set on them, and karush's own."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from threadpoolctl import LibController, ThreadpoolController

from karush.runtime import forks

_lock = threading.RLock()
#: The thread of each `serial_blas` block that is open.
_holders: dict[object, int] = {}
#: While BLAS is held to one thread, the count that each library's file had before.
_counts_before: dict[str, int] = {}


class _Libraries(NamedTuple):
    openmp: list[LibController]
    #: By file.
    blas: dict[str, LibController]
    #: The BLAS libraries that have threads of their own, and not OpenMP's.
    pooled_blas: list[LibController]
    #: A controller of no library.
    empty: ThreadpoolController


@functools.cache
def _search_libraries(*_imported: bool) -> _Libraries:
    loaded = ThreadpoolController()
    return _Libraries(
        loaded.select(user_api="openmp").lib_controllers,
        {library.filepath: library for library in loaded.select(user_api="blas").lib_controllers},
        loaded.select(threading_layer="pthreads").lib_controllers,
        loaded.select(),
    )


def _libraries() -> _Libraries:
    """A search takes milliseconds, so it is repeated only once a package has brought a pool."""
    return _search_libraries("scipy.linalg" in sys.modules, "sklearn" in sys.modules)


def user_limits() -> list[int]:
    """The thread counts that `threadpoolctl.threadpool_limits` lowers.

    OpenMP's is the one that scikit-learn follows. But a limit reaches only the libraries that are
    loaded when it is set, which may be just NumPy's OpenBLAS. So that counts too, unless its
    number comes from OPENBLAS_NUM_THREADS, which speaks for BLAS alone.
    """
    libraries, for_blas = _libraries(), os.environ.get("OPENBLAS_NUM_THREADS")
    with _lock:
        blas = [_counts_before.get(o.filepath) or o.num_threads for o in libraries.pooled_blas]
    return [o.num_threads for o in libraries.openmp] + [n for n in blas if str(n) != for_blas]


def _set_counts(counts: dict[str, int]) -> None:
    libraries = _libraries()
    # threadpoolctl lets only one thread change OpenBLAS's count: the first to do so, until it
    # leaves a `with` block. This block limits nothing, and is here to pass that right on.
    with libraries.empty.limit():
        for file, count in counts.items():
            libraries.blas[file].set_num_threads(count)


def _lift_unless_held() -> None:
    if _counts_before and not _holders:
        _set_counts(_counts_before)
        _counts_before.clear()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that it neither competes with karush's nor varies its sums.

    The limit is process-wide: the first block to open sets it, and the last to close lifts it.
    """
    block = object()
    try:
        with _lock:
            _holders[block] = threading.get_ident()
            blas = _libraries().blas
            if new := {file: blas[file].num_threads for file in blas.keys() - _counts_before}:
                _counts_before.update(new)
                _set_counts(dict.fromkeys(new, 1))
        yield
    finally:
        with _lock:
            _holders.pop(block, None)
            _lift_unless_held()


def _close_blocks_of_other_threads() -> None:
    for block in [block for block, thread in _holders.items() if thread != threading.get_ident()]:
        del _holders[block]
    _lift_unless_held()


forks.wait_for(_lock.acquire, _lock.release)
forks.in_child(_close_blocks_of_other_threads)
