"""What a cell says: a number, a word, or nothing."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

#: Among numbers these mean that there is none. Among words they are words like any other.
_NO_NUMBER = {"", "-", "--", ".", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"}
_FORM = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} ']\d{{3}})+)([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?"
#: A number, by its decimal mark. The other mark may group thousands.
_NUMBER = {".": re.compile(_FORM.format(".", ",")), ",": re.compile(_FORM.format(",", "."))}
_WHOLE = re.compile(r"(-?\d+)\.0+")


@dataclass(frozen=True)
class NumberFormat:
    """How a file writes its numbers."""

    #: None while nothing has shown whether 1,234 is more than a thousand.
    decimal: str | None = None
    #: More ways of writing an empty cell.
    missing: tuple[str, ...] = ()
    #: Whether unreadable numbers count as empty however many they are.
    lenient: bool = False
    #: The decimal mark of the file that the model was fitted to.
    learned: str | None = None

    def settled(self, columns: Sequence[list[str]]) -> "NumberFormat":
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
        return set(map(as_word, self.missing))

    @cached_property
    def missing_numbers(self) -> list[float]:
        """So that -999 stands for -999.0 as well."""
        return [number for number in map(self._number, self.missing) if number is not None]

    def value(self, cell: str | float) -> float:
        """A cell as a number: NaN if there is none, and infinite if it is unreadable."""
        number = self._number(cell) if isinstance(cell, str) else cell
        if number is not None:
            return math.nan if number in self.missing_numbers else number
        word = as_word(cell)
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


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def as_word(cell: Any) -> str:
    """A cell as a category, without what does not tell categories apart."""
    word = "" if isinstance(cell, float) and math.isnan(cell) else _tidy(str(cell))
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
