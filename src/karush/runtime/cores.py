"""How many threads a job should use."""

import functools
import os
from types import ModuleType

import numba

from karush.runtime import forks, native_pools


@functools.cache
def _joblib() -> ModuleType:
    with forks.importing:
        import joblib  # slow to import, and a short run may never ask

    return joblib


@functools.cache
def _cores() -> int:
    """joblib counts those that the process may run on, within its container's CPU quota."""
    return min(_joblib().cpu_count(), numba.config.NUMBA_NUM_THREADS)


forks.in_child(_cores.cache_clear)  # a worker may be pinned to fewer cores than its parent


def _share() -> int:
    """The threads that whoever started this job has allotted to it."""
    # The variable may list a count for each level of nesting, outermost first.
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if stated.isdecimal() and int(stated) > 0:
        return int(stated)
    # joblib's default backend sets that variable in its workers. Its others give no share.
    in_joblib_worker = _joblib().parallel.get_active_backend()[0].nesting_level
    return 1 if in_joblib_worker else _cores()


def thread_count(n_jobs: int | None) -> int:
    """None or −1 means all usable cores, −2 all but one, and so on."""
    if n_jobs is None or n_jobs < 0:
        usable = min(_cores(), _share(), *native_pools.user_limits())
        return max(1, usable + 1 + (n_jobs or -1))
    return int(n_jobs)
