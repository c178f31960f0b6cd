"""Judge decision functions as the user gets them: the final coefficients and intercept."""

from dataclasses import dataclass

import numpy as np

from karush.dual.solution import Iterate, Published
from karush.gram import FeatureSpace, Gram, screening
from karush.measurement import Measurement, Verdict, judge
from karush.problem import DualProblem
from karush.runtime.arrays import Floats
from karush.runtime.caching import cached_property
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
