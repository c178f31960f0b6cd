"""Text with separators, such as CSV.

pandas parses the cells quickly, but would pass over a short row or a stray quote in silence. So
each line is checked here first, and an error can name its line.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, TextIO

import numpy as np
import pandas as pd

from karush.libsvm.lines import opened
from karush.tables import arff
from karush.tables.cells import STRAY, counted
from karush.tables.header import HEAD, checked_header, find_header, locate, named_among
from karush.tables.number_format import is_number
from karush.tables.source import Piece, Source, piece_rows

if TYPE_CHECKING:
    from _csv import Reader

#: The most characters in a row, which would hold about a million numbers.
LONGEST_ROW = 2**24
#: The separator and the header are sought in so many lines, as a row may span several.
_HEAD_LINES = 10 * HEAD
#: In order of preference, where the header does not decide.
_SEPARATORS = ",;\t| "
#: Before 3.1, pandas rounds numbers correctly only if asked.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}
#: A decimal mark that no number has. With it, cells that have a real one stay text.
_NO_MARK = "\x1f"


def read_text(source: Source, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[Piece]:
    try:
        with (
            source.blamed_for(LookupError, pd.errors.ParserError),  # the first: no such encoding
            opened(source.path, data=True) as stream,
            io.TextIOWrapper(stream, source.encoding, newline="") as file,
        ):
            yield from _Text(_lines(file, source), source, wanted).pieces(wanted, others, whole)
    except UnicodeError as error:
        raise ValueError(
            f"{source.path} is not {source.encoding} text. Name its encoding: Excel writes "
            "--encoding cp1252 or --encoding utf-16."
        ) from error


def _lines(file: TextIO, source: Source) -> Iterator[str]:
    line = file.readline(LONGEST_ROW).removeprefix("\ufeff")
    while line:
        if len(line) >= LONGEST_ROW - 1:
            raise ValueError(
                f"{source.path} has a line of over {LONGEST_ROW - 2:,} characters, which is the "
                "limit. A table has a line for each row."
            )
        yield line
        line = file.readline(LONGEST_ROW)


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        if (size := size + len(line)) > LONGEST_ROW:
            break
    return head


def _split(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = map(_single_spaced, lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _single_spaced(line: str) -> str:
    return (line.strip() if '"' in line else " ".join(line.split())) + "\n"


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, filter(None, rows)))
    return max(widths, key=widths.__getitem__, default=0)


def _separator(readings: dict[str, list[list[str]]], source: Source, wanted: Sequence[str]) -> str:
    """The one that gives the best header, or if there is none, that splits most rows alike."""
    headers = {separator: find_header(rows, wanted) for separator, rows in readings.items()}
    others = [header.n_filled for separator, header in headers.items() if separator != " "]

    def merit(separator: str) -> tuple[int, int]:
        """Names have spaces in them, so there is no merit in making more of them that way."""
        n_matched, n_filled = headers[separator].merit
        return n_matched, 0 if separator == " " and max(others, default=0) > 1 else n_filled

    def evenness(separator: str) -> tuple[int, bool, bool]:
        """Commas and spaces may be within the cells, so they lose a tie."""
        width = _usual_width(rows := readings[separator])
        n_even = sum(len(cells) == width > 1 for cells in rows)
        return n_even, separator != " ", separator != ","

    best = max(readings, key=merit)
    return max(readings, key=evenness) if headers[best].absent(source) else best


def _worth_typing(top: list[str], decimal: str | None) -> bool:
    """Whether a column starts like numbers. A lone 1,5 may prove a category, so it stays text."""
    return any(map(is_number, top)) and (decimal != "," or len(set(top) - {""}) > 1)


def _like_codes(top: list[str]) -> bool:
    """Whether a column starts with whole numbers that are padded, or that could be further down."""
    cells = list(filter(str.isdigit, map(str.strip, top)))
    lengths = set(map(len, cells))
    return (len(lengths) == 1 and lengths != {1}) or any(c[0] == "0" != c for c in cells)


def _without_bare_na(labels: np.ndarray, text: bytes) -> np.ndarray:
    """R quotes every word, so an NA with no quotes among quoted labels is an empty cell."""
    if not (absent := labels == "NA").any() or b'"NA"' in text:
        return labels
    others = islice(pd.Series(labels[~absent]).dropna().unique(), HEAD)
    quoted = all(f'"{label}"'.encode() in text for label in others)
    return np.where(absent, "", labels) if quoted else labels


class _Text:
    """A file that has been read as far as its header."""

    def __init__(self, lines: Iterator[str], source: Source, wanted: Sequence[str]) -> None:
        csv.field_size_limit(2**31 - 1)
        head, separators = _head(lines), source.separator or _SEPARATORS
        self._source, self._nominal = source, list[str]()
        #: The line of each row that has too few cells, and of those that are not footnotes.
        self._short, self._shifted = list[int](), list[int]()
        #: The number of the last line that was read.
        self._line = 0
        if source.suffix == ".arff" or arff.is_arff(head):
            lines, self._nominal, data_line = arff.as_csv(chain(head, lines), source.path)
            head, separators, self._line = _head(lines), ",", data_line - 1
        self._lines = chain(head, lines)
        readings = {each: list(islice(_split(head, each), HEAD)) for each in separators}
        self._separator = _separator(readings, source, wanted)
        rows = readings[self._separator]
        header = checked_header(find_header(rows, wanted), rows, source, wanted)
        self._names, self._sample, self._header = header.names, rows[header.row + 1 :], ""
        #: The cells of a whole row, which are more than the names if rows end in a separator.
        self._n_cells = len(self._names)
        if header.row >= 0:
            self._read_header(header.row)
            if len(rows[header.row]) == _usual_width(self._sample):
                self._n_cells = len(rows[header.row])
            elif self._has_row_names():
                self._names, self._n_cells = ["", *self._names], self._n_cells + 1
            elif self._names[0] == "#" and self._separator == " ":  # as NumPy writes a header
                self._names, self._n_cells = self._names[1:], self._n_cells - 1

    def _read_header(self, row: int) -> None:
        titles = _split(self._lines, self._separator)
        list(islice(titles, row))
        self._line += titles.line_num + 1
        self._header = self._checked(next(self._lines))[0].strip()

    def _has_row_names(self) -> bool:
        """R starts each row with its own name, and leaves that column out of the header.

        Unquoted decimal commas would also give each row one cell too many, so commas need quotes.
        """
        rows = list(filter(None, self._sample))
        return (
            (self._header.startswith('"') or self._separator != ",")
            and _usual_width(rows) == len(self._names) + 1
            and all(cells[-1].strip() for cells in rows)
            and len({cells[0] for cells in rows}) == len(rows)
        )

    def pieces(self, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[Piece]:
        source = self._source
        places = locate(self._names, wanted, source.path, others)
        nominal = named_among(places, self._nominal)
        worded = nominal | named_among(places, source.worded)
        tops = {
            name: [cells[at] for cells in self._sample if at < len(cells)]
            for name, at in places.items()
            if name not in worded
        }
        number_format = replace(source.number_format, trusts_points=self._separator != ";")
        number_format = number_format.settled(tops)
        decimal = number_format.decimal
        numeric = {name for name, top in tops.items() if _worth_typing(top, decimal)}
        texts = {at for n, at in places.items() if n not in numeric or n in source.verbatim}
        codes = {places[name] for name in numeric if others and _like_codes(tops[name])}
        size, rows = None if whole else piece_rows(len(self._names)), self._rows(whole)
        header = self._separator.join(map(str, range(len(self._names)))) + "\n"
        while first := next(rows, None):
            text = "".join([header, first, *islice(rows, size and size - 1)]).encode()
            self._limit_short_rows()
            # As numbers, codes would lose their leading zeros.
            padded = codes if codes and self._has_leading_zeros(text) else set()
            parsed = self._parsed(text, places.values(), texts | padded, decimal)
            columns = {name: parsed[at] for name, at in places.items()}
            if whole and self._header.startswith('"'):
                columns |= {n: _without_bare_na(columns[n], text) for n in source.verbatim}
            yield Piece(columns, number_format, dict.fromkeys(nominal, "category"))
        if self._short:
            left_out = whole and not source.number_format.lenient
            warnings.warn(
                f"{source.path} has {counted(len(self._short))} with too few cells, the first on "
                f"line {self._short[0]}. "
                + (
                    "Such rows are left out."
                    if left_out
                    else "Their cells may be in the wrong columns."
                ),
                stacklevel=1,
            )

    def _limit_short_rows(self) -> None:
        if len(self._shifted) > STRAY * self._line and not self._source.number_format.lenient:
            raise ValueError(
                f"Line {self._shifted[0]} of {self._source.path} has fewer cells than the header's "
                f"{self._n_cells}, so they may be in the wrong columns. Add the empty cells, or "
                "give --lenient if they are the last ones."
            )

    def _parsed(
        self, text: bytes, places: Collection[int], texts: Collection[int], decimal: str | None
    ) -> dict[int, np.ndarray]:
        """Some columns, by their places.

        A column that is not among `texts` comes as numbers if all its cells are plain ones.
        """
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=self._separator,
            usecols=list(places),
            index_col=False,
            dtype=dict.fromkeys(map(str, texts), object),
            decimal=decimal or _NO_MARK,
            na_values=[""],
            keep_default_na=False,
            skipinitialspace=self._has_spaces_before_cells(text),
            skip_blank_lines=False,
            low_memory=False,
            **_EXACT,
        )
        return {int(place): column.to_numpy() for place, column in frame.items()}

    def _has_spaces_before_cells(self, text: bytes) -> bool:
        """A space at the start of a cell is part of it, unless the file puts them before cells."""
        if self._separator == " " or self._separator + " " in self._header:
            return True
        before_quote = rb'[\n%b] +"(?!""?\w)' % re.escape(self._separator.encode())
        return b'"' in text and b' "' in text and bool(re.search(before_quote, text))

    def _has_leading_zeros(self, text: bytes) -> bool:
        """Whether any cell is like 007."""
        edge = b'[\\s"' + re.escape(self._separator.encode()) + b"]"
        return bool(re.search(rb"0(?<=%b0)\d+(%b|$)" % (edge, edge), text))

    def _rows(self, whole: bool) -> Iterator[str]:
        """The text of each row. In a lone column a blank line is an empty cell.

        A file is read whole to be learned from or scored, which a short row is not fit for.
        """
        separator, width, header = self._separator, len(self._names), self._header
        if width == 1 or all(map(is_number, self._names)):
            header = ""  # a row may look the same
        start, n_separators = header[:1] + "\ufeff", width - 1 if self._n_cells == width else -1
        blanks, nothing = list[str](), separator + " \t\r\n"
        blank = separator * (width - 1) + "\n"
        for line in self._lines:
            self._line += 1
            if separator == " ":
                line = _single_spaced(line)
            if line[0] in start and header and line.removeprefix("\ufeff").strip() == header:
                raise self._fault("repeats the header, as when files are joined. Remove it")
            if width > 1 and line[0] in nothing and not line.strip(nothing):
                blanks += [blank] * (separator in line)
                continue
            if blanks:
                yield from blanks
                blanks = []
            if '"' in line or "\0" in line or line.count(separator) != n_separators:
                line, short = self._checked(line)
                if short and whole and not self._source.number_format.lenient:
                    line = blank  # which has no target, and keeps the later rows' numbers
            yield line + "\n" if line[-1] == "\r" else line  # pandas may miscount rows that end so
        # One closing row of empty cells may be data. Several are what a spreadsheet leaves.
        yield from blanks if len(blanks) == 1 else ()

    def _checked(self, line: str) -> tuple[str, bool]:
        """The row that starts here and runs on while a quote is open, and whether it is short."""
        taken, width = [line], len(self._names)

        def run_on() -> Iterator[str]:
            yield line
            size = len(line)
            for another in self._lines:
                if (size := size + len(another)) > LONGEST_ROW:
                    break
                taken.append(another)
                yield another
            raise self._fault("opens a quote that is never closed. Remove the quote, or close it")

        cells = next(_split(run_on(), self._separator))
        if not self._source.trust_quotes and (swallowed := self._swallowed(taken, len(cells))):
            raise self._fault(
                f"opens a quote that makes one cell of what looks like several {swallowed}. "
                "Remove the quote, or give --trust-quotes if that is meant"
            )
        if "".join(cells[width:]).strip():
            raise self._fault(
                f"has more cells than the header's {width}. Name every column, quote any cell "
                f"that holds {self._separator!r}, or give the right --separator"
            )
        if "\0" in (text := "".join(taken)):  # at which pandas would cut a cell short
            raise self._fault("has a NUL character. Remove it, or give the right --encoding")
        short = 0 < len(cells) < (width if cells and cells[-1].strip() else self._n_cells)
        if short:
            self._short.append(self._line)
            if len(cells) > 1 or is_number(cells[0].strip()):
                self._shifted.append(self._line)
        self._line += len(taken) - 1
        return text, short

    def _swallowed(self, lines: list[str], n_cells: int) -> str:
        """What a stray quote has taken in, if the lines make better rows without their quotes."""
        width, counts = len(self._names), [1 + line.count(self._separator) for line in lines]
        if len(lines) > 1 and sorted(counts)[-2] >= min(n_cells, width):
            return f"rows, down to line {self._line + len(lines) - 1}"
        return "cells" if n_cells < width == counts[0] else ""

    def _fault(self, cause: str) -> ValueError:
        return ValueError(f"Line {self._line} of {self._source.path} {cause}.")
