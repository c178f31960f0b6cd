"""Kernel functions, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kernel:
    """A kernel K(x, z) with all of its parameters settled.

    ===========  ===============================================
    linear       x·z
    poly         (gamma x·z + coef0) ^ degree
    rbf          exp(−gamma |x − z|²)
    sigmoid      tanh(gamma x·z + coef0)
    precomputed  the data are the kernel values
    callable     function(X, Z), called on all the training rows
    pairwise     the same, called on the support vectors alone
    ===========  ===============================================
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    @property
    def built_in(self) -> bool:
        """Whether karush computes the values itself, from numeric features."""
        return self.function is None and self.name != "precomputed"

    @property
    def definite(self) -> bool:
        """Whether its matrices are positive semi-definite whatever the data."""
        return self.name in ("linear", "rbf") or (self.name == "poly" and self.coef0 >= 0)
