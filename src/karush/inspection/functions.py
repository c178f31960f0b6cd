"""A fitted kernel model beside its training rows, for reports that go on to new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.gram import Gram, gram_for_prediction
from karush.gram.linear import is_linear
from karush.runtime.arrays import Floats, Indices, Matrix, length
from karush.runtime.caching import cached_property
from karush.training.audit import Audit, Function


@dataclass(frozen=True)
class Reading(Audit):
    """The audit of an estimator."""

    #: "classification", "regression" or "one-class".
    kind: str
    labels: Any
    X: Any
    #: Takes new rows, as the user would give them, to the form of X.
    prepare: Callable[[Any], Any]

    def normal(self, function: Function) -> Floats | None:
        """w, if the kernel is linear."""
        if not is_linear(self.gram):
            return None
        w = self.gram.weights(function.task.rows, function.coefficients)
        kept = self.gram.layout.kept
        return w if kept is None else sp.coo_array((w[:-1], (kept,)), shape=self.X.shape[1:])

    def evaluate(self, Z: Any, rows: Indices, coefficients: Matrix) -> Floats:
        """coefficients·K(X[rows], Z), for CSR coefficients and new rows Z."""
        Z = self.prepare(Z)
        return self._plain_gram.facing(Z).accumulate(np.arange(length(Z)), rows, coefficients)

    @cached_property
    def _plain_gram(self) -> Gram:
        moved = is_linear(self.gram) and self.gram.layout.centre is not None
        remade = moved or self.kernel.function is not None
        return gram_for_prediction(self.kernel, self.X) if remade else self.gram
