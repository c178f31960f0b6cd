"""Where a data set lies and how far it spreads, with a weight counting as that many copies."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from karush.gram.rows import DenseRows, Layout, Rows, pieces
from karush.runtime import threads
from karush.runtime.arrays import Floats, Matrix


class Features:
    """A training set in its layout, with its mean and spread."""

    def __init__(self, X: Matrix, weights: Floats | None = None, centred: bool = False) -> None:
        """With `centred`, the origin moves to the data if they are far from it.

        That changes no distance, and saves |x|² + |z|² − 2 x·z from cancellation.
        """
        n, self.n_features = X.shape
        self._shares = np.ones(n) / n if weights is None else weights / weights.sum()
        self.layout = Layout.choose(X)
        self.rows = self.layout.rows(X)
        require_finite_values(X, self.rows.norms)
        self._measure()
        self._mean_of_columns = self._mean
        if self._offset > 8 * self._spread and self.layout.kept is None:
            # The spread itself is accurate only when it is measured about the centre.
            layout = replace(self.layout, centre=self._centre())
            del self.rows  # it may be a copy of the data
            self.rows = layout.rows(X)
            self._measure()
            if centred:
                self.layout = layout
            else:
                del self.rows
                self.rows = self.layout.rows(X)

    def _measure(self) -> None:
        self._mean = _column_sums(self.rows, self._shares, self.layout.n_columns)
        self._offset = float(np.einsum("i,i", self._mean, self._mean))
        square = float(np.einsum("i,i", self._shares, self.rows.norms))
        self._spread = max(square - self._offset, 0.0)

    def _centre(self) -> Floats:
        """The mean, except in columns that centring would fill in."""
        if isinstance(self.rows, DenseRows):
            return self._mean
        filled = np.bincount(self.rows.columns, minlength=self.layout.n_columns)
        return np.where(2 * filled > len(self.rows.norms), self._mean, 0.0)

    def variance(self) -> float:
        """The variance of all the entries together, or 0 if it is only rounding."""
        means, d = self._mean_of_columns, self.n_features
        overall = means.sum() / d
        between = np.square(means - overall).sum() + (d - len(means)) * overall**2
        variance = float(self._spread + between) / d
        return variance if variance > (1e-14 * overall) ** 2 else 0.0


def _column_sums(rows: Rows, weights: Floats, n_columns: int) -> Floats:
    if not isinstance(rows, DenseRows):
        weighted = np.repeat(weights, np.diff(rows.starts))
        weighted *= rows.values
        return np.bincount(rows.columns, weighted, n_columns)
    X = rows.values
    parts = threads.side_by_side(
        lambda piece: np.einsum("i,ij->j", weights[piece], X[piece]), pieces(X)
    )
    return sum(parts, np.zeros(n_columns))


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
