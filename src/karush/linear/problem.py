"""A linear SVM, and the duality gap of any pair of weights and shares.

With multipliers β = cost·share and v = Aᵀβ, the gap is a sum of terms that are never negative:
one for each row (see `losses`), and a *mismatch* between w and v,

    ½|w − v|²  for the L2 penalty,  or  |w|₁ − w·v  with |v| ≤ 1 for the L1 penalty.

So w need not equal Aᵀβ, which for columns in large units has no correct digits. A free intercept
asks for Σβ = 0 instead of a mismatch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import FIGURES, converged, status_codes
from karush.data.exact_sums import exact_sums
from karush.gram.screening import SAFETY
from karush.linear.balance import balanced
from karush.linear.design import Design
from karush.linear.loss_types import GAP, LOSS, TINY, VIOLATION
from karush.linear.losses import Joint, Loss, assess_rows
from karush.runtime.arrays import Floats, Mask
from karush.runtime.ragged import Ragged

#: Rounding below this share of the objective never casts doubt on a certificate.
_HARMLESS = 1e-9


class Point(NamedTuple):
    """Weights as `Design` lays them out, and feasible shares, with a column for each function."""

    weights: Floats
    shares: Floats


class Verdict(NamedTuple):
    """A point and its figures, which have an item for each separate problem."""

    point: Point
    values: Floats
    breaches: Floats
    #: Aᵀβ, except for a free intercept's row.
    image: Floats
    primal: Floats
    #: primal − dual, and the part of it that is not the rows'.
    excess: Floats
    mismatch: Floats
    violation: Floats
    #: The primal objective, or the problem's ceiling if that is less.
    scale: Floats
    #: The excess relative to the scale, or infinity if either is not finite.
    gap: Floats

    @property
    def dual(self) -> Floats:
        return self.primal - np.maximum(self.excess, 0)


class Goal(NamedTuple):
    """When to stop: at this relative gap, with no row's breach above `violation`."""

    gap: float
    violation: float = np.inf

    def distance(self, verdict: Verdict) -> Floats:
        """At most 1 where the goal is met."""
        if self.violation == np.inf:
            return verdict.gap / self.gap
        return np.maximum(verdict.gap / self.gap, verdict.violation / self.violation)


@dataclass(frozen=True)
class LinearProblem:
    """Minimise penalty(w) + Σ cost·loss(target − A·w), for each column of the targets."""

    design: Design
    loss: Loss
    #: Whether the penalty spares the weight of the constant feature.
    free_intercept: bool = False
    #: Whether the penalty is |w|₁ instead of ½|w|².
    lasso: bool = False
    #: The most of the objective that the gap is measured against. Outlying targets, or an offset
    #: that all share, add a constant beside which a useless model would seem optimal.
    ceiling: float = np.inf

    @property
    def n_functions(self) -> int:
        return self.loss.targets.shape[1]

    @property
    def n_parts(self) -> int:
        """How many separate problems this is."""
        return 1 if self.joint else self.n_functions

    @property
    def joint(self) -> bool:
        return isinstance(self.loss, Joint)

    def origin(self, dtype: type = np.float64) -> Point:
        """Zero weights, except for a free intercept, which starts where it does well alone."""
        loss, weights = self.loss, self.design.zeros(self.n_functions, dtype)
        for j in range(self.n_functions if self.free_intercept and not self.joint else 0):
            targets = loss.targets[loss.costs[:, j] > 0, j]
            low, high = targets.min(), targets.max()
            if high - low <= 2 * loss.epsilon:
                weights[-1, j] = (low + high) / 2 / self.design.constant
            elif loss.two_sided:
                weights[-1, j] = np.median(targets) / self.design.constant
        return Point(weights, np.zeros(loss.targets.shape))

    def at_origin(self, dtype: type = np.float64) -> Verdict:
        """The verdict on the origin, which needs no pass over the data."""
        point = self.origin(dtype)
        values = np.zeros(point.shares.shape)
        if self.free_intercept:
            values += self.design.constant * point.weights[-1, : self.n_functions]
        return self.measure(point, point.weights, values)

    def judge(
        self,
        point: Point,
        goal: Goal | None = None,
        tied: bool = False,
        values: Floats | None = None,
    ) -> Verdict:
        """Measure a point afresh, after the small changes that make it feasible or meet the goal.

        If `tied`, the weights are replaced by Aᵀβ. `values` are A·w, if that is known.
        """
        weights, shares = point
        if self.free_intercept:
            shares = balanced(self.loss, shares)
        image = self.design.transposed_times(self.loss.costs * shares)
        shares, image = self.shrunk(shares, image)
        if tied:
            if self.free_intercept:
                image[-1, : self.n_functions] = weights[-1, : self.n_functions]
            weights = image
        verdict = self.measure(Point(weights, shares), image, values)
        if goal and max(verdict.gap.tolist()) > goal.gap:
            return self._stretched(verdict, goal.gap)
        return verdict

    def shrunk(self, shares: Floats, image: Floats) -> tuple[Floats, Floats]:
        """Shares and their Aᵀβ, scaled down if the L1 penalty asks for that."""
        if not self.lasso:
            return shares, image
        scales = np.abs(self._penalised(image)).max(axis=0, initial=1.0)
        return shares / scales[: self.n_functions], image / scales

    def measure(self, point: Point, image: Floats, values: Floats | None = None) -> Verdict:
        """The figures of a feasible point, given Aᵀβ and perhaps A·w."""
        if values is None:
            values = self.design.times(point.weights, self.n_functions)
        totals, breaches = assess_rows(self.loss, point.shares, values)
        w, v = self._penalised(point.weights), self._penalised(image)
        if self.lasso:
            penalty = np.abs(w).sum(axis=0)[: self.n_functions]
            mismatch = penalty - self._dots(w, v)
        else:
            penalty = 0.5 * self._dots(w, w)
            mismatch = 0 * penalty if image is point.weights else 0.5 * self._dots(d := w - v, d)
        primal, excess = penalty + totals[LOSS], mismatch + totals[GAP]
        scale = np.maximum(np.minimum(primal, self.ceiling), TINY)
        gap = np.fmin(np.maximum(excess, 0 * primal) / scale, np.inf)
        figures = primal, excess, mismatch, totals[VIOLATION], scale, gap
        return Verdict(point, values, breaches, image, *figures)

    def _penalised(self, weights: Floats) -> Floats:
        return weights[:-1] if self.free_intercept else weights

    def _dots(self, a: Floats, b: Floats) -> Floats:
        if self.n_parts == 1:
            return np.array([np.vdot(a, b)])
        return np.einsum("ij,ij->j", a, b)[: self.n_functions]

    def _stretched(self, verdict: Verdict, tol: float) -> Verdict:
        """With a large C and separable classes, the gap is C times a slack of rounding size.

        Slightly longer weights remove that slack, at a price that does not depend on C.
        """
        if self.loss.two_sided or self.loss.squared or verdict.violation.max() > tol / 16:
            return verdict
        weights, shares = verdict.point
        longer = self.measure(Point((1 + tol / 8) * weights, shares), verdict.image)
        return longer if (longer.gap <= tol).all() else verdict

    def image_rounding(self, beta: Floats) -> Floats:
        """About the most by which rounding changes an item of Aᵀβ, for each function."""
        lengths = np.sqrt(self.design.rows.norms + self.design.constant**2)
        return np.finfo(np.float64).eps * np.einsum("i,ij->j", lengths, np.abs(beta))

    def settled(self, verdict: Verdict, tol: float) -> Mask:
        """Whether the gap is on the same side of `tol` however float64 rounds A·w and Aᵀβ."""
        loss, design, (weights, shares) = self.loss, self.design, verdict.point
        lengths = np.sqrt(
            self._dots(weights, weights) * (design.rows.norms.max() + design.constant**2)
        )
        in_values = np.finfo(np.float64).eps * (1 + design.row_length**0.5) * lengths
        beta = np.abs(loss.costs * shares)
        in_image = self._by_part(self.image_rounding(beta))
        in_rows = in_values * self._by_part(
            np.einsum("ij->j", beta) + np.einsum("ij->j", loss.costs)
        )
        # The mismatch changes with Aᵀβ at the rate |w|₁, or else |w − Aᵀβ|.
        rate = verdict.primal if self.lasso else np.sqrt(2 * verdict.mismatch) + in_image
        return abs(verdict.gap - tol) > SAFETY * (in_rows + in_image * rate) / verdict.scale

    def _by_part(self, by_function: Floats) -> Floats:
        return by_function.reshape(self.n_parts, -1).sum(axis=1)

    def _doubt(self, verdict: Verdict) -> Floats:
        """What rounding is likely to add to the gap."""
        loss = self.loss
        if self.lasso:  # feasible shares might be smaller by this share
            error = self.image_rounding(loss.costs * verdict.point.shares)
            penalty = np.abs(self._penalised(verdict.point.weights)).sum(axis=0)[: len(error)]
            return error * (penalty / verdict.scale + error)
        sizes = self.design.magnitudes(verdict.point.weights[:, : self.n_functions])
        sizes *= verdict.point.weights[:-1, : self.n_functions].any(axis=0)  # a constant is exact
        wanting = loss.targets > (verdict.values if loss.two_sided else 0)
        sizes *= np.finfo(np.float64).eps * (1 + self.design.row_length**0.5)
        worse = verdict.values + np.where(wanting, -sizes, sizes)
        rounded, _ = assess_rows(loss, verdict.point.shares, worse)
        exact, _ = assess_rows(loss, verdict.point.shares, verdict.values)
        hidden = np.maximum(self._exact_mismatch(verdict) - verdict.mismatch, 0.0)
        return np.nan_to_num((rounded[GAP] - exact[GAP] + hidden) / verdict.scale)

    def _exact_mismatch(self, verdict: Verdict) -> Floats:
        """With Aᵀβ summed exactly, since a solver can fit the rounding of the plain sum."""
        design, beta, image = (
            self.design,
            self.loss.costs * verdict.point.shares,
            verdict.image.copy(),
        )
        rows = Ragged.chain([Ragged.one(design.everything)] * self.n_functions)
        sums = exact_sums(design.rows, design.n_columns - 1, rows, beta.T.ravel())
        image[:-1, : self.n_functions] = sums.T
        difference = self._penalised(verdict.point.weights - image)
        return 0.5 * self._dots(difference, difference)

    def figures(self, verdict: Verdict, tol: float, otherwise: Any) -> tuple[Floats, Mask]:
        """A record of `FIGURES` for each part, and whether it is `settled`.

        `otherwise` is the status code of any part whose gap is above `tol`.
        """
        passed, settled = verdict.gap <= tol, self.settled(verdict, tol)
        doubtful = passed & ~settled
        if doubtful.any():
            doubt = self._doubt(verdict)
            doubtful &= (verdict.gap + doubt > tol) & (doubt > _HARMLESS)
        table = np.zeros(self.n_parts, FIGURES)
        table["primal"], table["dual"] = verdict.primal, verdict.dual
        table["gap"] = verdict.gap * np.fmin(verdict.scale / verdict.primal, 1.0)
        table["kkt_violation"] = verdict.violation
        table["status"] = status_codes(passed, doubtful, otherwise)
        return table, settled

    def conclude(self, verdict: Verdict, tol: float, otherwise: int) -> tuple[Point, Floats, Mask]:
        """The point to publish, stretched if that is all it lacks, and its `figures`."""
        figures, settled = self.figures(verdict, tol, otherwise)
        if not converged(figures).all():
            longer = self._stretched(verdict, tol)
            if longer is not verdict:
                return longer.point, *self.figures(longer, tol, otherwise)
        return verdict.point, figures, settled
