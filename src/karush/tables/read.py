"""Tables from files and data frames, as columns of cells.

Each reader gives raw pieces of a file. Here they get their row numbers and one number format, so
that what follows need not know where a table came from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from karush.libsvm.text import joined, stream_labelled
from karush.runtime.arrays import Given
from karush.tables.cells import FEATURES, LABEL, Cells, Table
from karush.tables.delimited import read_text
from karush.tables.header import all_numbered, locate, named_among, names_by_width
from karush.tables.number_format import NumberFormat
from karush.tables.parquet import read_parquet
from karush.tables.source import PARQUET, WORKBOOK, Piece, Source
from karush.tables.workbook import read_workbook


def stream_table(
    source: Source, wanted: Sequence[str], others: bool = False, whole: bool = False
) -> Iterator[Table]:
    """Pieces of the wanted columns, and of the others too if asked."""
    number_format, n_rows, guessed = None, 0, False
    for piece in _pieces(source, wanted, others, whole):
        if not (n := len(next(iter(piece.columns.values())))):
            continue
        before = number_format or piece.number_format
        table, number_format = _table(piece._replace(number_format=before), n_rows, source.worded)
        if guessed and number_format.decimal not in (None, before.learned or "."):
            raise ValueError(
                f"{source.path} shows that its decimal mark is {number_format.decimal!r}, but only "
                "after rows that were read with the other. Give --decimal . or --decimal , to say "
                "which it has."
            )
        if not (number_format.decimal or guessed or whole):
            numeric = table.keys() - named_among(table, source.worded)
            guessed = any(table[name].marked.any() for name in numeric)
        n_rows += n
        yield table
    if not n_rows:
        raise ValueError(f"{source.path} has a header but no rows of data.")


def _pieces(source: Source, wanted: Sequence[str], others: bool, whole: bool) -> Iterator[Piece]:
    read, form = read_text, ""
    if source.suffix in PARQUET:
        read, form = read_parquet, "Parquet"
    elif source.suffix in WORKBOOK:
        read, form = read_workbook, "a workbook"
    if form and source.path.is_file() and not source.path.stat().st_size:
        raise ValueError(f"{source.path} is empty.")
    if form and source.compression:
        raise ValueError(f"{source.path} is {form}, compressed again. Decompress it first.")
    try:
        yield from read(source, wanted, others, whole)
    except ValueError:
        source.refuse_other_forms(form)
        raise


def _table(piece: Piece, n_before: int, worded: Sequence[str]) -> tuple[Table, NumberFormat]:
    """A piece's columns as cells, and their number format once they have had their say."""
    rows = n_before + 1 + np.arange(max(map(len, piece.columns.values())))
    table = {
        name: Cells.of(name, column, rows, piece.declared.get(name))
        for name, column in piece.columns.items()
    }
    number_format, silent = piece.number_format, named_among(table, worded)
    if not number_format.decimal:
        texts = {n: c.texts for n, c in table.items() if n not in silent and not c.declared}
        number_format = number_format.settled(texts)
    return {n: replace(c, number_format=number_format) for n, c in table.items()}, number_format


def stream_libsvm(source: Source, whole: bool = False) -> Iterator[Table]:
    """Labels that are equal as numbers are one label, spelled as the first of them is."""
    pieces, first = stream_labelled(source.path, encoding=source.encoding), 1
    try:
        if whole:
            parts, labels = zip(*pieces, strict=True)
            pieces = iter([(joined(parts), [word for each in labels for word in each])])
        for (X, y), words in pieces:
            _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
            spelled = np.array([words[row].decode() for row in firsts.tolist()], object)
            yield {LABEL: Cells(LABEL, codes, spelled, first + np.arange(len(y))), FEATURES: X}
            first += len(y)
    except ValueError:
        source.refuse_other_forms("LIBSVM text")
        raise


def _series(column: Given) -> pd.Series:
    cell = column[0] if type(column) is list and len(column) == 1 else column
    if type(cell) in (str, float, bool) or (type(cell) is int and abs(cell) < 2**63):
        return np.array([cell], object if type(cell) is str else None)  # far quicker than a series
    if isinstance(column, pd.Series):
        return column
    if hasattr(column, "chunks"):  # Arrow's, which would lose its type on the way through NumPy
        return column.to_pandas(integer_object_nulls=True)
    is_matrix = isinstance(column, np.ndarray) and column.ndim == 2
    return pd.Series(list(column) if is_matrix else column)


def from_frame(
    frame: Given,
    wanted: Sequence[str],
    number_format: NumberFormat,
    worded: Sequence[str] = (),
    layouts: Sequence[Sequence[str]] = (),
) -> Table:
    """From a data frame of any library, or a dictionary of columns.

    A pandas index counts as columns. Columns go by their order if the training file had no header.
    """
    where = "The data frame"
    if type(frame) is list and len(frame) == 1 and isinstance(frame[0], dict):
        frame = {name: [cell] for name, cell in frame[0].items()}
    frame = pd.DataFrame(frame) if isinstance(frame, np.ndarray | list) else frame
    if isinstance(frame, pd.DataFrame) and named_among(map(str, frame.index.names), wanted):
        frame = frame.reset_index([name for name in frame.index.names if name not in frame])
    keys = list(frame) if isinstance(frame, dict) else []
    keys = list(getattr(frame, "column_names", getattr(frame, "columns", keys)))
    names = [str(key) for key in keys]
    if layouts and all_numbered(layouts[0]) and not named_among(names, wanted):
        names = names_by_width(len(names), layouts, where)
    columns = {n: _series(frame[keys[at]]) for n, at in locate(names, wanted, where).items()}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError("The columns differ in length. Give each a cell for every row.")
    return _table(Piece(columns, number_format, {}), 0, worded)[0]
