"""The point that the dual solver has reached on one problem, and what is known of Kβ there."""

from collections.abc import Callable

import numpy as np

from karush.costs import FLOAT32_SEARCH_CYCLES, PASSES
from karush.dual.solution import Iterate, Start
from karush.dual.working_set import Variables
from karush.gram import Gram, Precision, screening
from karush.gram.cached import cached
from karush.gram.stored import StoredGram, storing_cost
from karush.measurement import Measurement, measure
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices, Mask
from karush.tolerances import DRIFT, FLOAT32_RANGE, SHORT_UPDATES


class _Float64Sums:
    """Kβ in float64 at the `known` rows, as it was for some earlier coefficients."""

    def __init__(self, n_rows: int) -> None:
        self.known = np.zeros(n_rows, bool)
        self.values, self.coefficients = np.zeros((2, n_rows))
        #: The sizes of all the changes that have been added in.
        self._travel = 0.0

    def follow(self, coefficients: Floats, exact: Gram, rows: Indices) -> None:
        """Bring them up to date, or forget them if fresh sums would be cheaper or more accurate."""
        change, (places,) = coefficients - self.coefficients, self.known.nonzero()
        (moved,) = change.nonzero()
        self.coefficients[:], self._travel = coefficients, self._travel + np.abs(change).sum()
        # A few short updates are as accurate as a fresh sum, unless that goes through w.
        allowed = (
            SHORT_UPDATES * np.abs(coefficients).sum() * (exact.precision is Precision.FLOAT64)
        )
        if self._travel > allowed or 2 * len(moved) > np.count_nonzero(coefficients):
            self.known[:], self._travel = False, 0.0
        elif len(moved) and len(places):
            self.values[places] += exact.accumulate(rows[places], rows[moved], change[moved])


class Search:
    """A feasible β, with `values` = Kβ for each row, kept up to date as β moves.

    The problem is a batch of one, and the arrays here have no batch axis.
    """

    def __init__(
        self, problem: DualProblem, exact: Gram, fast: Gram | None, start: Start, memory: float = 0
    ) -> None:
        """Begin at the feasible point nearest `start`, and search with `fast` if it is given.

        The whole matrix may be stored, if it fits in `memory` bytes.
        """
        self.problem, self.rows = problem, problem.rows[0]
        n, count = len(self.rows), problem.linear.shape[1]
        small = n * n * exact.cost < FLOAT32_SEARCH_CYCLES
        # A small matrix is one working set's block, which then serves for all the sums too.
        whole = small and 8 * n * n < memory and exact.precision is Precision.FLOAT64
        self.exact = exact = StoredGram(exact, self.rows) if whole else exact
        self.beta, self.values = np.zeros(count), np.zeros(n)
        if start.beta is not None and start.values is not None:
            self.beta, self.values = start.beta[0].copy(), start.values[0].copy()
        # A regression's coefficients grow with its targets, and may not fit in float32.
        size = np.abs(problem.linear).max() or 1.0
        fast = fast if 1 / FLOAT32_RANGE < size < FLOAT32_RANGE else exact
        #: The matrix that moves are evaluated with.
        self.gram = fast or (exact if small else cached(exact, self.rows, memory))
        lower, upper, linear = problem.lower[0], problem.upper[0], problem.linear[0]
        row = np.arange(count) % n if count > n else np.arange(n)
        self.variables = Variables(
            self.beta, lower, upper, linear, problem.group[0], row, self.values
        )
        #: SMO steps and second-order iterations so far, and about how many cycles it all took.
        self.iterations, self.work = 0, 0.0
        #: The time spent on working sets, in SMO steps or what would take as long.
        self.effort = 0.0
        #: None, unless SMO crawls and working sets go to `faces.py`. It is then the last of those.
        self.face: Indices | None = None
        #: The dual objective during a descent, and rows of (iterations, dual, violation).
        self.dual = 0.0
        self.history: list[Floats] = []
        #: What storing the matrix would cost in cycles, or infinity if that is not to be done.
        self.storing_cost = storing_cost(exact, n, memory)
        self._fastest, self._magnitudes = self.gram, exact.magnitudes[self.rows]
        # The second has every row that was ever recomputed.
        self._float64, self._checked = _Float64Sums(n), np.zeros(n, bool)
        # The largest error that recomputing has shown, in units of the estimated error.
        self._seen = 0.0
        if start.beta is not None or problem.totals.any():
            first = problem.feasible(self.beta[None] if start.beta is None else start.beta)[0]
            self.expect(np.count_nonzero(first))
            if start.near:
                self._begin_in_float64(first)
            else:
                self.jump(first)
            self._shorten()

    def coefficients(self, beta: Floats | None = None) -> Floats:
        return self.problem.coefficients((self.beta if beta is None else beta)[None])[0]

    def gradient(self) -> Floats:
        return self.problem.gradient(self.values[None])[0]

    def measured(self) -> Measurement:
        return measure(self.problem, self.beta[None], self.values[None])

    def _shorten(self) -> None:
        """Scale down a start that is far too long, whose rounding would outweigh the solution.

        Along the ray through β, the objective is least at −linear·β / βᵀKβ times β.
        """
        gain = -(self.variables.linear * self.beta).sum()
        square = (self.coefficients() * self.values).sum()
        if not self.problem.totals.any() and 100 * gain < square > 0:
            self.beta *= max(gain / square, 0.0)
            self.values *= max(gain / square, 0.0)

    def expect(self, n_support: int | np.intp) -> None:
        """Store the matrix, if so many support vectors' rows would cost more, all told."""
        n = len(self.values)
        if PASSES * min(n_support, n) * n * self.exact.cost > self.storing_cost:
            self.gram, self.storing_cost = StoredGram(self.exact, self.rows), np.inf
            if self.gram.precision == self.exact.precision:
                self.exact = self._fastest = self.gram

    def update(self, rows: Indices | slice, moved: Indices, change: Floats) -> None:
        """Add to the values of `rows` the effect of a change in the coefficients of `moved`."""
        targets = self.rows[rows]
        self.values[rows] += self.gram.accumulate(targets, self.rows[moved], change)
        self.work += len(targets) * len(moved) * self.gram.cost

    def refresh(self) -> Mask:
        """Update the rows that have had float64 values, in float64. Returns which those are."""
        sums = self._float64
        sums.follow(self.coefficients(), self.exact, self.rows)
        np.copyto(self.values, sums.values, where=sums.known)
        return sums.known

    def catch_up(self, rows: Indices, moved: Indices, change: Floats) -> None:
        """`update` for rows that were set aside, most of which were never near the margin."""
        if self.gram.precision > self._fastest.precision:
            others, rows = rows[~self._checked[rows]], rows[self._checked[rows]]
            self.values[others] += self._fastest.accumulate(
                self.rows[others], self.rows[moved], change
            )
        self.update(rows, moved, change)

    def _begin_in_float64(self, beta: Floats) -> None:
        """Go there from zero, with the support vectors' values as a certificate needs them."""
        self.beta[:] = beta
        sums, coefficients = self._float64, self.coefficients()
        (support,) = coefficients.nonzero()
        sources, terms = self.rows[support], coefficients[support]
        sums.coefficients[:], sums.known[support] = coefficients, True
        self.values[support] = sums.values[support] = self.exact.accumulate(sources, sources, terms)
        self.update(np.flatnonzero(~sums.known), support, terms)

    def jump(self, beta: Floats) -> None:
        """Go to another feasible point."""
        change = self.coefficients(beta - self.beta)
        self.beta[:] = beta
        moved = np.flatnonzero(change)
        if len(moved):
            self.update(slice(None), moved, change[moved])

    def sum_noise(self, gram: Gram, over: Callable[[Floats], np.floating] = np.max) -> float:
        """About how wrong that matrix makes the kernel sums of the support vectors, at worst."""
        coefficients = self.coefficients()
        (support,) = coefficients.nonzero()
        if not len(support) or gram.precision is Precision.THROUGH_W:
            return 0.0
        size = screening.size(coefficients[support] * self._magnitudes[support])
        return float(over(gram.rounding[self.rows[support]]) * size)

    def _resolution(self) -> float:
        """About how much the kernel sums change with the last digits of the variables."""
        (support,) = self.beta.nonzero()
        diagonal = np.square(self._magnitudes[self.variables.row[support]])
        return 4e-16 * float(np.abs(diagonal * self.beta[support]).max(initial=0.0))

    def iterate(self) -> Iterate:
        """A copy of the point, once any drift of the groups' sums has been put right."""
        found = self.measured()
        if found.infeasibility[0] > DRIFT:
            self.jump(self.problem.feasible(self.beta[None])[0])
            self.recompute()
            found = self.measured()
        noise = np.array([max(self.sum_noise(self.exact), self._resolution())])
        return Iterate(self.problem, self.beta[None].copy(), self.values[None].copy(), found, noise)

    def recompute(self, tol: float = np.inf) -> float | None:
        """Make `values` true in float64 wherever the certificate depends on them.

        That is at the support vectors and near the margin. Any other row adds exactly nothing to
        the gap or the objective. Returns the largest correction.

        If the support vectors already show a violation above `tol`, only the very nearest rows
        follow, which is enough to search on from. The result is then None.
        """
        values, before, coefficients = self.values, self.values.copy(), self.coefficients()
        done, (support,) = self.refresh(), coefficients.nonzero()
        sources, coefficients = self.rows[support], coefficients[support]
        corrections = [np.abs(values - before).max()]

        def errors_at(rows: Indices) -> Floats:
            exact = self.exact.accumulate(self.rows[rows], sources, coefficients)
            errors, values[rows], done[rows] = np.abs(exact - values[rows]), exact, True
            self._float64.values[rows], self._checked[rows] = exact, True
            corrections.append(errors.max(initial=0.0))
            return errors

        if self._fastest.precision > Precision.FLOAT32 or not len(support):
            errors_at(np.flatnonzero(~done))
            return max(corrections)
        fresh = support[~done[support]]
        errors, found = errors_at(fresh), self.measured()
        # The model's own bias may differ from the best one by as much as the violation.
        clearance = self.clearance(found).reshape(-1, len(values)).min(axis=0) - found.violation
        clearance[done] = np.inf
        if found.violation[0] > tol:
            errors_at(np.flatnonzero(clearance < max(corrections) - found.violation))
            return None
        size = screening.size(coefficients * self._magnitudes[support])
        likely = self._fastest.rounding[self.rows] * size + np.finfo(np.float32).tiny
        likely *= screening.locality(
            self._fastest, self.rows, sources, coefficients, clearance / likely
        )

        def largest_error(rows: Indices) -> float:
            return float((errors_at(rows) / likely[rows]).max(initial=0.0))

        seen = (errors / likely[fresh]).max(initial=self._seen)
        self._seen = screening.recheck(clearance / likely, done, largest_error, seen)
        return max(corrections)

    def clearance(self, found: Measurement | None = None) -> Floats:
        """How far each variable's residual is on the side that optimality asks for."""
        v, multipliers = self.variables, (found or self.measured()).multipliers[0]
        r = self.gradient() + multipliers[v.group]
        rising = np.where(v.beta < v.upper, r, np.inf)
        return np.minimum(rising, np.where(v.beta > v.lower, -r, np.inf))
