"""Orthonormal coordinates for the span of some landmarks in feature space.

With K[landmarks, landmarks] = L·Lᵀ, a row's coordinates are φ(x) = L⁻¹·K[landmarks, x]. A function
with coordinates u has the values Φu and the norm |u|. The n × m matrix Φ is formed only for
wide rows, and only if it is small.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from karush.costs import DEAR_COORDINATE, HESSIAN_CHUNK, WHITENED_COLUMNS
from karush.gram import Gram, Precision, screening
from karush.gram.cross import CrossKernel
from karush.restricted.shard import Basis, Linear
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

    @property
    def basis(self) -> Basis:
        """The functions that shards work with: here the landmarks' kernels, which need no L."""
        return CrossKernel(self.gram, self.gram, self.landmarks)

    def function(self, u: Floats, bias: float) -> Linear:
        """Φu + bias, in terms of the `basis`."""
        return Linear(self.coefficients(u), bias)

    def whitened(self, products: Floats) -> Floats:
        """Φᵀβ, from the products of β with the `basis`."""
        return self.whitening @ products

    def error_size(self, u: Floats) -> float:
        """The likely error of Φu, in units of `Gram.rounding`."""
        return float(screening.size(self.coefficients(u) * self.gram.magnitudes[self.landmarks]))

    def project(self, rows: Indices, beta: Floats) -> Floats:
        """Φᵀβ: the coordinates of the point of the span that is nearest to Σ β·φ(row)."""
        (used,) = beta.nonzero()
        return self.whitened(self.basis.products(rows[used], beta[used]))

    def coordinates(self, rows: Indices) -> Floats:
        """φ for a few rows, with a row for each, in the precision of the kernel values."""
        K = self.gram.rectangle(rows, self.landmarks)[:, : len(rows)]
        K, F = K.astype(self.dtype, copy=False).T, np.empty((len(rows), len(self)), self.dtype)
        for first in range(0, len(self), WHITENED_COLUMNS):  # L⁻¹ is triangular
            last = first + WHITENED_COLUMNS
            block = self._rounded_whitening[first:last, :last]
            np.matmul(K[:, :last], block.T, out=F[:, first:last])
        return F

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.gram.precision <= Precision.FLOAT32 else np.float64)

    @cached_property
    def _rounded_whitening(self) -> Floats:
        return self.whitening.astype(self.dtype, copy=False)

    def stored(self, rows: Indices, memory: float) -> "Span":
        """With those rows' coordinates kept, if they fit and kernel values cost more to compute."""
        size = len(rows) * len(self) * self.dtype.itemsize
        if (
            self.gram.cost < DEAR_COORDINATE
            or not 0 < size <= memory
            or len(rows) > self.gram.most_stored
        ):
            return self
        Phi = np.empty((len(rows), len(self)), self.dtype)
        for first in range(0, len(rows), HESSIAN_CHUNK):
            some = slice(first, first + HESSIAN_CHUNK)
            Phi[some] = self.coordinates(rows[some])
        places = np.zeros(rows.max() + 1, np.intp)
        places[rows] = np.arange(len(rows))
        stored = _Coordinates(Phi, places)
        return _StoredSpan(self.gram, self.landmarks, self.factor, self.whitening, stored)


class _Coordinates(NamedTuple):
    """A `Basis` that is Φ itself."""

    Phi: Floats
    #: Where each row of the Gram matrix is in `Phi`.
    places: Indices

    def values(self, rows: Indices, coefficients: Floats) -> Floats:
        u, places = coefficients.astype(self.Phi.dtype), self.places[rows]
        few = 4 * len(rows) < len(self.Phi)  # which repays copying them
        return (self.Phi[places] @ u if few else (self.Phi @ u)[places]).astype(np.float64)

    def products(self, rows: Indices, coefficients: Floats) -> Floats:
        F = self.Phi[self.places[rows]]
        return (coefficients.astype(F.dtype) @ F).astype(np.float64)


@dataclass(frozen=True)
class _StoredSpan(Span):
    _stored: _Coordinates

    @property
    def basis(self) -> Basis:
        return self._stored

    def function(self, u: Floats, bias: float) -> Linear:
        return Linear(u, bias)

    def whitened(self, products: Floats) -> Floats:
        return products

    def error_size(self, u: Floats) -> float:
        """Whitening in float32 adds errors of its own, for which there is no estimate."""
        return math.inf

    def coordinates(self, rows: Indices) -> Floats:
        return self._stored.Phi[self._stored.places[rows]]
