"""Time karush beside scikit-learn, scikit-learn-intelex and LIBLINEAR, in Markdown tables."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from benchmarks import cluster, kernels, many_rows, overhead, report, transfers, tuning
from benchmarks.contenders import CONTENDERS, SUBJECT
from benchmarks.data import DEBIAN_FASHION, WORKLOADS, locate
from benchmarks.measure import start_up
from benchmarks.race import race

START_UP = "startup"
START_UP_DATA = "heart_scale"
#: Suites that measure and report in a way of their own.
STUDIES = {
    "tuning": tuning,
    "cluster": cluster,
    "many-rows": many_rows,
    "kernels": kernels,
    "transfers": transfers,
    "overhead": overhead,
}
SUITES = [*dict.fromkeys(workload.suite for workload in WORKLOADS.values()), START_UP, *STUDIES]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        default=SUITES,
        metavar="workload",
        help=f"suites ({', '.join(SUITES)}) or workloads ({', '.join(WORKLOADS)}); default: all",
    )
    add("--data", type=Path, required=True, metavar="FOLDER", help="see benchmarks/README.md")
    add(
        "--fashion",
        type=Path,
        default=DEBIAN_FASHION,
        metavar="FOLDER",
        help="Fashion-MNIST's idx files, if not in the data folder (default: %(default)s)",
    )
    add(
        "--multicore",
        type=Path,
        metavar="FOLDER",
        help="where liblinear-multicore is installed; without this, it is left out",
    )
    add(
        "--contenders",
        type=lambda names: names.split(","),
        default=list(CONTENDERS),
        metavar="A,B",
        help=f"some of {','.join(CONTENDERS)}",
    )
    add(
        "--budget",
        type=float,
        default=2.0,
        metavar="SECONDS",
        help="time for repeating a fit, up to five runs (default: %(default)s)",
    )
    add(
        "--patience",
        type=float,
        default=1.1,
        metavar="FACTOR",
        help="abandon a peer at this multiple of the best peer's fit (default: %(default)s)",
    )
    add(
        "--limit",
        type=float,
        default=100.0,
        metavar="SECONDS",
        help="abandon any fit that lasts this long (default: %(default)s)",
    )
    add(
        "--no-gap",
        dest="gap",
        action="store_false",
        help="recompute no gaps, and so abandon peers only at the limit",
    )
    add("--output", type=Path, metavar="FILE.json", help="save every measure")
    add("--chart", type=Path, metavar="FILE.png", help="draw the speed-ups")
    return parser


def parse() -> Namespace:
    """Read the command line, and find any mistake in it before minutes are spent."""
    parser = build_parser()
    options = parser.parse_intermixed_args()
    for given, known in ((options.names, [*SUITES, *WORKLOADS]), (options.contenders, CONTENDERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown name {', '.join(unknown)}: choose from {', '.join(known)}")
    for path in (options.output, options.chart):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: create its folder first")
    if options.multicore and not any(options.multicore.glob("liblinear_multicore-*")):
        parser.error(
            f"first run: pip install --no-deps --target {options.multicore} liblinear-multicore"
        )
    options.workloads = [
        name for name, workload in WORKLOADS.items() if {name, workload.suite} & {*options.names}
    ]
    data_sets = [WORKLOADS[name].data for name in options.workloads]
    try:
        for data_set in data_sets + [START_UP_DATA] * (START_UP in options.names):
            locate(data_set, options.data, options.fashion)
    except FileNotFoundError as error:
        parser.error(str(error))
    return options


def save(run: dict[str, Any], path: Path | None) -> None:
    if path:
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(run, indent=1) + "\n")
        partial.replace(path)


def main() -> None:
    options = parse()
    run: dict[str, Any] = {"machine": report.machine(), "workloads": {}, "startup": {}}
    for name in options.workloads:
        run["workloads"][name] = race(name, options)
        save(run, options.output)
    if START_UP in options.names:
        (path,) = locate(START_UP_DATA, options.data, options.fashion)
        names = [name for name in (SUBJECT, "sklearn") if name in options.contenders]
        run["startup"] = {name: start_up(name, path) for name in names}
        save(run, options.output)
    for name in STUDIES.keys() & options.names:
        run[name] = STUDIES[name].run(options)
        save(run, options.output)
        print(STUDIES[name].markdown(run[name]), end="\n\n")
    print(report.markdown(run))
    races = run["workloads"].values()
    if options.chart:
        if not any(report.speed_up(results, "fit") for results in races):
            sys.exit(f"No chart: it needs a workload on which both {SUBJECT} and a peer finished.")
        report.chart(run, options.chart)
    if any("error" in measures for results in races for measures in results.values()):
        sys.exit(
            "A contender failed: its traceback is above. The `bench` extra installs the peers."
        )


if __name__ == "__main__":
    main()
