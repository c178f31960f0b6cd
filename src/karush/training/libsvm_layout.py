"""A classifier's numbers as LIBSVM arranges them, which scikit-learn's attributes follow."""

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.training.model import Model
from karush.training.pairs import class_pairs


def line_of(own: Indices, other: Indices) -> Indices:
    """A support vector's column of the table has a line for each class but its own."""
    return other - (other > own)


def dual_table(model: Model, support_codes: Indices) -> Floats:
    """`dual_coef_`."""
    coefficients, own = model.coefficients, support_codes[model.coefficients.indices]
    sums = class_pairs(model.n_classes).sum(axis=1)
    other = np.repeat(sums, np.diff(coefficients.indptr)) - own
    table = np.zeros((model.n_classes - 1, len(model.support)))
    table[line_of(own, other), coefficients.indices] = coefficients.data
    return table


def pair_numbers(n_classes: int) -> Indices:
    """For each class, the number of the pair that each line of its columns belongs to."""
    first, second = class_pairs(n_classes).T
    numbers = np.empty((n_classes, n_classes - 1), np.intp)
    for own, other in (first, second), (second, first):
        numbers[own, line_of(own, other)] = np.arange(len(own))
    return numbers


def pair_coefficients(table: Floats, counts: Indices) -> Matrix:
    """The inverse of `dual_table`, for classes with these counts of support vectors."""
    own, numbers = np.repeat(np.arange(len(counts)), counts), pair_numbers(len(counts))
    columns, rows = np.nonzero(table.T)
    parts = table[rows, columns], (numbers[own[columns], rows], columns)
    return sp.csr_array(parts, (numbers.max() + 1, len(own)))


def flip_sigmoids(sigmoids: Floats) -> Floats:
    """(slope, offset) for each pair to LIBSVM's (A, B), or back.

    LIBSVM's sigmoid is 1 / (1 + exp(A·f + B)), and its f always favours the first class.
    """
    return sigmoids * (-1, 1 if len(sigmoids) == 1 else -1)
