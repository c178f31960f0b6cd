"""Judge decision functions as the user gets them: the final coefficients and intercept."""

from dataclasses import dataclass

import numpy as np

from karush.dual.solution import Iterate, Published
from karush.gram import FeatureSpace, Gram, screening
from karush.measurement import Measurement, Verdict, judge
from karush.problem import DualProblem
from karush.restricted.gap import Gap, Lengths, restricted_gap
from karush.restricted.smoothing import SmoothedLoss
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property
from karush.tolerances import DEPENDENT_PIVOT, SAFETY
from karush.training.formulations import DualPoint, Formulation
from karush.training.tasks import Task


@dataclass(frozen=True)
class Claim:
    """That some functions solve a batch of tasks, to within `tol`."""

    formulation: Formulation
    task: Task
    gram: Gram
    tol: float

    @cached_property
    def problem(self) -> DualProblem:
        return self.formulation.problem(self.task)

    def point(self, coefficients: Floats, sums: Floats, bias: Floats) -> DualPoint:
        """The functions sums + bias, where sums = K·coefficients, as points of the problem."""
        return self.formulation.restore(self.task, self.problem, coefficients, sums, bias)

    def verdict(
        self, coefficients: Floats, sums: Floats, bias: Floats, space: FeatureSpace | None = None
    ) -> Verdict:
        """With a `space`, the sums are products with an exact w there, as are the predictions."""

        def measure_sums(sums: Floats) -> Measurement:
            return self.point(coefficients, sums, bias).measurement

        if space:
            noise = np.full(sums.shape, space.rounding(self.task.rows, coefficients))
        else:
            noise = screening.errors(self.gram, self.task.rows, coefficients)
        # Adding the bias rounds each prediction once more.
        noise += np.minimum(1.1e-16 * np.abs(bias[:, None]), np.abs(sums))
        return judge(measure_sums, coefficients, sums, noise, self.tol)

    def publish(self, iterate: Iterate) -> Published:
        """The functions that a solver's point gives, and the verdict on them."""
        scale, bias = self.formulation.scale_and_bias(self.task, iterate)
        coefficients = scale[:, None] * iterate.problem.coefficients(iterate.beta)
        sums, rows, space = scale[:, None] * iterate.values, self.task.rows, self.gram.features
        verdict = self.verdict(coefficients, sums, bias)
        if len(rows) == 1 and not verdict.certain[0] and (verdict.passed[0] or space):
            # Rounding matters, so the sums must be those of the rounded coefficients. A linear
            # hard margin alone keeps its w as it was summed, and scales that.
            if not (space and self.formulation.hard):
                used = coefficients != 0
                sums = self.gram.accumulate(rows[0], rows[used], coefficients[used])[None]
            verdict = self.verdict(coefficients, sums, bias, space)._replace(
                certain=np.zeros(1, bool)
            )
        return Published(scale, bias, verdict)


@dataclass(frozen=True)
class RestrictedClaim(Claim):
    """That one function is the best in the span of the rows that have a coefficient in it.

    Its coefficients are not multipliers. Those are rebuilt from its decision values, as the slopes
    of the smoothed loss. Any width gives a true lower bound, and the search's own a close one.
    """

    width: float
    #: Whether the same multipliers are to bound the optimum over all w, at a quadratic cost.
    unrestricted: bool = False

    def point(self, coefficients: Floats, sums: Floats, bias: Floats) -> DualPoint:
        return self._measured(coefficients[0], sums[0], bias)[0]

    def verdict(
        self, coefficients: Floats, sums: Floats, bias: Floats, space: FeatureSpace | None = None
    ) -> Verdict:
        point, gap, rounding = self._measured(coefficients[0], sums[0], bias)
        distance, doubt = point.measurement.distance, rounding / gap.scale
        passed = distance <= self.tol
        certain = abs(distance - self.tol) > SAFETY * doubt
        return Verdict(
            point.measurement, passed, passed & (distance + doubt > 2 * self.tol), certain
        )

    def _measured(
        self, coefficients: Floats, sums: Floats, bias: Floats
    ) -> tuple[DualPoint, Gap, float]:
        """The last is how much of the gap rounding may hide."""
        problem, gram, rows = self.problem, self.gram, self.task.rows[0]
        b = float((bias - self.formulation.offset(self.task))[0])
        r = problem.gradient(sums[None])[0]
        r += b
        beta = SmoothedLoss(problem, self.width).balanced(r)[1]
        noise = screening.largest_error(gram, rows, coefficients) + 1e-16 * abs(bias[0])
        # An error in a value counts times its multiplier, or its bound if it can cross the margin.
        (crossing,) = (np.abs(r, out=r) < noise).nonzero()
        rates = np.abs(beta[0], out=r).sum()
        rates += (problem.upper[0, crossing] - problem.lower[0, crossing]).sum()
        del r
        by_row, (used,) = problem.coefficients(beta)[0], coefficients.nonzero()
        square = float((coefficients[used] * sums[used]).sum())
        if self.unrestricted:
            (differing,) = (difference := coefficients - by_row).nonzero()
            rows, difference = rows[differing], difference[differing]
            along, hidden = float((difference * sums[differing]).sum()), 0.0
            apart = float((difference * gram.accumulate(rows, rows, difference)).sum())
        else:
            along, apart, hidden = _apart_in_span(gram, rows, coefficients, by_row)
        gap = restricted_gap(problem, beta, sums, b, Lengths(square, along, apart))
        rounding = noise * (rates + np.linalg.norm(coefficients[used])) + hidden
        point = DualPoint(problem, beta, sums[None], gap.measurement, 1.0, abs(apart) ** 0.5)
        return point, gap, float(rounding)


def _apart_in_span(
    gram: Gram, rows: Indices, coefficients: Floats, beta: Floats
) -> tuple[float, float, float]:
    """With g = w − Σ β·φ(row) in the span of w's rows: w·g, g·g, and what ½ g·g may be out by."""
    (used,) = coefficients.nonzero()
    landmarks, differing = rows[used], coefficients != beta
    rows, c = rows[differing], coefficients[differing]
    c -= beta[differing]
    with threads.serial_blas():
        span = Span.of(gram, landmarks, DEPENDENT_PIVOT)
        products = gram.accumulate(landmarks, rows, c)
        order = landmarks.argsort()
        kept = order[np.searchsorted(landmarks, span.landmarks, sorter=order)]
        length = float(np.linalg.norm(span.whitening @ products[kept]))
        errors = gram.rounding[span.landmarks] * screening.size(c * gram.magnitudes[rows])
        error = float(np.linalg.norm(span.whitening * errors))
    hidden = error * (length + error / 2) if len(span) == len(used) else np.inf
    return float(coefficients[used] @ products), length**2, hidden
