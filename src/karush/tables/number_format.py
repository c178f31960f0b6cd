"""What a cell says: a number, a word, or nothing.

The same amount is written as 1250.5, 1.250,5 or $1,250.50. Only a whole file can show which mark
is the decimal one, and only a whole column its unit, so a `NumberFormat` carries both to each cell.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd

#: Among numbers these mean that there is none. Among words they are words like any other.
NO_NUMBER = {
    *("", "-", "--", "---", "–", "—", ".", "..", "...", "?", "??", "\\n", "#n/a", "n/a", "n.a."),
    *("na", "<na>", "nan", "nat", "none", "null", "<null>", "(null)", "[null]", "(blank)"),
}
BOOLEANS = {"false": 0.0, "true": 1.0}
#: The unit of a column of durations. No cell can spell it, as a unit has at most two words.
DURATION = "seconds of a duration"

#: So many of a column's cells show whether it holds numbers.
_SAMPLE = 100
_FORM = r"[+-]?((\d+|[1-9]\d{{0,2}}([{1} ']\d{{3}})+{2})([{0}]\d*)?|[{0}]\d+)([eE][+-]?\d+)?"
#: A number, by its decimal mark. The other mark may group digits, in India as 12,34,567.
_NUMBER = {
    ".": re.compile(_FORM.format(".", ",", r"|[1-9]\d?(,\d\d)+,\d{3}")),
    ",": re.compile(_FORM.format(",", ".", "")),
}
OTHER_MARK = {".": ",", ",": "."}
_WHOLE = re.compile(r"(-?\d+)\.0+")
#: How pandas and spreadsheets write a duration.
_DURATION = re.compile(r"-?\d+ days?(,? \+?\d+:\d\d:[\d.]+)?|\d+:\d\d:[\d.]+")

#: Signs, and the codes of the most used currencies. Three other capitals may be a product's code.
CURRENCY = re.compile(
    r"[A-Z]{0,2}[$¢£¤¥฿\u20a0-\u20c0]|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?|AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP"
    r"|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RON|RUB"
    r"|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
#: Other letters before a number are a currency in R12.50 or Rp 12.500, but not in Room 12, nor
#: in a code such as E11.65.
_PREFIX = (
    rf"{CURRENCY.pattern}|%|(R[Mp]?|S/|[^\W\d_]{{1,3}}\.?(?= ))"
    r"(?= ?[(-]?[\d,.' ]+[.,]\d{2,3}\)?$)"
)
_UNIT_WORD = rf"({CURRENCY.pattern}|[%‰\"]|°[CF]?|[^\W\d_]{{1,12}}\d?\.?)"
#: A number with a unit on either side. Accountants write a negative one as (5) or 5.00-.
_AMOUNT = re.compile(
    rf"(?P<opening>[(+-]? ?(?P<before>{_PREFIX})? ?[(+-]?)"
    r"(?P<digits>[.,]?\d([\d.,' ]*\d)?([eE][+-]?\d+)?)([.,]--?|(?<=[.,]\d\d)(?P<minus>-))?"
    rf"(?P<closing>\)? ?(?P<after>/?{_UNIT_WORD}([ /]{_UNIT_WORD})?)?\)?)"
)
#: How a spreadsheet's accounting format shows 0.
_NO_MONEY = re.compile(rf"({CURRENCY.pattern}) ?-|- ?({CURRENCY.pattern})")
#: Money has at most two decimals where it is written as $1,250 or 1.250 €.
_GROUPED_MONEY = re.compile(
    rf"({CURRENCY.pattern}) ?\d+,\d{{3}}|\d+\.\d{{3}} ?({CURRENCY.pattern})"
)


@dataclass(frozen=True)
class NumberFormat:
    """How a file, or one of its columns, writes numbers."""

    #: None while neither the user nor a cell has shown whether 1,234 is more than a thousand.
    decimal: str | None = None
    #: More ways of writing an empty cell.
    missing: tuple[str, ...] = ()
    #: Whether unreadable numbers, and the cells that a short row lacks, count as empty.
    lenient: bool = False
    #: The decimal mark of the file that the model was fitted to.
    learned: str | None = None
    #: Whether 1.250 is a decimal if nothing says so. Semicolons are a sign that it may not be.
    trusts_points: bool = True
    #: What may stand beside each number of a column, such as $, % or kg.
    unit: str = ""

    @property
    def mark(self) -> str | None:
        return self.decimal or self.learned

    def settled(self, columns: dict[str, list[str]]) -> Self:
        """The same, with the decimal mark that the columns' cells show, if they show one."""
        if self.decimal:
            return self
        shown: dict[str, str] = {}
        grouping: dict[str, str] = {}
        for name, texts in columns.items():
            if shown and _shown_mark(texts[:_SAMPLE]) in shown:
                continue
            joined = "".join(texts)
            # A remark such as "1,2" among words says nothing about the numbers.
            if ("." in joined or "," in joined) and _mostly_numbers(texts):
                if mark := _shown_mark(texts):
                    shown[mark] = name
                elif mark := _grouping_mark(texts, by_money=not self.learned):
                    grouping[mark] = name
        for mark in shown.keys() & grouping.keys():
            raise ValueError(
                f"{mark!r} seems to group thousands in column {grouping[mark]!r}, and is the "
                f"decimal mark in {shown[mark]!r}. Give --decimal {mark} if it is decimal in both, "
                "or else write the numbers in one way."
            )
        marks = {*shown, *(OTHER_MARK[mark] for mark in grouping)}
        return replace(self, decimal=max(marks, default=None))  # a point comes before a comma

    @property
    def missing_words(self) -> set[str]:
        return _missing_cells(self.missing, self.learned or self.decimal)[0]

    @property
    def missing_numbers(self) -> list[float]:
        """So that -999 stands for -999.0 as well."""
        return _missing_cells(self.missing, self.learned or self.decimal)[1]

    def value(self, cell: str | float | Decimal | timedelta) -> float:
        """A cell as a number: NaN if there is none, and infinite if it is unreadable."""
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        number = self._number(cell) if isinstance(cell, str) else float(cell)
        if number is not None:
            return math.nan if self.missing and number in self.missing_numbers else number
        word = as_word(cell)
        if word.casefold() in NO_NUMBER or (self.missing and word in self.missing_words):
            return math.nan
        return BOOLEANS.get(word.casefold(), math.inf)

    def _number(self, text: str) -> float | None:
        mark = self.mark
        points = mark == "." or (not mark and self.trusts_points)
        if points and "_" not in text:  # Python reads the age band 18_24 as a number
            try:
                return float(text)
            except ValueError:
                pass
        if self.unit == DURATION and _DURATION.fullmatch(text):
            return float(pd.Timedelta(text).total_seconds())
        digits, unit = split_unit(text)
        if unit not in ("", self.unit) or not _NUMBER[mark or "."].fullmatch(digits):
            return None
        if not mark and ("," in digits or ("." in digits and not points)):
            return None
        plain = re.sub(rf"[^\deE+\-{mark or '.'}]", "", digits).replace(",", ".")
        # A spreadsheet holds 0.125 where it shows 12.5%, and so do its other exports.
        return float(Decimal(plain).scaleb(-2) if unit == "%" and len(plain) < 30 else plain)


@lru_cache
def _missing_cells(missing: tuple[str, ...], mark: str | None) -> tuple[set[str], list[float]]:
    """The words, and the numbers among them, which may be typed with either decimal mark."""
    numbers = []
    for text in missing:
        readings = (NumberFormat(each)._number(text) for each in (mark or ".", ".", ","))
        numbers += [number for number in readings if number is not None][:1]
    return set(map(as_word, missing)), numbers


def _tidy(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    return " ".join(text.split())


def split_unit(text: str) -> tuple[str, str]:
    """An amount's number and its unit, if any. Any other text is returned with no unit."""
    text = _tidy(text).replace("’", "'").replace("–", "-")
    if not (found := _AMOUNT.fullmatch(text)):
        zero = _NO_MONEY.fullmatch(text)
        return ("0", zero[1] or zero[2]) if zero else (text, "")
    opening, closing, digits = found.group("opening", "closing", "digits")
    n_signs = opening.count("(") + opening.count("-") + bool(found["minus"])
    if n_signs > 1 or opening.count("(") != closing.count(")"):
        return text, ""
    return "-" * n_signs + digits, (found["before"] or "") + (found["after"] or "")


def _shown_mark(texts: list[str]) -> str | None:
    """The decimal mark of any number that can be read in only one way, such as 1,5 or 1.234,5."""
    for text in texts:
        if "." in text or "," in text:
            digits = split_unit(text)[0]
            marks = [mark for mark, form in _NUMBER.items() if form.fullmatch(digits)]
            if len(marks) == 1:
                return marks[0]
    return None


def _grouping_mark(texts: list[str], by_money: bool) -> str | None:
    """The mark of money, or of a column such as 870, 950, 1.250, where it comes just after 999."""
    numbers = {split_unit(text)[0].lstrip("-") for text in texts}
    marked = {n for n in numbers if not n.isdigit() and is_number(n)}
    marks = {mark for mark in OTHER_MARK for number in marked if mark in number}
    lengths = [len(number) for number in numbers if number.isdigit()]
    passes_999 = lengths.count(3) >= 3 >= max(lengths) and any(len(n) == 5 for n in marked)
    money = by_money and any(_GROUPED_MONEY.fullmatch(_tidy(text)) for text in texts[:_SAMPLE])
    return marks.pop() if len(marks) == 1 and (passes_999 or money) else None


def as_word(cell: object) -> str:
    """A cell as a category, without what does not tell categories apart."""
    word = "" if isinstance(cell, float | np.floating) and math.isnan(cell) else _tidy(str(cell))
    return whole[1] if (whole := _WHOLE.fullmatch(word)) else word


def plain_number(word: str) -> float | None:
    """The value of a word that is a number with a decimal point."""
    return float(re.sub("[, ']", "", word)) if _NUMBER["."].fullmatch(word) else None


def loosely(word: str) -> str | float:
    """What is left of a word when a spreadsheet or a data frame has had it: 1 or TRUE for true."""
    word = word.casefold().removesuffix(" 00:00:00")
    if word in NO_NUMBER:
        return ""
    number = BOOLEANS.get(word, plain_number(word))
    if number is None:
        return word
    return number if number.is_integer() else float(f"{number:.6g}")  # float32 keeps six digits


def is_number(word: str) -> bool:
    return bool(_NUMBER["."].fullmatch(word) or _NUMBER[","].fullmatch(word))


def is_amount(text: str) -> bool:
    """Whether it is a number, with or without a unit."""
    return is_number(split_unit(text)[0])


def _mostly_numbers(texts: Sequence[str]) -> bool:
    filled = [word for word in map(_tidy, texts[:_SAMPLE]) if word.casefold() not in NO_NUMBER]
    return 2 * sum(map(is_amount, filled)) > len(filled)
