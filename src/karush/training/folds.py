"""The one driver of validation folds, for searches and for calibration.

A fold's functions are scored and then thrown away, so they need no certificate, and few digits.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from karush.costs import ONE_BLOCK_ROWS
from karush.dual.batch import estimate_batch
from karush.dual.solution import Estimate, Start
from karush.dual.solve import estimate
from karush.gram import Gram, Precision
from karush.gram.stored import StoredGram, stored
from karush.limits import Limits
from karush.problem import DualProblem
from karush.training.formulations import Formulation
from karush.training.tasks import Task
from karush.training.warm import along_path


def solve_fold(
    task: Task,
    formulations: Mapping[float, Formulation],
    first: Callable[[DualProblem], Start],
    gram: Gram,
    block: Gram,
    limits: Callable[[], Limits],
) -> Iterator[tuple[DualProblem, Estimate]]:
    """Solve a batch of tasks at each C in turn, starting from `first` and then from the last.

    `block` is the quickest form of the matrix that the caller has, which other folds may share. For
    several tasks it must cover all their rows. `limits` is asked before each solution.
    """
    solve: Callable[..., Estimate]
    if len(task.rows) > 1:
        solve = partial(estimate_batch, gram=StoredGram.of(block, task.rows[0]))
    else:
        if task.rows.size <= ONE_BLOCK_ROWS:
            block = stored(block, task.rows[0], limits().memory)
        solve = partial(estimate, gram=gram, fast=block.at(Precision.FLOAT32))
    last: tuple[Estimate, float] | None = None
    for C, formulation in formulations.items():
        problem = formulation.problem(task)
        start = along_path(last[0], problem, C / last[1]) if last else first(problem)
        last = solve(problem, limits=limits(), start=start), C
        yield problem, last[0]
