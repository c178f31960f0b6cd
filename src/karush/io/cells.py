"""What the cells of a column say: numbers, words, or nothing."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from karush.runtime.arrays import Floats, Indices, Mask

#: Among numbers these mean that there is none. Among words they are words like any other.
_NO_NUMBER = {"", "-", "--", ".", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"}
#: Up to this share of a numeric column may be unreadable, and is reported. More is a pattern.
_STRAY = 0.01
_FORM = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} ']\d{{3}})+)([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?"
#: A number, by its decimal mark. The other mark may group thousands.
_NUMBER = {".": re.compile(_FORM.format(".", ",")), ",": re.compile(_FORM.format(",", "."))}


@dataclass(frozen=True)
class Spelling:
    """How a file writes its numbers."""

    #: None while nothing has shown whether 1,234 is more than a thousand.
    decimal: str | None = None
    #: More ways of writing an empty cell.
    missing: tuple[str, ...] = ()
    #: Whether unreadable numbers count as empty however many they are.
    lenient: bool = False
    #: The decimal mark of the file that the model was fitted to.
    learned: str | None = None

    def settled(self, columns: Iterable["Cells"]) -> "Spelling":
        """The same, with the decimal mark of any cell that can be read in only one way."""
        if self.decimal is None:
            # A remark such as "1,2" among words says nothing about the numbers.
            by_column = ([c for c in cells.distinct if isinstance(c, str)] for cells in columns)
            texts = [text for texts in by_column if _mostly_numbers(texts) for text in texts]
            for mark, other in (".", ","), (",", "."):
                marked = (_tidy(text) for text in texts if mark in text)
                if any(
                    _NUMBER[mark].fullmatch(t) and not _NUMBER[other].fullmatch(t) for t in marked
                ):
                    return replace(self, decimal=mark)
        return self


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
            f"{column}: {kind} in {rows_text(count)}{self.examples[column, kind]}."
            for (column, kind), count in self.counts.items()
        ]


def rows_text(count: Any) -> str:
    return f"{count:,} row{'s' * bool(count != 1)}"


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def loosely(word: str) -> Any:
    """What is left of a word when a spreadsheet or a data frame has had it: `TRUE` for `true`."""
    word = word.casefold()
    if word in _NO_NUMBER:
        return ""
    return float(re.sub("[, ']", "", word)) if _NUMBER["."].fullmatch(word) else word


def is_number(word: str) -> bool:
    return any(form.fullmatch(word) for form in _NUMBER.values())


def _mostly_numbers(texts: list[str]) -> bool:
    filled = [word for word in map(_tidy, texts[:100]) if word.casefold() not in _NO_NUMBER]
    return 2 * sum(map(is_number, filled)) > len(filled)


def _text_or_number(cell: Any) -> Any:
    return cell if isinstance(cell, Real) and not isinstance(cell, bool) else str(cell)


@dataclass(frozen=True)
class Cells:
    """One column. Each distinct cell is read once."""

    name: str
    #: Each row's place in `distinct`.
    codes: Indices
    #: Texts, and numbers where the source has types.
    distinct: list[Any]
    #: Each row's number among the data rows of its file, from 1.
    rows: Indices
    spelling: Spelling = Spelling()

    @classmethod
    def of(cls, name: str, column: Any, first_row: int) -> "Cells":
        codes, distinct = pd.factorize(column)
        cells = [cell if type(cell) is str else _text_or_number(cell) for cell in distinct.tolist()]
        if (codes < 0).any():
            codes, cells = np.where(codes < 0, len(cells), codes), [*cells, ""]
        return cls(name, codes, cells, first_row + np.arange(len(codes)))

    def __getitem__(self, chosen: Indices | Mask) -> "Cells":
        codes, kept = pd.factorize(self.codes[chosen])
        distinct = [self.distinct[code] for code in kept.tolist()]
        return replace(self, codes=codes, distinct=distinct, rows=self.rows[chosen])

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.distinct))

    @cached_property
    def words(self) -> list[str]:
        """Each distinct cell as a category, without what does not tell categories apart."""
        missing = {_tidy(word) for word in self.spelling.missing}
        words = (_tidy(str(cell)) for cell in self.distinct)
        return ["" if word in missing else re.sub(r"^(-?\d+)\.0+$", r"\1", word) for word in words]

    def word_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for word, count in zip(self.words, self.counts.tolist(), strict=True):
            counts[word] += count
        return counts

    @cached_property
    def values(self) -> Floats:
        """Each distinct cell as a number: NaN if there is none, and infinite if unreadable."""
        if self.spelling.decimal != "," and not self.spelling.missing:
            with contextlib.suppress(ValueError):
                values = np.array([cell if cell != "" else "nan" for cell in self.distinct], object)
                # Python reads the age band 18_24 as a number.
                if not any("_" in cell for cell in self.distinct if type(cell) is str):
                    return values.astype(np.float64)
        return np.array([*map(self._value, self.distinct, self.words)], np.float64)

    def _value(self, cell: Any, word: str) -> float:
        if word.casefold() in _NO_NUMBER:
            return math.nan
        if not isinstance(cell, str):
            return cell
        mark, text = self.spelling.decimal or ".", _tidy(cell)
        if not _NUMBER[mark].fullmatch(text) or ("," in text and not self.spelling.decimal):
            return math.inf
        return float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))

    @property
    def dotted(self) -> Mask:
        """The distinct cells that are numbers written with a point."""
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
                    f"Column {self.name!r} holds numbers, but not in {rows_text(count)}, such as "
                    f"{example}. Correct that, or give --lenient to take them as empty{remedy}."
                )
        return np.where(unreadable, np.nan, self.values)[self.codes]
