"""A fold's solutions along C, and their predictions for its validation rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.costs import CROWDED_FUNCTIONS, PREDICTED_VALUES
from karush.gram import Gram, Precision, screening
from karush.gram.shared import SharedMatrix
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.ragged import Ragged
from karush.tolerances import FLOAT32_RANGE, FOLD_NOISE
from karush.training.functions import DecisionFunctions
from karush.training.warm import WarmStart

#: Validation rows are predicted in whole panels of this many.
_PANEL_ROWS = 64


class Solved(NamedTuple):
    """A model for each C. The functions go by C and then by task."""

    functions: DecisionFunctions
    #: By C, whether all the functions reached the tolerance.
    converged: Mask
    gram: Gram
    #: The stored values of all the rows, if there are any, and by C whether they are fine enough.
    matrix: SharedMatrix | None
    resolved: Mask

    def models(self, chosen: Indices) -> DecisionFunctions:
        """The functions for the values of C with these numbers."""
        if len(chosen) == len(self.converged):
            return self.functions
        count = len(self.functions) // len(self.converged)
        return self.functions[(count * chosen[:, None] + np.arange(count)).ravel()]

    def starts(self) -> list[WarmStart]:
        """One for each C. They share this one's memory."""
        support, beta, starts = self.functions.support, self.functions.beta, []
        count = len(self.functions) // len(self.converged)
        for first in range(0, len(support), count):
            edges = support.starts[first : first + count + 1]
            own, edges = slice(edges[0], edges[-1]), edges - edges[0]
            terms = Ragged(support.joined[own], edges), Ragged(beta.joined[own], edges)
            starts.append(WarmStart(*terms, 1.0))
        return starts

    def predictions(self, rows: Indices, tol: float, predict: Callable[[Floats], Floats]) -> Floats:
        """By C and row, `predict` of the decision values, which go by task and by C and row.

        Models share their kernel values, as many at a time as memory allows.
        """
        count = len(self.functions) // len(self.converged)
        found = np.empty((len(self.converged), len(rows)))
        most = max(1, PREDICTED_VALUES // (_PANEL_ROWS * count))
        stored = self.resolved & (self.matrix is not None)
        for matrix, (numbers,) in (self.matrix, stored.nonzero()), (None, (~stored).nonzero()):
            for chosen in (numbers[first : first + most] for first in range(0, len(numbers), most)):
                functions = self.models(chosen)
                sums = _stored_sums(matrix, functions) if matrix else self._sums(functions, tol)
                step = _PANEL_ROWS * max(1, PREDICTED_VALUES // (_PANEL_ROWS * len(functions)))
                for some in (slice(first, first + step) for first in range(0, len(rows), step)):
                    decisions = sums(rows[some]) + functions.intercepts[:, None]
                    by_task = decisions.reshape(len(chosen), count, -1).swapaxes(0, 1)
                    found[chosen, some] = predict(by_task.reshape(count, -1)).reshape(
                        len(chosen), -1
                    )
        return found

    def _sums(self, functions: DecisionFunctions, tol: float) -> Callable[[Indices], Floats]:
        """Σ β·K by function and row, from values that are computed afresh."""
        gram, (support, coefficients) = self.gram, functions.matrix()
        size = screening.size(coefficients).max() * gram.magnitudes[support].max(initial=0.0)
        fast = gram.at(Precision.FLOAT32) if size > 1 / FLOAT32_RANGE else gram

        def sums(rows: Indices) -> Floats:
            own = fast if fast.rounding[rows].mean() * size < FOLD_NOISE * tol else gram
            if len(functions) > CROWDED_FUNCTIONS * len(support) > 0:
                identity = sp.eye_array(len(support), format="csr")
                return coefficients @ own.accumulate(rows, support, identity)
            return own.accumulate(rows, support, coefficients)

        return sums


def _stored_sums(matrix: SharedMatrix, functions: DecisionFunctions) -> Callable[[Indices], Floats]:
    return lambda rows: matrix.sums(rows, functions.support, functions.beta.joined)
