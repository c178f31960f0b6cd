"""Solve each task of a model within the span of its landmarks.

A pair of classes uses the landmarks of those two classes, as it would their support vectors, so the
result is an ordinary kernel model.
"""

from dataclasses import replace

import numpy as np

from karush.certificate import CODES, Status
from karush.gram import Precision
from karush.limits import LIMITS
from karush.restricted.newton import Position, Search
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
)
from karush.training.calibration import Folds, fold_bounds, sigmoids_of
from karush.training.functions import DecisionFunctions, Part
from karush.training.head_start import from_samples
from karush.training.restricted_claim import RestrictedClaim
from karush.training.solving import KernelFit
from karush.training.tasks import Task


class RestrictedFit:
    """The same fit, with w in the span of the landmarks."""

    def __init__(self, fit: KernelFit, landmarks: Indices) -> None:
        self.formulation, self.tasks, self.gram = fit.formulation, fit.tasks, fit.gram
        self.limits, self.start, self.folds = fit.limits, fit.start, fit.folds
        self.progress, self.landmarks = fit.progress, landmarks

    def run(self) -> DecisionFunctions:
        def fit(number: int) -> Part:
            return np.array([number]), self._one(number)

        (numbers,) = self.tasks.sizes.nonzero()
        cycles = (self.tasks.sizes[numbers] * len(self.landmarks) * self.gram.cost).tolist()
        with threads.serial_blas():
            parts = threads.scheduled(fit, numbers.tolist(), cycles, self._most_at_once)
        return DecisionFunctions.in_order(self.tasks, parts)

    @property
    def _most_at_once(self) -> float:
        """Each task holds about eight square matrices, and perhaps its rows' coordinates."""
        m = 2 * len(self.landmarks) / (1 + np.sqrt(2 * len(self.tasks)))
        stored = min(4.0 * m * self.tasks.sizes.max(), self.limits.memory / 2)
        return float(2 * self.limits.memory / (64 * m**2 + stored))

    def _one(self, number: int) -> DecisionFunctions:
        task, limits = self.tasks.task(np.array([number])), self.limits
        if self.progress:
            limits = replace(limits, report=self.progress.reporter(number))
        span, fast = self._span(task)
        history = list[tuple[float, float, float]]()
        position = self._warm(span, number) or from_samples(self.formulation, task, fast, limits)
        for level in [fast] if fast.dtype == span.dtype else [fast, span]:
            search = Search(self.formulation.problem(task), level, position)
            reason, position = search.run(RESTRICTED_TARGET * limits.tol, limits), search.position
            history += search.history
            sums, width = search.precise_values(span)[None], search.width
            bias = np.array([search.bias]) + self.formulation.offset(task)
            del search  # to make room for the claim's own copy of the problem
            coefficients = self._coefficients(task, span, position.u)
            claim = RestrictedClaim(self.formulation, task, self.gram, limits.tol, width)
            verdict = claim.verdict(coefficients, sums, bias)
            if verdict.passed[0] or reason in LIMITS:
                break
        functions = DecisionFunctions.of(
            task.rows, coefficients, bias, history=Ragged.one(np.array(history))
        )
        reason = Status.PRECISION_LIMIT if reason is Status.OPTIMAL else reason
        # A one-class w that is only the rounding of the sum that it cancels from is 0.
        cancelled = 1e-7 * claim.problem.totals[0, 0] * span.factor.max(initial=0.0)
        if np.linalg.norm(position.u) < cancelled and reason not in LIMITS:
            reason = Status.ZERO_MARGIN
        functions.figures[:], functions.certain[:] = verdict.figures(CODES[reason]), verdict.certain
        functions.iterations[:], functions.smoothing[:] = position.steps, width
        if self.folds is not None:
            found = self._calibrate(task, level, position._replace(steps=0), self.folds)
            functions.sigmoids[:], functions.cut_short[:] = found
        return functions

    def _span(self, task: Task) -> tuple[Span, Span]:
        """The span of the task's landmarks, and the same in the precision that a search can use.

        Leaving out a direction of squared length ρ costs about C·ρ of the objective. It must also
        be short beside the distances between the landmarks, which a flat kernel makes tiny.
        """
        rows = task.rows[0, np.isin(task.rows[0], self.landmarks)]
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
        smallest = (span.factor.diagonal() ** 2).min(initial=length) / length
        fast = span.at(Precision.FLOAT32) if smallest > FLOAT32_PIVOT else span
        return span, fast.stored(task.rows[0], self.limits.memory / 2)

    def _warm(self, span: Span, number: int) -> Position | None:
        """The nearest function to an earlier fit's."""
        if self.start is None:
            return None
        rows, coefficients = self.start.support[number], self.start.coefficients[number]
        known = rows < len(self.gram.magnitudes)
        return Position(span.project(rows[known], coefficients[known]), 0.2)

    def _coefficients(self, task: Task, span: Span, u: Floats) -> Floats:
        """One for each of the task's rows."""
        by_row = np.zeros(len(self.gram.magnitudes))
        by_row[span.landmarks] = span.coefficients(u)
        return by_row[task.rows]

    def _calibrate(
        self, task: Task, span: Span, whole: Position, folds: Folds
    ) -> tuple[Floats, bool]:
        """As `calibrate` does, with each fold solved in the same span."""
        held_out, scores, solved = folds.held_out(task), [], True
        for bounds in fold_bounds(task, held_out):
            search = Search(self.formulation.problem(task._replace(weights=bounds)), span, whole)
            reason = search.run(max(self.limits.tol, RESTRICTED_FOLD_TOL), self.limits)
            solved &= reason not in LIMITS
            scores.append(search.values + search.bias)
        return sigmoids_of(np.array(scores)[:, None], task, folds), not solved
