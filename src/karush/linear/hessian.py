"""Solve Newton's equations (diag(penalty) + Aᵀ·D·A)·x = b, whose matrix is the generalised Hessian.

D is the curvature of each row's loss, and is zero for all but the *active* rows. The cheapest of
three methods is taken: a Cholesky factor with a side for each column, one with a side for each
active row, or preconditioned conjugate gradients.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lapack

from karush.costs import (
    LINEAR_ARRAY_ITEM_CYCLES,
    LINEAR_CG_ITERATION_CYCLES,
    LINEAR_CHOLESKY_CUBES_PER_CYCLE,
    LINEAR_DENSE_GRAM_CYCLES,
    LINEAR_FIRST_CG_ITERATIONS,
    LINEAR_MAX_CHOLESKY_SIDE,
    LINEAR_MAX_GRAM_CYCLES,
    LINEAR_SPARSE_GRAM_CYCLES,
    LINEAR_SPARSE_PRECONDITIONER,
    LINEAR_TRANSPOSE_ENTRY_CYCLES,
)
from karush.linear.design import Design
from karush.linear.losses import curvature_times
from karush.linear.problem import Budget
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import (
    LINEAR_CHOLESKY_JITTERS,
    LINEAR_MAX_CG_ITERATIONS,
    LINEAR_WOODBURY_ACCURACY,
    LINEAR_WOODBURY_ITERATIONS,
    LINEAR_WOODBURY_LEAST_PENALTY,
)

#: Multiplies by a matrix's inverse, exactly or roughly.
_Inverse: TypeAlias = Callable[[Floats], Floats]


class _System(NamedTuple):
    penalty: Floats
    #: The active rows, and their curvature.
    active: Indices
    curvature: Floats
    b: Floats


def cholesky_cycles(side: int) -> float:
    if side > LINEAR_MAX_CHOLESKY_SIDE:
        return math.inf
    return side**3 / LINEAR_CHOLESKY_CUBES_PER_CYCLE + LINEAR_ARRAY_ITEM_CYCLES * side**2


def _cholesky(upper: Floats, diagonal: Floats) -> _Inverse:
    """For a semi-definite matrix plus a diagonal, which is raised as little as rounding needs."""
    diagonal = diagonal + upper.diagonal()
    for jitter in LINEAR_CHOLESKY_JITTERS:
        matrix = upper.copy()
        matrix.ravel()[:: len(matrix) + 1] = diagonal * (1 + jitter)
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return lambda b: lapack.dpotrs(factor, b, lower=True)[0]
    return lambda b: (b.T / diagonal).T


class GeneralisedHessian:
    """It remembers its last matrix, and how hard conjugate gradients found the last system."""

    def __init__(self, design: Design, budget: Budget) -> None:
        self.design, self.budget = design, budget
        self._matrix = self._curvature = np.empty(0)
        self._updates, self._expected_iterations = math.inf, LINEAR_FIRST_CG_ITERATIONS
        #: Whether the last solution came from a factor.
        self.exact = True

    def solve(self, penalty: Floats, curvature: Floats, b: Floats, accuracy: float) -> Floats:
        """x, in the shape of weights. `penalty` is one positive column."""
        count = curvature.shape[1]
        (active,) = np.nonzero(curvature[:, 0] > 0 if count == 1 else curvature.any(axis=1))
        if not len(active):
            return b / penalty
        by_columns, by_rows, iteration = self._cycles(len(active), count)
        direct = min(by_columns, by_rows)
        self.exact = direct <= iteration * (2 + self._expected_iterations)
        if self.exact and by_columns <= by_rows and count == 1:
            return _cholesky(self._updated_normal(curvature[:, 0], active), penalty[:, 0])(b)
        system = _System(penalty, active, curvature[active], b)
        if self.exact:
            return self._by_rows(system) if count == 1 else self._by_class_blocks(system)
        max_iterations = int(min(LINEAR_MAX_CG_ITERATIONS, 2 + direct / iteration))
        return self._iteratively(system, accuracy, max_iterations)

    def _cycles(self, n_active: int, count: int) -> tuple[float, float, float]:
        """For a factor over the columns, one over the rows, and a conjugate gradient iteration."""
        design, side = self.design, self.design.n_columns * count
        # An update takes about half of the active rows, and a joint row is in a few blocks.
        by_columns = cholesky_cycles(side) + 0.5 * n_active * design.outer_cycles * min(count, 4)
        by_columns += LINEAR_CG_ITERATION_CYCLES * (count * (count - 1) / 2)
        iteration = LINEAR_CG_ITERATION_CYCLES + 2 * n_active * design.row_cycles(count)
        iteration += LINEAR_ARRAY_ITEM_CYCLES * side
        entry = LINEAR_DENSE_GRAM_CYCLES if design.dense else LINEAR_SPARSE_GRAM_CYCLES
        gram = n_active**2 * design.row_length * entry
        if count > 1 or gram > LINEAR_MAX_GRAM_CYCLES:
            return by_columns, math.inf, iteration
        # The rows are transposed first, and the solution takes about six iterations to refine.
        transposing = LINEAR_TRANSPOSE_ENTRY_CYCLES * n_active * design.row_length
        return by_columns, cholesky_cycles(n_active) + gram + 6 * iteration + transposing, iteration

    def _updated_normal(self, curvature: Floats, active: Indices) -> Floats:
        """Aᵀ·D·A, from the last one while few rows have changed."""
        normal = self.design.normal
        if self._updates < len(active):
            changed = (curvature != self._curvature).nonzero()[0]
            self._updates += len(changed)
        if self._updates < len(active):
            self._matrix += normal(curvature[changed] - self._curvature[changed], changed)
        else:
            self._matrix, self._updates = normal(curvature[active], active), 0
        self._curvature = curvature
        return self._matrix

    def _by_class_blocks(self, system: _System) -> Floats:
        """For a joint problem. Each pair of classes has a block, from the rows active in both."""
        penalty, active, curvature, b = system
        count, size = curvature.shape[1], self.design.n_columns
        free = np.ascontiguousarray(curvature.T > 0)
        coupling, indicators = curvature.max(axis=1) / free.sum(axis=0), 1.0 * free
        blocks, upper = np.zeros((count, size, count, size)), np.tri(size, dtype=bool).T
        for j, i in zip(*np.tril(indicators @ indicators.T, -1).nonzero(), strict=True):
            (both,) = (free[i] & free[j]).nonzero()
            block = self.design.normal(coupling[both], active[both])
            blocks[i, :, i] += block
            blocks[j, :, j] += block
            blocks[i, :, j] = -np.where(upper, block, block.T)
        inverse = _cholesky(blocks.reshape(count * size, -1), np.tile(penalty[:, 0], count))
        x = np.zeros_like(b)
        x[:, :count] = inverse(b[:, :count].T.ravel()).reshape(count, -1).T
        return x

    def _by_rows(self, system: _System) -> Floats:
        """By Woodbury's identity. That loses digits, so it preconditions conjugate gradients."""
        design, active = self.design, system.active
        diagonal = design.normal_diagonal(system.curvature, active)
        penalty = np.maximum(system.penalty, LINEAR_WOODBURY_LEAST_PENALTY * diagonal)
        columns = design.of_rows(active).transposed()
        gram = columns.normal(1 / penalty[:, 0], columns.all_rows)[:-1, :-1]
        inverse = _cholesky(gram, 1 / system.curvature[:, 0])

        def precondition(b: Floats) -> Floats:
            inner = inverse(design.times(b / penalty, 1, active)[:, 0])
            return (b - design.transposed_times(inner[:, None], active)) / penalty

        limits = LINEAR_WOODBURY_ACCURACY, LINEAR_WOODBURY_ITERATIONS
        return self._conjugate_gradients(system, precondition, *limits)[0]

    def _iteratively(self, system: _System, accuracy: float, max_iterations: int) -> Floats:
        """By conjugate gradients with a diagonal preconditioner."""
        diagonal = self.design.normal_diagonal(system.curvature, system.active)
        if not self.design.dense:
            diagonal *= LINEAR_SPARSE_PRECONDITIONER
        diagonal += system.penalty
        x, used = self._conjugate_gradients(
            system, lambda r: r / diagonal, accuracy, max_iterations
        )
        # An exact step is worth several inexact ones, and after a failure almost any factor is.
        failed = used >= max_iterations
        self._expected_iterations = 100 * LINEAR_MAX_CG_ITERATIONS if failed else 3 * used
        return x

    def _conjugate_gradients(
        self, system: _System, precondition: _Inverse, accuracy: float, max_iterations: int
    ) -> tuple[Floats, int]:
        """Iterate until the residual falls by `accuracy`. Also returns the iterations."""
        penalty, active, curvature, b = system
        design, x, residual = self.design, np.zeros_like(b), b.copy()
        direction = precondition(residual)
        size = first = np.vdot(residual, direction)
        for iteration in range(1, max_iterations + 1):
            threads.checkpoint()
            values = design.times(direction, curvature.shape[1], active)
            product = design.transposed_times(curvature_times(curvature, values), active)
            product += penalty * direction
            length = size / np.vdot(direction, product)
            if not 0 < length < np.inf:
                break
            x += length * direction
            residual -= length * product
            preconditioned = precondition(residual)
            size, before = np.vdot(residual, preconditioned), size
            if size <= accuracy**2 * first or self.budget.reached():
                return x, iteration
            direction = preconditioned + size / before * direction
        return x, max_iterations
