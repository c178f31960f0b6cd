"""What the cells of a column say: numbers, words, or nothing."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from karush.runtime.arrays import Floats, Indices, Mask

#: Among numbers these mean that there is none. Among words they are words like any other.
_NO_NUMBER = {"", "-", "--", ".", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"}
#: Up to this share of a numeric column may be unreadable, and is reported. More is a pattern.
_STRAY = 0.01
_FORM = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} ']\d{{3}})+)([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?"
#: A number, by its decimal mark. The other mark may group thousands.
_NUMBER = {".": re.compile(_FORM.format(".", ",")), ",": re.compile(_FORM.format(",", "."))}
_WHOLE = re.compile(r"(-?\d+)\.0+")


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

    def settled(self, columns: Sequence[list[str]]) -> "Spelling":
        """The same, with the decimal mark of any cell that can be read in only one way."""
        if self.decimal:
            return self
        for mark, other in (".", ","), (",", "."):
            for texts in columns:
                # A remark such as "1,2" among words says nothing about the numbers.
                if mark in "".join(texts) and _mostly_numbers(texts):
                    marked = (_tidy(text) for text in texts if mark in text)
                    own, rival = _NUMBER[mark].fullmatch, _NUMBER[other].fullmatch
                    if any(own(text) and not rival(text) for text in marked):
                        return replace(self, decimal=mark)
        return self

    @cached_property
    def missing_words(self) -> set[str]:
        return set(map(_word, self.missing))

    @cached_property
    def missing_numbers(self) -> list[float]:
        """So that -999 stands for -999.0 as well."""
        return [number for number in map(self._number, self.missing) if number is not None]

    def value(self, cell: str | float) -> float:
        """A cell as a number: NaN if there is none, and infinite if it is unreadable."""
        number = self._number(cell) if isinstance(cell, str) else cell
        if number is not None:
            return math.nan if number in self.missing_numbers else number
        word = _word(cell)
        return math.nan if word.casefold() in _NO_NUMBER or word in self.missing_words else math.inf

    def _number(self, text: str) -> float | None:
        if self.decimal != "," and "_" not in text:  # Python reads the age band 18_24 as a number
            try:
                return float(text)
            except ValueError:
                pass
        mark, text = self.decimal or ".", _tidy(text)
        if not _NUMBER[mark].fullmatch(text) or ("," in text and not self.decimal):
            return None
        return float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))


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


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def _word(cell: Any) -> str:
    """A cell as a category, without what does not tell categories apart."""
    word = _tidy(str(cell)) if cell == cell else ""
    return whole[1] if (whole := _WHOLE.fullmatch(word)) else word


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
    spelling: Spelling = Spelling()

    @classmethod
    def of(cls, name: str, column: Any, first_row: int) -> "Cells":
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if isinstance(distinct.dtype, np.dtype) and distinct.dtype.kind in "iuf":
            cells = np.asarray(distinct)
        else:
            plain = [c if isinstance(c, str | float) else str(c) for c in distinct.tolist()]
            cells = np.where(pd.isna(distinct), "", np.array(plain, object))
        return cls(name, codes, cells, np.arange(first_row, first_row + len(codes)))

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
        return ["" if word in missing else word for word in map(_word, self.distinct.tolist())]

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
