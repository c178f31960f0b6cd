"""`PolynomialMap`, which computes the polynomial kernel's features explicitly.

With a low degree and few columns, a linear SVM on these features is the same model as the kernel
SVM, and is much quicker to fit on many rows.
"""

import math
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.special import gammaln, xlogy
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from karush.estimators.kernel import KernelEstimator
from karush.gram import make_gram
from karush.kernels import Linear
from karush.runtime.arrays import Floats, Given, Indices, Matrix


class PolynomialMap(TransformerMixin, BaseEstimator):
    """The exact map φ with φ(x)·φ(z) = (gamma x·z + coef0) ^ degree.

    By the multinomial theorem, φ has a column for each monomial xᵏ, weighted by the square root of
    degree! / (k₀! k₁! … kₙ!) · gamma^(degree − k₀) · coef0^k₀, where k₀ = degree − Σk.
    A linear SVM on φ(X) is the polynomial SVM on X with the same parameters.

    Parameters
    ----------
    degree : int, default=3
    gamma : {'scale', 'auto'} or float, default='scale'
        As in `SVC`.
    coef0 : float, default=0.0
        With 0, only the monomials of the full degree are left. A negative one has no real map.
    max_features : int, default=100_000
        A map with more columns than this is refused.

    Attributes
    ----------
    gamma_ : float
    weights_ : ndarray of shape (n_output_features,)
        What each monomial is multiplied by.
    n_output_features_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from karush import PolynomialMap
    >>> PolynomialMap(degree=2, gamma=1).fit_transform([[1, 2]]).round(3)
    array([[1.   , 2.828, 4.   ]])
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "degree": [Interval(Integral, 1, None, closed="left")],
        "gamma": KernelEstimator._parameter_constraints["gamma"],
        "coef0": [Interval(Real, 0.0, None, closed="left")],
        "max_features": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        *,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        max_features: int = 100_000,
    ) -> None:
        self.degree, self.gamma, self.coef0, self.max_features = degree, gamma, coef0, max_features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Given, y: Given = None) -> Self:
        """Work out gamma and list the monomials. y is ignored."""
        self._validate_params()
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        (n, d), degree = X.shape, int(self.degree)
        size = math.comb(d + degree - (not self.coef0), degree)
        if size > self.max_features:
            raise ValueError(
                f"The degree-{degree} map of {d} features has {size:,} columns ({8 * n * size:,} "
                f"bytes for these rows if dense), more than max_features={self.max_features:,}. "
                "Use kernel='poly', which never forms them, or raise max_features."
            )
        kernel = Linear(1 / d if isinstance(self.gamma, str) else float(self.gamma))
        self.gamma_ = make_gram(kernel, X, scale_gamma=self.gamma == "scale").kernel.gamma
        degrees = (0 if self.coef0 else degree, degree)
        self._monomials = PolynomialFeatures(degrees, include_bias=bool(self.coef0))
        self._monomials.set_output(transform="default").fit(X)
        self.weights_, self.n_output_features_ = self._weights(self._monomials.powers_), size
        return self

    def _weights(self, powers: Indices) -> Floats:
        """Each monomial's weight. Logarithms keep the factorials from overflowing."""
        total = powers.sum(axis=1)
        rest = self.degree - total
        log_factorials = gammaln(np.arange(self.degree + 1) + 1.0)
        log_denominators = np.array([log_factorials[k].sum() for k in powers])
        log_multinomials = log_factorials[-1] - log_factorials[rest] - log_denominators
        return np.exp(
            0.5 * (log_multinomials + xlogy(total, self.gamma_) + xlogy(rest, self.coef0))
        )

    def transform(self, X: Given) -> Matrix:
        """φ of each row, in float64. Sparse rows stay sparse."""
        check_is_fitted(self, "weights_")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        mapped = self._monomials.transform(X)
        if sp.issparse(mapped):
            mapped = mapped.tocsr()
            mapped.data *= self.weights_[mapped.indices]
        else:
            mapped *= self.weights_
        return mapped

    def get_feature_names_out(self, input_features: Given = None) -> NDArray[np.object_]:
        """The monomials' names, such as "x0^2 x1"."""
        check_is_fitted(self, "weights_")
        return self._monomials.get_feature_names_out(_check_feature_names_in(self, input_features))
