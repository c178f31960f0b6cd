"""Kernel functions K(x, z), as plain data.

A built-in kernel is a function of one number: the inner product x·z, or the squared distance
|x − z|². Its class says which, and gives that function as a `Transform`. Compiled code and ONNX
both read the transform, so neither changes when a class is added here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from karush.runtime.arrays import Floats, Given, Matrix
from karush.tolerances import FAR_NORM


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
    #: Whether the transform is of |x − z|², and not of x·z. The origin may then be moved freely.
    of_distance: ClassVar[bool] = False
    #: Whether the feature space is that of the rows themselves, so that w can be written down.
    explicit: ClassVar[bool] = False
    #: Whether its values are positive, and fall towards 0 with distance.
    local: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if cls.built_in:
            BUILT_IN[cls.name] = cls

    @property
    def transform(self) -> Transform:
        raise NotImplementedError

    @property
    def definite(self) -> bool:
        """Whether its matrices are positive semi-definite whatever the data."""
        return False

    def diagonal(self, norms: Floats) -> Floats:
        """K(x, x) for rows of these squared norms."""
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
        """log₁₀ of a bound on the values, for rows up to this squared norm."""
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


class RBF(Kernel):
    """exp(−gamma |x − z|²)."""

    name, of_distance, local, definite = "rbf", True, True, True

    @property
    def transform(self) -> Transform:
        return Transform("exp", -self.gamma)

    def magnitudes(self, norms: Floats) -> Floats:
        return np.ones(len(norms))

    def rounding(self, norms: Floats, product_error: float) -> Floats:
        """Only a z near x matters, so the product's error is about that of |x|²."""
        return 2 + product_error * np.minimum(self.gamma * norms, FAR_NORM)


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
