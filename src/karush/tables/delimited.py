"""Text with separators. Its rows are checked here, line by line, and pandas parses their cells."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, tee
from typing import Any

import pandas as pd

from karush.io.files import PathLike
from karush.tables.header import HEAD, find_header
from karush.tables.number_format import is_number

#: Before 3.1, pandas rounds numbers correctly only if asked.
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}
#: A decimal mark that no number has. With it, cells that have a real one stay text.
_NO_MARK = "\x1f"


def _split(lines: Iterator[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class Delimited:
    """A file that has been read as far as its header, by whichever separator gives the best."""

    def __init__(
        self,
        lines: Iterator[str],
        path: PathLike,
        wanted: Sequence[str],
        separators: str,
        trust_quotes: bool,
    ) -> None:
        csv.field_size_limit(2**31 - 1)
        lines = chain([next(lines, "").removeprefix("\ufeff")], lines)
        self._lines, *copies = tee(lines, 1 + len(separators))
        heads = {
            separator: list(islice(_split(copy, separator), HEAD))
            for separator, copy in zip(separators, copies, strict=True)
        }
        headers = {separator: find_header(head, wanted) for separator, head in heads.items()}
        self._separator, header = max(headers.items(), key=lambda item: item[1].merit)
        header.check(path)
        self.names, self._path, self._trust_quotes = header.names, path, trust_quotes
        self._sample = heads[self._separator][header.row + 1 :]
        titles = _split(self._lines, self._separator)
        list(islice(titles, header.row))
        #: The number of the last line that was read.
        self._line = titles.line_num + 1
        self._header = self._checked(next(self._lines))

    def first_cells(self, place: int) -> list[str]:
        """The top of a column."""
        return [row[place] for row in self._sample if place < len(row)]

    def frames(
        self, places: Collection[int], texts: Collection[int], decimal: str | None, size: int | None
    ) -> Iterator[pd.DataFrame]:
        """Some columns, by their places, `size` rows at a time.

        A column that is not among `texts` comes as numbers if all its cells are plain ones.
        """
        header, rows = self._separator.join(map(str, range(len(self.names)))) + "\n", self._rows()
        while first := next(rows, None):
            text = "".join([header, first, *islice(rows, size and size - 1)]).encode()
            frame = pd.read_csv(
                io.BytesIO(text),
                sep=self._separator,
                usecols=places,
                index_col=False,
                dtype=dict.fromkeys(map(str, texts), object),
                decimal=decimal or _NO_MARK,
                na_values=[""],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                **_EXACT,
            )
            frame.columns = sorted(places)
            yield frame

    def _rows(self) -> Iterator[str]:
        """The text of each row. In a lone column a blank line is an empty cell."""
        separator, width = self._separator, len(self.names)
        named = width > 1 and not all(map(is_number, self.names))  # or else a row may look the same
        for line in self._lines:
            self._line += 1
            if named and line.removeprefix("\ufeff") == self._header:
                raise self._fault("repeats the header, as when files are joined. Remove it")
            if '"' in line or "\0" in line or line.count(separator) >= width:
                yield self._checked(line)
            elif width == 1 or separator in line or not line.isspace():
                yield line

    def _checked(self, line: str) -> str:
        """The row that starts with this line, and runs on while a quote is open."""
        taken, width = [line], len(self.names)

        def run_on() -> Iterator[str]:
            yield line
            for another in self._lines:
                taken.append(another)
                yield another
            raise self._fault("opens a quote that is never closed. Remove the quote, or close it")

        cells = next(_split(run_on(), self._separator))
        if not self._trust_quotes and (swallowed := self._swallowed(taken, len(cells))):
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
        self._line += len(taken) - 1
        return text

    def _swallowed(self, lines: list[str], n_cells: int) -> str:
        """What a stray quote has taken in, if the lines make better rows without their quotes."""
        width, counts = len(self.names), [1 + line.count(self._separator) for line in lines]
        if len(lines) > 1 and sorted(counts)[-2] >= min(n_cells, width):
            return f"rows, down to line {self._line + len(lines) - 1}"
        return "cells" if n_cells < width == counts[0] else ""

    def _fault(self, cause: str) -> ValueError:
        return ValueError(f"Line {self._line} of {self._path} {cause}.")
