"""A head start for the kernel solver when the kernel is linear.

The linear solvers find the same optimum, with a free intercept, in far less time on all but small
problems. The kernel solver then judges their multipliers by its own rules, and goes on if need be.
"""

import math

from karush.data.rows import Layout, gathered
from karush.dual.solution import Start
from karush.gram import Gram
from karush.limits import Limits
from karush.linear.fit import linear_multipliers
from karush.training.formulations import EpsilonRegression, Formulation, SoftMargin, split
from karush.training.tasks import Task


def _pays(n_rows: int, layout: Layout) -> bool:
    """The kernel solver is as quick, unless the data are tall, or as wide and sparse as text."""
    if layout.sparse and layout.n_columns > 2000:
        return n_rows >= 1000
    return n_rows >= max(2000, (50 if layout.sparse else 10) * layout.n_columns)


def linear_start(
    formulation: Formulation, task: Task, gram: Gram, limits: Limits, given: Start
) -> tuple[Start | None, int]:
    """A start at or near the optimum and the iterations it took, or None if that would not pay.

    A `max_iter` counts the kernel solver's steps, so it keeps the problem with that solver.
    """
    if not (
        (space := gram.features)
        and space.rows
        and isinstance(formulation, SoftMargin | EpsilonRegression)
        and math.isfinite(formulation.C)
        and math.isinf(limits.max_iter)
        and _pays(task.rows.size, space.layout)
    ):
        return None, 0
    epsilon = formulation.epsilon if isinstance(formulation, EpsilonRegression) else None
    start = None if given.beta is None else given.beta.reshape(-1, task.rows.size).sum(axis=0)
    rows, C = gathered(space.rows, task.rows[0]), formulation.C * task.weights[0]
    beta, iterations = linear_multipliers(
        rows, space.layout.n_columns, task.targets[0], C, epsilon, limits, start
    )
    if beta is None:
        return None, iterations
    return Start(beta[None] if epsilon is None else split(beta[None])), iterations
