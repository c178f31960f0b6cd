"""Time every estimator, kernel, form of input and call beside the best peer, worst first.

Run as `python -m benchmarks.sweep`. It makes its own data, and `--seed` draws other cases.
"""

import contextlib
import json
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.cases import AXES, ROWS, Case, draw
from benchmarks.contenders import SUBJECT
from benchmarks.race import LARGEST_GAP, SHORTEST_LIMIT
from benchmarks.timing import CALLS, Worker

PEERS = ("intel", "sklearn")
IN_INTEL = ("SVC", "NuSVC", "SVR", "NuSVR")
#: A peer is stopped at this multiple of karush's time, or at the other peer's.
PATIENCE = 20
MILLISECOND = 1e-3


class Result(NamedTuple):
    case: Case
    call: str
    ours: float
    #: Whether the peer's fit ended far from the optimum.
    inaccurate: bool
    #: The best peer's time, which is negative if it is only a lower bound.
    theirs: float
    peer: str

    @property
    def ratio(self) -> float:
        return abs(self.theirs / self.ours)

    @property
    def behind(self) -> bool:
        return abs(self.ours) > abs(self.theirs) + MILLISECOND and not self.inaccurate

    def __str__(self) -> str:
        ours, theirs = (f"{'> ' * (t < 0)}{abs(t) * 1e3:.2f}" for t in (self.ours, self.theirs))
        peer, ratio = (
            self.peer + " †" * self.inaccurate,
            f"{'> ' * (self.theirs < 0)}{self.ratio:.2f}",
        )
        return f"| {self.case} | {self.call} | {ours} | {theirs} ({peer}) | {ratio}× |"


def race(case: Case, workers: list[Worker], options: Namespace) -> list[Result]:
    """For each call, the fastest peer, which for a fit is an accurate one if there is any."""
    ours = workers[0].time(case, options.seed, options.calls, {"fit": options.limit})
    best: dict[str, Result] = {}
    for worker in workers[1:]:
        if not ours or (worker.name == "intel" and case.estimator not in IN_INTEL):
            continue
        limits = {call: min(PATIENCE * abs(t), options.limit) for call, t in ours.items()}
        limits |= {call: abs(r.theirs) for call, r in best.items() if not r.inaccurate}
        limits = {call: max(limit, SHORTEST_LIMIT) for call, limit in limits.items()}
        theirs = worker.time(case, options.seed, options.calls, limits)
        for call in ours.keys() & theirs.keys():
            inaccurate = call == "fit" and not theirs.get("gap", 0) <= LARGEST_GAP
            found = Result(case, call, ours[call], inaccurate, theirs[call], worker.name)
            best[call] = min(best.get(call, found), found, key=lambda r: (r.inaccurate, r.ratio))
    if "certify" in best and "explain" in ours:
        best["explain"] = best["certify"]._replace(call="explain", ours=ours["explain"])
    return [best[call] for call in CALLS if call in best]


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
    add("--limit", type=float, default=120.0, help="seconds after which any fit is stopped")
    add("--show", type=int, default=25, help="how many of the worst results to list")
    add("--output", type=Path, metavar="FILE.jsonl", help="append every result")
    return parser.parse_args()


def main() -> None:
    options, results = parse(), []
    axes = {axis: tuple(getattr(options, axis)) for axis in AXES}
    cases = [case for n in options.rows for case in draw(n, axes, options.together, options.seed)]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
        workers = [Worker(name, Path(folder)) for name in (SUBJECT, *options.peers)]
        for worker in workers:
            ending.callback(worker.stop)
        for number, case in enumerate(cases, 1):
            found = race(case, workers, options)
            print(f"{number}/{len(cases)}", found[0] if found else case, file=sys.stderr)
            results += found
            if options.output:
                with options.output.open("a") as file:
                    file.writelines(json.dumps(result) + "\n" for result in found)
    print(summary(results, options.show))


if __name__ == "__main__":
    main()
