"""Excel's workbooks. Only the cells that hold something are kept, wherever they lie."""

import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from typing import TYPE_CHECKING, TypeAlias
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from numpy.typing import NDArray

from karush.runtime.archive import check_inflation
from karush.runtime.extras import require
from karush.tables.header import (
    HEAD,
    Header,
    checked_header,
    find_header,
    listed,
    locate,
    named_among,
)
from karush.tables.source import Piece, Source

if TYPE_CHECKING:
    from openpyxl import Workbook  # type: ignore[import-untyped]
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet  # type: ignore[import-untyped]

#: The most cells, empty or not, in the rectangle that a table spans.
LARGEST_EXTENT = 20_000_000
#: A sheet's XML inflates to some 10 to 30 times its size in the file.
_INFLATION = 100

#: A row's number, and its cells by the number of their column. Both count from 0.
_Row: TypeAlias = tuple[int, dict[int, object]]


class _Sheet:
    """One pass over a sheet.

    openpyxl's own ways of reading fill in every empty cell or else omit the merged ones, and give
    a formula or its value but not both. So this uses the parser beneath them.
    """

    def __init__(self, sheet: "ReadOnlyWorksheet") -> None:
        self._sheet = sheet
        #: The row and column of each formula, and its stored value or None.
        self.formulas: dict[tuple[int, int], object] = {}
        #: The rows and columns of each merged cell, once all the rows have been read.
        self.merged: list[tuple[range, range]] = []

    def rows(self) -> Generator[_Row, None, None]:
        reader, book = require("openpyxl.worksheet._reader", "xlsx"), self._sheet.parent
        styles = book.epoch, book._date_formats, book._timedelta_formats
        with self._sheet._get_source() as xml:
            parser = reader.WorkSheetParser(xml, self._sheet._shared_strings, True, *styles)
            parse_cell = parser.parse_cell

            def noting_formulas(element: Element) -> object:
                cell = parse_cell(element)
                # A formula that gave text has a type of its own, even if the text is empty.
                if element.find(reader.FORMULA_TAG) is not None and element.get("t") != "str":
                    self.formulas[cell["row"] - 1, cell["column"] - 1] = cell["value"]
                return cell

            parser.parse_cell = noting_formulas
            for row, cells in parser.parse():
                filled = (cell for cell in cells if cell["value"] not in (None, ""))
                yield row - 1, {cell["column"] - 1: cell["value"] for cell in filled}
        for cell in parser.merged_cells.mergeCell if parser.merged_cells else ():
            spans = range(cell.min_row - 1, cell.max_row), range(cell.min_col - 1, cell.max_col)
            self.merged.append(spans)

    def head(self) -> list[list[str]]:
        with closing(self.rows()) as rows:
            first = dict(takewhile(lambda row: row[0] < HEAD, rows))
        return [_texts(first.get(row, {})) for row in range(HEAD)]


def _texts(cells: dict[int, object]) -> list[str]:
    return [str(cells.get(at, "")).strip() for at in range(max(cells, default=-1) + 1)]


def read_workbook(
    source: Source, wanted: Sequence[str], others: bool, whole: bool
) -> Iterator[Piece]:
    """The table is always one piece, as a workbook lists its merged cells last."""
    openpyxl = require("openpyxl", "xlsx")
    with (
        source.blamed_for(zipfile.BadZipFile, zlib.error, LookupError, ParseError),
        warnings.catch_warnings(action="ignore"),  # of styles that it drops
        zipfile.ZipFile(source.path) as archive,
    ):
        check_inflation(archive, source.path, _INFLATION)
        with closing(openpyxl.load_workbook(source.path, read_only=True, keep_links=False)) as book:
            sheet, header = _chosen_sheet(book, source, wanted)
            rows = {row: cells for row, cells in sheet.rows() if cells}
        # Libraries that write formulas give them all the value 0, and ask Excel to compute them.
        never_computed = not any(sheet.formulas.values()) and any(
            b'fullCalcOnLoad="1"' in archive.read(name)
            for name in archive.namelist()
            if name.endswith("workbook.xml")
        )
    header = _with_merged_names(header, rows, sheet.merged)
    places = locate(header.names, wanted, source.path, others)
    used = {places[name]: name for name in places.keys() - named_among(places, source.dropped)}
    for (row, at), value in sheet.formulas.items():
        if row > header.row and at in used and (value is None or never_computed):
            raise ValueError(
                f"Column {used[at]!r} of {source.path} has a formula with no value, in row "
                f"{row + 1}. Open the workbook in a spreadsheet and save it, which computes them."
            )
    cells = _body(header, rows, sheet.merged, source)
    yield Piece({name: cells[:, at] for name, at in places.items()}, source.number_format, {})


def _chosen_sheet(book: "Workbook", source: Source, wanted: Sequence[str]) -> tuple[_Sheet, Header]:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if source.sheet not in (None, *sheets):
        raise ValueError(f"The sheets of {source.path} are {listed(list(sheets))}.")
    heads = {name: _Sheet(sheets[name]).head() for name in sheets if source.sheet in (None, name)}
    headers = {name: find_header(head, wanted) for name, head in heads.items()}
    best, header = max(headers.items(), key=lambda item: item[1].merit)
    rivals = [name for name, each in headers.items() if each.n_matched == header.n_matched > 0]
    if header.absent(source):
        rivals = [name for name, each in headers.items() if each.n_filled == header.n_filled]
    if len(rivals) > 1:
        raise ValueError(
            f"Sheets {listed(rivals)} of {source.path} could each be meant. Give --sheet."
        )
    return _Sheet(sheets[best]), checked_header(header, heads[best], source, wanted)


def _with_merged_names(
    header: Header, rows: dict[int, dict[int, object]], merged: list[tuple[range, range]]
) -> Header:
    """If names are merged down several rows, the header is the last, with those names in it."""
    tall = [(down, across) for down, across in merged if header.row in down and len(down) > 1]
    if not tall:
        return header
    last = max(down[-1] for down, _ in tall)
    cells = rows.get(last, {}) | {
        across[0]: rows.get(down[0], {}).get(across[0], "") for down, across in tall
    }
    return header._replace(row=last, names=_texts(cells))


def _body(
    header: Header,
    rows: dict[int, dict[int, object]],
    merged: list[tuple[range, range]],
    source: Source,
) -> NDArray[np.object_]:
    """The rows below the header. Blank ones among them stay, to keep predictions in line."""
    first, width = header.row + 1, len(header.names)
    merged = [(down, across) for down, across in merged if down[0] >= first and down[0] in rows]
    stop = max([first, max(rows) + 1, *(down.stop for down, _ in merged)])
    if (stop - first) * width > LARGEST_EXTENT:
        raise ValueError(
            f"The table in {source.path} spans {width:,} columns down to row {stop:,}, and the "
            f"limit is {LARGEST_EXTENT:,} cells. Delete stray cells, or save it as CSV or Parquet."
        )
    body = np.full((stop - first, width), "", object)
    for row, cells in rows.items():
        if row < first:
            continue
        if max(cells) >= width:
            raise ValueError(
                f"Row {row + 1} of {source.path} has a cell beyond the header's last name. "
                "Name every column."
            )
        for at, cell in cells.items():
            body[row - first, at] = cell
    for down, across in merged:
        block = body[down.start - first : down.stop - first, across.start : across.stop]
        block[...] = rows[down[0]].get(across[0], "")
    return body
