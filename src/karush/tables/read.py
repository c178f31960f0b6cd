"""Tables from files and data frames, as columns of cells."""

import contextlib
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from karush.io.libsvm_text import joined, stream_labelled
from karush.runtime.extras import require
from karush.tables.cells import Cells
from karush.tables.delimited import Delimited
from karush.tables.header import HEAD, find_header, listed, locate, name_key
from karush.tables.number_format import NumberFormat, is_number

#: Columns by name. Of LIBSVM text there are two: `LABEL`, and `FEATURES`, which is a CSR matrix.
Table: TypeAlias = dict[str, Any]
LABEL, FEATURES = "label", "features"

#: A piece of a file that is streamed has so many cells, and at least so many rows.
_PIECE_CELLS, _PIECE_ROWS = 2**19, 1000
#: Columns by name, and their decimal mark if the reader has found one.
_Piece: TypeAlias = tuple[dict[str, Any], str | None]


@dataclass(frozen=True)
class Source:
    """A file, and what has been said about how to read it."""

    path: Path
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    trust_quotes: bool = False
    spelling: NumberFormat = field(default_factory=NumberFormat)
    #: Columns that are not read as numbers, and so say nothing of the decimal mark.
    worded: Sequence[str] = ()
    #: Other columns whose cells must keep their spelling.
    verbatim: Sequence[str] = ()

    @property
    def tabular(self) -> bool:
        """Whether its name says that it is not LIBSVM text."""
        return self.path.suffix.lower() in (".csv", ".tsv", ".tab", *_READERS)

    def stream(
        self, wanted: Sequence[str], others: bool = False, whole: bool = False
    ) -> Iterator[Table]:
        """Pieces of the wanted columns, and of the others too if asked."""
        read = _READERS.get(self.path.suffix.lower(), _text)
        spelling, n_rows, dotted = self.spelling, 0, False
        for columns, decimal in read(self, wanted, others, whole):
            spelling = replace(spelling, decimal=spelling.decimal or decimal)
            rows = n_rows + 1 + np.arange(len(next(iter(columns.values()))))
            table = {name: Cells.of(name, cells, rows) for name, cells in columns.items()}
            numeric = [cells for name, cells in table.items() if self.may_hold_numbers(name)]
            spelling = spelling.settled([cells.texts for cells in numeric])
            if dotted and spelling.decimal == ",":
                raise ValueError(
                    f"{self.path} has decimal commas, but only after rows whose points were read "
                    "as decimal. Give --decimal . or --decimal , to say which it has."
                )
            dotted |= spelling.decimal is None and any(cells.dotted.any() for cells in numeric)
            if len(rows):
                n_rows += len(rows)
                yield {name: replace(cells, spelling=spelling) for name, cells in table.items()}
        if not n_rows:
            raise ValueError(f"{self.path} has a header but no rows of data.")

    def stream_libsvm(self, whole: bool = False) -> Iterator[Table]:
        """Labels that are equal as numbers are one label, spelled as the first of them is."""
        pieces, first = stream_labelled(self.path), 1
        if whole:
            parts, labels = zip(*pieces, strict=True)
            pieces = iter([(joined(parts), [word for each in labels for word in each])])
        for (X, y), words in pieces:
            _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
            spelled = np.array([words[row].decode() for row in firsts.tolist()], object)
            yield {LABEL: Cells(LABEL, codes, spelled, first + np.arange(len(y))), FEATURES: X}
            first += len(y)

    @cached_property
    def _worded_keys(self) -> set[str]:
        return set(map(name_key, self.worded))

    def may_hold_numbers(self, name: str) -> bool:
        return name_key(name) not in self._worded_keys


def from_frame(frame: Any, wanted: Sequence[str], spelling: NumberFormat) -> Table:
    """From a data frame of any library, or a dictionary of columns."""
    names = list(getattr(frame, "columns", frame if isinstance(frame, dict) else ()))
    places = locate([str(name) for name in names], wanted, "The data frame")
    columns = {name: pd.Series(frame[names[at]]) for name, at in places.items()}
    rows = 1 + np.arange(max(map(len, columns.values())))
    return {n: replace(Cells.of(n, cells, rows), spelling=spelling) for n, cells in columns.items()}


def _piece_rows(width: int) -> int:
    return max(_PIECE_ROWS, _PIECE_CELLS // width)


@contextlib.contextmanager
def _explained(source: Source, *faults: type[Exception]) -> Iterator[None]:
    """Say what to do about a file that its reader refuses."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{source.path} is not {source.encoding} text. Name its encoding: Excel writes "
            "--encoding cp1252 or --encoding utf-16."
        ) from error
    except faults as error:
        raise ValueError(f"Cannot read {source.path}: {str(error).strip().rstrip('.')}.") from error


def _worth_typing(top: list[str], decimal: str | None) -> bool:
    """Whether a column starts like numbers. A lone 1,5 may prove a category, so it stays text."""
    return any(map(is_number, top)) and (decimal != "," or len(set(top) - {""}) > 1)


def _text(source: Source, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[_Piece]:
    path, separators = source.path, source.separator or ",;\t|"
    if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".xls", ".ods"):
        raise ValueError(f"{path} is not plain text. Save it as CSV, Parquet or xlsx first.")
    faults = LookupError, pd.errors.ParserError  # the first is an unknown encoding
    with _explained(source, *faults), open(path, encoding=source.encoding) as file:
        text = Delimited(file, path, wanted, separators, source.trust_quotes)
        places = locate(text.names, wanted, path, others)
        tops = {at: text.first_cells(at) for n, at in places.items() if source.may_hold_numbers(n)}
        decimal = source.spelling.settled(list(tops.values())).decimal
        numeric = {at for at, cells in tops.items() if _worth_typing(cells, decimal)}
        texts = [at for n, at in places.items() if at not in numeric or n in source.verbatim]
        size = None if whole else _piece_rows(len(text.names))
        for frame in text.frames(list(places.values()), texts, decimal, size):
            columns = dict(frame.items())
            yield {name: columns[at].to_numpy() for name, at in places.items()}, decimal


def _workbook(source: Source, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[_Piece]:
    require("openpyxl", "xlsx")
    path = source.path
    with (
        _explained(source, zipfile.BadZipFile, LookupError, ParseError),
        warnings.catch_warnings(action="ignore"),  # of styles that it drops
        pd.ExcelFile(path, "openpyxl") as book,
    ):
        if source.sheet not in (None, *book.sheet_names):
            raise ValueError(f"The sheets of {path} are {listed(book.sheet_names)}.")
        chosen = source.sheet and [source.sheet]
        sheets = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    tops = {name: sheet.head(HEAD).fillna("").map(str).to_numpy() for name, sheet in sheets.items()}
    headers = {name: find_header(top, wanted) for name, top in tops.items()}
    best, header = max(headers.items(), key=lambda item: item[1].merit)
    rivals = [name for name in headers if headers[name].n_matched == header.n_matched > 0]
    if len(rivals) > 1:
        raise ValueError(f"Sheets {listed(rivals)} of {path} could each be meant. Give --sheet.")
    header.check(path)
    places = locate(header.names, wanted, path, others)
    cells = sheets[best].to_numpy()[header.row + 1 :]
    for row in np.flatnonzero((cells[:, len(header.names) :] != "").any(axis=1)):
        raise ValueError(
            f"Row {header.row + row + 2} of {path} has a cell beyond the header's last name. "
            "Name every column."
        )
    cells = cells[(cells != "").any(axis=1)]
    yield {name: cells[:, at] for name, at in places.items()}, None


def _parquet(source: Source, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[_Piece]:
    parquet, arrow = require("pyarrow.parquet", "parquet"), require("pyarrow", "parquet")
    with _explained(source, arrow.ArrowInvalid), parquet.ParquetFile(source.path) as file:
        names = file.schema_arrow.names
        places = locate(names, wanted, source.path, others)
        for piece in [file.read()] if whole else file.iter_batches(_piece_rows(len(names))):
            yield {name: _hashable(piece.column(at)) for name, at in places.items()}, None


def _hashable(column: Any) -> pd.Series:
    """Lists, records, decimals and integers with gaps all go by their text."""
    cells = column.to_pandas(integer_object_nulls=True)
    return cells.map(str, na_action="ignore") if cells.dtype == object else cells


_READERS = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook}
