"""Kernel functions K(x, z), as plain data.

A built-in kernel is a function of one number that compares two rows, such as x·z or |x − z|². Its
class names that `Comparison`, and gives the function as a `Transform`. Compiled code and ONNX
read both, so neither changes when a class is added here.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from karush.runtime.arrays import Floats, Given, Matrix
from karush.tolerances import FAR_NORM

#: "product" is x·z, "cosine" is x·z / (|x|·|z|), and "tanimoto" is x·z / (|x|² + |z|² − x·z). The
#: distances are sums over the columns: of (x − z)², of |x − z|, and of (x − z)² / (x + z).
#: Throughout, 0 / 0 is 0.
Comparison: TypeAlias = Literal["product", "cosine", "tanimoto", "euclidean", "manhattan", "chi2"]


def norm_power(comparison: Comparison) -> int:
    """The p for which a row's norm is Σ |x|^p. For a distance, it is the distance from 0."""
    return 1 if comparison in ("manhattan", "chi2") else 2


def require_domain(comparison: Comparison, entries: Floats) -> None:
    """Refuse feature values that cannot be compared in this way."""
    if comparison == "chi2" and (least := entries.min(initial=0)) < 0:
        raise ValueError(
            "Negative values in data: the chi2 kernel is for counts and histograms, but X contains "
            f"{least:.3g}. Do not centre the features, or use kernel='laplacian'."
        )


@functools.lru_cache(maxsize=64)
def _ones(count: int) -> Floats:
    """A read-only array that takes no memory. Making one takes a fiftieth of a small fit."""
    return np.broadcast_to(1.0, count)


class Transform(NamedTuple):
    """t ↦ function(scale·t + offset). The argument of `exp` must stay below about 60."""

    function: Literal["identity", "power", "exp", "tanh"]
    scale: float = 1.0
    offset: float = 0.0
    #: The exponent of `power`.
    degree: int = 1

    def __call__(self, t: Floats) -> Floats:
        inner = self.scale * t + self.offset
        outer = {"exp": np.exp, "tanh": np.tanh}.get(self.function)
        return outer(inner) if outer else inner**self.degree


#: Each built-in kernel's class, by its name.
BUILT_IN: dict[str, type["Kernel"]] = {}


@dataclass(frozen=True)
class Kernel:
    """A kernel with all of its parameters settled. The defaults suit a function of x·z."""

    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    name: ClassVar[str]
    #: Whether karush computes the values itself, from numeric features.
    built_in: ClassVar[bool] = True
    has_gamma: ClassVar[bool] = True
    #: What the transform is applied to.
    comparison: ClassVar[Comparison] = "product"
    #: Whether the feature space is that of the rows as they are read, so w can be written down.
    explicit: ClassVar[bool] = False
    #: Whether its values are positive, and fall towards 0 with distance.
    local: ClassVar[bool] = False
    #: Whether it is meant for features that are not negative, which centring would spoil.
    non_negative: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if cls.built_in and "name" in vars(cls):
            BUILT_IN[cls.name] = cls

    @property
    def transform(self) -> Transform:
        raise NotImplementedError

    @property
    def definite(self) -> bool:
        """Whether its matrices are positive semi-definite whatever the data."""
        return False

    @property
    def of_distance(self) -> bool:
        return self.comparison in ("euclidean", "manhattan", "chi2")

    def scaled_gamma(self, n_columns: int, mean: float, variance: float) -> float:
        """gamma="scale", for entries of that mean and variance. It undoes a change of units."""
        return 1 / (n_columns * variance)

    def diagonal(self, norms: Floats) -> Floats:
        """K(x, x) for rows of these norms. See `norm_power`."""
        return self.transform(0 * norms if self.of_distance else norms)

    def magnitudes(self, norms: Floats) -> Floats:
        """Numbers m with |K(x, z)| ≤ m(x)·m(z), by the Cauchy-Schwarz inequality."""
        _, scale, offset, degree = self.transform
        return (abs(scale) * norms + abs(offset)) ** (degree / 2)

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        """The likely error of K(x, z) / m(z) at each x, in units of the precision.

        `product_error` is that of x·z / (|x|·|z|).
        """
        return (2 + product_error * self.transform.degree) * self.magnitudes(norms)

    def log_size(self, norm: float) -> float:
        """log₁₀ of a bound on the values, for rows up to this norm."""
        function, scale, offset, degree = self.transform
        bounded = function in ("exp", "tanh")
        return 0.0 if bounded else degree * math.log10(abs(scale) * norm + abs(offset) + 1e-300)


class Linear(Kernel):
    """x·z."""

    name, has_gamma, explicit, definite = "linear", False, True, True

    @property
    def transform(self) -> Transform:
        return Transform("identity")

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        return product_error * self.magnitudes(norms)


class Polynomial(Kernel):
    """(gamma x·z + coef0) ^ degree."""

    name = "poly"

    @property
    def transform(self) -> Transform:
        return Transform("power", self.gamma, self.coef0, self.degree)

    @property
    def definite(self) -> bool:
        return self.coef0 >= 0


class DistanceKernel(Kernel):
    """exp(−gamma·D), for a distance D."""

    local, definite = True, True

    @property
    def transform(self) -> Transform:
        return Transform("exp", -self.gamma)

    def magnitudes(self, norms: Floats) -> Floats:
        return _ones(len(norms))

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        """Only a z near x matters, so D errs about as x's norm does.

        A D that is added up term by term also errs in proportion to itself, and
        gamma·D·exp(−gamma·D) is below ½.
        """
        own = 0.0 if self.comparison == "euclidean" else 0.5
        return 2 + product_error * (own + np.minimum(self.gamma * norms, FAR_NORM))


class RBF(DistanceKernel):
    """exp(−gamma |x − z|²)."""

    name, comparison = "rbf", "euclidean"


class Laplacian(DistanceKernel):
    """exp(−gamma Σ |x − z|)."""

    name, comparison = "laplacian", "manhattan"

    def scaled_gamma(self, n_columns: int, mean: float, variance: float) -> float:
        return 1 / (n_columns * math.sqrt(variance))


class ChiSquared(DistanceKernel):
    """exp(−gamma Σ (x − z)² / (x + z))."""

    name, comparison, non_negative = "chi2", "chi2", True

    def scaled_gamma(self, n_columns: int, mean: float, variance: float) -> float:
        """The RBF kernel's, times a typical divisor Σx² / Σx, in which zeros do not count."""
        return (mean + variance / mean) / (n_columns * variance)


class Cosine(Linear):
    """x·z / (|x|·|z|): the linear kernel of rows that are given unit length as they are read."""

    name, comparison = "cosine", "cosine"

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        """A row's length has the error of a product too."""
        return super().rounding(norms, 2 * product_error)


class Tanimoto(Kernel):
    """x·z / (|x|² + |z|² − x·z), which for rows of 0 and 1 is the Jaccard index."""

    name, comparison, has_gamma, definite, non_negative = "tanimoto", "tanimoto", False, True, True

    @property
    def transform(self) -> Transform:
        return Transform("identity")

    def diagonal(self, norms: Floats) -> Floats:
        return norms / (norms + np.finfo(np.float64).tiny)

    def magnitudes(self, norms: Floats) -> Floats:
        return _ones(len(norms))

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        """The divisor is at least |x|·|z|, so nothing cancels. The product is in both parts."""
        return np.full(len(norms), 2 + 2 * product_error)

    def log_size(self, norm: float) -> float:
        return 0.0


class Sigmoid(Kernel):
    """tanh(gamma x·z + coef0)."""

    name = "sigmoid"

    @property
    def transform(self) -> Transform:
        return Transform("tanh", self.gamma, self.coef0)


class Precomputed(Kernel):
    """The data are the kernel values, with a column for each training row."""

    name, built_in, has_gamma = "precomputed", False, False


@dataclass(frozen=True, kw_only=True)
class KernelFunction(Kernel):
    """A user's function of two sets of rows, which gives the value of every pair."""

    function: Callable[[Given, Given], Matrix]
    #: Whether it gives the same values for the support vectors without the other training rows.
    pairwise: bool = False

    name, built_in, has_gamma = "callable", False, False


def kernel_named(name: str, gamma: float = 1.0, degree: int = 3, coef0: float = 0.0) -> Kernel:
    """A built-in kernel, or "precomputed"."""
    return (Precomputed if name == Precomputed.name else BUILT_IN[name])(gamma, degree, coef0)
