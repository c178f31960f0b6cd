"""Time the commands as whole processes, beside LIBSVM's, and the reader of LIBSVM text.

Run as `python -m benchmarks.tools --data FOLDER`, with karush's commands and `svm-train` on PATH.
"""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks.data import WORKLOADS, load
from karush.io.libsvm_text import read_examples

#: Seconds after which a measurement is not repeated.
BUDGET = 3.0


def best_time(action: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 5 and sum(times) < BUDGET:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*command: object) -> tuple[float, str]:
    """A command's time, and the objective that it prints."""
    outputs = []
    seconds = best_time(lambda: outputs.append(subprocess.check_output([*map(str, command)])))
    return seconds, "".join(re.findall(r"obj = ([-\d.]+)", outputs[-1].decode())[:1])


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def compare(name: str, data: Path, folder: Path) -> None:
    X, y, _, _ = load(name, data)
    X, path, params = sparse.csr_matrix(X), folder / name, WORKLOADS[name].params
    dump_svmlight_file(X, y, str(path), zero_based=False)
    read_examples(path)
    ours, theirs = (best_time(partial(read, path)) for read in (read_examples, load_svmlight_file))
    row(f"read {name}", "load_svmlight_file", theirs, ours, theirs / ours, "")
    flags = ["-c", params.get("C", 1), "-g", str(params.get("gamma", 0)).replace("auto", "0")]
    arguments = [*flags, path, folder / "model"]
    subprocess.check_output(["karush-svm-train", *map(str, arguments)])  # compiles, if need be
    (ours, our_objective), (theirs, objective) = (
        process(tool, *arguments) for tool in ("karush-svm-train", "svm-train")
    )
    job = f"train {name} {' '.join(map(str, flags))}"
    row(job, "svm-train", theirs, ours, theirs / ours, f"{objective} / {our_objective}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("workloads", nargs="*", default=["heart", "a9a", "ijcnn1"])
    arguments = parser.parse_args()
    row("Job", "Peer", "Peer (s)", "karush (s)", "Ratio", "Objective, peer / karush")
    row(*["---"] * 6)
    row("karush --help", "", "", process("karush", "--help")[0], "", "")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.workloads:
            compare(name, arguments.data, Path(folder))


if __name__ == "__main__":
    main()
