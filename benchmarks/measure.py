"""Measures one contender on one workload, in a process of its own."""

import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from os import environ
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.contenders import CONTENDERS, SUBJECT
from benchmarks.data import WORKLOADS, Matrix, load, sample
from benchmarks.gap import Fitted
from benchmarks.linear_gap import LinearFitted

MOST_RUNS = 5
SECOND_RUN_ALLOWANCE = 5
WARM_UP_ROWS = 1000
MEGABYTE = 2**20

# Children fork from a clean server that has this process's environment and has imported only
# this module, which saves each of them the second that importing scikit-learn takes.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])

_START_UP = """
import sys, time
start = time.perf_counter()
import numpy
from {module} import SVC
data = numpy.load(sys.argv[1])
SVC().fit(data["X"], data["y"])
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Job:
    contender: str
    workload: str
    folder: Path
    fashion: Path
    budget: float
    multicore: Path | None


def measure(
    job: Job, fit_limit: float | None
) -> tuple[dict[str, Any], Fitted | LinearFitted | None]:
    """Return the measures and the model, giving up if the first fit outlasts `fit_limit`."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    child = PROCESSES.Process(target=_child, args=(job, sender))
    child.start()
    sender.close()
    try:
        receiver.recv()  # The first fit starts.
        if not receiver.poll(fit_limit):
            return {"abandoned_after": fit_limit}, None
        receiver.recv()  # It has ended.
        return receiver.recv()
    except EOFError:
        child.join()
        return {"error": f"its process ended with code {child.exitcode}"}, None
    finally:
        child.kill()
        child.join()


def start_up(contender: str, heart_scale: Path) -> dict[str, float]:
    """Time import and fit in new processes: first with an empty Numba cache, then with it full."""
    script = _START_UP.format(module=CONTENDERS[contender].module)
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", script, heart_scale]
        first, *later = (
            float(subprocess.check_output(command, env={**environ, "NUMBA_CACHE_DIR": cache}))
            for _ in range(1 + MOST_RUNS)
        )
    return {"first_ever": first, "new_process": min(later)}


def _child(job: Job, parent: Connection) -> None:
    contender, workload = CONTENDERS[job.contender], WORKLOADS[job.workload]
    if contender.multicore:
        sys.path.insert(0, str(job.multicore))
    X, y, X_test, y_test = load(job.workload, job.folder, job.fashion)
    X, X_test = contender.convert(X), contender.convert(X_test)
    warm_up = contender.build(workload).fit(*sample(X, y, WARM_UP_ROWS))
    warm_up.predict(X_test[:WARM_UP_ROWS])

    model = contender.build(workload)
    parent.send("started")
    (first_fit, _), memory = memory_grown(lambda: _timed(lambda: model.fit(X, y)))
    parent.send("fitted")
    measures = {"memory": memory}
    if job.contender == SUBJECT:
        extra = 0 if workload.linear else _megabytes(X) + model.cache_size
        measures["memory_limit"] = _megabytes(X) + extra + 100
    measures["fit"] = _best(first_fit, lambda: contender.build(workload).fit(X, y), job.budget)

    first_predict, predicted = _timed(lambda: model.predict(X_test))
    measures["predict"] = _best(first_predict, lambda: model.predict(X_test), job.budget / 3)
    row = X_test[:1]
    measures["predict_one"] = min(_timed(lambda: model.predict(row))[0] for _ in range(20))
    measures["score"] = _score(workload.estimator, y_test, predicted)
    if hasattr(model, "support_"):
        measures["support_vectors"] = len(model.support_)
    if contender.module.startswith("benchmarks."):  # its prediction is not the library's own
        del measures["predict"], measures["predict_one"]
    parent.send((measures, (LinearFitted if workload.linear else Fitted).of(model)))


def memory_grown(action: Callable[[], Any]) -> tuple[Any, float]:
    """The action's result, and by how many megabytes it raised the process's peak size."""
    Path("/proc/self/clear_refs").write_text("5")  # Lowers the recorded peak to the present size.
    resident = _peak_megabytes()
    return action(), _peak_megabytes() - resident


def _timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    result = action()
    return perf_counter() - start, result


def _best(first: float, action: Callable[[], Any], budget: float) -> float:
    """Repeat an action that took `first` seconds until the budget is spent.

    Touching new memory can double a first run's time, so a second run gets a larger allowance.
    """
    times = [first]
    if first < SECOND_RUN_ALLOWANCE * budget:
        times.append(_timed(action)[0])
    while len(times) < MOST_RUNS and sum(times) < budget:
        times.append(_timed(action)[0])
    return min(times)


def _score(estimator: str, y: np.ndarray, predicted: np.ndarray) -> float:
    if estimator == "OneClassSVM":
        return float(np.mean(predicted == 1))
    return float((r2_score if estimator.endswith("SVR") else accuracy_score)(y, predicted))


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def _megabytes(X: Matrix) -> float:
    arrays = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    return sum(array.nbytes for array in arrays) / MEGABYTE
