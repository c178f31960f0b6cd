"""Judge decision functions as the user gets them: the final coefficients and intercept.

A fit makes a `Claim` with the sums that it has. An `Audit` evaluates a whole model afresh on its
training rows, in float64, and then makes the same claims. That is all that `certify` does, and a
fit does it too if rounding leaves its own verdict in doubt. So the two never disagree.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FIGURES, Status, converged
from karush.costs import AUDITED_ROWS
from karush.data.rows import as_matrix
from karush.dual.solution import Iterate, Published
from karush.gram import FeatureSpace, Gram, screening
from karush.measurement import Measurement, Verdict, judge
from karush.model import Model
from karush.multiclass import dual_coef, line_of, pair_numbers
from karush.problem import DualProblem
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.tolerances import FEASIBLE
from karush.training.batches import batches, grouped
from karush.training.definiteness import definiteness
from karush.training.formulations import DualPoint, Formulation
from karush.training.tasks import Classes, Task, Tasks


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


class Evaluated(NamedTuple):
    """A batch of decision functions, on the rows that they were trained on."""

    task: Task
    #: One for each row of each task.
    coefficients: Floats
    #: K·coefficients likewise. The decision values are sums + bias.
    sums: Floats
    #: The intercept, plus w·(the point that a linear kernel measures from).
    bias: Floats
    #: If the sums went through an exact w, and the model's predictions do too.
    space: FeatureSpace | None = None


@dataclass(frozen=True)
class Audit:
    """A kernel model, with the problems that it claims to solve."""

    model: Model
    formulation: Formulation
    tasks: Tasks
    gram: Gram
    tol: float

    @cached_property
    def figures(self) -> Floats:
        """A record of `FIGURES` for each function. It is blank for a pair with an absent class."""
        figures, left = np.zeros(len(self.tasks), FIGURES), self.tasks.sizes > 0
        for numbers in self._batches():
            figures[numbers] = found = self._figures(self._from_kernel_sums(numbers))
            # A linear kernel's sums have more digits when they go through w, one pair at a time.
            left[numbers] = ~converged(found) & (self.gram.features is not None)
        for number in left.nonzero()[0].tolist():
            figures[number] = self._figures(self.function(number))[0]
        return figures

    def definite(self, figures: Floats) -> bool | None:
        """See `Certificate.definite`. The figures are those of the problems that were solved."""
        if self.gram.kernel.built_in:
            return self.gram.kernel.definite
        rows, weights = self.tasks.weighted_rows
        multipliers = np.abs(self._by_row[:, rows]).max(axis=0)
        allowed_gap = self.tol * np.abs(figures["primal"]).min()
        return definiteness(
            self.gram, rows, multipliers, self.formulation.bound * weights, allowed_gap
        )

    def claim(self, task: Task) -> Claim:
        return Claim(self.formulation, task, self.gram, self.tol)

    def function(self, number: int) -> Evaluated:
        """A batch of only that function."""
        numbers, space = np.array([number]), self.gram.features
        if not space:
            return self._from_kernel_sums(numbers)
        task, coefficients = self._coefficients(numbers)[:2]
        w = space.w(task.rows, coefficients)
        if self.formulation.hard and self.model.weights is not None:
            w = _own_w(space, task, coefficients, w, self.model.weights[numbers])
            sums = space.take(task.rows[0]) @ w
        else:
            used = coefficients != 0
            sums = self.gram.accumulate(task.rows[0], task.rows[used], coefficients[used])
        bias = self.model.intercepts[numbers] + space.shift(w)
        return Evaluated(
            task, coefficients, sums[None], bias, space if space.fits(len(self.tasks)) else None
        )

    def _figures(self, functions: Evaluated) -> Floats:
        verdict = self.claim(functions.task).verdict(*functions[1:])
        feasible = verdict.measurement.infeasibility <= FEASIBLE
        return verdict.figures(
            np.where(feasible, CODES[Status.SUBOPTIMAL], CODES[Status.INFEASIBLE])
        )

    def _batches(self) -> list[Indices]:
        """The numbers of the functions that are best evaluated together."""
        tasks, space = self.tasks, self.gram.features
        if not isinstance(tasks, Classes) or len(tasks) == 1 or self.formulation.hard:
            return []
        if space and (space.layout.centre is not None or tasks.sizes.mean() > 2 * AUDITED_ROWS):
            return []
        return batches(tasks, np.flatnonzero(tasks.sizes))

    def _coefficients(self, numbers: Indices) -> tuple[Task, Floats, Indices]:
        """Some tasks, the coefficients of their rows, and the places of those in `_by_row`."""
        task, line = self.tasks.task(numbers), np.array(0)
        if isinstance(self.tasks, Classes):
            first, second = self.tasks.pairs[numbers].T[:, :, None]
            line = np.where(task.targets > 0, line_of(first, second), line_of(second, first))
        places = line * self._by_row.shape[1] + task.rows
        return task, self._by_row.take(places) * (task.weights > 0), places

    def _from_kernel_sums(self, numbers: Indices) -> Evaluated:
        task, coefficients, places = self._coefficients(numbers)
        return Evaluated(
            task, coefficients, self._sums.take(places), self.model.intercepts[numbers]
        )

    @cached_property
    def _by_row(self) -> Floats:
        """`dual_coef_`, with a column for every training row."""
        model = self.model
        assert model.support_counts is not None
        lines = np.zeros((model.n_classes - 1, len(self.gram.magnitudes)))
        lines[:, model.support] = dual_coef(model.coefficients, model.support_counts)
        return lines

    @cached_property
    def _sums(self) -> Floats:
        """Each row's sum in each of its functions, likewise. No kernel value is evaluated twice."""
        classes, support, matrix = self.tasks, self.model.support, self.model.coefficients
        sums = np.zeros_like(self._by_row)
        if not isinstance(classes, Classes) or len(classes) == 1:
            rows = classes.weighted_rows[0]
            sums[:, rows] = self.gram.accumulate(rows, support, matrix)
            return sums
        members, codes = classes.members, np.zeros(sums.shape[1], np.intp)
        codes[members.joined] = members.owners
        numbers, groups = pair_numbers(len(members)), grouped(members.counts, AUDITED_ROWS)

        def evaluate(group: int) -> None:
            rows, wanted = members[groups == group].joined, np.zeros(len(classes), bool)
            wanted[numbers[groups == group]] = True
            found = self.gram.accumulate(rows, support, matrix if wanted.all() else matrix[wanted])
            lines = (wanted.cumsum() - 1)[numbers[codes[rows]]].T
            sums[:, rows] = found[lines, np.arange(len(rows))]

        cycles = np.bincount(groups[members.owners]) * len(support) * self.gram.cost
        at_once = np.inf if self.gram.kernel.built_in else 1  # a user's function may not be safe
        threads.scheduled(evaluate, range(len(cycles)), cycles.tolist(), at_once)
        return sums


def _own_w(space: FeatureSpace, task: Task, coefficients: Floats, w: Floats, own: Matrix) -> Floats:
    """The model's own w, provided that its coefficients give that w but for rounding.

    A thin margin has huge coefficients, whose last digits would move it visibly.
    """
    layout = replace(space.layout, centre=None)
    own = as_matrix(layout.rows(own), layout.n_columns)
    own = (own.toarray() if sp.issparse(own) else own)[0]
    rounding = 1e-15 * (np.abs(coefficients[0]) @ abs(space.take(task.rows[0])))
    return w if (np.abs(own - w) > rounding).any() else own
