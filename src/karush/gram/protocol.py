"""What the solvers, the certificate and prediction need from a kernel matrix."""

from typing import Protocol

from karush.runtime.arrays import Floats, Indices, Matrix

#: The cycles that Python takes over one round of a solver.
ROUND_OVERHEAD = 3e5


class Gram(Protocol):
    """A matrix K[target, source] of kernel values, which need never be formed whole.

    Sources are training rows. So are targets, except in the result of `facing`.
    """

    #: About how many CPU cycles one kernel value costs.
    cost: float

    @property
    def most_stored(self) -> float:
        """The most rows that may be stored whole for speed's sake, whatever the memory."""

    @property
    def local(self) -> bool:
        """Whether its values are positive, and fall towards 0 with distance."""

    @property
    def rough(self) -> "Gram":
        """The same matrix, computed faster and less accurately, or else this one."""

    @property
    def rounding(self) -> Floats:
        """For each target, the likely error of its kernel value with a source of magnitude one."""

    @property
    def magnitudes(self) -> Floats:
        """For each source, what its kernel values and their errors are proportional to."""

    def overhead(self, n_targets: int) -> float:
        """The cycles that a `block` and an `accumulate` take, besides those for their values."""

    def diagonal(self, rows: Indices) -> Floats:
        """K[row, row] for each row, in float64."""

    def block(self, rows: Indices) -> Floats:
        """K[rows, rows] with a row for each source, in an array from `empty_block`."""

    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        """Σ_j coefficients[j]·K[target, sources[j]] for each target, in float64.

        A dense or CSR matrix of coefficients gives a row of such sums for each of its rows.
        """

    def facing(self, X: Matrix) -> "Gram":
        """The matrix with the same sources whose targets are the rows of X."""
