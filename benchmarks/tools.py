"""Time every command as a whole process, beside LIBSVM's tools or `table_peer.py`, worst first.

Run as `python -m benchmarks.tools`, with karush's commands and LIBSVM's on PATH.
"""

import argparse
import itertools
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

PEER = [sys.executable, str(Path(__file__).with_name("table_peer.py"))]
#: Columns from this one on are sparse, with about 20 values in a row.
DENSE = 50


def write_data(folder: Path, rows: int, columns: int) -> None:
    """Two classes that overlap a little, as LIBSVM text and, if they are dense, as CSV."""
    rng = np.random.default_rng(rows + columns)
    y = rng.choice([-1, 1], rows)
    X = rng.normal(size=(rows, columns if columns <= DENSE else 2))
    X[:, :2] += 1.5 * y[:, None]
    if columns <= DENSE:
        pd.DataFrame(X.round(6)).add_prefix("x").assign(label=y).to_csv(
            folder / "data.csv", index=False
        )
    else:
        rest = sparse.random(rows, columns - 2, 20 / columns, rng=rng)
        X = sparse.csr_matrix(sparse.hstack([X, rest]))
    lines = sparse.csr_matrix(X)
    lines.data = lines.data.round(6)
    dump_svmlight_file(lines, y, str(folder / "data"), zero_based=False)


def jobs(columns: int) -> dict[str, list[list[str]]]:
    """Karush's command and the peer's, by the job's name."""
    gamma, dense = 1 / min(columns, DENSE), columns <= DENSE
    data, target = ("data.csv", "--target label") if dense else ("data", "")
    fixed = f"-C 1 --gamma {gamma} --holdout 0 --no-calibrate"
    tables = {
        "fit": (f"fit {data} {target} -o tuned", f"tune peer_tuned {data}"),
        "fit, untuned": (f"fit {data} {target} -o new/ours {fixed}", f"fit new/peer {data}"),
        "predict": (f"predict old/ours {data}", f"predict old/peer {data}"),
        "certify": (f"certify new/ours {data}", f"certify new/peer {data}"),
        "inspect": ("inspect old/ours", "inspect old/peer"),
        "report": (f"report old/ours {data}", f"report old/peer {data}"),
        "export": ("export old/ours", "export old/peer"),
    }
    tools = {
        "svm-scale": "data" if dense else "-l 0 data",
        "svm-train": f"-q -g {gamma} data new/model",
        "svm-predict": "data old/model labels",
    }
    return {
        name: [["karush", *ours.split()], [*PEER, *theirs.split()]]
        for name, (ours, theirs) in tables.items()
    } | {
        name: [[tool, *arguments.split()] for tool in (f"karush-{name}", name)]
        for name, arguments in tools.items()
    }


def seconds(command: list[str], folder: Path, cap: float | None = None) -> float:
    """A command's time, or infinity if it is stopped at the cap."""
    start = time.perf_counter()
    try:
        done = subprocess.run(
            command, cwd=folder, timeout=cap, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
    except subprocess.TimeoutExpired:
        return math.inf
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed: {done.stderr.decode()}")
    return time.perf_counter() - start


def compare(rows: int, columns: int, given: argparse.Namespace) -> Iterator[tuple[float, str]]:
    """For each job, its ratio and its line of the table."""
    with tempfile.TemporaryDirectory() as name:
        folder, commands = Path(name), jobs(columns)
        # All but `certify` use models of at most 3,000 rows, which the peers can fit too.
        write_data(folder, min(rows, 3000), columns)
        (folder / "new").mkdir()
        for command in *commands["fit, untuned"], commands["svm-train"][1]:
            seconds(command, folder)
        (folder / "new").rename(folder / "old")
        (folder / "new").mkdir()
        write_data(folder, rows, columns)
        for job, (command, peer) in commands.items():
            if given.jobs and job not in given.jobs:
                continue
            ours = min(seconds(command, folder) for _ in range(given.repeat))
            line = f"| {job} | {rows:,} | {columns:,} | {ours:.2f} |"
            if job == "certify" and not (folder / "new/peer").exists():
                yield math.inf, f"{line} has no model | |"
                continue
            theirs = min(seconds(peer, folder, given.cap) for _ in range(given.repeat))
            bound, theirs = "> " * math.isinf(theirs), min(theirs, given.cap)
            yield theirs / ours, f"{line} {bound}{theirs:.3g} | {bound}{theirs / ours:.2g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 3000, 100_000])
    parser.add_argument("--columns", type=int, nargs="+", default=[2, DENSE, 5000])
    parser.add_argument("--cap", type=float, default=60, help="seconds allowed to a peer")
    parser.add_argument("--repeat", type=int, default=2, help="the first run may also compile")
    parser.add_argument("jobs", nargs="*", help="only these; certify needs 'fit, untuned'")
    given = parser.parse_args()
    shapes = itertools.product(given.rows, given.columns)
    results = sorted(result for shape in shapes for result in compare(*shape, given))
    print(
        "| Command | Rows | Columns | karush (s) | Peer (s) | Ratio |", "|---" * 6 + "|", sep="\n"
    )
    print(*(line for _, line in results), sep="\n")


if __name__ == "__main__":
    main()
