"""Solve Newton's equations (diag(penalty) + Aᵀ·S·A)·x = b, where S is the rows' stiffness.

Only stiff rows count. The cheapest of three ways is taken: a Cholesky factor with a side for each
column, one with a side for each stiff row, or conjugate gradients.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from karush.linear.budget import Budget
from karush.linear.design import Design
from karush.linear.losses import bend
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices

Solver = Callable[[Floats], Floats]

#: With a longer side, or more cycles in one product, LAPACK would keep Ctrl-C waiting.
_LONGEST_SIDE, _LARGEST_PRODUCT = 2100, 4e8
#: Cycles that Python spends on an iteration of conjugate gradients, or a block of a matrix.
_OVERHEAD = 6e4
_MOST_ITERATIONS = 1000
_LIFTS = [1 + 10.0**power for power in range(-15, 1, 2)]


def factor_cost(side: int) -> float:
    return side**3 / 40 + 6 * side**2 if side <= _LONGEST_SIDE else math.inf


def _cholesky(upper: Floats, diagonal: Floats) -> Solver:
    """A solver for a semi-definite matrix plus a diagonal, raised as little as rounding needs."""
    diagonal = diagonal + upper.diagonal()
    for lift in _LIFTS:
        matrix = upper.copy()
        matrix.ravel()[:: len(matrix) + 1] = diagonal * lift
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return lambda b: lapack.dpotrs(factor, b, lower=True)[0]
    return lambda b: (b.T / diagonal).T


class Hessian:
    """It remembers its last matrix, and how hard conjugate gradients found the last system."""

    def __init__(self, design: Design, budget: Budget) -> None:
        self.design, self.budget = design, budget
        self._matrix = self._stiffness = np.empty(0)
        self._updates, self._iterations = math.inf, 15
        #: Whether the last solution came from a factor.
        self.exact = True

    def solve(self, penalty: Floats, stiffness: Floats, b: Floats, accuracy: float) -> Floats:
        """x, in the shape of weights. `penalty` is one positive column."""
        design, count = self.design, stiffness.shape[1]
        (chosen,) = np.nonzero(stiffness[:, 0] > 0 if count == 1 else stiffness.any(axis=1))
        if not len(chosen):
            return b / penalty
        m, side = len(chosen), design.n_columns * count
        by_columns = factor_cost(side) + 0.5 * m * design.outer_cost * min(count, 4)
        by_columns += _OVERHEAD * (count * (count - 1) / 2)
        iteration = _OVERHEAD + 2 * m * design.row_cost(count) + 6 * side
        products = m * m * design.row_length * (0.06 if design.dense else 0.3)
        by_rows = factor_cost(m) + products + 6 * iteration + 10 * m * design.row_length
        if count > 1 or products > _LARGEST_PRODUCT:
            by_rows = math.inf
        iterative = iteration * (2 + self._iterations)
        self.exact = min(by_columns, by_rows) <= iterative
        if by_columns <= min(by_rows, iterative):
            return self._by_columns(penalty, stiffness, chosen, b)
        stiffness = stiffness[chosen]
        diagonal = design.squares(stiffness, chosen)
        if by_rows <= iterative:
            precondition = self._by_rows(np.maximum(penalty, 1e-10 * diagonal), stiffness, chosen)
            return self._conjugate(penalty, stiffness, chosen, b, precondition, 1e-6, 20)[0]
        # Text does better with a diagonal that is flatter than the true one.
        diagonal = penalty + (diagonal if design.dense else 0.01 * diagonal)
        most = int(min(_MOST_ITERATIONS, 2 + min(by_columns, by_rows) / iteration))
        x, used = self._conjugate(
            penalty, stiffness, chosen, b, lambda r: r / diagonal, accuracy, most
        )
        # Exact steps are worth more than rough ones of the same cost.
        self._iterations = 3 * used if used < most else 100 * _MOST_ITERATIONS
        return x

    def _by_columns(self, penalty: Floats, stiffness: Floats, chosen: Indices, b: Floats) -> Floats:
        if (count := stiffness.shape[1]) == 1:
            return _cholesky(self._updated(stiffness[:, 0], chosen), penalty[:, 0])(b)
        x = np.zeros_like(b)
        solver = _cholesky(self._joint(stiffness[chosen], chosen), np.tile(penalty[:, 0], count))
        x[:, :count] = solver(b[:, :count].T.ravel()).reshape(count, -1).T
        return x

    def _updated(self, stiffness: Floats, chosen: Indices) -> Floats:
        """Aᵀ·S·A, from the last one while few rows have changed."""
        normal = self.design.normal
        if self._updates < len(chosen):
            changed = (stiffness != self._stiffness).nonzero()[0]
            self._updates += len(changed)
        if self._updates < len(chosen):
            self._matrix += normal(stiffness[changed] - self._stiffness[changed], changed)
        else:
            self._matrix, self._updates = normal(stiffness[chosen], chosen), 0
        self._stiffness = stiffness
        return self._matrix

    def _joint(self, stiffness: Floats, chosen: Indices) -> Floats:
        """A block for each pair of classes, from the rows that are stiff in both."""
        count, size = stiffness.shape[1], self.design.n_columns
        stiff = np.ascontiguousarray(stiffness.T > 0)
        coupling, counts = stiffness.max(axis=1) / stiff.sum(axis=0), 1.0 * stiff
        blocks, upper = np.zeros((count, size, count, size)), np.tri(size, dtype=bool).T
        for j, i in zip(*np.tril(counts @ counts.T, -1).nonzero(), strict=True):
            (both,) = (stiff[i] & stiff[j]).nonzero()
            block = self.design.normal(coupling[both], chosen[both])
            blocks[i, :, i] += block
            blocks[j, :, j] += block
            blocks[i, :, j] = -np.where(upper, block, block.T)
        return blocks.reshape(count * size, -1)

    def _by_rows(self, penalty: Floats, stiffness: Floats, chosen: Indices) -> Solver:
        """Woodbury's identity. It loses digits, so it serves as a preconditioner."""
        design = self.design
        columns = design.of_rows(chosen).transposed()
        products = columns.normal(1 / penalty[:, 0], columns.everything)[:-1, :-1]
        solver = _cholesky(products, 1 / stiffness[:, 0])

        def solve(b: Floats) -> Floats:
            inner = solver(design.times(b / penalty, 1, chosen)[:, 0])
            return (b - design.transposed_times(inner[:, None], chosen)) / penalty

        return solve

    def _conjugate(
        self,
        penalty: Floats,
        stiffness: Floats,
        chosen: Indices,
        b: Floats,
        precondition: Solver,
        accuracy: float,
        most: int,
    ) -> tuple[Floats, int]:
        """Conjugate gradients, until the residual falls by `accuracy`. Also counts iterations."""
        design, x, residual = self.design, np.zeros_like(b), b.copy()
        direction = precondition(residual)
        size = first = np.vdot(residual, direction)
        for iteration in range(1, most + 1):
            threads.checkpoint()
            values = design.times(direction, stiffness.shape[1], chosen)
            product = design.transposed_times(bend(stiffness, values), chosen)
            product += penalty * direction
            length = size / np.vdot(direction, product)
            if not 0 < length < np.inf:
                break
            x += length * direction
            residual -= length * product
            smoothed = precondition(residual)
            size, before = np.vdot(residual, smoothed), size
            if size <= accuracy**2 * first or self.budget.reached():
                return x, iteration
            direction = smoothed + size / before * direction
        return x, most
