"""A column of cells, and a count of those that could not be taken as they were."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from karush.runtime.arrays import Floats, Indices, Mask
from karush.tables.number_format import NumberFormat, as_word, is_number

#: Up to this share of a numeric column may be unreadable, and is reported. More is a pattern.
_STRAY = 0.01


@dataclass
class Findings:
    """The cells that could not be taken as they were, counted by column and kind."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, column: str, kind: str, count: Any, example: str = "") -> int:
        """Count some more rows, and return how many there are of their kind."""
        if count:
            self.counts[column, kind] += int(count)
            self.examples.setdefault((column, kind), example and f", such as {example}")
        return self.counts[column, kind]

    def lines(self) -> list[str]:
        return [
            f"{column}: {kind} in {counted(count)}{self.examples[column, kind]}."
            for (column, kind), count in self.counts.items()
        ]


def counted(count: Any, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


@dataclass(frozen=True)
class Cells:
    """One column. Each distinct cell is read once."""

    name: str
    #: Each row's place in `distinct`.
    codes: Indices
    #: Numbers, or else objects: texts, and floats where the source has types.
    distinct: NDArray[Any]
    #: Each row's number among the data rows of its file, from 1.
    rows: Indices
    spelling: NumberFormat = field(default_factory=NumberFormat)

    @classmethod
    def of(cls, name: str, column: Any, rows: Indices) -> "Cells":
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if isinstance(distinct.dtype, np.dtype) and distinct.dtype.kind in "iuf":
            cells = np.asarray(distinct)
        else:
            plain = [c if isinstance(c, str | float) else str(c) for c in distinct.tolist()]
            cells = np.where(pd.isna(distinct), "", np.array(plain, object))
        return cls(name, codes, cells, rows)

    def __getitem__(self, chosen: Indices | Mask) -> "Cells":
        codes, kept = self.codes[chosen], np.zeros(len(self.distinct), bool)
        kept[codes] = True
        codes = (kept.cumsum() - 1)[codes]
        return Cells(self.name, codes, self.distinct[kept], self.rows[chosen], self.spelling)

    @property
    def texts(self) -> list[str]:
        """The distinct cells that are not numbers already."""
        return [] if self._typed else [cell for cell in self.distinct if isinstance(cell, str)]

    @property
    def _typed(self) -> bool:
        return self.distinct.dtype != object

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.distinct))

    @cached_property
    def words(self) -> list[str]:
        """Each distinct cell as a category."""
        missing = self.spelling.missing_words
        return ["" if word in missing else word for word in map(as_word, self.distinct.tolist())]

    def word_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for word, count in zip(self.words, self.counts.tolist(), strict=True):
            counts[word] += count
        return counts

    @cached_property
    def values(self) -> Floats:
        """Each distinct cell as a number: NaN if there is none, and infinite if unreadable."""
        if not self._typed:
            return np.fromiter(map(self.spelling.value, self.distinct), np.float64)
        values = self.distinct.astype(np.float64)
        for number in self.spelling.missing_numbers:
            values[values == number] = np.nan
        return values

    @property
    def dotted(self) -> Mask:
        """The distinct cells that are numbers written with a point."""
        if self._typed:
            return np.zeros(len(self.distinct), bool)
        return np.array([type(c) is str and "." in c and is_number(c) for c in self.distinct], bool)

    def cite(self, among: Mask) -> str:
        """The first of some distinct cells, and where it is."""
        place = among[self.codes].argmax()
        return f"{str(self.distinct[self.codes[place]])[:60]!r} in data row {self.rows[place]}"

    def numbers(self, findings: Findings, remedy: str = "") -> Floats:
        """Each row's number, or NaN."""
        if self.spelling.decimal is None and self.spelling.learned == "," and self.dotted.any():
            raise ValueError(
                f"Column {self.name!r} has {self.cite(self.dotted)}, and the training file had "
                "decimal commas. Give --decimal . or --decimal , to say which this file has."
            )
        unreadable = np.abs(self.values) > 1e100
        if count := self.counts[unreadable].sum():
            example = self.cite(unreadable)
            if any(
                is_number(self.words[i]) and "," in self.words[i] for i in unreadable.nonzero()[0]
            ):
                raise ValueError(
                    f"Column {self.name!r} has {example}, and the file's decimal mark is in doubt. "
                    "Use one mark throughout, and give --decimal . or --decimal , to say which."
                )
            count = findings.add(self.name, "not a number (taken as empty)", count, example)
            if count > _STRAY * self.rows.max() and not self.spelling.lenient:
                raise ValueError(
                    f"Column {self.name!r} holds numbers, but not in {counted(count)}, such as "
                    f"{example}. Correct that, or give --lenient to take them as empty{remedy}."
                )
        return np.where(unreadable, np.nan, self.values)[self.codes]
