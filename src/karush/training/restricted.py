"""Solve each task of a model within the span of its landmarks.

A pair of classes uses the landmarks of those two classes, as it would their support vectors, so the
result is an ordinary kernel model.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from karush.certificate import CODES, Status
from karush.costs import CALIBRATED_ROWS, PURSUED_SHORTFALL, PURSUIT_ROWS, PURSUIT_SHARES
from karush.gram import Precision
from karush.limits import LIMITS, Limits
from karush.measurement import Verdict
from karush.restricted.gap import RestrictedProblem
from karush.restricted.newton import Position, Search
from karush.restricted.pursuit import best_additions
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.ragged import Ragged
from karush.tolerances import (
    FLOAT32_PIVOT,
    LANDMARK_PIVOTS,
    LARGEST_RESTRICTED_SCALE,
    RESTRICTED_FOLD_TOL,
    RESTRICTED_TARGET,
    STAGE_TOL,
)
from karush.training.calibration import FOLDS, Folds, fold_bounds, sigmoids_of
from karush.training.functions import DecisionFunctions, Part
from karush.training.head_start import from_samples, search_in
from karush.training.restricted_claim import Candidate, restricted_problem
from karush.training.solving import KernelFit
from karush.training.tasks import Classes, Task

Result = TypeVar("Result")


class RestrictedFit:
    """The same fit, with w in the span of the landmarks."""

    def __init__(self, fit: KernelFit, landmarks: Indices) -> None:
        self.formulation, self.tasks, self.gram = fit.formulation, fit.tasks, fit.gram
        self.limits, self.start, self.folds = fit.limits, fit.start, fit.folds
        self.progress, self.landmarks = fit.progress, landmarks

    def run(self) -> DecisionFunctions:
        def fit(number: int) -> Part:
            return np.array([number]), self._one(number)

        with threads.serial_blas():
            self.landmarks = self._pursued()
            return DecisionFunctions.in_order(self.tasks, self._for_each_task(fit))

    def _for_each_task(self, function: Callable[[int], Result]) -> list[Result]:
        (numbers,) = self.tasks.sizes.nonzero()
        cycles = (self.tasks.sizes[numbers] * len(self.landmarks) * self.gram.cost).tolist()
        return threads.scheduled(function, numbers.tolist(), cycles, self._most_at_once)

    def _pursued(self) -> Indices:
        """The first few landmarks, with the others chosen anew if the choice matters.

        In each round, every task is solved roughly and offers the rows that would help it most.
        """
        given, (first, *later) = self.landmarks, np.multiply(PURSUIT_SHARES, len(self.landmarks))
        chosen = given[: int(first)]
        n_classes = len(self.tasks.members) if isinstance(self.tasks, Classes) else 1
        if len(chosen) < n_classes or self._shortfall(chosen) < PURSUED_SHORTFALL:
            return given
        for size in later:
            if self.limits.reached(0):
                break
            count = int(size) - len(chosen)
            offers = self._for_each_task(partial(self._offer, chosen, count))
            rows, gains = map(np.concatenate, zip(*offers, strict=True))
            rows, places = np.unique(rows, return_inverse=True)
            best = np.argsort(-np.bincount(places, gains), kind="stable")[:count]
            chosen = np.concatenate([chosen, rows[best]])
        return np.concatenate([chosen, given[~np.isin(given, chosen)]])[: len(given)]

    def _shortfall(self, landmarks: Indices) -> float:
        """C times the usual squared distance of a landmark from the span of the others."""
        task = self._task(int(self.tasks.sizes.argmax()))
        distances = self._span(task, landmarks).factor.diagonal() ** 2
        usual = np.median(distances) if len(distances) else 0.0
        return float(self.formulation.bound * task.weights.mean() * usual)

    def _offer(self, chosen: Indices, count: int, number: int) -> tuple[Indices, Floats]:
        """The rows that a task would add to the landmarks, and what each would gain."""
        task = self._task(number)
        share = int(np.isin(task.rows, self.landmarks).sum())
        span = self._span(task, chosen)
        task = task.every(1 + task.rows.size // (PURSUIT_ROWS * max(share, 100)))
        span, limits = self._fast(span, task), Limits(deadline=self.limits.deadline)
        search = search_in(
            span, self.formulation, task, from_samples(self.formulation, task, span, limits)
        )
        search.run(STAGE_TOL, limits)
        rows = task.rows[0]
        beta = search.problem.multipliers(rows)
        candidates = rows[(beta != 0) & ~np.isin(rows, chosen)]
        pool = np.random.default_rng(0).permutation(candidates)[: 2 * share]
        return best_additions(span, rows, beta, pool, min(count, 1 + len(pool) // 4))

    @property
    def _most_at_once(self) -> float:
        """Each task holds about eight square matrices, and perhaps its rows' coordinates."""
        m = 2 * len(self.landmarks) / (1 + np.sqrt(2 * len(self.tasks)))
        stored = min(4.0 * m * self.tasks.sizes.max(), self.limits.memory / 2)
        return float(2 * self.limits.memory / (64 * m**2 + stored))

    def _one(self, number: int) -> DecisionFunctions:
        task, limits = self._task(number), self.limits
        if self.progress:
            limits = replace(limits, report=self.progress.reporter(number))
        span = self._span(task, self.landmarks)
        fast = self._fast(span, task)
        position = self._warm(span, number) or from_samples(self.formulation, task, fast, limits)
        problem = restricted_problem(self.formulation, task, self.gram, span.landmarks)
        offset = float(self.formulation.offset(task))
        del task  # the shards now have all that it held
        search, history = Search(problem, fast, position), list[tuple[float, float, float]]()
        reason, verdict = self._attempt(search, span, offset, limits)
        if not verdict.passed[0] and reason is Status.OPTIMAL and fast.dtype != span.dtype:
            search.correct(span)  # most of float32's error is in the first, whole projection
            reason, verdict = self._attempt(search, span, offset, limits)
        if not verdict.passed[0] and reason not in LIMITS and fast.dtype != span.dtype:
            history, search = search.history, Search(problem, span, search.position)
            reason, verdict = self._attempt(search, span, offset, limits)
        position, level, width = search.position, search.span, search.band.width
        coefficients, intercept = span.coefficients(position.u), np.array([search.bias + offset])
        steps = Ragged.one(np.array(history + search.history))
        functions = DecisionFunctions.of(span.landmarks, coefficients[None], intercept, 1.0, steps)
        reason = Status.PRECISION_LIMIT if reason is Status.OPTIMAL else reason
        # A one-class w that is only the rounding of the sum that it cancels from is 0.
        cancelled = 1e-7 * problem.total * span.factor.max(initial=0.0)
        if np.linalg.norm(position.u) < cancelled and reason not in LIMITS:
            reason = Status.ZERO_MARGIN
        functions.figures[:], functions.certain[:] = verdict.figures(CODES[reason]), verdict.certain
        functions.figures["degenerate"] |= functions.figures["status"] == CODES[Status.ZERO_MARGIN]
        functions.iterations[:], functions.smoothing[:] = position.steps, width
        if self.folds is not None:
            del problem, search  # to make room for the folds' shards
            found = self._calibrate(number, level, position._replace(steps=0), self.folds)
            functions.sigmoids[:], functions.cut_short[:] = found
        return functions

    def _attempt(
        self, search: Search, exact: Span, offset: float, limits: Limits
    ) -> tuple[Status, Verdict]:
        """Run a search. Returns why it stopped, and the verdict of float64 on its function."""
        reason = search.run(RESTRICTED_TARGET * limits.tol, limits)
        search.refine(exact)
        function = exact.landmarks, exact.coefficients(search.u), search.bias, offset
        candidate = Candidate(search.problem, self.gram, *function, search.band.width)
        return reason, candidate.verdict(limits.tol, exact)

    def _task(self, number: int) -> Task:
        return self.tasks.task(np.array([number]))

    def _span(self, task: Task, landmarks: Indices) -> Span:
        """That of the landmarks which are among the task's rows.

        Leaving out a direction of squared length ρ costs about C·ρ of the objective. It must also
        be short beside the distances between the landmarks, which a flat kernel makes tiny.
        """
        rows = task.rows[0, np.isin(task.rows[0], landmarks, kind="table")]
        K = self.gram.square(rows[:: 1 + len(rows) // 64]) if len(rows) else np.ones((1, 1))
        length = K.diagonal().mean() or 1.0
        C = self.formulation.bound * task.weights.mean()
        least, most = LANDMARK_PIVOTS
        negligible = max(least, most * min(1 - K.mean() / length, 3 / (C * length)))
        span = Span.of(self.gram, rows, negligible)
        if len(span) < len(rows) and C * length > LARGEST_RESTRICTED_SCALE:
            raise ValueError(
                f"With max_vectors, float64 cannot tell these rows apart: C times the kernel's "
                f"values is about {C * length:.0e}. Centre and scale the features, or lower C."
            )
        return span

    def _fast(self, span: Span, task: Task) -> Span:
        """The span in the precision that a search can use, perhaps with the task's coordinates."""
        length = self.gram.diagonal(span.landmarks).mean() if len(span) else 1.0
        smallest = (span.factor.diagonal() ** 2).min(initial=length) / length
        fast = span.at(Precision.FLOAT32) if smallest > FLOAT32_PIVOT else span
        return fast.stored(task.rows[0], self.limits.memory / 2)

    def _warm(self, span: Span, number: int) -> Position | None:
        """The nearest function to an earlier fit's."""
        if self.start is None:
            return None
        rows, coefficients = self.start.support[number], self.start.coefficients[number]
        known = rows < len(self.gram.magnitudes)
        return Position(span.project(rows[known], coefficients[known]), 0.2)

    def _calibrate(
        self, number: int, span: Span, whole: Position, folds: Folds
    ) -> tuple[Floats, bool]:
        """As `calibrate` does, with each fold solved in the same span."""

        def without(fold: int) -> RestrictedProblem:
            task = self._task(number)
            task = task._replace(
                weights=fold_bounds(task, folds.numbers[task.rows][None] == fold)[0]
            )
            return restricted_problem(self.formulation, task, self.gram, span.landmarks)

        sample, own = _scored_rows(self._task(number), folds)
        scores, solved = np.zeros((FOLDS, *sample.rows.shape)), True
        for fold in range(FOLDS):
            search = Search(without(fold), span, whole)
            reason = search.run(max(self.limits.tol, RESTRICTED_FOLD_TOL), self.limits)
            solved &= reason not in LIMITS
            function, held_out = span.function(search.u, search.bias), own.numbers == fold
            scores[fold, 0, held_out] = function.at(span.basis, sample.rows[0, held_out])
            del search
        return sigmoids_of(
            scores, sample._replace(rows=np.arange(len(own.numbers))[None]), own
        ), not solved


def _scored_rows(task: Task, folds: Folds) -> tuple[Task, Folds]:
    """Evenly spaced rows of each class, and their part of the folds, weighted to stand for all."""
    sides = [np.flatnonzero(task.targets[0] == sign) for sign in (1, -1)]
    strides = [1 + len(side) // CALIBRATED_ROWS for side in sides]
    places = np.concatenate([side[::k] for side, k in zip(sides, strides, strict=True)])
    sample = Task._make(array[:, places] for array in task)
    own = Folds._make(array[sample.rows[0]] for array in folds)
    return sample, own._replace(weights=own.weights * np.where(sample.targets[0] > 0, *strides))
