"""Which SVM a model is, as plain data."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from karush.kernels import Kernel

Kind: TypeAlias = Literal["classification", "regression", "one-class"]


@dataclass(frozen=True)
class LinearForm:
    """The choices that LIBLINEAR's problems add. Their classes go one against the rest."""

    #: Whether the loss is squared.
    squared: bool = False
    #: Whether the penalty is |w|₁ instead of ½|w|².
    l1: bool = False
    #: Whether all the classes share Crammer and Singer's loss.
    crammer_singer: bool = False
    #: The value of the constant feature: 0 for no intercept, and infinite for a free one.
    intercept_scaling: float = 1.0


@dataclass(frozen=True)
class Spec:
    """The problem that a model solves, apart from the data.

    | SVM                      | kind           | C   | nu  | epsilon |
    |--------------------------|----------------|-----|-----|---------|
    | soft margin, hard margin | classification | yes |     |         |
    | ν-classification         | classification |     | yes |         |
    | ε-regression             | regression     | yes |     | yes     |
    | ν-regression             | regression     | yes | yes |         |
    | one-class                | one-class      |     | yes |         |
    """

    kind: Kind
    kernel: Kernel
    #: The cost of a unit of slack in a row of weight one. Infinity allows no slack. It is None
    #: if there is no C, or if the model came from a file that does not say.
    C: float | None = None
    nu: float | None = None
    epsilon: float = 0.0
    #: None for LIBSVM's problems, which have a kernel and a free bias.
    linear: LinearForm | None = None
    #: The most support vectors, or None for as many as the exact solution has.
    max_vectors: int | None = None
