"""Orthonormal coordinates for the span of some landmarks in feature space.

With K[landmarks, landmarks] = L·Lᵀ, a row's coordinates are φ(x) = L⁻¹·K[landmarks, x]. A function
with coordinates u has the values Φu and the norm |u|. The n × m matrix Φ is formed only for
wide rows, and only if it is small.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from karush.costs import DEAR_COORDINATE, HESSIAN_CHUNK, PROJECTED_ROWS
from karush.gram import Gram, Precision, screening
from karush.runtime.arrays import Floats, Indices
from karush.runtime.caching import cached_property


@dataclass(frozen=True)
class Span:
    gram: Gram
    landmarks: Indices
    #: L, and its inverse.
    factor: Floats
    whitening: Floats

    @classmethod
    def of(cls, gram: Gram, rows: Indices, negligible: float) -> "Span":
        """The span of the rows, by pivoted Cholesky.

        A row is left out if its squared distance from the span of the others, as a share of its
        squared length, is `negligible`.
        """
        rows = rows[gram.diagonal(rows) > 0]
        if not len(rows):
            return cls(gram, rows, np.empty((0, 0)), np.empty((0, 0)))
        lengths = np.sqrt(gram.diagonal(rows))
        K = gram.square(rows) / lengths / lengths[:, None]
        L, pivots, rank, _ = lapack.dpstrf(K.T, tol=negligible, lower=True, overwrite_a=True)
        kept = pivots[:rank].astype(np.intp) - 1
        L = np.tril(L[:rank, :rank]) * lengths[kept, None]
        return cls(gram, rows[kept], L, lapack.dtrtri(L, lower=True)[0])

    def __len__(self) -> int:
        return len(self.landmarks)

    def at(self, precision: Precision) -> "Span":
        return replace(self, gram=self.gram.at(precision))

    def coefficients(self, u: Floats) -> Floats:
        """The landmarks' coefficients in the function with coordinates u."""
        return u @ self.whitening

    def values(self, rows: Indices, u: Floats) -> Floats:
        """Φu at the rows."""
        if not u.any():
            return np.zeros(len(rows))
        return self.gram.accumulate(rows, self.landmarks, self.coefficients(u))

    def error_size(self, u: Floats) -> float:
        """The likely error of `values`, in units of `Gram.rounding`."""
        return float(screening.size(self.coefficients(u) * self.gram.magnitudes[self.landmarks]))

    def project(self, rows: Indices, beta: Floats) -> Floats:
        """Φᵀβ: the coordinates of the point of the span that is nearest to Σ β·φ(row)."""
        sums = np.zeros(len(self))
        for first in range(0, len(rows), PROJECTED_ROWS):
            used = first + np.flatnonzero(beta[first : first + PROJECTED_ROWS])
            if len(self) and len(used):
                sums += self.gram.accumulate(self.landmarks, rows[used], beta[used])
        return self.whitening @ sums

    def coordinates(self, rows: Indices) -> Floats:
        """φ for a few rows, with a row for each, in the precision of the kernel values."""
        K = self.gram.rectangle(rows, self.landmarks)[:, : len(rows)]
        return K.astype(self.dtype, copy=False).T @ self._rounded_whitening.T

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.gram.precision <= Precision.FLOAT32 else np.float64)

    @cached_property
    def _rounded_whitening(self) -> Floats:
        return self.whitening.astype(self.dtype, copy=False)

    def stored(self, rows: Indices, memory: float) -> "Span":
        """With those rows' coordinates kept, if they fit and kernel values cost more to compute."""
        size = len(rows) * len(self) * self.dtype.itemsize
        if self.gram.cost < DEAR_COORDINATE or not 0 < size <= memory:
            return self
        Phi = np.empty((len(rows), len(self)), self.dtype)
        for first in range(0, len(rows), HESSIAN_CHUNK):
            some = slice(first, first + HESSIAN_CHUNK)
            Phi[some] = self.coordinates(rows[some])
        places = np.zeros(rows.max() + 1, np.intp)
        places[rows] = np.arange(len(rows))
        return _StoredSpan(self.gram, self.landmarks, self.factor, self.whitening, Phi, places)


@dataclass(frozen=True)
class _StoredSpan(Span):
    Phi: Floats
    #: Where each row of the Gram matrix is in `Phi`.
    places: Indices

    def values(self, rows: Indices, u: Floats) -> Floats:
        return (self.Phi @ u.astype(self.dtype))[self.places[rows]].astype(np.float64)

    def error_size(self, u: Floats) -> float:
        """Whitening in float32 adds errors of its own, for which there is no estimate."""
        return math.inf

    def project(self, rows: Indices, beta: Floats) -> Floats:
        used = beta != 0
        return (beta[used].astype(self.dtype) @ self.coordinates(rows[used])).astype(np.float64)

    def coordinates(self, rows: Indices) -> Floats:
        return self.Phi[self.places[rows]]
