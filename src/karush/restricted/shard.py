"""All that a restricted fit does row by row, for one share of the rows.

No method alters a shard: it returns another, or a reply of a few numbers, an m-vector or a small
sample. So a cluster can make a lost shard again by repeating the calls.

Rows that a step cannot bring to the band are set aside, with their multipliers held at a bound.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from karush.costs import PROBED_ROWS, SHRINK_TO
from karush.gram import screening
from karush.gram.cross import CrossKernel
from karush.restricted.hinges import Band, Hinges, Sums, derivatives, multipliers
from karush.restricted.roots import Root
from karush.runtime.arrays import Floats, Indices

_NONE = np.empty(0)


class Basis(Protocol):
    """The values of m functions at the rows, as a matrix B."""

    def values(self, rows: Indices, coefficients: Floats) -> Floats:
        """B[rows]·coefficients."""

    def products(self, rows: Indices, coefficients: Floats) -> Floats:
        """B[rows]ᵀ·coefficients."""


class Linear(NamedTuple):
    """The function B·coefficients + bias."""

    coefficients: Floats
    bias: float

    def at(self, basis: Basis, rows: Indices) -> Floats:
        used = self.coefficients.any()
        return (basis.values(rows, self.coefficients) if used else np.zeros(len(rows))) + self.bias

    def residuals(self, basis: Basis, hinges: Hinges) -> Floats:
        return self.at(basis, hinges.rows) + hinges.linear


class _Cut(NamedTuple):
    """Rows that were set aside together. Their residuals are dropped."""

    hinges: Hinges
    sums: Sums
    #: The distance that `Shard.travel` may reach before they are in doubt.
    reach: float


class Report(NamedTuple):
    sums: Sums
    #: Bᵀ times the last change of β.
    change: Floats
    #: Some of the residuals.
    sample: Floats
    n_active: int
    #: Whether the function has moved further than was allowed for when rows were set aside.
    overdue: bool


def _rms(numbers: Floats) -> float:
    return math.sqrt(np.einsum("i,i", numbers, numbers) / len(numbers))


class Shard(NamedTuple):
    active: Hinges
    cuts: tuple[_Cut, ...] = ()
    #: How a step changes the active residuals. It is empty between steps.
    direction: Floats = _NONE
    #: How many times as far as most rows the last step moved each one, if that is known.
    mobility: Floats = _NONE
    #: The sum of the steps' usual changes of a residual.
    travel: float = 0.0
    #: See `Report.change`.
    change: Floats = _NONE

    def _with(self, **arrays: Floats) -> "Shard":
        return self._replace(active=self.active._replace(**arrays))

    def evaluated(self, basis: Basis, function: Linear) -> "Shard":
        """With the residuals of that function. No row may be aside."""
        return self._with(residuals=function.residuals(basis, self.active))

    def emptied(self) -> "Shard":
        """With β = 0, so that its next change is all of it."""
        return self._with(beta=np.zeros(len(self.active.rows)))

    def shrunk(self, basis: Basis, step: Linear, band: Band, caution: float) -> "Shard":
        """Without the rows that are far from the band, beside what this step will move them."""
        rows = self.active.rows
        allowed = caution * _rms(step.at(basis, rows[:: 1 + len(rows) // PROBED_ROWS]))
        # Where rows are sparse, little holds the function, and it moves furthest in every step.
        own = self.mobility.clip(min=1.0) if len(self.mobility) else 1.0
        kept = self.active.clearance(band) < allowed * own
        if not PROBED_ROWS < np.count_nonzero(kept) < SHRINK_TO * len(kept):
            return self
        aside = self.active.only(~kept)
        sums, reach = Sums.of(aside, band), self.travel + allowed
        cut = _Cut(aside._replace(residuals=_NONE), sums, reach)
        return Shard(self.active.only(kept), (*self.cuts, cut), travel=self.travel)

    def restored(self, basis: Basis, function: Linear) -> "Shard":
        """With the rows that were set aside."""
        parts = [
            c.hinges._replace(residuals=function.residuals(basis, c.hinges)) for c in self.cuts
        ]
        return Shard(Hinges._make(map(np.concatenate, zip(self.active, *parts, strict=True))))

    def aimed(self, basis: Basis, step: Linear) -> "Shard":
        return self._replace(direction=step.at(basis, self.active.rows))

    def along_step(self, band: Band, t: float) -> tuple[float, float, float]:
        """The loss's `derivatives`, with the slope measured from its value at t = 0."""
        slope, size, curvature = derivatives(self.active, band, self.direction, t)
        return slope + np.einsum("i,i", self.active.beta, self.direction), size, curvature

    def along_bias(self, band: Band, shift: float) -> tuple[float, float, float]:
        """The loss's `derivatives`. A row that is set aside has a linear loss."""
        slope, size, curvature = derivatives(self.active, band, _NONE, shift)
        return slope - sum(cut.sums.total for cut in self.cuts), size, curvature

    def moved(self, t: float) -> "Shard":
        """After so much of the step."""
        usual = _rms(self.direction)
        mobility = (np.abs(self.direction) / (usual or 1.0)).astype(np.float32)
        moved = Shard(self.active, self.cuts, _NONE, mobility, self.travel + abs(t) * usual)
        return moved._with(residuals=self.active.residuals + t * self.direction)

    def shifted(self, shift: float) -> "Shard":
        return self._with(residuals=self.active.residuals + shift)

    def balanced(self, basis: Basis, band: Band, shift: Root) -> "Shard":
        """With the multipliers that the residuals would have after that change of bias."""
        rows, before = self.active.rows, self.active.beta
        multipliers(self.active, band, shift, beta := np.empty(len(rows)))
        (moved,) = (beta != before).nonzero()
        change = basis.products(rows[moved], beta[moved] - before[moved])
        return self._with(beta=beta)._replace(change=change)

    def report(self, band: Band, stride: int) -> Report:
        sums = Sums.joined([Sums.of(self.active, band), *(cut.sums for cut in self.cuts)])
        overdue = any(self.travel > cut.reach for cut in self.cuts)
        sample = self.active.residuals[::stride].copy()
        return Report(sums, self.change, sample, len(self.active.rows), overdue)

    def curvature(self, band: Band) -> tuple[int, float]:
        """How many rows are in the band, and the sum of their curvatures."""
        curvatures = self.active.curvatures(band)
        return int(np.count_nonzero(curvatures)), float(curvatures.sum())

    def band_sample(self, band: Band, stride: int) -> tuple[Indices, Floats]:
        """Every so-many-th row of the band, and its curvature."""
        curvatures = self.active.curvatures(band)
        sample = np.flatnonzero(curvatures)[::stride]
        return self.active.rows[sample], curvatures[sample]

    def refined(
        self, rough: CrossKernel, exact: CrossKernel, function: Linear, band: Band, size: float
    ) -> "Shard":
        """With the residuals made exact wherever the gap depends on them, which is in the band.

        Another row's multiplier is at a bound, and adds no slackness. The likely error of a
        residual is `size` times the rough kernel's rounding.
        """
        (rows, linear, *_), r = self.active, self.active.residuals.copy()
        likely = rough.rounding(rows) * size + np.finfo(np.float32).tiny

        def largest_error(some: Indices) -> float:
            before, r[some] = r[some], function.at(exact, rows[some]) + linear[some]
            return float((np.abs(r[some] - before) / likely[some]).max())

        screening.recheck(
            self.active.clearance(band) / likely, np.zeros(len(r), bool), largest_error
        )
        return self._with(residuals=r)

    def doubts(
        self, kernel: CrossKernel, band: Band, size: float, bias: float
    ) -> tuple[float, float, float]:
        """For a function whose coefficients have that `screening.size`: the largest likely error
        of a residual, what such errors may hide of the slackness, and the size of β.
        """
        rows, _, bounds, _, beta = self.active
        noise = float(kernel.rounding(rows).max() * size + 1e-16 * abs(bias))
        # An error counts times its multiplier, or times its bound if it can cross the margin.
        (crossing,) = (self.active.clearance(band._replace(width=0.0)) < noise).nonzero()
        rates = np.abs(beta).sum() + np.abs(bounds[crossing]).sum()
        return noise, noise * rates, float(screening.size(beta * kernel.magnitudes(rows)))

    def ranges(self) -> Floats:
        """The least and the greatest decision value, and the same of `linear`."""
        linear = self.active.linear
        return np.array([(a.min(), a.max()) for a in (self.active.residuals - linear, linear)])

    def multipliers(self) -> tuple[Indices, Floats]:
        """The rows and their β. This reply alone is as long as the shard."""
        return self.active.rows, self.active.beta
