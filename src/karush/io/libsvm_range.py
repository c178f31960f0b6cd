"""Scaling features to an interval, and svm-scale's range files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.io.files import PathLike, replacing
from karush.io.libsvm_text import format_error, select_columns
from karush.runtime.arrays import Floats, Indices, Matrix


class Stretch(NamedTuple):
    """The line that takes least to lower and most to upper."""

    lower: float
    upper: float
    least: Floats
    most: Floats

    def __call__(self, values: Floats, columns: Indices | int) -> Floats:
        least, most = self.least[columns], self.most[columns]
        span = np.where(most == least, 1.0, most - least)
        between = self.lower + (self.upper - self.lower) * (values - least) / span
        return np.where(values == least, self.lower, np.where(values == most, self.upper, between))


def extremes(X: Matrix) -> tuple[Indices, Floats, Floats]:
    """The columns that vary, with their least and greatest values. An absent value is 0."""
    used = np.flatnonzero(np.bincount(X.indices)) if X.shape[1] <= X.nnz else np.unique(X.indices)
    columns = select_columns(X, used).tocsc()
    least, most = columns.min(axis=0).toarray().ravel(), columns.max(axis=0).toarray().ravel()
    return used[least < most], least[least < most], most[least < most]


@dataclass(frozen=True)
class Ranges:
    #: The features that are kept, rising.
    indices: Indices
    x: Stretch
    y: Stretch | None

    def scale(self, X: Matrix) -> Matrix:
        """The scaled rows, which stay sparse in the features where 0 stays 0."""
        kept = select_columns(X, self.indices)
        at_zero = self.x(np.zeros(len(self.indices)), np.arange(len(self.indices)))

        def like_kept(values: Floats) -> Matrix:
            return sp.csr_array((values, kept.indices, kept.indptr), kept.shape)

        everywhere = sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(at_zero[None, :])
        absent = everywhere - like_kept(at_zero[kept.indices])
        scaled = (absent + like_kept(self.x(kept.data, kept.indices))).sorted_indices()
        shape = X.shape[0], self.indices.max(initial=0) + 1
        return sp.csr_array((scaled.data, self.indices[scaled.indices], scaled.indptr), shape)


def write_ranges(ranges: Ranges, path: PathLike) -> None:
    x, y, pair = ranges.x, ranges.y, "{:.17g} {:.17g}".format
    lines = ["y", pair(y.lower, y.upper), pair(y.least[0], y.most[0])] if y else []
    lines += ["x", pair(x.lower, x.upper)]
    lines += map("{} {}".format, ranges.indices, map(pair, x.least, x.most))
    with replacing(path) as file:
        file.write("\n".join([*lines, ""]).encode())


def read_ranges(path: PathLike) -> Ranges:
    text = Path(path).read_text("utf-8-sig", errors="replace")
    lines = [line.split() for line in text.rstrip().split("\n")]

    def numbers(line: int, form: str) -> list[float]:
        """Those of a line whose last two are the ends of an interval."""
        try:
            found = [float(word) for word in lines[line]]
        except (ValueError, IndexError):
            found = []
        if len(found) != len(form.split()) or not 0 <= found[-1] - found[-2] < math.inf:
            raise format_error(path, line + 1, f"expected the numbers '{form}', the lower first")
        return found

    y = None
    if lines[0] == ["y"]:
        (lower, upper), (least, most) = numbers(1, "lower upper"), numbers(2, "min max")
        y = Stretch(lower, upper, np.array([least]), np.array([most]))
    first = 3 if y else 0
    if lines[first : first + 1] != [["x"]]:
        raise format_error(path, first + 1, "expected 'x', as in a range file that -s has saved")
    (lower, upper), last, features = numbers(first + 1, "lower upper"), -1, {}
    for line in range(first + 2, len(lines)):
        index, least, most = numbers(line, "index min max")
        if not (lines[line][0].isdecimal() and last < index < 1e18):
            raise format_error(path, line + 1, "indices must be whole numbers, and rise")
        last = int(lines[line][0])
        if least < most:
            features[last] = least, most
    ends = np.array(list(features.values())).reshape(-1, 2)
    return Ranges(np.array(list(features), np.int64), Stretch(lower, upper, *ends.T), y)
