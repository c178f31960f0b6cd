"""A Cholesky factor UᵀU that gains and loses one row at a time, for compiled code.

U is the upper triangle of the first `size` rows and columns of a square array.
"""

import math

import numpy as np

from karush.runtime.arrays import Floats
from karush.runtime.jit import inner
from karush.runtime.loops import add_multiple, dot


@inner
def solve_lower(U: Floats, size: int, x: Floats) -> None:
    """x ← U⁻ᵀx."""
    for row in range(size):
        x[row] /= U[row, row]
        add_multiple(x[row + 1 : size], -x[row], U[row, row + 1 : size])


@inner
def solve_upper(U: Floats, size: int, x: Floats) -> None:
    """x ← U⁻¹x."""
    for row in range(size - 1, -1, -1):
        x[row] = (x[row] - dot(U[row, row + 1 : size], x[row + 1 : size])) / U[row, row]


@inner
def append(U: Floats, size: int, column: Floats, least: float) -> float:
    """Border the matrix with a column, whose diagonal entry is last.

    That entry is raised to keep the matrix safely definite. Returns by how much: at least `least`.
    """
    solve_lower(U, size, column)
    pivot = column[size] - dot(column[:size], column[:size])
    for row in range(size):
        U[row, size] = column[row]
    U[size, size] = math.sqrt(abs(pivot) + least)
    return abs(pivot) - pivot + least


@inner
def remove(U: Floats, size: int, place: int) -> None:
    """Take out a row and column of the matrix, and rotate the factor back to a triangle."""
    for row in range(size):
        for column in range(np.uintp(max(place, row - 1)), np.uintp(size - 1)):
            U[row, column] = U[row, column + np.uintp(1)]
    for row in range(place, size - 1):
        upper, lower = U[row, row : size - 1], U[row + 1, row : size - 1]
        length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cosine, sine = upper[0] / length, lower[0] / length
        for k in range(len(upper)):
            a, b = upper[k], lower[k]
            upper[k], lower[k] = cosine * a + sine * b, cosine * b - sine * a
