"""How a model turns columns into numbers, and its outputs back into the target's terms.

Each record is learned from one training column and stored in the model file. Files, data frames
and ONNX all follow the same record, which is why they give the same predictions.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from karush.libsvm.range_file import extremes
from karush.libsvm.text import select_columns
from karush.runtime.arrays import Floats, Indices, Mask, Matrix
from karush.runtime.caching import cached_property
from karush.tables.cells import FEATURES, STRAY, Cells, Findings
from karush.tables.header import listed
from karush.tables.number_format import (
    BOOLEANS,
    CURRENCY,
    DURATION,
    OTHER_MARK,
    loosely,
    plain_number,
    split_unit,
)

#: A column's rarer categories are like ones never seen.
MOST_CATEGORIES = 100
#: Kinds of finding.
EMPTY, UNSEEN = "empty", "an unknown category"
UNUSED = "an index that the model does not use"
UNKNOWN_LABEL = "a label that the model does not know"
FAR = "far outside the training range"

#: A value is extreme if it is so many times as far from the median as the bulk of them reach.
_EXTREME = 10
#: Extremes are sought in this share of a column's different values, and at least two.
_TAIL = 0.1
#: If most of at least so many rows are outside a column's range, they are all far from it.
_MANY_ROWS = 20

_Bound = TypeVar("_Bound", float, Floats)


def _median(ordered: Floats) -> float:
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


#: Each is given the values in order.
_FILLS: dict[str, Callable[[Floats], float]] = {
    "median": _median,
    "mean": np.mean,
    "zero": lambda _: 0.0,
}


class Preparation(NamedTuple):
    scale: bool = True
    impute: str = "median"


def _ordinary(x: Floats) -> Floats:
    """The values that are not extreme, in order. A code such as -999 counts once among them."""
    x = np.sort(x)
    median = _median(x)
    distances = np.sort(np.abs(x[np.append(True, x[1:] > x[:-1])] - median))
    if (n := len(distances)) < 3:
        return x
    # Among a few values, such as the doses 1, 10 and 500, only a rare one is likely to be a slip.
    rare = np.mean(np.abs(x - median) == distances[-1]) <= 2 * STRAY
    factor = _EXTREME if n > 10 or rare else _EXTREME**2
    tail = distances[max(1, n - 1 - max(2, int(_TAIL * n))) :]
    if tail[-1] <= factor * tail[0]:
        return x
    # A long, smooth tail loses only its tip. One with a gap in it loses all that lies beyond.
    gaps = np.flatnonzero(tail[1:] > factor * tail[:-1])
    reach = tail[gaps[0]] if len(gaps) else factor * tail[max(0, len(tail) - 2 - len(tail) // 5)]
    return x[np.abs(x - median) <= reach]


def with_margins(low: _Bound, high: _Bound) -> tuple[_Bound, _Bound]:
    """A range, with its own width added on each side. What lies beyond that is far from it."""
    return low - (high - low), high + (high - low)


def _outside(x: Floats, low: Floats | float, high: Floats | float) -> Mask:
    return (x < low) | (x > high)


@dataclass(frozen=True)
class Numeric:
    """(x − centre) / scale, where an empty cell is `fill`, and x may first be warped."""

    name: str
    fill: float = math.nan
    centre: float = 0.0
    scale: float = 1.0
    #: The range of the training values that were not extreme.
    low: float = -math.inf
    high: float = math.inf
    #: Whether some were extreme. If so, x is first brought within that range with its margins.
    clipped: bool = False
    #: What stood beside the numbers in training, such as $, % or kg.
    unit: str = ""
    #: If not 0, x is warped to ±log(1 + |x| / knee), a logarithm that also takes 0.
    knee: float = 0.0
    #: If there are any, x is warped by interpolating between these rising (x, warped) points.
    knots: tuple[tuple[float, float], ...] = ()
    #: For a target, whether a prediction below 0 is raised to 0.
    non_negative: bool = False
    width = 1

    @classmethod
    def learn(cls, cells: Cells, how: Preparation) -> Self:
        x = cells.numbers(Findings())
        filled = x[~np.isnan(x)]
        if not len(filled):
            return cls(cells.name, 0.0, unit=cells.unit)
        usual = _ordinary(filled) if how.scale else np.sort(filled)
        fill, low, high = float(_FILLS[how.impute](usual)), float(usual[0]), float(usual[-1])
        clipped, centre, scale = len(usual) < len(filled), 0.0, 1.0
        if how.scale:
            x = np.where(np.isnan(x), fill, x.clip(*with_margins(low, high)) if clipped else x)
            centre, scale = float(x.mean()), float(x.std()) if np.ptp(x) > 1e-150 else 1.0
        return cls(cells.name, fill, centre, scale, low, high, clipped, cells.unit)

    @classmethod
    def learn_target(cls, cells: Cells) -> Self:
        """A clipped target can never be predicted, so only stray values and codes are clipped.

        One that often reaches 0 and never passes it, as counts and spending do, is bounded there.
        """
        x = cells.numbers(Findings())
        bounded = bool(x.min() == 0 and np.count_nonzero(x == 0) > 1)
        target = replace(cls.learn(cells, Preparation()), non_negative=bounded)
        extreme = x[_outside(x, target.low, target.high)]
        if len(extreme) <= STRAY * len(x) or len(np.unique(extreme)) <= 2:
            return target
        centre, scale, low, high = map(float, (x.mean(), x.std(), x.min(), x.max()))
        return replace(target, centre=centre, scale=scale, low=low, high=high, clipped=False)

    def bounds(self) -> tuple[float, float]:
        """What x is clipped to."""
        return with_margins(self.low, self.high) if self.clipped else (-math.inf, math.inf)

    def numbers(self, cells: Cells, findings: Findings) -> Floats:
        """Each row's number or NaN, read as the training column was."""
        if cells.durations and self.unit != DURATION:
            raise ValueError(
                f"Column {self.name!r} holds durations, and the model was fitted to numbers. "
                "Convert it to the unit of the training data."
            )
        cells = cells.read_with(unit=self.unit or _currency(cells))
        self._check_mark(cells)
        return cells.numbers(findings)

    def _check_mark(self, cells: Cells) -> None:
        """Refuse cells such as 1.500 if only their other reading is like the training values."""
        if cells.number_format.decimal or not cells.texts:
            return
        outside = _outside(cells.values, self.low, self.high)
        if outside.any() and (marked := cells.marked).any():
            other_mark = OTHER_MARK[cells.number_format.learned or "."]
            other = cells.read_with(decimal=other_mark).values[marked]
            if outside[marked].all() and not _outside(other, self.low, self.high).any():
                raise cells.doubt_of_mark(marked)

    def encode(self, cells: Cells, findings: Findings) -> Floats:
        x = self.numbers(cells, findings)
        empty = np.isnan(x)
        findings.add(self.name, f"{EMPTY} (taken as {self.fill:g})", np.count_nonzero(empty))
        far = _outside(x, self.low, self.high)
        if far.any() and not 2 * np.count_nonzero(far) > len(x) >= _MANY_ROWS:
            far = _outside(x, *with_margins(self.low, self.high))
        if far.any():
            kind = f"{FAR} of {self.low:g} to {self.high:g}" + " (and clipped)" * self.clipped
            example = f"{x[far.argmax()]:g} in data row {cells.rows[far.argmax()]}"
            findings.add(self.name, kind, np.count_nonzero(far), example)
        return (self.warped(x)[:, None] - self.centre) / self.scale

    def warped(self, x: Floats) -> Floats:
        """Numbers as they are before they are centred and scaled."""
        x = np.where(np.isnan(x), self.fill, x.clip(*self.bounds()) if self.clipped else x)
        if self.knots:
            return np.interp(x, *self._knot_columns)
        return np.sign(x) * np.log1p(np.abs(x) / self.knee) if self.knee else x

    @cached_property
    def _knot_columns(self) -> Floats:
        return np.transpose(self.knots).copy()

    def log_bounds(self) -> tuple[float, float]:
        """What a predicted logarithm is clipped to, as its exponential would grow without limit."""
        return 0.0, math.log1p(with_margins(self.low, self.high)[1] / self.knee)

    def decode(self, outputs: Floats) -> Floats:
        """A target's values, from the SVM's."""
        x = outputs * self.scale + self.centre
        if self.knee:
            return self.knee * np.expm1(x.clip(*self.log_bounds()))
        return np.maximum(x, 0) if self.non_negative else x


def _currency(cells: Cells) -> str:
    """A sign of currency changes no value, so new rows may have one where training had none."""
    units = (split_unit(text)[1] for text in cells.texts[:20])
    return next(filter(CURRENCY.fullmatch, units), "")


@dataclass(frozen=True)
class Vector:
    """A column of lists of numbers, such as an embedding. Each place in them is a feature."""

    name: str
    parts: tuple[Numeric, ...]

    @property
    def width(self) -> int:
        return len(self.parts)

    @classmethod
    def learn(cls, cells: Cells, how: Preparation) -> Self:
        return cls(cells.name, tuple(Numeric.learn(part, how) for part in cells.elements() or ()))

    def encode(self, cells: Cells, findings: Findings) -> Floats:
        columns = [cells] * self.width if np.isnan(cells.values).all() else cells.elements()
        if columns is None or len(columns) != self.width:
            raise ValueError(
                f"Column {self.name!r} must hold a list of {self.width} numbers in each row, as it "
                "did in training."
            )
        pairs = zip(self.parts, columns, strict=True)
        return np.hstack([part.encode(column, findings) for part, column in pairs])


@dataclass(frozen=True)
class Categorical:
    """A column of 0 and 1 for each level. The empty cell may be a level."""

    name: str
    levels: tuple[str, ...]
    #: Other ways in which the training file wrote a level, such as with a space after it.
    aliases: tuple[tuple[str, str], ...] = ()

    @property
    def width(self) -> int:
        return len(self.levels)

    @classmethod
    def learn(cls, cells: Cells, how: Preparation) -> Self:
        counts = cells.word_counts()
        commonest = set(sorted(counts, key=lambda word: (-counts[word], word))[:MOST_CATEGORIES])
        spellings = zip(map(str, cells.contents()), cells.words, strict=True)
        aliases = {(text, word) for text, word in spellings if text != word and word in commonest}
        if len(blanks := [word for word in commonest if loosely(word) == ""]) == 1 and blanks[0]:
            aliases.add(("", blanks[0]))  # a data frame has an empty cell where the file had NA
        return cls(cells.name, tuple(sorted(commonest)), tuple(sorted(aliases)))

    def encode(self, cells: Cells, findings: Findings) -> Matrix:
        places = places_of(cells, self.levels)
        empty = (places < 0) & np.array([not word for word in cells.words], bool)
        findings.add(self.name, f"{EMPTY} (taken as no category)", cells.counts[empty].sum())
        cells.report(findings, UNSEEN, (places < 0) & ~empty)
        if len(places := places[cells.codes]) == 1:  # SciPy would take far longer
            return 1.0 * (places[:, None] == np.arange(self.width))
        known = places >= 0
        starts = np.append(0, known.cumsum())
        return sp.csr_array((np.ones(starts[-1]), places[known], starts), (len(known), self.width))


def places_of(cells: Cells, levels: tuple[str, ...]) -> Indices:
    """Each distinct cell's level, or -1."""
    return places_of_words(cells.words, levels)


def places_of_words(words: list[str], levels: tuple[str, ...]) -> Indices:
    """Each word's level, or -1. Failing an exact match, a single loose one will do."""
    exact = {word: i for i, word in enumerate(levels)}
    if all(word in exact for word in words):
        return np.array([exact[word] for word in words], int)
    rivals = Counter(map(loosely, levels))
    loose = {loosely(word): i for word, i in exact.items() if rivals[loosely(word)] == 1}
    return np.array([exact[w] if w in exact else loose.get(loosely(w), -1) for w in words], int)


@dataclass(frozen=True)
class Indexed:
    """The features of LIBSVM text that vary, each divided by its range, which keeps them sparse."""

    name: str
    indices: Indices
    ranges: Floats
    #: Whether the training file counted from 0 or 1.
    first_index: int
    #: The training file's greatest index, whether or not that feature varied. 0 if unknown.
    last_index: int = 0
    #: As `Numeric` has them, for each of `indices`. Each range takes in 0. None if unknown.
    low: Floats | None = None
    high: Floats | None = None
    clipped: Mask | None = None

    @property
    def width(self) -> int:
        return len(self.indices)

    @classmethod
    def learn(cls, X: Matrix, how: Preparation) -> Self:
        indices, least, most = extremes(X)
        if not len(indices):
            raise ValueError(
                "No feature varies from row to row, so there is nothing to learn from."
            )
        ranges, clipped = np.ones(len(indices)), np.zeros(len(indices), bool)
        if how.scale:
            clipped = _leave_out_extremes(select_columns(X, indices).tocsc(), least, most)
            ranges = most - least
        ends = int(X.indices.min() > 0), int(X.indices.max())
        return cls(FEATURES, indices, ranges, *ends, least.clip(max=0), most.clip(min=0), clipped)

    def bounds(self) -> tuple[Floats, Floats]:
        """What each feature is clipped to."""
        if self.clipped is None or self.low is None or self.high is None:
            return np.full(self.width, -np.inf), np.full(self.width, np.inf)
        low, high = with_margins(self.low, self.high)
        return np.where(self.clipped, low, -np.inf), np.where(self.clipped, high, np.inf)

    def encode(self, X: Matrix, findings: Findings) -> Matrix:
        kept = select_columns(X, self.indices)
        findings.add(self.name, UNUSED, (np.diff(X.indptr) > np.diff(kept.indptr)).sum())
        values, columns = kept.data, kept.indices
        if self.low is not None and self.high is not None:
            low, high = with_margins(self.low, self.high)
            if len(far := np.flatnonzero(_outside(values, low[columns], high[columns]))):
                rows = np.unique(np.searchsorted(kept.indptr, far, side="right"))
                example = f"{self.indices[columns[far[0]]]}:{values[far[0]]:g}"
                findings.add(self.name, FAR, len(rows), example)
                values = values.clip(*(bound[columns] for bound in self.bounds()))
        return sp.csr_array((values / self.ranges[columns], columns, kept.indptr), kept.shape)


def _leave_out_extremes(columns: Matrix, least: Floats, most: Floats) -> Mask:
    """Narrow each column's range to its ordinary values, and say which ranges were narrowed."""
    counts, clipped = np.diff(columns.indptr), np.zeros(len(least), bool)
    mean_sizes = np.add.reduceat(np.abs(columns.data), columns.indptr[:-1]) / counts
    # Of what may be millions of features, few have a value that stands out from the rest.
    for at in np.flatnonzero(np.maximum(most, -least) > _EXTREME * mean_sizes):
        x = columns.data[columns.indptr[at] : columns.indptr[at + 1]]
        usual = _ordinary(x := np.append(x, [0.0] * int(len(x) < columns.shape[0])))
        least[at], most[at], clipped[at] = usual[0], usual[-1], len(usual) < len(x)
    return clipped


@dataclass(frozen=True)
class ClassColumn:
    """A target of classes. The model's class i is `levels[i]`."""

    name: str
    levels: tuple[str, ...]
    #: As the training file first wrote each.
    spellings: tuple[str, ...]

    @classmethod
    def learn(cls, cells: Cells) -> Self:
        first = dict(reversed(list(zip(cells.words, cells.contents(), strict=True))))
        values = dict(zip(cells.words, np.nan_to_num(cells.values, nan=math.inf), strict=True))
        if booleans := {word for word in values if word.casefold() in BOOLEANS}:
            if set(values.values()) <= {0, 1}:  # True, TRUE and 1 are one class
                one_each = {values[word]: word for word in reversed(cells.words)}
                values = {word: value for value, word in one_each.items()}
            else:
                values |= dict.fromkeys(booleans, math.inf)
        levels = tuple(sorted(values, key=lambda word: (values[word], word)))
        return cls(cells.name, levels, tuple(str(first[word]).strip() for word in levels))

    def encode(self, cells: Cells, findings: Findings) -> Indices:
        """Each row's class, or -1 for one that the model does not know."""
        places = places_of(cells, self.levels)
        if unknown := sorted({cells.words[at] for at in np.flatnonzero(places < 0)}):
            count = cells.counts[places < 0].sum()
            findings.add(self.name, UNKNOWN_LABEL, count, listed(unknown))
        return places[cells.codes]

    def typed(self) -> np.ndarray:
        """The labels as a data frame would hold them, if that keeps them apart."""
        words = [level.casefold() for level in self.levels]
        if sorted(words) == sorted(BOOLEANS):
            return np.array([word == "true" for word in words])
        numbers = [number for number in map(plain_number, words) if number is not None]
        if len(set(numbers)) == len(words):
            whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
            return np.array(numbers, np.int64 if whole else np.float64)
        return np.array(self.spellings, object)
