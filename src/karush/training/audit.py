"""Judge a whole model afresh.

A fit makes a `Claim` with the sums that it has. An `Audit` evaluates a whole model afresh on its
training rows, in float64, and then makes the same claims. That is all that `certify` does, and a
fit does it too if rounding leaves its own verdict in doubt. So the two never disagree.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FIGURES, Status, converged
from karush.costs import AUDITED_ROWS
from karush.data.rows import as_matrix
from karush.gram import FeatureSpace, Gram
from karush.model import Model
from karush.multiclass import dual_coef, line_of, pair_numbers
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.tolerances import FEASIBLE
from karush.training.batches import batches, grouped
from karush.training.claims import Claim
from karush.training.definiteness import definiteness
from karush.training.formulations import Formulation
from karush.training.restricted_claim import RestrictedClaim
from karush.training.tasks import Classes, Task, Tasks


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
    #: See `RestrictedClaim`.
    unrestricted: bool = field(default=False, kw_only=True)

    @property
    def restricted(self) -> bool:
        """See `Certificate.restricted`."""
        return self.model.smoothing is not None and not self.unrestricted

    @cached_property
    def figures(self) -> Floats:
        """A record of `FIGURES` for each function. It is blank for a pair with an absent class."""
        figures, left = np.zeros(len(self.tasks), FIGURES), self.tasks.sizes > 0
        for numbers in self._batches():
            figures[numbers] = found = self._figures(self._from_kernel_sums(numbers), numbers[0])
            # A linear kernel's sums have more digits when they go through w, one pair at a time.
            left[numbers] = ~converged(found) & (self.gram.features is not None)
        for number in left.nonzero()[0].tolist():
            figures[number] = self._figures(self.function(number), number)[0]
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

    def claim(self, task: Task, number: int) -> Claim:
        """For a batch of tasks that starts with that number."""
        terms = self.formulation, task, self.gram, self.tol
        if self.model.smoothing is None:
            return Claim(*terms)
        return RestrictedClaim(*terms, float(self.model.smoothing[number]), self.unrestricted)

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

    def _figures(self, functions: Evaluated, first: int) -> Floats:
        verdict = self.claim(functions.task, first).verdict(*functions[1:])
        feasible = verdict.measurement.infeasibility <= FEASIBLE
        return verdict.figures(
            np.where(feasible, CODES[Status.SUBOPTIMAL], CODES[Status.INFEASIBLE])
        )

    def _batches(self) -> list[Indices]:
        """The numbers of the functions that are best evaluated together."""
        tasks, space = self.tasks, self.gram.features
        alone = self.formulation.hard or self.model.smoothing is not None
        if not isinstance(tasks, Classes) or len(tasks) == 1 or alone:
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
