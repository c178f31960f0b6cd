"""A file, and what the user and the model have said about how to read it.

Its name alone chooses the reader. Its first bytes serve only to name its form after a failure.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from karush.tables.cells import Declared
from karush.tables.number_format import NumberFormat

COMPRESSED = ".gz", ".bz2", ".xz"
PARQUET, WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")
_TEXT = ".csv", ".tsv", ".tab", ".arff"

#: A piece of a file that is streamed has so many cells, and at least so many rows.
_PIECE_CELLS, _PIECE_ROWS = 2**19, 1000

_CONVERT = "Save it as CSV, Parquet or xlsx first."
#: Forms that are not read, or not under just any name: their suffixes, first bytes and remedy.
_FORMS: dict[str, tuple[str, bytes, str]] = {
    "Parquet": ("", rb"PAR1", "End its name in .parquet."),
    "an OpenDocument spreadsheet": (".ods", rb"PK.{28}mimetypeapplication/vnd\.oasis", _CONVERT),
    "a workbook": ("", rb"PK.*(\[Content_Types\]|_rels/|docProps/|xl/)", "End its name in .xlsx."),
    "an archive of files": (".zip .7z .rar .tar .tgz", rb"PK\x03\x04|7z\xbc", "Unpack it first."),
    "a binary or encrypted Excel workbook": (".xls .xlsb", rb"\xd0\xcf\x11\xe0", _CONVERT),
    "Arrow or Feather": (".arrow .feather", rb"ARROW1|FEA1", _CONVERT),
    "ORC or Avro": (".orc .avro", rb"Obj\x01", _CONVERT),
    "a NumPy array": (".npy .npz", rb"\x93NUMPY", _CONVERT),
    "a pickle": (".pkl .pickle .joblib", rb"\x80[\x02-\x05]", _CONVERT),
    "HDF5 or MATLAB data": (".h5 .hdf5 .mat", rb"\x89HDF|MATLAB \d", _CONVERT),
    "data of R, SAS, SPSS or Stata": (".rds .rda .rdata .sas7bdat .sav .dta", rb"\$FL2", _CONVERT),
    "an SQLite database": (".sqlite", rb"SQLite format", _CONVERT),
    "a PDF document": (".pdf", rb"%PDF", _CONVERT),
    "JSON": (".json .jsonl .ndjson", rb'\s*(\[\s*[{\[]|\{\s*")', _CONVERT),
    "HTML or XML": (".html .htm .xml", rb"(?i)\s*<(\?xml|!doctype|html|table)", _CONVERT),
    "LIBSVM text": ("", rb"(#[^\n]*\n)*[-+\d.e]+\s+(qid|\d+):", "It has no named columns."),
}


class Piece(NamedTuple):
    """Some rows, as a reader gives them."""

    #: An array or a series for each name.
    columns: dict[str, pd.Series]
    number_format: NumberFormat
    declared: dict[str, Declared]


def piece_rows(width: int) -> int:
    return max(_PIECE_ROWS, _PIECE_CELLS // max(width, 1))


@dataclass(frozen=True)
class Source:
    path: Path
    separator: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    trust_quotes: bool = False
    no_header: bool = False
    number_format: NumberFormat = field(default_factory=NumberFormat)
    #: The names that the columns of a file with no header may have. Its width chooses among them.
    layouts: Sequence[Sequence[str]] = ()
    #: Columns that are not read as numbers, and so say nothing of the decimal mark.
    worded: Sequence[str] = ()
    #: Those of them that are not used at all.
    dropped: Sequence[str] = ()
    #: Other columns whose cells must keep their spelling.
    verbatim: Sequence[str] = ()

    @property
    def compression(self) -> str:
        return suffix if (suffix := self.path.suffix.lower()) in COMPRESSED else ""

    @property
    def suffix(self) -> str:
        """That of its name, or of its contents if it is compressed. A folder holds Parquet."""
        if self.path.is_dir():
            return PARQUET[0]
        return Path(self.path.stem if self.compression else self.path).suffix.lower()

    @property
    def tabular(self) -> bool:
        """Whether its name says that it is not LIBSVM text."""
        return self.suffix in (*_TEXT, *PARQUET, *WORKBOOK)

    def refuse_other_forms(self, expected: str) -> None:
        """Say what a file is that could not be read, unless it is of the expected form."""
        start = b""
        if self.path.is_file() and not self.compression:
            with open(self.path, "rb") as file:
                start = file.read(400)
        for form, (suffixes, first_bytes, remedy) in _FORMS.items():
            if self.suffix in suffixes.split() or re.match(first_bytes, start, re.DOTALL):
                if form == expected:
                    return
                raise ValueError(f"{self.path} is {form}. {remedy}") from None

    @contextlib.contextmanager
    def blamed_for(self, *faults: type[Exception]) -> Iterator[None]:
        """Name the file in the errors of the library that reads it."""
        try:
            yield
        except faults as error:
            if getattr(error, "filename", None):
                raise
            cause = str(error).strip().rstrip(".")
            raise ValueError(f"Cannot read {self.path}: {cause}.") from error
