"""How many threads a job should use."""

import functools

import joblib
import numba


@functools.cache
def _usable_cores() -> int:
    # joblib knows container quotas, and lowers Numba's setting inside its own workers.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """None or −1 means all usable cores, −2 all but one, and so on."""
    if n_jobs is None or n_jobs < 0:
        return max(1, _usable_cores() + 1 + (n_jobs or -1))
    return int(n_jobs)
