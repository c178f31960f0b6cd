"""A column of cells, and a count of those that could not be taken as they were.

Every reader gives its columns in this one form. A column keeps each distinct cell once, with its
type, so that the work of reading numbers and words does not grow with the rows.
"""

import re
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.caching import cached_property
from karush.tables.number_format import (
    DURATION,
    NumberFormat,
    as_word,
    is_amount,
    is_number,
    split_unit,
)

#: Columns by name. Of LIBSVM text there are two: `LABEL`, and `FEATURES`, which is a CSR matrix.
Table: TypeAlias = dict[str, Any]
LABEL, FEATURES = "label", "features"
#: What a file with types says of a column, beyond its cells.
Declared: TypeAlias = Literal["category", "index"] | None

#: A number of greater magnitude is unreadable, as its square could overflow.
LARGEST = 1e100
#: Up to this share of a file's rows may have a fault, which is reported. More is a pattern.
STRAY = 0.01
#: Cells of these types are kept as they are. Any other, such as a date, goes by its text.
_KEPT = str, float, int, Decimal, timedelta


@dataclass
class Findings:
    """The cells that could not be taken as they were, counted by column and kind."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], str] = field(default_factory=dict)

    def add(self, column: str, kind: str, count: int | np.integer, example: str = "") -> int:
        """Count some more rows, and return how many there are of their kind."""
        if count:
            self.counts[column, kind] += int(count)
            self.examples.setdefault((column, kind), example and f", such as {example}")
        return self.counts[column, kind]

    def lines(self, *without: str) -> list[str]:
        """A sentence for each, except for kinds that start with one of these texts."""
        return [
            f"{column}: {kind} in {counted(count)}{self.examples[column, kind]}."
            for (column, kind), count in self.counts.items()
            if not kind.startswith(without)
        ]


def counted(count: int | np.integer, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"


def _plain(cell: object) -> object:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, tuple):
        return str([_plain(part) for part in cell])
    if isinstance(cell, np.number | np.bool_):
        return cell.item()
    return cell if isinstance(cell, _KEPT) else str(cell)


def _stacked(lists: Sequence[Sized]) -> Floats | None:
    """Lists of numbers as the rows of a matrix, if all have one length. An empty one is NaN."""
    sizes = [len(each) if hasattr(each, "__len__") else 0 for each in lists]
    if len(set(sizes) - {0}) != 1:
        return None
    empty = np.full(max(sizes), np.nan)
    try:
        rows = [each if size else empty for each, size in zip(lists, sizes, strict=True)]
        matrix = np.array(rows, np.float64)
    except (TypeError, ValueError):
        return None
    return matrix if matrix.ndim == 2 else None


def _factorized(column: pd.Series) -> tuple[Indices, pd.Series]:
    """Each row's place among the distinct cells, and those. One row needs no hashing."""
    if len(column) == 1 and column.dtype.kind != "M":
        cells = column if isinstance(column, np.ndarray) else column.values
        if cells.dtype.kind in "biuf" or type(cells[0]) is str:
            return np.zeros(1, np.intp), cells
    return pd.factorize(column, use_na_sentinel=False)


@dataclass(frozen=True)
class Cells:
    """One column. Each distinct cell is read once."""

    name: str
    #: Each row's place in `distinct`.
    codes: Indices
    #: Numbers; or objects, in which the empty cell is ""; or a matrix, if the cells are lists.
    distinct: np.ndarray
    #: Each row's number among the data rows of its file, from 1.
    rows: Indices
    number_format: NumberFormat = field(default_factory=NumberFormat)
    declared: Declared = None

    @classmethod
    def of(cls, name: str, column: pd.Series, rows: Indices, declared: Declared = None) -> Self:
        """From an array or a series, whose cells keep their type."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            declared = declared or "category"
        try:
            if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "O":
                column = column.astype(object)
            codes, distinct = _factorized(column)
        except TypeError:  # lists and records have no hash
            column = pd.Series(column, dtype=object)
            matrix = _stacked(column.tolist())
            if matrix is not None:
                return cls(name, np.arange(len(matrix)), matrix, rows)
            return cls.of(name, column.map(str, na_action="ignore"), rows, declared)
        dtype = distinct.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            cells = np.asarray(distinct)
        elif dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):  # floats with a mask
            cells = distinct.to_numpy(dtype.numpy_dtype, na_value=np.nan)
        else:
            plain = [cell if type(cell) is str else _plain(cell) for cell in distinct.tolist()]
            cells = np.where(pd.isna(distinct), "", np.array(plain, object))
        return cls(name, codes, cells, rows, declared=declared)

    def __getitem__(self, chosen: Indices | Mask | slice) -> Self:
        codes, kept = self.codes[chosen], np.zeros(len(self.distinct), bool)
        kept[codes] = True
        codes = (kept.cumsum() - 1)[codes]
        return replace(self, codes=codes, distinct=self.distinct[kept], rows=self.rows[chosen])

    def read_with(self, decimal: str = "", unit: str = "", lenient: bool = False) -> Self:
        """The same cells, with whatever is given here put into their number format."""
        if not (decimal or unit or lenient):
            return self
        old = self.number_format
        new = replace(old, decimal=decimal or old.decimal, unit=unit or old.unit)
        new = replace(new, lenient=lenient or old.lenient)
        return self if new == old else replace(self, number_format=new)  # self has read them

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells that are text."""
        return [] if self._typed else [cell for cell in self.distinct if isinstance(cell, str)]

    @property
    def _typed(self) -> bool:
        return self.distinct.dtype != object

    @property
    def durations(self) -> bool:
        return not self._typed and any(isinstance(cell, timedelta) for cell in self.distinct[:20])

    @property
    def unit(self) -> str:
        return DURATION if self.durations else self.number_format.unit

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def contents(self) -> list[object]:
        """The distinct cells as Python's objects. A float32 has the digits that it prints with."""
        narrow = self.distinct.dtype == np.float32
        return list((self.distinct.astype(str).astype(float) if narrow else self.distinct).tolist())

    @cached_property
    def words(self) -> list[str]:
        """Each distinct cell as a category."""
        missing = self.number_format.missing_words
        return ["" if word in missing else word for word in map(as_word, self.contents())]

    def word_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for word, count in zip(self.words, self.counts.tolist(), strict=True):
            counts[word] += count
        return counts

    @cached_property
    def values(self) -> Floats:
        """Each distinct cell as a number: NaN if there is none, and infinite if unreadable."""
        if self.distinct.ndim > 1:
            return np.full(len(self.distinct), np.inf)
        if not self._typed:
            return np.fromiter(map(self.number_format.value, self.distinct), np.float64)
        values = self.distinct.astype(np.float64)
        for number in self.number_format.missing_numbers:
            with np.errstate(over="ignore"):  # the code is rounded to the column's type
                values[self.distinct == number] = np.nan
        return values

    @property
    def bracketed(self) -> bool:
        """Whether its cells are lists written as text."""
        return not self._typed and all(
            type(cell) is str and cell[:1] + cell[-1:] in ("[]", "") for cell in self.distinct
        )

    def elements(self) -> list[Self] | None:
        """A column for each place in the cells, if they are lists of numbers of one length."""
        matrix = self.distinct if self.distinct.ndim > 1 else None
        if self.bracketed:
            matrix = _stacked([re.findall(r"[^\s,]+", cell[1:-1]) for cell in self.distinct])
        if matrix is None:
            return None
        return [
            replace(self, name=f"{self.name}[{place}]", distinct=column)
            for place, column in enumerate(matrix.T)
        ]

    @property
    def marked(self) -> Mask:
        """The distinct cells that are numbers written with a point or a comma."""
        if self._typed:
            return np.zeros(len(self.distinct), bool)
        texts = (c if type(c) is str and ("." in c or "," in c) else "" for c in self.distinct)
        digits = (text and split_unit(text)[0] for text in texts)
        return np.array([not each.isdigit() and is_number(each) for each in digits], bool)

    @property
    def in_other_units(self) -> Mask:
        """The distinct cells that cannot be read for their unit, as $1.2M among $500K and $700K."""
        other = np.isinf(self.values)
        texts = map(str, self.distinct[other])
        other[other] = [is_amount(text) and not is_number(text) for text in texts]
        return other

    def cite(self, among: Mask) -> str:
        """The first of some distinct cells, and where it is."""
        place = among[self.codes].argmax()
        return f"{str(self.distinct[self.codes[place]])[:60]!r} in data row {self.rows[place]}"

    def report(self, findings: Findings, kind: str, among: Mask) -> int:
        """Count the rows that have some distinct cells, and return how many there are so far."""
        if not among.any():
            return 0
        return findings.add(self.name, kind, self.counts[among].sum(), self.cite(among))

    def doubt_of_mark(self, among: Mask) -> ValueError:
        return ValueError(
            f"Column {self.name!r} has {self.cite(among)}, and the file's decimal mark is in "
            "doubt. Use one mark throughout, and give --decimal . or --decimal , to say which."
        )

    def check_numbers(self, findings: Findings, remedy: str = "") -> Floats:
        """`values`, with NaN for a few unreadable cells. More than a few are an error.

        `remedy` has the flags that would help, besides --lenient.
        """
        unreadable = np.abs(self.values) > LARGEST
        if not unreadable.any():
            return self.values
        # Would the other decimal mark, or merely a settled one, make numbers of any?
        rest = self[unreadable[self.codes]]
        for mark in ".,":
            if (readable := np.abs(rest.read_with(decimal=mark).values) <= LARGEST).any():
                raise rest.doubt_of_mark(readable)
        count = self.report(findings, "not a number (taken as empty)", unreadable)
        if count > STRAY * self.rows.max() and not self.number_format.lenient:
            raise self.fault_of_numbers(unreadable, count, remedy)
        return np.where(unreadable, np.nan, self.values)

    def fault_of_numbers(self, among: Mask, count: int, remedy: str = "") -> ValueError:
        """For some distinct cells that cannot be read, which are in so many rows."""
        if count > 1 and not np.isfinite(self.values).any():
            return ValueError(
                f"Column {self.name!r} has {self.cite(among)}, and no cell that can be read as a "
                f"number. Write each as one plain number{remedy and ', or give '}{remedy}."
            )
        mixed = self.in_other_units[among].all()
        return ValueError(
            f"Column {self.name!r} holds numbers, but not{' in the same unit' * bool(mixed)} in "
            f"{counted(count)}, such as {self.cite(among)}. Correct that, or give --lenient to "
            f"take them as empty{remedy and ', or '}{remedy}."
        )

    def numbers(self, findings: Findings, remedy: str = "") -> Floats:
        """Each row's number, or NaN."""
        return self.check_numbers(findings, remedy)[self.codes]


def take_rows(table: Table, rows: Indices | Mask) -> Table:
    return {name: column[rows] for name, column in table.items()}
