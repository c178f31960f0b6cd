"""How a kernel fit's time and memory grow with ten times the rows.

Run as `python -m benchmarks.growth`. Time should follow rows × support vectors, and memory rows.
"""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

from benchmarks.cases import Case, make
from benchmarks.measure import MEGABYTE

CASES = [
    Case(100_000, "SVC", "rbf", "dense", 2, 2, 1.0, 10.0, "bands"),
    Case(20_000, "SVC", "rbf", "dense", 50, 2, 1.0, 1.0, "bands"),
    Case(20_000, "SVC", "rbf", "dense", 50, 10, 1.0, 1.0, "clusters"),
    Case(20_000, "SVR", "rbf", "dense", 2, 2, 1.0, 1.0, "bands"),
    Case(20_000, "OneClassSVM", "rbf", "csr", 50, 2, 100.0, 1.0, "clusters"),
]


def measure(case: Case) -> str:
    small, problem = make(case._replace(rows=5_000), 0), make(case, 0)
    model = problem.estimator("karush", case.estimator).fit(small.X, small.y)  # loads the code
    tracemalloc.start()  # which sees everything, as compiled code cannot allocate
    start = perf_counter()
    model.fit(problem.X, problem.y)
    seconds, n_support = perf_counter() - start, len(model.support_)
    memory = tracemalloc.get_traced_memory()[1] / MEGABYTE
    time = f"{seconds:.2f} | {1e9 * seconds / case.rows / n_support:.2f}"
    return f"| {case} | {n_support:,} | {time} | {memory:.0f} | {model.certificate_.status} |"


def main() -> None:
    print("| Case | Support vectors | Fit, s | ns / (rows × vectors) | Memory, MB | Status |")
    print("|---" * 6 + "|")
    sizes = [case._replace(rows=factor * case.rows) for case in CASES for factor in (1, 10)]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, sizes):
            print(line, flush=True)


if __name__ == "__main__":
    main()
