"""A classifier's numbers as LIBSVM arranges them, which scikit-learn's attributes follow."""

import itertools

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix
from karush.training.model import Model
from karush.training.pairs import class_pairs


def dual_table(model: Model, support_codes: Indices) -> Floats:
    """A support vector's column has a row for each class but its own."""
    coefficients, own = model.coefficients, support_codes[model.coefficients.indices]
    sums = np.array([i + j for i, j in class_pairs(model.n_classes)])
    other = np.repeat(sums, np.diff(coefficients.indptr)) - own
    table = np.zeros((model.n_classes - 1, len(model.support)))
    table[other - (other > own), coefficients.indices] = coefficients.data
    return table


def pair_coefficients(table: Floats, counts: Indices) -> Matrix:
    """The inverse of `dual_table`, for classes with these counts of support vectors."""
    own = np.repeat(np.arange(len(counts)), counts)
    numbers = np.zeros((len(counts), len(counts)), np.intp)
    for number, (i, j) in enumerate(itertools.combinations(range(len(counts)), 2)):
        numbers[i, j] = numbers[j, i] = number
    rows, columns = np.nonzero(table)
    pairs = numbers[own[columns], rows + (rows >= own[columns])]
    return sp.csr_array((table[rows, columns], (pairs, columns)), (numbers.max() + 1, len(own)))


def flip_sigmoids(sigmoids: Floats) -> Floats:
    """(slope, offset) for each pair to LIBSVM's (A, B), or back.

    LIBSVM's sigmoid is 1 / (1 + exp(A·f + B)), and its f always favours the first class.
    """
    return sigmoids * (-1, 1 if len(sigmoids) == 1 else -1)
