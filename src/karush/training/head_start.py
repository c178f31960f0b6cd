"""Head starts for problems of many rows: from every k-th row, and from the span of a few."""

import math
from dataclasses import replace

import numpy as np

from karush.costs import (
    FIRST_STAGE_ROWS,
    HEAD_START_CYCLES,
    HEAD_START_FREE,
    HEAD_START_LANDMARKS,
    HEAD_START_STEPS,
    ROUND_CYCLES,
    SAMPLE_STEPS,
    STAGE_GROWTH,
    SURE_CYCLES_A_SECOND,
)
from karush.dual.solution import Start
from karush.dual.solve import estimate
from karush.gram import Gram, Precision
from karush.limits import Limits
from karush.restricted.newton import Position, Search
from karush.restricted.span import Span
from karush.runtime import threads
from karush.tolerances import HEAD_START_TOL, LANDMARK_PIVOTS, LAST_STAGE_TOL, STAGE_TOL
from karush.training.formulations import Formulation
from karush.training.restricted_claim import restricted_problem, variables
from karush.training.tasks import Task


def search_in(span: Span, formulation: Formulation, task: Task, start: Position) -> Search:
    return Search(restricted_problem(formulation, task, span.gram, span.landmarks), span, start)


def from_samples(formulation: Formulation, task: Task, span: Span, limits: Limits) -> Position:
    """Where to begin in a span. It is solved roughly on every k-th row, for ever smaller k."""
    strides = [1]
    while task.rows.size > STAGE_GROWTH * strides[-1] * FIRST_STAGE_ROWS * max(len(span), 100):
        strides.append(STAGE_GROWTH * strides[-1])
    position = None
    for stride in reversed(strides):
        part = task.every(stride) if stride > 1 else task
        # The multipliers of a one-class model have a fixed sum, which w grows with.
        share = formulation.sum_share
        if position is None:
            position = Position(span.project(part.rows[0], share * part.weights[0]), 2.0)
        elif share:
            position = position._replace(u=STAGE_GROWTH * position.u)
        if stride > 1:
            tol = STAGE_TOL if stride > STAGE_GROWTH else LAST_STAGE_TOL
            position = search_in(span, formulation, part, position).rough(tol, limits)
    assert position is not None
    return position


def from_span(formulation: Formulation, task: Task, gram: Gram, limits: Limits) -> Start | None:
    """Where to begin an exact fit, or None if it would do as well from nothing.

    If nearly all support vectors are at their bounds, the restricted problem finds out which. The
    exact solver then needs their kernel values only once, in the float64 of its certificate.
    """
    n, fewest, most = task.rows.size, *HEAD_START_LANDMARKS
    able = gram.kernel.built_in and gram.kernel.definite and not formulation.hard
    # Its Hessians are made here, which would keep a GPU or a cluster waiting.
    if not able or gram.overhead(n) > ROUND_CYCLES or math.isfinite(limits.max_iter):
        return None
    m = min(max(n // 200, fewest), most)
    sample = formulation.problem(task.every(n // (3 * m)))
    if sample.totals.size > 1:
        return None
    limits = replace(limits, tol=STAGE_TOL, report=None, max_iter=SAMPLE_STEPS * sample.rows.size)
    beta = estimate(sample, gram, limits, Start(), gram.at(Precision.INT16)).beta
    support = sample.rows[sample.coefficients(beta) != 0]
    n_free = np.count_nonzero((sample.lower < beta) & (beta < sample.upper))
    cycles = n * n * len(support) / sample.rows.size * gram.cost
    # That one pass cannot be cut short, so it must fit well within any `max_time`.
    worthwhile = HEAD_START_CYCLES < cycles < limits.max_time * SURE_CYCLES_A_SECOND
    if n_free >= HEAD_START_FREE * len(support) or not worthwhile:
        return None
    limits = replace(limits, max_iter=HEAD_START_STEPS)
    with threads.serial_blas():
        landmarks = np.random.default_rng(0).permutation(support)[:m]
        span = Span.of(gram, landmarks, LANDMARK_PIVOTS[1]).at(Precision.INT16)
        position = from_samples(formulation, task, span, limits)
        search = search_in(span, formulation, task, position._replace(steps=0))
        search.run(HEAD_START_TOL, limits)
    return Start(variables(formulation, search.problem, task), near=True)
