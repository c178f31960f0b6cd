"""Fits on a Dask cluster of two one-thread workers, beside local fits on two threads."""

import contextlib
import multiprocessing
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.data import WORKLOADS, load
from benchmarks.many_rows import LANDMARKS, wave_signs
from benchmarks.measure import memory_grown
from benchmarks.report import table

WORKLOAD = "covtype"
#: The shapes of the generated sets on which the driver's memory is measured.
SHAPES = [(200_000, 50), (200_000, 800), (800_000, 200)]
#: The generated rows of the fit with `max_vectors`.
RESTRICTED_ROWS = 3_000_000


def _client() -> Any:
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback)


def _timed_fit(X: Any, y: Any, **parameters: Any) -> dict[str, float]:
    from karush import SVC

    start = perf_counter()
    model = SVC(**parameters or WORKLOADS[WORKLOAD].params, n_jobs=2).fit(X, y)
    seconds, certificate = perf_counter() - start, model.certificate_
    return {"time": seconds, "dual": certificate.dual, "gap": certificate.gap}


def _counting(method: Any, totals: dict[str, Any]) -> Any:
    """`RemoteMatrix.run`, adding up its calls, their seconds and their bytes."""
    from cloudpickle import dumps

    def run(self: Any, function: Any, *arguments: Any) -> Any:
        start = perf_counter()
        results = method(self, function, *arguments)
        kind = "update" if hasattr(function, "terms") else "fetch"
        sent = len(dumps(function)) * len(results) + len(dumps(arguments[1:]))
        totals.setdefault(kind, []).append((perf_counter() - start, sent, len(dumps(results))))
        return results

    return run


@contextlib.contextmanager
def _on_cluster(X: Any, chunk_rows: int) -> Iterator[tuple[Any, Any]]:
    """A client, and X as its workers have read it from files."""
    import dask
    import dask.array as da
    from distributed import wait

    with _client() as client, tempfile.TemporaryDirectory() as stack:
        with dask.config.set(scheduler="synchronous"):
            da.to_npy_stack(stack, da.from_array(X, chunks=(chunk_rows, -1)))
        lazy = client.persist(da.from_npy_stack(stack, mmap_mode=None))
        wait(lazy)
        yield client, lazy


def _restricted_race(n_rows: int) -> dict[str, Any]:
    X, y = wave_signs(n_rows, 0)
    _timed_fit(X[:40_000], y[:40_000], max_vectors=100, cache_size=1)  # compiles
    results = {"local": _timed_fit(X, y, max_vectors=LANDMARKS)}
    with _on_cluster(X, n_rows // 12) as (_, lazy):
        _timed_fit(lazy[:40_000], y[:40_000], max_vectors=100)  # the workers load their code
        return results | {"cluster": _timed_fit(lazy, y, max_vectors=LANDMARKS)}


def _race(folder: Path) -> dict[str, Any]:
    from karush.gram.remote import RemoteMatrix

    X, y = load(WORKLOAD, folder)[:2]
    _timed_fit(X[:20_000], y[:20_000])
    results: dict[str, Any] = {"local": min((_timed_fit(X, y) for _ in "ab"), key=_time)}
    with _on_cluster(X, 10_000) as (client, lazy):
        results["cluster"] = min((_timed_fit(lazy, y) for _ in "ab"), key=_time)
        trips: dict[str, Any] = {}
        RemoteMatrix.run = _counting(RemoteMatrix.run, trips)
        _timed_fit(lazy, y)
        results["trips"] = {k: [len(v), *np.median(v, axis=0).tolist()] for k, v in trips.items()}
        start = perf_counter()
        for _ in range(50):
            client.gather(client.map(abs, [0, 1], pure=False), direct=True)
        results["empty_trip"] = (perf_counter() - start) / 50
    return results


def _time(measures: dict[str, float]) -> float:
    return measures["time"]


def _driver_memory(shape: tuple[int, int]) -> dict[str, float]:
    """Two clouds that overlap a little, made on the workers."""
    import dask.array as da

    from karush import SVC

    y = np.arange(shape[0]) % 2
    with _client():
        noise = da.random.default_rng(0).normal(size=shape, chunks=(10_000, -1))
        X = noise + da.from_array(y[:, None], chunks=10_000) * (8 / shape[1] ** 0.5)
        SVC().fit(X[:40_000], y[:40_000])
        model, megabytes = memory_grown(lambda: SVC().fit(X, y))
    return {"memory": megabytes, "support_vectors": len(model.support_)}


def _alone(function: Any, argument: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, argument).result()


def run(options: Namespace) -> dict[str, Any]:
    results = _alone(_race, options.data)
    results["restricted"] = _alone(_restricted_race, RESTRICTED_ROWS)
    return {**results, "memory": [_alone(_driver_memory, shape) for shape in SHAPES]}


def markdown(run: dict[str, Any]) -> str:
    def fits(race: dict[str, Any]) -> str:
        rows = [
            [where, f"{fit['time']:.3g}", f"{fit['dual']:.9g}", f"{fit['gap']:.1e}"]
            for where, fit in ((name, race[name]) for name in ("local", "cluster"))
        ]
        return table(["Where", "Fit, s", "Dual objective", "Gap"], rows)

    trips = [
        [kind, str(count), f"{1e3 * seconds:.0f}", f"{sent / 1e3:.0f}", f"{received / 1e3:.0f}"]
        for kind, (count, seconds, sent, received) in run["trips"].items()
    ]
    trips.append(["empty", "", f"{1e3 * run['empty_trip']:.0f}", "", ""])
    memory = [
        [f"{n:,} × {d}", f"{n * d / 2**17:.0f}", str(m["support_vectors"]), f"{m['memory']:.0f}"]
        for (n, d), m in zip(SHAPES, run["memory"], strict=True)
    ]
    return "\n\n".join(
        [
            f"### {WORKLOAD} on two one-thread workers",
            fits(run),
            table(["Trip", "Count", "Median ms", "Median kB out", "Median kB back"], trips),
            table(["Data", "Size, MB", "Support vectors", "Driver's growth, MB"], memory),
            f"### {RESTRICTED_ROWS:,} generated rows with max_vectors={LANDMARKS}",
            fits(run["restricted"]),
        ]
    )
