"""Judge a restricted decision function, whose coefficients are not multipliers."""

from dataclasses import dataclass

import numpy as np

from karush.gram import FeatureSpace, Gram, screening
from karush.measurement import Verdict
from karush.restricted.gap import Gap, Lengths, restricted_gap
from karush.restricted.smoothing import SmoothedLoss
from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import DEPENDENT_PIVOT, SAFETY
from karush.training.claims import Claim
from karush.training.formulations import DualPoint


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
