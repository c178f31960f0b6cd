"""What the solvers, the certificate and prediction need from a kernel matrix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.costs import ROUND_CYCLES
from karush.data.rows import Layout, Rows
from karush.kernels import Kernel
from karush.runtime.arrays import Floats, Given, Indices, Matrix
from karush.runtime.ragged import Ragged


class Precision(IntEnum):
    """A ladder, from the fastest sums to the most accurate. `Gram.rounding` is a step's error."""

    #: Rows or values rounded to 16-bit integers. Whatever uses them must check them in float64.
    INT16 = 0
    #: Good enough to guide a search, or to predict a label that is not close.
    FLOAT32 = 1
    #: What a certificate and a decision value are made of.
    FLOAT64 = 2
    #: Sums that go through an exact w, whose error does not grow with the coefficients.
    THROUGH_W = 3


class FeatureSpace(NamedTuple):
    """The rows of a kernel whose feature space is explicit, measured from the layout's centre."""

    layout: Layout
    #: A copy of some rows.
    take: Callable[[Indices], Matrix]
    #: w = Σ c·x for each array of rows, in twice the working precision.
    sums: Callable[[Ragged, Floats], Floats]
    #: All the rows, if they are in memory.
    rows: Rows | None

    def w(self, rows: Indices, coefficients: Floats) -> Floats:
        used = coefficients != 0
        return self.sums(Ragged.one(rows[used]), coefficients[used])[0]

    def shift(self, w: Floats) -> Floats:
        """What w·x gains when x is measured from the true origin, for one w or for each."""
        centre = self.layout.centre
        return np.zeros(w.shape[:-1]) if centre is None else np.einsum("...j,j", w, centre)

    def rounding(self, rows: Indices, coefficients: Floats) -> float:
        """The likely error of w·x from the true origin, for the w that these rows give."""
        if not len(support := rows[coefficients != 0]):
            return 0.0
        sizes = np.abs(self.w(rows, coefficients))
        centre = 0.0 if self.layout.centre is None else np.abs(self.layout.centre) @ sizes
        sample = self.take(support[:: 1 + len(support) // 256].copy())
        return float(np.finfo(np.float64).eps * ((abs(sample) @ sizes).max() + centre))

    def fits(self, n_functions: int) -> bool:
        """Whether a model keeps w, which it does unless that is far larger than the rows."""
        n_values = self.rows.values.size if self.rows else 0
        bulky = n_functions * self.layout.n_columns > max(2**20, n_values)
        return not bulky or self.layout.centre is not None


class Gram(ABC):
    """A matrix K[target, source] of kernel values, which need never be formed whole.

    Sources are training rows. So are targets, except in the result of `against`.
    """

    kernel: Kernel
    #: About how many CPU cycles one kernel value costs.
    cost: float
    #: The most rows that may be stored whole for speed's sake, whatever the memory.
    most_stored: float = math.inf
    #: Whether the matrix was symmetric as given. If not, this is its symmetric part.
    symmetric: bool = True
    #: Whether new rows keep only their non-zeros.
    sparse: bool = False

    @property
    def precision(self) -> Precision:
        return Precision.FLOAT64

    @property
    def local(self) -> bool:
        """Whether the error of a value falls with the value, towards 0 with distance."""
        return self.kernel.local

    def at(self, precision: Precision) -> "Gram":
        """The same matrix in a faster form that still has that precision, or else this one."""
        return self

    @property
    def features(self) -> FeatureSpace | None:
        """The rows as points of feature space, if they can be written down."""
        return None

    @property
    @abstractmethod
    def rounding(self) -> Floats:
        """For each target, the likely error of its kernel value with a source of magnitude one."""

    @property
    @abstractmethod
    def magnitudes(self) -> Floats:
        """For each source, what its kernel values and their errors are proportional to."""

    def overhead(self, n_targets: int) -> float:
        """The cycles that a `block` and an `accumulate` take, besides those for their values."""
        return ROUND_CYCLES

    @abstractmethod
    def diagonal(self, rows: Indices) -> Floats:
        """K[row, row] for each row, in float64."""

    @abstractmethod
    def block(self, rows: Indices) -> Floats:
        """K[rows, rows] with a row for each source, in an array from `empty_block`."""

    def square(self, rows: Indices) -> Floats:
        """The same, without the padding."""
        return self.block(np.ascontiguousarray(rows))[: len(rows), : len(rows)]

    @abstractmethod
    def accumulate(self, targets: Indices, sources: Indices, coefficients: Matrix) -> Floats:
        """Σ_j coefficients[j]·K[target, sources[j]] for each target, in float64.

        A dense or CSR matrix of coefficients gives a row of such sums for each of its rows.
        """

    def rectangle(self, targets: Indices, sources: Indices) -> Floats:
        """K[targets, sources], with a row for each source. The rows may end in padding."""
        return self.accumulate(targets, sources, sp.eye_array(len(sources), format="csr"))

    @abstractmethod
    def against(self, X: Given) -> "Gram":
        """The matrix with the same sources whose targets are the rows of X."""

    def with_gamma(self, gamma: float) -> "Gram":
        """The matrix for another gamma, on the same rows. It is this one if the kernel has none."""
        return self
