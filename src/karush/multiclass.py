"""One against one: the order of the class pairs, their votes, and LIBSVM's layout of their numbers.

scikit-learn's attributes follow that layout too.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.jit import inner, jit
from karush.tolerances import CLEAR_SIGN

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


class _Functions(NamedTuple):
    """The arrays of a CSR matrix with a row for each pair, and the pairs' intercepts."""

    coefficients: Floats
    #: Empty if every row has all the columns.
    columns: Indices
    starts: Indices
    intercepts: Floats


@inner
def _decision(functions: _Functions, pair: int, values: Floats) -> float:
    """NaN if it is not finite, or if adding the terms in another order might change its sign."""
    total = size = 0.0
    first, columns = functions.starts[pair], functions.columns
    for entry in range(first, functions.starts[pair + 1]):
        column = columns[entry] if len(columns) else entry - first
        term = functions.coefficients[entry] * values[column]
        total, size = total + term, size + abs(term)
    total += functions.intercepts[pair]
    return total if CLEAR_SIGN * size <= abs(total) < np.inf else np.nan


@jit
def _elect(functions: _Functions, values: Floats, losses: Indices, rivals: Indices) -> int:
    n_classes = len(losses)
    for allowed in range(n_classes):
        for own in range(n_classes):
            while losses[own] <= allowed:
                other = rivals[own] + (rivals[own] == own)
                if other == n_classes:
                    return own
                low, high = min(own, other), max(own, other)
                pair = low * (2 * n_classes - low - 3) // 2 + high - 1
                decision = _decision(functions, pair, values)
                if np.isnan(decision):
                    return -1
                losses[own] += (decision > 0) != (own == low)
                rivals[own] = other + 1
    return -1


def elect(coefficients: Matrix, intercepts: Floats, values: Floats, n_classes: int) -> int:
    """The first of three or more classes that has most votes, by coefficients·values + intercepts.

    That is the class with fewest losses. So each class meets its rivals only until it has lost more
    often than some number, which rises from 0 until one class has met them all. As in Park and
    Fürnkranz's QWeighted, most pairs are never evaluated. It is −1 if rounding could decide.
    """
    if isinstance(coefficients, np.ndarray):
        starts = np.arange(0, coefficients.size + 1, len(values))
        functions = _Functions(coefficients.ravel(), starts[:0], starts, intercepts)
    else:
        arrays = coefficients.data, coefficients.indices, coefficients.indptr
        functions = _Functions(*arrays, intercepts)
    return _elect(functions, values, np.zeros(n_classes, np.intp), np.zeros(n_classes, np.intp))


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
