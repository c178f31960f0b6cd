"""A classifier's numbers as LIBSVM arranges them, which scikit-learn's attributes follow."""

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.training.model import Model
from karush.training.pairs import class_pairs


def dual_table(model: Model, support_codes: Indices) -> Floats:
    """A support vector's column has a row for each class but its own."""
    coefficients, own = model.coefficients, support_codes[model.coefficients.indices]
    sums = class_pairs(model.n_classes).sum(axis=1)
    other = np.repeat(sums, np.diff(coefficients.indptr)) - own
    table = np.zeros((model.n_classes - 1, len(model.support)))
    table[other - (other > own), coefficients.indices] = coefficients.data
    return table


def pair_numbers(n_classes: int) -> Indices:
    """For each class, the number of the pair that each row of its columns belongs to."""
    first, second = np.sort(class_pairs(n_classes)).T
    numbers = np.empty((n_classes, n_classes - 1), np.intp)
    numbers[first, second - 1] = numbers[second, first] = np.arange(len(first))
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
