"""The kernel values between many rows and a few, used in both directions."""

from typing import NamedTuple

import numpy as np

from karush.gram.base import Gram
from karush.runtime.arrays import Floats, Indices, Matrix


class CrossKernel(NamedTuple):
    """K[many, few]. If one `Gram` has all the rows, it serves in both directions."""

    #: Its targets are the many rows and its sources the few, and the reverse.
    forward: Gram
    backward: Gram
    few: Indices
    #: The number by which callers know the first of the many rows.
    first: int = 0

    def values(self, rows: Indices, coefficients: Matrix) -> Floats:
        """K[rows, few]·coefficients."""
        return self.forward.accumulate(rows - self.first, self.few, coefficients)

    def products(self, rows: Indices, coefficients: Floats) -> Floats:
        """K[few, rows]·coefficients."""
        if not (len(rows) and len(self.few)):
            return np.zeros(len(self.few))
        return self.backward.accumulate(self.few, rows - self.first, coefficients)

    def rounding(self, rows: Indices) -> Floats:
        return self.forward.rounding[rows - self.first]

    def magnitudes(self, rows: Indices) -> Floats:
        return self.backward.magnitudes[rows - self.first]
