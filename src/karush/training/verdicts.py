"""Judge a decision function as the user gets it. A fit and `certify` both come here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from karush.dual.solution import Iterate, Published
from karush.gram import Gram, screening
from karush.gram.linear import is_linear, rounding_of_products
from karush.measurement import Measurement, Verdict, judge
from karush.problem import DualProblem
from karush.runtime.arrays import Floats
from karush.runtime.caching import cached_property
from karush.training.formulations import Formulation, Point, Task


@dataclass(frozen=True)
class Claim:
    """That some function solves this task, or each of a stack of them, to within `tol`."""

    formulation: Formulation
    task: Task
    gram: Gram
    tol: float

    @cached_property
    def problem(self) -> DualProblem:
        return self.formulation.problem(self.task)

    def point(self, coefficients: Floats, sums: Floats, bias: Any) -> Point:
        """The function sums + bias, where sums = K·coefficients, as a point of the problem."""
        return self.formulation.restore(self.task, self.problem, coefficients, sums, bias)

    def verdict(
        self, coefficients: Floats, sums: Floats, bias: Any, through_w: bool = False
    ) -> Verdict:
        """With `through_w`, the sums are products with an exact w, as are the predictions."""

        def measure_sums(sums: Floats) -> Measurement:
            return self.point(coefficients, sums, bias).measurement

        rows, gram = self.task.rows, self.gram
        if through_w and is_linear(gram):
            noise = np.full(len(rows), rounding_of_products(gram, rows, coefficients))
        else:
            noise = screening.errors(gram, rows, coefficients)
        # Adding the bias rounds each prediction once more.
        noise += np.minimum(1.1e-16 * np.abs(bias)[..., None], np.abs(sums))
        return judge(measure_sums, coefficients, sums, noise, self.tol)

    def publish(self, iterate: Iterate) -> Published:
        """The model that a solver's point gives, and the verdict on it."""
        scale, bias = self.formulation.scale_and_bias(self.task, iterate)
        factor = np.asarray(scale)[..., None]
        coefficients = factor * iterate.problem.coefficients(iterate.beta)
        sums = factor * iterate.values
        verdict = self.verdict(coefficients, sums, bias)
        rows, linear = self.task.rows, is_linear(self.gram)
        if rows.ndim == 1 and not verdict.settled and (verdict.passed or linear):
            # Rounding matters, so the sums must be those of the rounded coefficients. A linear
            # hard margin alone keeps its w as it was summed, and scales that.
            if not (linear and self.formulation.hard):
                used = coefficients != 0
                sums = self.gram.accumulate(rows, rows[used], coefficients[used])
            verdict = self.verdict(coefficients, sums, bias, linear)._replace(settled=False)
        return Published(scale, bias, verdict)
