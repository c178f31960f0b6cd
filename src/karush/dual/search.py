"""The point that a solver has reached, and what is known of the kernel sums there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from karush.dual.solution import Iterate
from karush.dual.working_set import Variables
from karush.gram import Gram, screening
from karush.gram.linear import is_linear
from karush.gram.stored import StoredGram, storing_cost
from karush.measurement import Measurement, measure, residuals_of
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices

#: Below so many cycles, a float64 pass over everything is cheaper than avoiding it.
_SMALL_WORK = 3e5
#: A search and its float64 check cost about so many float32 rows for each support vector.
_PASSES = 4


class Start(NamedTuple):
    """A point to begin near, which need not be feasible, and Kβ there if that is known."""

    beta: Floats | None = None
    values: Floats | None = None


class Search:
    """A feasible β, with `values` = Kβ for each row, kept up to date as β moves."""

    def __init__(
        self, problem: DualProblem, exact: Gram, rough: Gram | None, start: Start, memory: float = 0
    ) -> None:
        """Begin at the feasible point nearest `start`, and search with `rough` if it is given.

        The whole matrix may be stored, if it fits in `memory` bytes.
        """
        n = len(problem.rows)
        beta, values = np.zeros(len(problem.linear)), np.zeros(n)
        if start.beta is not None and start.values is not None:
            beta, values = start.beta.copy(), start.values.copy()
        self.problem, self.exact, self.beta, self.values = problem, exact, beta, values
        #: The matrix that moves are evaluated with.
        self.gram = rough or (exact if n * n * exact.cost < _SMALL_WORK else exact.rough)
        row = np.arange(len(beta)) % n if len(beta) > n else np.arange(n)
        self.variables = Variables(
            beta, problem.lower, problem.upper, problem.linear, problem.group, row, values
        )
        #: SMO steps and second-order iterations so far, and about how many cycles it all took.
        self.iterations, self.work = 0, 0.0
        #: The time spent on working sets, in SMO steps or what would take as long.
        self.effort = 0.0
        #: The dual objective during a descent, and rows of (iterations, dual, violation).
        self.dual = 0.0
        self.history: list[Floats] = []
        self._roughest = self.gram
        self._settled = np.zeros(n, bool)
        self._travel = self._seen = 0.0
        #: What storing the matrix would cost in cycles, or infinity if that is not to be done.
        self.storing_cost = float(storing_cost(exact, n, memory))
        if start.beta is not None or problem.totals.any():
            first = problem.feasible(beta if start.beta is None else start.beta)
            self.expect(np.count_nonzero(first))
            self.jump(first)
            self._shorten()

    def _shorten(self) -> None:
        """Scale down a start that is far too long, whose rounding would outweigh the solution.

        Along the ray through β, the objective is least at −linear·β / βᵀKβ times β.
        """
        problem, beta = self.problem, self.beta
        gain, square = (
            -(problem.linear * beta).sum(),
            (problem.coefficients(beta) * self.values).sum(),
        )
        if not problem.totals.any() and 100 * gain < square > 0:
            beta *= max(gain / square, 0.0)
            self.values *= max(gain / square, 0.0)

    def _size(self, coefficients: Floats) -> float:
        return float(screening.size(coefficients * self.exact.magnitudes[self.problem.rows]))

    def expect(self, n_support: Any) -> None:
        """Store the matrix, if so many support vectors' rows would cost more, all told."""
        n = len(self.values)
        if _PASSES * min(n_support, n) * n * self.exact.cost > self.storing_cost:
            self.gram, self.storing_cost = StoredGram(self.exact, self.problem.rows), np.inf
            if not is_linear(self.exact):  # whose own sums have more digits
                self.exact = self._roughest = self.gram

    def update(self, rows: Indices | slice, moved: Indices, change: Floats) -> None:
        """Add to the values of `rows` the effect of a change in the coefficients of `moved`."""
        targets = self.problem.rows[rows]
        self.values[rows] += self.gram.accumulate(targets, self.problem.rows[moved], change)
        self.work += len(targets) * len(moved) * self.gram.cost
        self._travel += np.abs(change).sum() if self.gram is self.exact else np.inf

    def catch_up(self, rows: Indices, moved: Indices, change: Floats) -> None:
        """`update` for rows that were set aside, most of which never had float64 values."""
        if self.gram is not self._roughest:
            rough, rows = rows[~self._settled[rows]], rows[self._settled[rows]]
            targets, sources = self.problem.rows[rough], self.problem.rows[moved]
            self.values[rough] += self._roughest.accumulate(targets, sources, change)
        self.update(rows, moved, change)

    def jump(self, beta: Floats) -> None:
        """Go to another feasible point."""
        change = self.problem.coefficients(beta - self.beta)
        self.beta[:] = beta
        moved = np.flatnonzero(change)
        if len(moved):
            self.update(slice(None), moved, change[moved])

    def sum_noise(self, gram: Gram, over: Callable[[Floats], Any] = np.max) -> float:
        """About how wrong that matrix makes the kernel sums of the support vectors, at worst."""
        coefficients = self.problem.coefficients(self.beta)
        support = self.problem.rows[coefficients != 0]
        if not len(support) or is_linear(gram):  # whose sums go through an exact w
            return 0.0
        return float(over(gram.rounding[support])) * self._size(coefficients)

    def iterate(self) -> Iterate:
        """A copy of the settled point, once any drift of the groups' sums has been put right."""
        found = measure(self.problem, self.beta, self.values)
        if found.infeasibility > 1e-12:
            self.jump(self.problem.feasible(self.beta))
            self.settle()
            found = measure(self.problem, self.beta, self.values)
        noise = max(self.sum_noise(self.exact), self.grain())
        return Iterate(self.problem, self.beta.copy(), self.values.copy(), found, noise)

    def grain(self) -> float:
        """About how much the kernel sums change with the last digits of the variables."""
        support = self.beta.nonzero()[0]
        diagonal = self.exact.diagonal(self.problem.rows[self.variables.row[support]])
        return 4e-16 * float(np.abs(diagonal * self.beta[support]).max(initial=0.0))

    def settle(self) -> float:
        """Make `values` true in float64 wherever the certificate depends on them.

        That is at the support vectors and near the margin. Any other row adds exactly nothing to
        the gap or the objective. Returns the largest correction.
        """
        problem, values = self.problem, self.values
        coefficients = problem.coefficients(self.beta)
        support = np.flatnonzero(coefficients)
        size = self._size(coefficients)
        sources, coefficients = problem.rows[support], coefficients[support]
        # A few short float64 updates are as accurate as a fresh sum, unless that goes through w.
        if self._travel > (0.0 if is_linear(self.exact) else 0.1 * np.abs(coefficients).sum()):
            self._settled[:], self._travel = False, 0.0
        corrections = [0.0]

        def recompute(rows: Indices) -> Floats:
            exact = self.exact.accumulate(problem.rows[rows], sources, coefficients)
            error, values[rows], self._settled[rows] = np.abs(exact - values[rows]), exact, True
            corrections.append(error.max(initial=0.0))
            return error

        if self._roughest is self.exact or not len(support):
            recompute(np.flatnonzero(~self._settled))
            return max(corrections)
        fresh = support[~self._settled[support]]
        errors, found = recompute(fresh), measure(problem, self.beta, values)
        # The model's own bias may differ from the best one by as much as the violation.
        clearance = self.clearance(found).reshape(-1, len(values)).min(axis=0) - found.violation
        clearance[self._settled] = np.inf
        likely = self._roughest.rounding[problem.rows] * size + np.finfo(np.float32).tiny
        terms = problem.rows, sources, coefficients
        likely *= screening.locality(self._roughest, *terms, clearance / likely)

        def recompute_in_units(rows: Indices) -> float:
            return float((recompute(rows) / likely[rows]).max(initial=0.0))

        seen = (errors / likely[fresh]).max(initial=self._seen)
        clearance /= likely
        self._seen = screening.recheck(clearance, self._settled, recompute_in_units, seen)
        return max(corrections)

    def clearance(self, found: Measurement | None = None) -> Floats:
        """How far each variable's residual is on the side that optimality asks for."""
        problem, beta = self.problem, self.beta
        found = found or measure(problem, beta, self.values)
        r = residuals_of(problem, self.values, found.multipliers)
        rising = np.where(beta < problem.upper, r, np.inf)
        return np.minimum(rising, np.where(beta > problem.lower, -r, np.inf))
