"""Pose a task for the restricted solver, and judge a function as its solution."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from karush.gram import FeatureSpace, Gram, screening
from karush.gram.cross import CrossKernel
from karush.measurement import Measurement, Verdict
from karush.restricted.gap import Gap, Lengths, RestrictedProblem, residual_spread
from karush.restricted.hinges import Band, Hinges
from karush.restricted.shard import Shard
from karush.restricted.shards import Shards
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import DEPENDENT_PIVOT, FLAT_OF_TARGETS, FLAT_OF_UNIT, ROUNDED_SQUARE, SAFETY
from karush.training.claims import Claim
from karush.training.formulations import DualPoint, EpsilonRegression, Formulation, split
from karush.training.tasks import Task


def restricted_problem(
    formulation: Formulation,
    task: Task,
    gram: Gram,
    landmarks: Indices,
    decisions: tuple[Floats, float] | None = None,
) -> RestrictedProblem:
    """`formulation.problem(task)`, made a shard at a time.

    `decisions` are a function's sums at the rows and its bias, if those are known.
    """
    tube, offset = isinstance(formulation, EpsilonRegression), formulation.offset(task)

    def hinges(places: Indices | slice) -> Hinges:
        part = Task._make(np.array(array[:, places]) for array in task)
        if tube:
            linear, bounds = offset - part.targets, formulation.bound * part.weights
        else:
            own = formulation.problem(part)
            linear, bounds = own.linear, own.lower + own.upper
        found = Hinges(part.rows[0], linear[0], bounds[0])
        if decisions is None:
            return found
        return found._replace(residuals=decisions[0][places] + found.linear + decisions[1])

    # A sample that carries all of the weight has the whole problem's unit.
    sample, weight = task.every(1 + task.rows.size // 1024), float(task.weights.sum())
    sample = sample._replace(weights=sample.weights * (weight / (sample.weights.sum() or 1.0)))
    return RestrictedProblem(
        Shards.of(gram, landmarks, task.rows[0], hinges),
        task.rows.size,
        Band(tube, float(getattr(formulation, "epsilon", 0.0))),
        formulation.sum_share * weight,
        formulation.problem(sample).unit,
    )


def variables(formulation: Formulation, problem: RestrictedProblem, task: Task) -> Floats:
    """The shards' multipliers, as the β of `formulation.problem(task)`."""
    beta = problem.multipliers(task.rows[0])[None]
    return split(beta) if isinstance(formulation, EpsilonRegression) else beta


class Candidate(NamedTuple):
    """The function Σ coefficients·K(x, landmarks) + bias, whose residuals the shards have.

    Its coefficients are not multipliers. Those are rebuilt from its decision values, as the slopes
    of the smoothed loss. Any width gives a true lower bound, and the search's own a close one.
    """

    problem: RestrictedProblem
    gram: Gram
    landmarks: Indices
    coefficients: Floats
    bias: float
    #: What the targets are measured from. The model's intercept is offset + bias.
    offset: float
    width: float

    def verdict(self, tol: float, span: Span | None = None) -> Verdict:
        """On its being the best in the span of the landmarks that have a coefficient.

        `span` is that of all the landmarks, if it is known.
        """
        return self.judged(tol, *self.in_span(span))

    def in_span(self, span: Span | None = None) -> tuple[Lengths, float]:
        """Give the shards their multipliers, and compare w with Σ β·φ(row) in the span.

        The second result is how much of the gap rounding may hide.
        """
        problem, gram, landmarks, c, bias, offset, width = self
        kernel, band = CrossKernel(gram, gram, landmarks), problem.band._replace(width=width)
        problem.shards.apply(Shard.emptied)
        problem.shards.apply(Shard.balanced, kernel, band, problem.best_shift(band))
        size = float(screening.size(c * gram.magnitudes[landmarks]))
        doubts = problem.shards.ask(Shard.doubts, kernel, band, size, offset + bias)
        noises, hidden, sizes = np.transpose(doubts)
        own = kernel.values(landmarks, c) if c.any() else c
        products = own - problem.report().change  # of the landmarks with w − Σ β·φ(row)
        with threads.serial_blas():
            if span is None or not c.all():
                span = Span.of(gram, landmarks[c != 0], DEPENDENT_PIVOT)
            order = landmarks.argsort()
            kept = order[np.searchsorted(landmarks, span.landmarks, sorter=order)]
            length = float(np.linalg.norm(span.whitening @ products[kept]))
            errors = gram.rounding[span.landmarks] * (size + sizes.sum())
            error = float(np.linalg.norm(span.whitening * errors))
            in_w = error * (length + error / 2) if len(span) == np.count_nonzero(c) else math.inf
            rounding = hidden.sum() + noises.max() * np.linalg.norm(c) + in_w
            return Lengths(float(c @ own), float(c @ products), length**2), float(rounding)

    def judged(self, tol: float, lengths: Lengths, rounding: float) -> Verdict:
        problem, report = self.problem, self.problem.report()
        gap = Gap.of(problem, report.sums, residual_spread(report, self.bias), self.bias, lengths)
        # As in `measure`, w may be 0 if it is within the gap of 0 and the function is flat.
        values, linear = np.ptp(problem.shards.ask(Shard.ranges), axis=(0, 2))
        targets = linear + 2 * problem.band.epsilon
        flat = values <= min(FLAT_OF_UNIT * problem.unit, FLAT_OF_TARGETS * targets)
        degenerate = flat and lengths.square / 2 <= gap.size + ROUNDED_SQUARE * abs(gap.dual)
        objectives = gap.primal, gap.dual, gap.size / (abs(gap.primal) or 1e-300)
        rest = gap.violation, gap.infeasibility, gap.distance, math.inf, degenerate, [self.bias]
        found = Measurement._make(np.array([figure]) for figure in (*objectives, *rest))
        doubt = rounding / gap.scale
        passed, certain = found.distance <= tol, abs(found.distance - tol) > SAFETY * doubt
        return Verdict(found, passed, passed & (found.distance + doubt > 2 * tol), certain)


@dataclass(frozen=True)
class RestrictedClaim(Claim):
    """That one function is the best in the span of the rows that have a coefficient in it."""

    width: float
    #: Whether the same multipliers are to bound the optimum over all w, at a quadratic cost.
    unrestricted: bool = False

    def point(self, coefficients: Floats, sums: Floats, bias: Floats) -> DualPoint:
        problem, lengths, verdict = self._judged(coefficients[0], sums[0], float(bias[0]))
        beta, apart = variables(self.formulation, problem, self.task), abs(lengths.apart) ** 0.5
        return DualPoint(self.problem, beta, sums, verdict.measurement, 1.0, apart)

    def verdict(
        self, coefficients: Floats, sums: Floats, bias: Floats, space: FeatureSpace | None = None
    ) -> Verdict:
        return self._judged(coefficients[0], sums[0], float(bias[0]))[2]

    def _judged(
        self, coefficients: Floats, sums: Floats, intercept: float
    ) -> tuple[RestrictedProblem, Lengths, Verdict]:
        gram, rows, (used,) = self.gram, self.task.rows[0], coefficients.nonzero()
        offset = float(self.formulation.offset(self.task))
        bias, landmarks = intercept - offset, rows[used]
        problem = restricted_problem(self.formulation, self.task, gram, landmarks, (sums, bias))
        function = Candidate(problem, gram, landmarks, coefficients[used], bias, offset, self.width)
        lengths, rounding = function.in_span()
        if self.unrestricted:
            (differing,) = (difference := coefficients - problem.multipliers(rows)).nonzero()
            rows, difference = rows[differing], difference[differing]
            apart = (difference * gram.accumulate(rows, rows, difference)).sum()
            lengths = lengths._replace(apart=float(apart))
        return problem, lengths, function.judged(self.tol, lengths, rounding)
