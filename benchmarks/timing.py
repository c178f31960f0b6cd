"""Times the calls of the sweep's cases, with each contender in a process of its own."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib

from benchmarks.cases import Case, Problem, make
from benchmarks.contenders import CONTENDERS, SUBJECT
from benchmarks.measure import PROCESSES

CALLS = ("fit", "predict one", "predict", "decision_function", "predict_proba")
CALLS += ("certify", "explain", "save", "load")


def actions(name: str, model: Any, problem: Problem, path: Path) -> dict[str, Callable[[], Any]]:
    """A peer has no certificate. Its part is the least that one needs: the training decisions."""
    (X, y, weights, X_test, _), row = problem, problem.X_test[:1]
    calls = {
        "fit": lambda: model.fit(X, y, sample_weight=weights),
        "predict one": lambda: model.predict(row),
        "predict": lambda: model.predict(X_test),
    }
    for method in ("decision_function", "predict_proba"):
        if hasattr(model, method):
            calls[method] = lambda method=method: getattr(model, method)(X_test)
    if name == SUBJECT:
        karush = import_module("karush")
        calls["certify"] = lambda: karush.certify(model, X, y, weights)
        calls["explain"] = lambda: karush.explain(model, X, y, weights)
        save, load = karush.save, karush.load
    else:
        calls["certify"] = lambda: getattr(model, "decision_function", model.predict)(X)
        save, load = joblib.dump, joblib.load
    if not callable(getattr(model, "kernel", None)):
        calls.update(save=lambda: save(model, path), load=lambda: load(path))
    return calls


def _runs(action: Callable[[], Any], long: float) -> Iterator[float]:
    """The times of two runs or, if they are short, of up to twenty. A `long` one stands alone."""
    spent = 0.0
    for run in range(20):
        start = perf_counter()
        action()
        yield (seconds := perf_counter() - start)
        if (spent := spent + seconds) > (0.05 if run else long):
            return


def _gap(model: Any, problem: Problem) -> float:
    """Recomputed from the public coefficients. A peer is given 0 if they do not allow that."""
    try:
        return abs(import_module("karush").certify(model, *problem[:3]).gap)
    except (TypeError, ValueError):
        return 0.0


def _serve(name: str, parent: Connection, path: Path) -> None:
    """For each case, send (call, seconds) as a call starts and as each run ends, and then None."""
    warnings.simplefilter("ignore")
    long = 6.0 if name == SUBJECT else 1.0  # a first run may include compilation
    while True:
        case, seed, wanted = parent.recv()
        problem = make(case, seed)
        model = problem.estimator(CONTENDERS[name].module, case.estimator)
        try:
            for call, action in actions(name, model, problem, path).items():
                if call in wanted:
                    parent.send((call, inf))
                    for seconds in _runs(action, long):
                        parent.send((call, seconds))
                if call == "fit" and name != SUBJECT:
                    parent.send(("gap", _gap(model, problem)))
        except (ValueError, TypeError, RuntimeError) as error:
            print(f"  {name} refuses: {str(error)[:100]}", file=sys.stderr)
        parent.send(None)


class Worker:
    """A contender's process, which is replaced whenever it has to be stopped."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self._path = name, folder / name
        self._start()

    def _start(self) -> None:
        self._pipe, other_end = PROCESSES.Pipe()
        self._child = PROCESSES.Process(target=_serve, args=(self.name, other_end, self._path))
        self._child.start()

    def stop(self) -> None:
        self._child.kill()

    def time(
        self, case: Case, seed: int, calls: Sequence[str], limits: dict[str, float]
    ) -> dict[str, float]:
        """Each call's best time, and a peer's gap. A stopped call has the negative of its limit."""
        self._pipe.send((case, seed, {"fit", *calls, *["save"] * ("load" in calls)}))
        times: dict[str, float] = {}
        while message := self._pipe.recv():
            call, seconds = message
            times[call] = min(seconds, times.get(call, inf))
            if times[call] == inf and not self._pipe.poll(limits.get(call)):
                times[call] = -limits[call]
                self.stop()
                self._start()
                break
        return {call: seconds for call, seconds in times.items() if seconds < inf or call == "gap"}
