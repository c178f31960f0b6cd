"""Evaluate a fitted model's decision functions on its training rows, in float64."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.gram import Gram, gram_for_prediction, screening
from karush.gram.linear import is_linear
from karush.gram.stored import plain_rounding
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, length
from karush.training.cohorts import grouped, stacks
from karush.training.formulations import Formulation, Task
from karush.training.libsvm_layout import line_of, pair_coefficients, pair_numbers
from karush.training.pairs import Classes, Tasks

#: Classes are evaluated together, up to so many rows. With a linear kernel, larger classes are
#: quicker one pair at a time, through w.
_GROUP_ROWS = 200


@dataclass(frozen=True)
class Function:
    """One decision function, or a stack of them, on the rows that it was trained on."""

    task: Task
    #: The (positive, negative) labels, for one function of a classifier.
    classes: tuple[Any, Any] | None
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
    labels: Any
    #: `coef_`, for a linear hard margin.
    normals: Matrix | None


@dataclass(frozen=True)
class Reading:
    """A model's decision functions, with the problems that its parameters state."""

    #: "classification", "regression" or "one-class".
    kind: str
    formulation: Formulation
    tasks: Tasks
    tol: float
    definite: bool | None
    stated: Stated
    kernel: Kernel
    gram: Gram
    X: Any
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Any], Any]
    n_threads: int

    def stacks(self) -> list[Indices]:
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
        task, line, names = self.tasks.task(numbers), np.array(0), None
        if isinstance(self.tasks, Classes):
            first, second = pair = self.tasks.pairs[numbers].T[..., None]
            line = np.where(task.targets > 0, line_of(first, second), line_of(second, first))
            if task.rows.ndim == 1:
                names = tuple(self.stated.labels[pair[:, 0]].tolist())
        places = line * length(self.X) + task.rows
        coefficients = self._by_row.take(places) * (task.weights > 0)
        known = task, names, coefficients, self.stated.intercepts[numbers]
        if task.rows.ndim > 1 or (len(self.tasks) > 1 and not is_linear(self.gram)):
            return Function(*known, self._sums.take(places))
        used, shift = np.flatnonzero(coefficients), 0.0
        terms = task.rows[used], coefficients[used]
        if is_linear(self.gram) and self.gram.layout.centre is not None:
            shift = float(np.einsum("i,i", self.gram.weights(*terms), self.gram.layout.centre))
        with threads.using(self.n_threads):
            function = Function(*known, self.gram.accumulate(task.rows, *terms), shift)
        normals = self.stated.normals
        return function if normals is None else _through_w(self.gram, function, normals[[numbers]])

    @cached_property
    def _by_row(self) -> Floats:
        """`dual_coef_`, with a column for every training row."""
        table = np.zeros((len(self.stated.dual_coef), length(self.X)))
        table[:, self.stated.support] = self.stated.dual_coef
        return table

    @cached_property
    def _sums(self) -> Floats:
        """Each row's sum in each of its pairs, likewise. No kernel value is evaluated twice."""
        classes, (support, table, *_) = self.tasks, self.stated
        assert isinstance(classes, Classes)
        members, codes = classes.members, np.zeros(length(self.X), np.intp)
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
        at_once = None if self.kernel.built_in and count >= 3 * self.n_threads else 1
        with threads.using(self.n_threads):
            threads.side_by_side(evaluate, range(count), at_once)
        return sums

    @cached_property
    def _rounding(self) -> Floats:
        by_row = np.zeros(length(self.X))
        if len(support := self.stated.support):
            by_row[support] = plain_rounding(self.gram, support)
        return by_row

    def noise(self, function: Function) -> Any:
        """About how wrong float64 makes the function's sums."""
        if function.sums.ndim == 1 and is_linear(self.gram):  # they go through an exact w
            return 0.0
        rounding = self._rounding[function.task.rows] * (function.coefficients != 0)
        return rounding.max(axis=-1) * screening.size(function.coefficients)

    def normal(self, function: Function) -> Floats | None:
        """w, if the kernel is linear."""
        if not is_linear(self.gram):
            return None
        w = self.gram.weights(function.task.rows, function.coefficients)
        kept = self.gram.layout.kept
        return w if kept is None else sp.coo_array((w[:-1], (kept,)), shape=self.X.shape[1:])

    def evaluate(self, Z: Any, rows: Indices, coefficients: Matrix) -> Floats:
        """coefficients·K(X[rows], Z), for CSR coefficients and new rows Z."""
        Z = self.prepare(Z)
        return self._plain_gram.facing(Z).accumulate(np.arange(length(Z)), rows, coefficients)

    @cached_property
    def _plain_gram(self) -> Gram:
        moved = is_linear(self.gram) and self.gram.layout.centre is not None
        remade = moved or self.kernel.function is not None
        return gram_for_prediction(self.kernel, self.X) if remade else self.gram


def _through_w(gram: Any, function: Function, stated: Matrix) -> Function:
    """Evaluate by the model's own w, provided that its coefficients give that w but for rounding.

    A thin margin has huge coefficients, whose last digits would move it visibly.
    """
    if gram.layout.kept is not None:
        return function
    w = (stated.toarray() if sp.issparse(stated) else stated)[0]
    rows, coefficients = gram.rows_of(function.task.rows), function.coefficients
    rounding = 1e-15 * (np.abs(coefficients) @ abs(rows))
    if (np.abs(w - gram.weights(function.task.rows, coefficients)) > rounding).any():
        return function
    shift = 0.0 if gram.layout.centre is None else float(w @ gram.layout.centre)
    return replace(function, sums=rows @ w, shift=shift)
