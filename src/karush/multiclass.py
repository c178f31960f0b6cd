"""One against one: the order of the class pairs, their votes, and LIBSVM's layout of their numbers.

scikit-learn's attributes follow that layout too.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.jit import jit

#: Each pair of classes has a decision function, and this many classes have two million pairs.
MOST_CLASSES = 2000


@functools.lru_cache(maxsize=1)
def class_pairs(n_classes: int) -> Indices:
    """(positive class, negative class) for each function, in scikit-learn's order and signs."""
    codes = np.arange(n_classes)
    pairs = np.array([[1, 0]]) if n_classes == 2 else np.argwhere(codes[:, None] < codes)
    return frozen(pairs, np.intp)


class Tally(NamedTuple):
    """Each has a row for each class and a column for each sample."""

    votes: Floats
    #: The sum of the decision values, signed in the class's favour.
    confidence: Floats
    #: The least |decision value| / unit of the class's pairs.
    narrowest: Floats

    def winners(self, break_ties: bool) -> Indices:
        """The class with most votes. Of several, the most confident or else the first."""
        return (self.scores() if break_ties else self.votes).argmax(axis=0)

    def scores(self) -> Floats:
        """Votes, plus confidence squeezed into (−⅓, ⅓) so that it only ever settles a tie."""
        return self.votes + self.confidence / (3 * (np.abs(self.confidence) + 1))

    def clearance(self, break_ties: bool) -> Floats:
        """How far, in the units of `narrowest`, decision values must change to alter the winner.

        A class that won all its pairs does not depend on any other pair.
        """
        unbeaten = self.votes == len(self.votes) - 1
        otherwise = 0.0 if break_ties else self.narrowest.min(axis=0)
        return np.maximum((self.narrowest * unbeaten).max(axis=0), otherwise)


@jit
def _count(decisions: Floats, pairs: Indices, units: Floats, tally: Tally) -> None:
    for pair in range(len(pairs)):
        values, weight = decisions[pair], 1 / units[pair]
        for side in range(2):
            own, sign = pairs[pair, side], 1.0 - 2.0 * side
            wins_ties = own > pairs[pair, 1 - side]
            votes, confidence = tally.votes[own], tally.confidence[own]
            narrowest = tally.narrowest[own]
            for sample in range(len(values)):
                value = sign * values[sample]
                votes[sample] += (value > 0) | ((value == 0) & wins_ties)
                confidence[sample] += value
                narrowest[sample] = min(narrowest[sample], abs(value) * weight)


def tally(decisions: Floats, pairs: Indices, n_classes: int, units: Floats) -> Tally:
    shape = n_classes, decisions.shape[1]
    counts = Tally(np.zeros(shape), np.zeros(shape), np.full(shape, np.inf))
    _count(np.ascontiguousarray(decisions), pairs, units, counts)
    return counts


def line_of(own: Indices, other: Indices) -> Indices:
    """A support vector's column of `dual_coef_` has a line for each class but its own."""
    return other - (other > own)


def dual_coef(coefficients: Matrix, counts: Indices) -> Floats:
    """`dual_coef_`, from a CSR row for each pair and each class's number of support vectors."""
    columns, starts = coefficients.indices, coefficients.indptr
    lines = np.zeros((max(len(counts) - 1, 1), coefficients.shape[1]))
    if len(lines) == 1:
        lines[0, columns] = coefficients.data
        return lines
    own = np.arange(len(counts)).repeat(counts)[columns]
    both = class_pairs(len(counts)).sum(axis=1).repeat(starts[1:] - starts[:-1])
    lines[line_of(own, both - own), columns] = coefficients.data
    return lines


def pair_numbers(n_classes: int) -> Indices:
    """For each class, the number of the pair that each line of its columns belongs to."""
    first, second = class_pairs(n_classes).T
    numbers = np.empty((n_classes, n_classes - 1), np.intp)
    for own, other in (first, second), (second, first):
        numbers[own, line_of(own, other)] = np.arange(len(own))
    return numbers


def pair_coefficients(lines: Floats, counts: Indices) -> Matrix:
    """The inverse of `dual_coef`."""
    own, numbers = np.repeat(np.arange(len(counts)), counts), pair_numbers(max(len(counts), 2))
    columns, rows = np.nonzero(lines.T)
    parts = lines[rows, columns], (numbers[own[columns], rows], columns)
    return sp.csr_array(parts, (numbers.max() + 1, len(own)))


def flip_sigmoids(sigmoids: Floats) -> Floats:
    """(slope, offset) for each pair to LIBSVM's (A, B), or back.

    LIBSVM's sigmoid is 1 / (1 + exp(A·f + B)), and its f always favours the first class.
    """
    return sigmoids * (-1, 1 if len(sigmoids) == 1 else -1)
