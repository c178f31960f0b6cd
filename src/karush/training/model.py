"""A fitted kernel model, which needs nothing of scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.data.moments import require_finite_values
from karush.data.rows import Layout, as_matrix
from karush.gram import Gram, gram_for_prediction, screening
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix, length
from karush.runtime.caching import cached_property
from karush.training.coupling import Coupling
from karush.training.pairs import class_pairs
from karush.training.voting import Tally, tally

#: Values of input, and of output, in a batch of rows.
_BATCH_VALUES = 2**21
#: For fewer cycles or rows than these, float32 saves less than checking it costs.
_ROUGH_WORK, _ROUGH_ROWS = 5e5, 64


@dataclass(frozen=True)
class Model:
    """Decision functions f = coefficients·K(x, support vectors) + intercepts.

    A classifier has one for each of `class_pairs`, and any other model has one.
    """

    kernel: Kernel
    #: The support vectors' row numbers in the training set.
    support: Indices
    #: The support vectors; for the kernel "callable" all training rows, and if precomputed none.
    vectors: Any
    #: CSR, with a row for each function and a column for each support vector.
    coefficients: Matrix
    intercepts: Floats
    #: For the linear kernel, w for each function, unless that would be much the larger form. It is
    #: CSR if most columns are empty.
    weights: Matrix | None = None
    #: A one-class model counts as two classes, with the inliers second.
    n_classes: int = 2
    #: (slope, offset) for each pair, if calibrated. NaN for a pair with an absent class.
    sigmoids: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _gram(self) -> Gram:
        return gram_for_prediction(self.kernel, self.vectors)

    @property
    def _keeps_sparse(self) -> bool:
        gram: Any = None if self.weights is not None else self._gram
        return gram is None or gram.layout.sparse

    @cached_property
    def _sources(self) -> Indices:
        of_all = self.kernel.name in ("precomputed", "callable")
        return np.array(self.support) if of_all else np.arange(len(self.support))

    @cached_property
    def _pairs(self) -> Indices:
        return class_pairs(self.n_classes)

    @cached_property
    def _sizes(self) -> Floats:
        """What each function's rounding error is proportional to."""
        if self.weights is not None or not self.kernel.built_in:
            return np.ones(len(self.intercepts))  # such sums are never screened
        terms = self.coefficients.copy()
        terms.data *= self._gram.magnitudes[terms.indices]
        return np.maximum(screening.size(terms), 1e-18)

    @cached_property
    def _largest(self) -> float:
        return max(self._sizes.max(), np.abs(self.coefficients.data).max(initial=0.0))

    @cached_property
    def _coupling(self) -> Coupling:
        assert self.sigmoids is not None
        return Coupling(self.sigmoids, self._pairs, self.n_classes)

    def decisions(self, X: Any) -> Floats:
        """The functions' values in float64, with a row for each row of X."""
        return self._in_batches(X, lambda batch: self._decide(batch).T)

    def scores(self, X: Any, break_ties: bool) -> Floats:
        """A score for each class, which is highest for the class that `classes` gives."""

        def score(batch: Any) -> Floats:
            counts = self._tally(self._decide(batch))
            scores = counts.scores()
            chosen = counts.winners(break_ties)
            behind = np.flatnonzero(chosen != scores.argmax(axis=0))
            scores[chosen[behind], behind] = scores[:, behind].max(axis=0) + 1e-9
            return scores.T

        return self._in_batches(X, score)

    def probabilities(self, X: Any) -> Floats:
        return self._in_batches(X, lambda batch: self._coupling(self._decide(batch)))

    def classes(self, X: Any, break_ties: bool = False) -> Indices:
        """The class that the float64 decision values vote for, found in float32 if that is safe."""
        return self._in_batches(X, lambda batch: self._classify(batch, break_ties))

    def _in_batches(self, X: Any, function: Callable[[Any], Floats]) -> Floats:
        """Apply a function to a few rows at a time, so that memory stays bounded."""
        n = length(X)
        if self.kernel.function is not None:  # few calls, as each may go over all the vectors
            step = 8 * _BATCH_VALUES // max(length(self.vectors), len(self.intercepts))
        else:
            width = 1 + X.nnz // n if sp.issparse(X) and self._keeps_sparse else X.shape[1]
            step = _BATCH_VALUES // max(width, 4 * len(self.intercepts))
        step = max(64, step - step % 64)  # whole panels
        if n <= step:
            return function(X)
        starts = range(0, n, step)
        # Whole batches side by side leave nothing serial, if there are enough of them.
        count = None if self.kernel.built_in and len(starts) >= 2 * threads.available() else 1
        parts = threads.side_by_side(lambda start: function(X[start : start + step]), starts, count)
        return np.concatenate(parts)

    def _decide(self, X: Any) -> Floats:
        """Decision values with a row for each function."""
        if self.weights is not None:
            products = self._times_w(X).T.astype(np.float64, copy=False)
            return require_finite_values(X, products + self.intercepts[:, None])
        return self._evaluate(self._gram.facing(X), np.arange(length(X)))

    def _times_w(self, X: Matrix) -> Floats:
        weights: Matrix = self.weights
        if not sp.issparse(weights):
            return X @ weights.T
        layout, table = self._compact_w
        return as_matrix(layout.rows(X), layout.n_columns) @ table

    @cached_property
    def _compact_w(self) -> tuple[Layout, Floats]:
        """Sparse weights as a column for each function, so that nothing grows with the width."""
        weights: Matrix = self.weights
        kept = np.unique(weights.indices)
        layout = Layout(True, len(kept) + 1, kept)
        return layout, as_matrix(layout.rows(weights), layout.n_columns).T.toarray()

    def _evaluate(self, gram: Gram, rows: Indices) -> Floats:
        sums = gram.accumulate(rows, self._sources, self.coefficients)
        sums += self.intercepts[:, None]
        return sums

    def _tally(self, decisions: Floats) -> Tally:
        return tally(decisions, self._pairs, self.n_classes, self._sizes)

    def _winners(self, decisions: Floats, break_ties: bool) -> Indices:
        if self.n_classes == 2:
            return (decisions[0] >= 0).astype(np.intp)
        return self._tally(decisions).winners(break_ties)

    def _classify(self, X: Any, break_ties: bool) -> Indices:
        n = length(X)
        if (
            self.weights is not None
            or n < _ROUGH_ROWS
            or n * len(self.support) * self._gram.cost < _ROUGH_WORK
            or self._largest > 1e18  # float32 would overflow
        ):
            return self._winners(self._decide(X), break_ties)
        exact, rows = self._gram.facing(X), np.arange(n)
        rough = self._evaluate(exact.rough, rows)
        if exact.rough is exact:
            return self._winners(rough, break_ties)
        likely = exact.rough.rounding + 1e-30
        if self.n_classes == 2:
            winners, clearance = self._winners(rough, False), np.abs(rough[0]) / self._sizes[0]
        else:
            counts = self._tally(rough)
            winners, clearance = counts.winners(break_ties), counts.clearance(break_ties)
        terms = rows, self._sources, self.coefficients
        likely *= screening.locality(exact.rough, *terms, clearance / likely)

        def recompute(doubtful: Indices) -> float:
            decisions = self._evaluate(exact, doubtful)
            winners[doubtful] = self._winners(decisions, break_ties)
            errors = np.abs(decisions - rough[:, doubtful]) / self._sizes[:, None]
            return float((errors / likely[doubtful]).max())

        screening.recheck(clearance / likely, np.zeros(n, bool), recompute)
        return winners
