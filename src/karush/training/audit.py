"""Evaluate a model's decision functions afresh on its training rows, in float64, and judge them.

This is all that `certify` does. A fit does it too, if its own sums leave the verdict in doubt.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FEASIBLE, FIGURES, Status, converged, overrule
from karush.data.rows import as_matrix
from karush.gram import Gram
from karush.gram.linear import is_linear
from karush.kernels import Kernel
from karush.measurement import Verdict
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.caching import cached_property
from karush.training.assembly import keeps_w
from karush.training.cohorts import grouped, stacks
from karush.training.definiteness import definiteness
from karush.training.formulations import Formulation, Task
from karush.training.libsvm_layout import dual_table, line_of, pair_coefficients, pair_numbers
from karush.training.machines import Machines
from karush.training.model import Model
from karush.training.pairs import Classes, Tasks
from karush.training.trainer import Trainer
from karush.training.verdicts import Claim

#: Classes are evaluated together, up to so many rows. With a linear kernel, larger classes are
#: quicker one pair at a time, through w.
_GROUP_ROWS = 200


@dataclass(frozen=True)
class Function:
    """One decision function, or a stack of them, on the rows that it was trained on."""

    task: Task
    #: One for each row of the task.
    coefficients: Floats
    intercept: Any
    #: K·coefficients for each row of the task. The values are sums + shift + intercept.
    sums: Floats
    #: w·(the point that the linear kernel measures from), which keeps an offset out of the sums.
    shift: float = 0.0


class Stated(NamedTuple):
    """A model's public numbers."""

    support: Indices
    dual_coef: Floats
    intercepts: Floats
    #: `coef_`, for a linear hard margin.
    normals: Matrix | None


@dataclass(frozen=True)
class Audit:
    """A model's decision functions, with the problems that it claims to solve."""

    formulation: Formulation
    tasks: Tasks
    tol: float
    stated: Stated
    kernel: Kernel
    gram: Gram
    n_jobs: int | None

    @cached_property
    def figures(self) -> Floats:
        """A record of `FIGURES` for each function. It is blank for a pair with an absent class."""
        figures, left = np.zeros(len(self.tasks), FIGURES), self.tasks.sizes > 0
        for numbers in self._stacks():
            figures[numbers] = found = _figures(self._verdict(self.function(numbers)))
            # A linear kernel's sums have more digits when they go through w, one pair at a time.
            left[numbers] = ~converged(found) & is_linear(self.gram)
        for number in left.nonzero()[0]:
            figures[number] = _figures(self._verdict(self.function(number)))[0]
        return figures

    def definite(self, figures: Floats) -> bool | None:
        """See `Certificate.definite`."""
        if self.kernel.built_in:
            return self.kernel.definite
        rows, weights = self.tasks.weighted_rows
        multipliers = np.abs(self._by_row[:, rows]).max(axis=0)
        allowed_gap = self.tol * np.abs(figures["primal"][self.tasks.sizes > 0]).min()
        bounds = self.formulation.bound * weights
        return definiteness(self.gram, rows, multipliers, bounds, allowed_gap)

    def claim(self, function: Function) -> Claim:
        return Claim(self.formulation, function.task, self.gram, self.tol)

    def _verdict(self, function: Function) -> Verdict:
        through_w = function.sums.ndim == 1 and keeps_w(self.gram, len(self.tasks))
        bias = function.intercept + function.shift
        return self.claim(function).verdict(function.coefficients, function.sums, bias, through_w)

    def _stacks(self) -> list[Indices]:
        """The numbers of the functions that are best evaluated together."""
        tasks, gram = self.tasks, self.gram
        if not isinstance(tasks, Classes) or len(tasks) == 1 or self.formulation.hard:
            return []
        if is_linear(gram) and (
            gram.layout.centre is not None or tasks.sizes.mean() > 2 * _GROUP_ROWS
        ):
            return []
        return stacks(tasks, np.flatnonzero(tasks.sizes))

    def function(self, numbers: Any) -> Function:
        """The function of that number, or for an array of numbers a stack."""
        return self._only if len(self.tasks) == 1 else self._evaluated(numbers)

    @cached_property
    def _only(self) -> Function:
        return self._evaluated(0)

    def _evaluated(self, numbers: Any) -> Function:
        task, line = self.tasks.task(numbers), np.array(0)
        if isinstance(self.tasks, Classes):
            first, second = self.tasks.pairs[numbers].T[..., None]
            line = np.where(task.targets > 0, line_of(first, second), line_of(second, first))
        places = line * len(self.gram.magnitudes) + task.rows
        coefficients = self._by_row.take(places) * (task.weights > 0)
        known = task, coefficients, self.stated.intercepts[numbers]
        if task.rows.ndim > 1 or (len(self.tasks) > 1 and not is_linear(self.gram)):
            return Function(*known, self._sums.take(places))
        used, shift = np.flatnonzero(coefficients), 0.0
        terms = task.rows[used], coefficients[used]
        if is_linear(self.gram) and self.gram.layout.centre is not None:
            shift = float(np.einsum("i,i", self.gram.weights(*terms), self.gram.layout.centre))
        with threads.using(self.n_jobs):
            function = Function(*known, self.gram.accumulate(task.rows, *terms), shift)
        normals = self.stated.normals
        return function if normals is None else _through_w(self.gram, function, normals[[numbers]])

    @cached_property
    def _by_row(self) -> Floats:
        """`dual_coef_`, with a column for every training row."""
        table = np.zeros((len(self.stated.dual_coef), len(self.gram.magnitudes)))
        table[:, self.stated.support] = self.stated.dual_coef
        return table

    @cached_property
    def _sums(self) -> Floats:
        """Each row's sum in each of its pairs, likewise. No kernel value is evaluated twice."""
        classes, (support, table, *_) = self.tasks, self.stated
        assert isinstance(classes, Classes)
        members, codes = classes.members, np.zeros(len(self.gram.magnitudes), np.intp)
        codes[members.joined] = members.owners
        matrix = pair_coefficients(table, np.bincount(codes[support], minlength=len(members)))
        numbers, sums = pair_numbers(len(members)), np.zeros_like(self._by_row)
        groups = grouped(members.counts, _GROUP_ROWS)

        def evaluate(group: int) -> None:
            rows, wanted = members[groups == group].joined, np.zeros(len(classes), bool)
            wanted[numbers[groups == group]] = True
            found = self.gram.accumulate(rows, support, matrix if wanted.all() else matrix[wanted])
            lines = (wanted.cumsum() - 1)[numbers[codes[rows]]].T
            sums[:, rows] = found[lines, np.arange(len(rows))]

        count = groups.max() + 1
        with threads.using(self.n_jobs):
            at_once = None if self.kernel.built_in and count >= 3 * threads.available() else 1
            threads.side_by_side(evaluate, range(count), at_once)
        return sums


def _figures(verdict: Verdict) -> Floats:
    feasible = verdict.measurement.infeasibility <= FEASIBLE
    return verdict.figures(np.where(feasible, CODES[Status.SUBOPTIMAL], CODES[Status.INFEASIBLE]))


def conclude(
    model: Model, machines: Machines, trainer: Trainer, tasks: Tasks, codes: Indices | None = None
) -> bool | None:
    """Settle the figures of the machines that a model was made of. Returns its definiteness."""
    if machines.settled.all() and model.kernel.built_in:
        return model.kernel.definite
    formulation = trainer.formulation
    table = (
        model.coefficients.toarray() if codes is None else dual_table(model, codes[model.support])
    )
    normals = model.weights if formulation.hard else None
    stated = Stated(model.support, table, model.intercepts, normals)
    problems = formulation, tasks, trainer.limits.tol
    audit = Audit(*problems, stated, model.kernel, trainer.gram, threads.available())
    if not machines.settled.all():
        overrule(machines.figures, audit.figures)
    return audit.definite(machines.figures)


def _through_w(gram: Any, function: Function, stated: Matrix) -> Function:
    """Evaluate by the model's own w, provided that its coefficients give that w but for rounding.

    A thin margin has huge coefficients, whose last digits would move it visibly.
    """
    layout = replace(gram.layout, centre=None)
    w = as_matrix(layout.rows(stated), layout.n_columns)
    w = (w.toarray() if sp.issparse(w) else w)[0]
    rows, coefficients = gram.rows_of(function.task.rows), function.coefficients
    rounding = 1e-15 * (np.abs(coefficients) @ abs(rows))
    if (np.abs(w - gram.weights(function.task.rows, coefficients)) > rounding).any():
        return function
    shift = 0.0 if gram.layout.centre is None else float(w @ gram.layout.centre)
    return replace(function, sums=rows @ w, shift=shift)
