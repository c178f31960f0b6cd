"""Min-max scaling as LIBSVM's svm-scale does it, and the range files in which it is saved.

A range file keeps each feature's minimum and maximum in the training data, so that test data can
be scaled in the same way, by karush or by LIBSVM.
"""

import contextlib
import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.libsvm.lines import opened, read_number, read_whole, word_error, words_by_line
from karush.libsvm.text import select_columns
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.runtime.files import PathLike, replacing


class MinMax(NamedTuple):
    """The linear map that takes each column's minimum to `lower`, and its maximum to `upper`."""

    lower: float
    upper: float
    minimum: Floats
    maximum: Floats

    def __call__(self, values: Floats, columns: Indices | int) -> Floats:
        minimum, maximum = self.minimum[columns], self.maximum[columns]
        span = np.where(maximum == minimum, 1.0, maximum - minimum)
        between = self.lower + (self.upper - self.lower) * (values - minimum) / span
        return np.where(
            values == minimum, self.lower, np.where(values == maximum, self.upper, between)
        )


def extremes(X: Matrix) -> tuple[Indices, Floats, Floats]:
    """The columns that vary, with their minima and maxima. An absent value is 0."""
    if not X.nnz:
        return np.empty(0, np.int64), np.empty(0), np.empty(0)
    # Counting is quicker than sorting, but needs an array as long as X is wide.
    used = np.flatnonzero(np.bincount(X.indices)) if X.shape[1] <= X.nnz else np.unique(X.indices)
    columns = select_columns(X, used).tocsc()
    minimum, maximum = columns.min(axis=0).toarray().ravel(), columns.max(axis=0).toarray().ravel()
    return used[minimum < maximum], minimum[minimum < maximum], maximum[minimum < maximum]


@dataclass(frozen=True)
class Ranges:
    """What a range file holds: the scaling of the features, and perhaps of the target."""

    #: The features that are kept, in order. A constant feature is dropped.
    indices: Indices
    x: MinMax
    y: MinMax | None

    def scale(self, X: Matrix) -> Matrix:
        """The scaled rows, which stay sparse in the features where 0 stays 0."""
        kept = select_columns(X, self.indices)
        at_zero = self.x(np.zeros(len(self.indices)), np.arange(len(self.indices)))

        def like_kept(values: Floats) -> Matrix:
            return sp.csr_array((values, kept.indices, kept.indptr), kept.shape)

        # An absent value is a 0, and is scaled like any other.
        everywhere = sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(at_zero[None, :])
        absent = everywhere - like_kept(at_zero[kept.indices])
        scaled = (absent + like_kept(self.x(kept.data, kept.indices))).sorted_indices()
        shape = X.shape[0], self.indices.max(initial=0) + 1
        return sp.csr_array((scaled.data, self.indices[scaled.indices], scaled.indptr), shape)


def write_ranges(ranges: Ranges, path: PathLike) -> None:
    x, y, pair = ranges.x, ranges.y, "{:.17g} {:.17g}".format
    lines = ["y", pair(y.lower, y.upper), pair(y.minimum[0], y.maximum[0])] if y else []
    lines += ["x", pair(x.lower, x.upper)]
    lines += map("{} {}".format, ranges.indices, map(pair, x.minimum, x.maximum))
    with replacing(path) as file:
        file.write("\n".join([*lines, ""]).encode())


class _Words:
    """The words of a range file, taken in turn. As in LIBSVM, they may be on any lines."""

    def __init__(self, path: PathLike) -> None:
        with opened(path) as file:
            lines = words_by_line(file, path)
            self.remaining = deque((line, word) for line, words in lines for word in words)
        self._path, self._line, self._word = path, 1, ""

    def take(self) -> str:
        self._line, self._word = self.remaining.popleft() if self.remaining else (self._line, "")
        return self._word

    def error(self, rule: str) -> ValueError:
        """The error for the word that was taken last."""
        return word_error(self._path, self._line, self._word, rule)

    def interval(self, names: str) -> tuple[float, float]:
        with contextlib.suppress(ValueError):
            start = read_number(self.take())
            if math.isfinite(start) and math.isfinite((end := read_number(self.take())) - start):
                return start, end
        raise self.error(f"two finite numbers must come here: '{names}'")

    def index(self) -> int:
        with contextlib.suppress(ValueError):
            if 0 <= (index := read_whole(self.take())) < 10**18:
                return index
        raise self.error("a feature's line must be 'index min max', with a whole index")


def read_ranges(path: PathLike) -> Ranges:
    words, y, features = _Words(path), None, {}
    if (block := words.take()) == "y":
        (lower, upper), (minimum, maximum) = (
            words.interval("lower upper"),
            words.interval("min max"),
        )
        y, block = MinMax(lower, upper, np.array([minimum]), np.array([maximum])), words.take()
    if block != "x":
        raise words.error("a range file that -s has saved has 'x' here")
    lower, upper = words.interval("lower upper")
    while words.remaining:
        index = words.index()
        features[index] = words.interval("min max")
    kept = sorted(index for index, (minimum, maximum) in features.items() if minimum != maximum)
    ends = np.array([features[index] for index in kept]).reshape(-1, 2)
    return Ranges(np.array(kept, np.int64), MinMax(lower, upper, *ends.T), y)
