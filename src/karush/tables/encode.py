"""How a model turns columns into numbers, and its outputs back into the target's terms."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.io.libsvm_range import extremes
from karush.io.libsvm_text import select_columns
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.cells import Cells, Findings
from karush.tables.number_format import loosely

#: A column's rarer categories are like ones never seen.
MOST_CATEGORIES = 100
UNSEEN = "an unknown category"
_FILLS: dict[str, Any] = {"median": np.median, "mean": np.mean, "zero": lambda _: 0.0}


class Preparation(NamedTuple):
    scale: bool = True
    impute: str = "median"


@dataclass(frozen=True)
class Numeric:
    """(x − centre) / scale, where an empty cell is `fill`."""

    name: str
    fill: float = math.nan
    centre: float = 0.0
    scale: float = 1.0
    width = 1

    @classmethod
    def learn(cls, cells: Cells, how: Preparation) -> Self:
        x = cells.numbers(Findings())
        empty = np.isnan(x)
        fill = 0.0 if empty.all() else float(_FILLS[how.impute](x[~empty]))
        x = np.where(empty, fill, x)
        if not how.scale:
            return cls(cells.name, fill)
        return cls(cells.name, fill, float(x.mean()), float(x.std()) if np.ptp(x) > 1e-150 else 1.0)

    def encode(self, cells: Cells, findings: Findings) -> Floats:
        x = cells.numbers(findings)
        empty = np.isnan(x)
        findings.add(self.name, f"empty (taken as {self.fill:g})", np.count_nonzero(empty))
        return (np.where(empty, self.fill, x)[:, None] - self.centre) / self.scale


@dataclass(frozen=True)
class Categorical:
    """A column of 0 and 1 for each level. The empty cell may be a level."""

    name: str
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    @classmethod
    def learn(cls, cells: Cells, how: Preparation) -> Self:
        counts = cells.word_counts()
        commonest = sorted(counts, key=lambda word: (-counts[word], word))[:MOST_CATEGORIES]
        return cls(cells.name, tuple(sorted(commonest)))

    def encode(self, cells: Cells, findings: Findings) -> Matrix:
        places = places_of(cells, self.levels)
        empty = (places < 0) & np.array([not word for word in cells.words], bool)
        findings.add(self.name, "empty (taken as no category)", cells.counts[empty].sum())
        if (unseen := (places < 0) & ~empty).any():
            findings.add(self.name, UNSEEN, cells.counts[unseen].sum(), cells.cite(unseen))
        known = (places := places[cells.codes]) >= 0
        starts = np.append(0, known.cumsum())
        return sp.csr_array((np.ones(starts[-1]), places[known], starts), (len(known), self.width))


def places_of(cells: Cells, levels: tuple[str, ...]) -> Indices:
    """Each distinct cell's level, or -1. Failing an exact match, a single loose one will do."""
    exact, rivals = {word: i for i, word in enumerate(levels)}, Counter(map(loosely, levels))
    loose = {loosely(word): i for word, i in exact.items() if rivals[loosely(word)] == 1}
    places = [exact[w] if w in exact else loose.get(loosely(w), -1) for w in cells.words]
    return np.array(places, int)


@dataclass(frozen=True)
class Indexed:
    """The features of LIBSVM text that vary, each divided by its range, which keeps them sparse."""

    name: str
    indices: Indices
    ranges: Floats
    #: Whether the training file counted from 0 or 1.
    first_index: int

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
        ranges = most - least if how.scale else np.ones(len(indices))
        return cls("features", indices, ranges, int(X.indices.min() > 0))

    def encode(self, X: Matrix, findings: Findings) -> Matrix:
        kept = select_columns(X, self.indices)
        findings.add(
            self.name,
            "an index that the model does not use",
            (np.diff(X.indptr) > np.diff(kept.indptr)).sum(),
        )
        values = kept.data / self.ranges[kept.indices]
        return sp.csr_array((values, kept.indices, kept.indptr), kept.shape)


Feature: TypeAlias = Numeric | Categorical | Indexed


@dataclass(frozen=True)
class Labels:
    """A target of classes. The model's class i is `levels[i]`."""

    name: str
    levels: tuple[str, ...]
    #: As the training file first wrote each.
    spellings: tuple[str, ...]

    @classmethod
    def learn(cls, cells: Cells) -> Self:
        spelled = dict(reversed(list(zip(cells.words, cells.distinct, strict=True))))
        values = dict(zip(cells.words, np.nan_to_num(cells.values, nan=math.inf), strict=True))
        levels = tuple(sorted(spelled, key=lambda word: (values[word], word)))
        return cls(cells.name, levels, tuple(str(spelled[word]).strip() for word in levels))

    def encode(self, cells: Cells, findings: Findings) -> Indices:
        """Each row's class, or -1 for one that the model does not know."""
        return places_of(cells, self.levels)[cells.codes]

    def typed(self) -> Any:
        """The labels as a data frame would hold them, if that keeps them apart."""
        values: list[Any] = [loosely(level) for level in self.levels]
        if sorted(map(str, values)) == ["false", "true"]:
            return np.array(values) == "true"
        if all(type(value) is float for value in values) and len(set(values)) == len(values):
            whole = all(value.is_integer() and abs(value) < 2**53 for value in values)
            return np.array(values, np.int64 if whole else np.float64)
        return np.array(self.spellings, object)
