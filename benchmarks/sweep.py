"""Time every estimator, kernel, form of input and call beside the best peer, worst first.

Run as `python -m benchmarks.sweep`. It makes its own data, and `--seed` draws other cases.
"""

import json
import multiprocessing
import sys
import tempfile
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from importlib import import_module
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any, NamedTuple

import joblib

from benchmarks.cases import AXES, ROWS, Case, Problem, draw, make
from benchmarks.contenders import CONTENDERS, SUBJECT

PEERS = ("intel", "sklearn")
CALLS = ("fit", "predict one", "predict", "decision_function", "predict_proba")
CALLS += ("certify", "explain", "save", "load")
#: A peer is stopped at this multiple of karush's time, or at the other peer's, but never sooner
#: than the shortest limit.
PATIENCE, SHORTEST_LIMIT = 10, 2.0
MILLISECOND = 1e-3

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["benchmarks.cases", "sklearn.svm"])


def _calls(name: str, case: Case, problem: Problem, path: Path) -> dict[str, Callable[[], Any]]:
    """A peer has no certificate. Its part is the least that one needs: the training decisions."""
    X, y, weights, X_test, _ = problem
    model, row = problem.estimator(CONTENDERS[name].module, case.estimator), X_test[:1]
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
    if case.kernel != "callable":
        calls.update(save=lambda: save(model, path), load=lambda: load(path))
    return calls


def _runs(action: Callable[[], Any], long: float) -> Iterator[float]:
    """The times of two runs or, if they are short, of up to twenty. A `long` one stands alone."""
    spent = 0.0
    for run in range(20):
        start = perf_counter()
        action()
        yield (seconds := perf_counter() - start)
        if (spent := spent + seconds) > (0.03 if run else long):
            return


def _serve(name: str, parent: Connection) -> None:
    """For each case, send (call, seconds) as each run starts and ends, and then None."""
    warnings.simplefilter("ignore")
    long = 15.0 if name == SUBJECT else 1.0  # a first run may include compilation
    while True:
        case, seed, wanted, path = parent.recv()
        try:
            for call, action in _calls(name, case, make(case, seed), path).items():
                if call == "fit" or call in wanted:
                    parent.send((call, inf))
                    for seconds in _runs(action, long):
                        parent.send((call, seconds))
        except (ValueError, TypeError, RuntimeError) as error:
            print(f"  {name} refuses: {str(error)[:100]}", file=sys.stderr)
        parent.send(None)


class Worker:
    """A contender in a process of its own, which is replaced whenever it has to be stopped."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self._path = name, path
        self._start()

    def _start(self) -> None:
        self._pipe, other_end = _PROCESSES.Pipe()
        self._child = _PROCESSES.Process(target=_serve, args=(self.name, other_end), daemon=True)
        self._child.start()

    def stop(self) -> None:
        self._child.kill()

    def time(self, case: Case, options: Namespace, limits: dict[str, float]) -> dict[str, float]:
        """Each call's best time. A call that was stopped has the negative of its limit."""
        self._pipe.send((case, options.seed, options.calls, self._path))
        times: dict[str, float] = {}
        while message := self._pipe.recv():
            call, seconds = message
            times[call] = min(seconds, times.get(call, inf))
            if times[call] == inf and not self._pipe.poll(limits.get(call)):
                times[call] = -limits[call]
                self.stop()
                self._start()
                break
        return {call: seconds for call, seconds in times.items() if seconds < inf}


class Result(NamedTuple):
    case: Case
    call: str
    ours: float
    #: The best peer's time, which is negative if it is only a lower bound.
    theirs: float
    peer: str

    @property
    def ratio(self) -> float:
        return abs(self.theirs) / self.ours

    @property
    def behind(self) -> bool:
        return self.ours > abs(self.theirs) + MILLISECOND

    def __str__(self) -> str:
        bound = "> " * (self.theirs < 0)
        times = f"{self.ours * 1e3:.2f} | {bound}{abs(self.theirs) * 1e3:.2f} ({self.peer})"
        return f"| {self.case} | {self.call} | {times} | {bound}{self.ratio:.2f}× |"


def race(case: Case, workers: list[Worker], options: Namespace) -> list[Result]:
    ours = workers[0].time(case, options, {"fit": options.limit})
    if ours.get("fit", 0) < 0:
        print(f"  {SUBJECT} was stopped after {options.limit} s", file=sys.stderr)
    best: dict[str, tuple[float, str]] = {}
    for worker in workers[1:]:
        if not ours or (worker.name == "intel" and case.estimator not in AXES["estimator"][:4]):
            continue
        limits = {call: min(PATIENCE * abs(t), options.limit) for call, t in ours.items()}
        limits.update(
            {call: min(abs(seconds), limits[call]) for call, (seconds, _) in best.items()}
        )
        limits = {call: max(limit, SHORTEST_LIMIT) for call, limit in limits.items()}
        for call, seconds in worker.time(case, options, limits).items():
            if call in ours and abs(seconds) < abs(best.get(call, (inf,))[0]):
                best[call] = seconds, worker.name
    if "certify" in best and "explain" in ours:
        best["explain"] = best["certify"]
    return [Result(case, call, abs(ours[call]), *peer) for call, peer in best.items()]


def summary(results: list[Result], shown: int) -> str:
    """Geometric means by call and size, and then the results that are furthest behind."""
    sizes = sorted({result.case.rows for result in results})
    lines = ["| Call |" + "".join(f" {n:,} rows |" for n in sizes), "|---" * (len(sizes) + 1) + "|"]
    for call in CALLS:
        cells = ([r for r in results if (r.call, r.case.rows) == (call, n)] for n in sizes)
        lines.append(f"| {call} | {' | '.join(map(_cell, cells))} |")
    large = [r for r in results if r.call == "fit" and r.case.rows >= 3000]
    lines += ["", "Each cell: the mean speed-up, and how many cases are over 1 ms behind."]
    lines += [f"Fits at 3,000 rows and up: {_cell(large)}.", ""] * bool(large)
    lines += ["| Case | Call | karush, ms | Best peer, ms | Speed-up |", "|---" * 5 + "|"]
    worst = sorted(results, key=lambda result: (not result.behind, result.ratio))
    return "\n".join(lines + [str(result) for result in worst[:shown]])


def _cell(results: list[Result]) -> str:
    if not results:
        return ""
    mean, behind = geometric_mean(r.ratio for r in results), sum(r.behind for r in results)
    return f"{mean:.1f}× ({behind} of {len(results)})"


def parse() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, nargs="+", default=ROWS)
    for axis, values in AXES.items():
        add(f"--{axis}", type=type(values[0]), nargs="+", default=values, choices=values)
    add("--calls", nargs="+", default=CALLS, choices=CALLS, metavar="CALL", help=", ".join(CALLS))
    add("--peers", nargs="+", default=PEERS, choices=PEERS)
    add("--seed", type=int, default=0)
    add("--together", type=int, default=2, help="how many axes meet in every way (default: 2)")
    add("--limit", type=float, default=60.0, help="seconds after which any fit is stopped")
    add("--show", type=int, default=25, help="how many of the worst results to list")
    add("--output", type=Path, metavar="FILE.jsonl", help="append every result")
    return parser.parse_args()


def main() -> None:
    options, results = parse(), []
    axes = {axis: tuple(getattr(options, axis)) for axis in AXES}
    cases = [case for n in options.rows for case in draw(n, axes, options.together, options.seed)]
    with tempfile.TemporaryDirectory() as folder:
        workers = [Worker(name, Path(folder, name)) for name in (SUBJECT, *options.peers)]
        for number, case in enumerate(cases, 1):
            found = race(case, workers, options)
            print(f"{number}/{len(cases)}", found[0] if found else case, file=sys.stderr)
            results += found
            if options.output:
                with options.output.open("a") as file:
                    file.writelines(json.dumps(result) + "\n" for result in found)
        for worker in workers:
            worker.stop()
    print(summary(results, options.show))


if __name__ == "__main__":
    main()
