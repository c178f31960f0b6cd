"""Tables from files. pandas reads them; the header is the row that names the wanted columns."""

import contextlib
import difflib
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree.ElementTree import ParseError

import pandas as pd

from karush.io.cells import Cells, Spelling, is_number, rows_text
from karush.io.files import PathLike
from karush.io.libsvm_text import read_examples, stream_examples
from karush.runtime.extras import require

#: Columns by name. Of LIBSVM text there are two: `LABEL`, and `FEATURES`, which is a CSR matrix.
Table: TypeAlias = dict[str, Any]
LABEL, FEATURES = "label", "features"

#: The header must be among this many rows.
_HEAD = 40
#: Cells in a piece of a file that is streamed.
_PIECE = 2**19
#: Columns beyond the header's, to catch the cells of a row that is too long.
_SPARE = 4
_AS_TEXT = {"header": None, "dtype": object, "na_filter": False, "skipinitialspace": True}


@dataclass(frozen=True)
class Source:
    """A file, and what has been said about how to read it."""

    path: Path
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    spelling: Spelling = field(default_factory=Spelling)
    #: Columns that are not read as numbers, and so say nothing of the decimal mark.
    worded: Sequence[str] = ()

    @property
    def tabular(self) -> bool:
        """Whether its name says that it is not LIBSVM text."""
        return self.path.suffix.lower() in (".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx")

    def stream(
        self, wanted: Sequence[str], optional: Sequence[str] | None = (), whole: bool = False
    ) -> Iterator[Table]:
        """Pieces of the wanted columns, and of those optional ones that exist: all, if None."""
        formats = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _workbook}
        pieces = formats.get(self.path.suffix.lower(), _text)(self, wanted, whole)
        spelling, n_rows, dotted = self.spelling, 0, False
        worded = set(map(name_key, self.worded))
        for names, frame in pieces:
            places = locate(names, wanted, optional, self.path)
            table = {
                name: Cells.of(name, frame.iloc[:, at], n_rows + 1) for name, at in places.items()
            }
            numeric = [cells for name, cells in table.items() if name_key(name) not in worded]
            spelling, n_rows = spelling.settled(numeric), n_rows + len(frame)
            if dotted and spelling.decimal == ",":
                raise ValueError(
                    f"{self.path} has decimal commas, but only after rows whose points were read "
                    "as decimal. Give --decimal . or --decimal , to say which it has."
                )
            dotted |= spelling.decimal is None and any(cells.dotted.any() for cells in numeric)
            if len(frame):
                yield {name: replace(cells, spelling=spelling) for name, cells in table.items()}
        if not n_rows:
            raise ValueError(f"{self.path} has a header but no rows of data.")

    def stream_libsvm(self, whole: bool = False) -> Iterator[Table]:
        first = 1
        for X, y in [read_examples(self.path)] if whole else stream_examples(self.path):
            labels = Cells.of(LABEL, y, first)
            yield {LABEL: replace(labels, distinct=labels.words), FEATURES: X}
            first += len(y)


def from_frame(frame: Any, wanted: Sequence[str], spelling: Spelling) -> Table:
    """From a data frame of any library, or a dictionary of columns."""
    names = list(getattr(frame, "columns", frame if isinstance(frame, dict) else ()))
    table = {}
    for name, at in locate([str(name) for name in names], wanted, (), "The data frame").items():
        column = pd.Series(frame[names[at]])
        table[name] = replace(Cells.of(name, column, 1), spelling=spelling)
    return table


def name_key(name: str) -> str:
    """A column's name, whatever its case and however its words are joined."""
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())


def locate(
    names: list[str], wanted: Sequence[str], optional: Sequence[str] | None, where: PathLike
) -> dict[str, int]:
    """The place of each column. A name spelled exactly comes before one that is only alike."""
    names = [" ".join(name.split()) or f"unnamed {n}" for n, name in enumerate(names, 1)]
    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    asked = dict.fromkeys([*wanted, *(optional or ())])
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        if name not in asked:
            alike.setdefault(name_key(name), []).append(place)
    found = {name: exact.get(name) or alike.get(name_key(name)) for name in asked}
    if absent := [name for name in wanted if not found[name]]:
        close = difflib.get_close_matches(absent[0], set(names) - set(asked), 1)
        raise ValueError(
            f"{where} has no column {listed(absent)}."
            f"{f' Did you mean {close[0]!r}?' if close else ''} Its columns are {listed(names)}."
        )
    if optional is None:
        taken = {places[0] for places in found.values() if places}
        found |= {name: places for name, places in exact.items() if places[0] not in taken}
    for name, places in found.items():
        if places and len(places) > 1:
            raise ValueError(f"{where} has {len(places)} columns called {name!r}. Rename them.")
    return {name: places[0] for name, places in found.items() if places}


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(repr(name[:60]) for name in names[:most]) or "none") + more


class _Header(NamedTuple):
    """Of two readings of a file, the one with the greater header is the better."""

    n_matched: int
    n_filled: int
    row: int
    names: list[str]


def _header(head: pd.DataFrame, wanted: Sequence[str]) -> _Header:
    """The first row that names the most wanted columns, unless it is too short to be a header."""
    keys, candidates = {name_key(name) for name in wanted}, [_Header(0, 0, 0, [])]
    for row, cells in enumerate(head.head(_HEAD).fillna("").to_numpy().tolist()):
        names = [str(cell).strip() for cell in cells]
        while names and not names[-1]:
            names.pop()
        matched = keys & {name_key(name) for name in names if name}
        candidates.append(_Header(len(matched), sum(map(bool, names)), row, names))
    best = max(candidates)
    rivals = (each for each in candidates if each.n_matched == best.n_matched)
    return next((each for each in rivals if 2 * each.n_filled > best.n_filled), best)


def _body(header: _Header, frame: pd.DataFrame, source: Source) -> tuple[list[str], pd.DataFrame]:
    if all(map(is_number, header.names)) and not header.n_matched:
        raise ValueError(f"{source.path} has no header. A row must name the columns.")
    spilled = frame.iloc[:, len(header.names) :].fillna("").ne("").any(axis=1).to_numpy()
    numbered = frame.index.dtype.kind == "i"  # pandas makes an index of a first row's excess
    if header.n_matched and len(frame) and (spilled.any() or not numbered):
        row = frame.index[spilled.argmax()] + 1 if numbered else 1
        raise ValueError(
            f"Data row {row} of {source.path} has more cells than "
            "the header has names. Name every column, and quote any cell that holds the separator."
        )
    return header.names, frame


def _text_header(source: Source, wanted: Sequence[str]) -> tuple[str, _Header]:
    """The separator that gives the best header, and that header."""
    headers, failure = {}, None
    if source.path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") or source.path.is_fifo():
        raise ValueError(f"{source.path} is compressed, or a pipe. Save it as a plain file first.")
    with open(source.path, encoding=source.encoding) as file:
        lines = list(itertools.islice(file, _HEAD))
        for separator in source.separator or ",;\t|":
            file.seek(0)
            width = 1 + 2 * max((line.count(separator) for line in lines), default=0)
            options = {"names": range(width), "skip_blank_lines": False, "on_bad_lines": "skip"}
            try:
                head = pd.read_csv(file, sep=separator, nrows=_HEAD, **options, **_AS_TEXT)
                headers[separator] = _header(head, wanted)
            except pd.errors.ParserError as error:  # which may only mean the wrong separator
                failure = error
    if failure and not any(header.n_matched or header.n_filled > 1 for header in headers.values()):
        raise failure
    if not any(header.names for header in headers.values()):
        raise ValueError(f"{source.path} is empty.")
    return max(headers.items(), key=lambda item: item[1][:2])


def _text(source: Source, wanted: Sequence[str], whole: bool) -> Iterator[Any]:
    with _explained(source), open(source.path, encoding=source.encoding) as file:
        separator, header = _text_header(source, wanted)
        width = len(header.names) + _SPARE
        pieces = pd.read_csv(
            file,
            sep=separator,
            skiprows=header.row + 1,
            names=range(width),
            skip_blank_lines=len(header.names) > 1,  # in a lone column, they are empty cells
            chunksize=2**62 if whole else 1 + _PIECE // width,
            **_AS_TEXT,
        )
        for frame in pieces:
            _warn_of_swallowed_rows(frame, separator, len(header.names))
            yield _body(header, frame, source)


def _warn_of_swallowed_rows(frame: pd.DataFrame, separator: str, n_columns: int) -> None:
    """A stray quote makes one cell of everything up to the next, with a whole row to each line."""
    cells = frame.to_numpy().ravel().tolist()
    if n_columns < 2 or "\n" not in "".join(cell for cell in cells if type(cell) is str):
        return
    for place, cell in enumerate(cells):
        lines = cell.count("\n") if isinstance(cell, str) else 0
        if lines and cell.count(separator) == lines * (n_columns - 1):
            warnings.warn(
                f"A quoted cell in data row {frame.index[place // frame.shape[1]] + 1} holds what "
                f"looks like {rows_text(lines)} more. If so, remove or double its opening quote.",
                stacklevel=1,
            )
            return


@contextlib.contextmanager
def _explained(source: Source) -> Iterator[None]:
    """Say what to do about a file that its reader refuses."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{source.path} is not {source.encoding} text. Name its encoding: Excel writes "
            "--encoding cp1252 or --encoding utf-16."
        ) from error
    except pd.errors.ParserError as error:
        raise ValueError(
            f"Cannot read {source.path}: {str(error).strip()}. Check its quotes, and --separator."
        ) from error
    except (zipfile.BadZipFile, LookupError, ParseError) as error:
        raise ValueError(f"Cannot read {source.path}: {error}.") from error


def _workbook(source: Source, wanted: Sequence[str], whole: bool) -> Iterator[Any]:
    require("openpyxl", "xlsx")
    with _explained(source), warnings.catch_warnings(action="ignore"):  # of styles that it drops
        options = {"header": None, "dtype": object, "na_filter": False, "engine": "openpyxl"}
        sheets = pd.read_excel(source.path, source.sheet and [source.sheet], **options)
    headers = {name: _header(sheet, wanted) for name, sheet in sheets.items()}
    best = max(headers, key=lambda name: headers[name][:2])
    rivals = [name for name in headers if headers[name].n_matched == headers[best].n_matched > 0]
    if len(rivals) > 1:
        raise ValueError(
            f"Sheets {listed(rivals)} of {source.path} could each be meant. Give --sheet."
        )
    frame = sheets[best].iloc[headers[best].row + 1 :]
    yield _body(headers[best], frame[frame.ne("").any(axis=1)].reset_index(drop=True), source)


def _parquet(source: Source, wanted: Sequence[str], whole: bool) -> Iterator[Any]:
    with require("pyarrow.parquet", "parquet").ParquetFile(source.path) as file:
        names = file.schema_arrow.names
        for piece in [file.read()] if whole else file.iter_batches(1 + _PIECE // len(names)):
            # Lists, records, decimals and integers with gaps all go by their text.
            frame = piece.to_pandas(ignore_metadata=True, integer_object_nulls=True)
            yield names, frame.apply(lambda x: x.map(str, "ignore") if x.dtype == object else x)
