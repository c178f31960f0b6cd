"""Where a data set lies and how far it spreads, with a weight counting as that many copies."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.data.rows import DenseRows, Layout, Rows, as_matrix, pieces, power_sums
from karush.kernels import Comparison
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.records import replaced
from karush.tolerances import FAR_CENTRE


class Summary(NamedTuple):
    """What one pass over some rows finds."""

    norms: Floats
    #: The weighted sum of |x|².
    square: float
    #: For each column: its weighted sum, and how many of its entries are stored.
    sums: Floats
    filled: Indices


def summarise(X: Matrix, layout: Layout, shares: Floats) -> tuple[Rows, Summary]:
    rows = layout.rows(X)
    squares = rows.norms if layout.power == 2 else power_sums(rows, 2)
    square = float((shares * require_finite_values(X, squares)).sum())
    if isinstance(rows, DenseRows):
        parts = threads.side_by_side(
            lambda piece: np.einsum("i,ij->j", shares[piece], rows.values[piece]), pieces(X)
        )
        sums = sum(parts, np.zeros(layout.n_columns))
        return rows, Summary(rows.norms, square, sums, np.full(layout.n_columns, len(shares)))
    matrix = as_matrix(rows, layout.n_columns)
    filled = np.bincount(matrix.indices, minlength=layout.n_columns)
    return rows, Summary(rows.norms, square, shares @ matrix, filled)


class PreparedRows:
    """A training set in its layout, with its mean and spread."""

    def __init__(
        self,
        X: Matrix,
        weights: Floats | None = None,
        centred: bool = False,
        comparison: Comparison = "product",
    ) -> None:
        """With `centred`, the origin moves to the data if they are far from it.

        That changes no distance, and saves |x|² + |z|² − 2 x·z from cancellation.
        """
        n, self.n_features = X.shape
        self._shares = np.ones(n) / n if weights is None else weights / weights.sum()
        plain, self._spread = replaced(self._choose(X), comparison=comparison), 0.0
        summary = self._measure(X, plain)
        self._means, spread = summary.sums, self._spread
        self._mean = float(summary.sums.sum()) / self.n_features
        if summary.square - spread > 8 * spread:  # the left side is |mean|²
            # The spread itself is accurate only when it is measured about the centre. Columns
            # that are mostly zero stay so.
            centre = np.where(2 * summary.filled > n, self._means, 0.0)
            self._measure(X, replaced(plain, centre=centre))
            if not centred:
                spread = self._spread
                self._measure(X, plain)
                self._spread = spread

    def keep_digits(self, X: Matrix, gamma: float) -> None:
        """Undo the centring of any huge column that some rows lie far from, as a sentinel's is.

        Subtracting the centre has rounded away the differences between such rows, and a distance
        kernel with this gamma would notice.
        """
        if (centre := self.layout.centre) is None:
            return
        squares = np.square(centre)
        lossy = (gamma * squares > FAR_CENTRE) & (4 * self.summary.norms.max() > squares)
        if lossy.any():
            self._measure(X, replaced(self.layout, centre=np.where(lossy, 0.0, centre)))

    def _choose(self, X: Matrix) -> Layout:
        return Layout.choose(X)

    def _lay_out(self, X: Matrix, layout: Layout) -> tuple[Matrix, Summary]:
        return summarise(X, layout, self._shares)

    def _measure(self, X: Matrix, layout: Layout) -> Summary:
        self.rows: Matrix = None  # it may be a copy of the data, which goes before the next is made
        self.rows, summary = self._lay_out(X, layout)
        self.layout, self.summary = layout, summary
        self._spread = max(float(summary.square - np.square(summary.sums).sum()), 0.0)
        return summary

    def mean(self) -> float:
        """The mean of all the entries together."""
        return self._mean

    def variance(self) -> float:
        """The variance of all the entries together, or 0 if it is only rounding."""
        means, d, overall = self._means, self.n_features, self.mean()
        between = np.square(means - overall).sum() + (d - len(means)) * overall**2
        variance = float(self._spread + between) / d
        return variance if variance > (1e-14 * overall) ** 2 else 0.0


def require_finite_values(X: Matrix, results: Floats) -> Floats:
    """The results, which were computed from every entry of X, unless one is not finite."""
    if np.isfinite(results).all():
        return results
    entries = X.data if sp.issparse(X) else X
    if np.isnan(entries).any():
        raise ValueError("Input X contains NaN. Impute the missing values, or drop their rows.")
    if np.isinf(entries).any():
        raise ValueError("Input X contains infinity. Replace those values, or drop their rows.")
    raise ValueError(
        "The dual coefficients or intercepts are not finite for values as large as those in X. "
        "Scale the features."
    )
