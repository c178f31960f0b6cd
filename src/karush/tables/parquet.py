"""A Parquet file, or a folder of them as Spark and Dask write. Columns keep their types."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pandas as pd

from karush.runtime.extras import require
from karush.tables.cells import Declared
from karush.tables.header import listed, locate
from karush.tables.source import PARQUET, Piece, Source, piece_rows

if TYPE_CHECKING:
    from pyarrow import Schema  # type: ignore[import-untyped]
    from pyarrow.parquet import FileMetaData  # type: ignore[import-untyped]


def read_parquet(
    source: Source, wanted: Sequence[str], others: bool, whole: bool
) -> Iterator[Piece]:
    require("pyarrow.parquet", "parquet")
    arrow = require("pyarrow", "parquet")
    with source.blamed_for(arrow.ArrowInvalid, OSError):
        pieces = (
            piece
            for part in _parts(source.path)
            for piece in _read_part(part, source, wanted, others, whole)
        )
        yield from [_joined(list(pieces), source)] if whole else pieces


def _parts(path: Path) -> list[Path]:
    """In the order of their numbers. Names that start with _ or . are the writer's own notes."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise ValueError(f"{path} is a Delta table, which keeps old rows too. Save it as Parquet.")
    parts = [
        part
        for part in path.rglob("*")
        if part.is_file()
        and part.suffix.lower() in (*PARQUET, "")
        and not any(name[0] in "_." for name in part.relative_to(path).parts)
    ]
    if not parts:
        raise ValueError(f"{path} is a folder with no Parquet files in it. Give the file to read.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def _partition(part: Path, folder: Path) -> dict[str, str]:
    """The columns that are given by the names of a part's folders, such as year=2024."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parts[:-1] if "=" in name)
    return {
        unquote(name): unquote(cell).removeprefix("__HIVE_DEFAULT_PARTITION__")
        for name, cell in pairs
    }


def _read_part(
    part: Path, source: Source, wanted: Sequence[str], others: bool, whole: bool
) -> Iterator[Piece]:
    with require("pyarrow.parquet", "parquet").ParquetFile(part) as file:
        stored = file.schema_arrow.names
        constants = {n: c for n, c in _partition(part, source.path).items() if n not in stored}
        names = [*stored, *constants]
        places = locate(names, wanted, part, others)
        types = _declared(file.schema_arrow)
        declared = {name: types.get(names[at]) for name, at in places.items()}
        read = [stored[at] for at in places.values() if at < len(stored)]
        size = piece_rows(_values_in_a_row(file.metadata))
        for batch in [file.read(read)] if whole else file.iter_batches(size, columns=read):
            columns = {
                name: batch.column(names[at]).to_pandas(integer_object_nulls=True)
                if at < len(stored)
                else pd.Series([constants[names[at]]] * batch.num_rows, dtype=object)
                for name, at in places.items()
            }
            yield Piece(columns, source.number_format, declared)


def _declared(schema: "Schema") -> dict[str, Declared]:
    """What pandas has noted of the columns. Parquet itself keeps only categories of text."""
    metadata = schema.pandas_metadata or {}
    columns = metadata.get("columns", ())
    categories = [c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"]
    index = [name for name in metadata.get("index_columns", ()) if isinstance(name, str)]
    return {name: "index" if name in index else "category" for name in [*categories, *index]}


def _values_in_a_row(metadata: "FileMetaData") -> int:
    """A list counts as its length."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    n_values = sum(group.column(at).num_values for at in range(group.num_columns))
    return int(n_values // max(group.num_rows, 1))


def _joined(pieces: list[Piece], source: Source) -> Piece:
    first, *rest = pieces
    columns, declared = dict(first.columns), dict(first.declared)
    for piece in rest:
        if differing := sorted(piece.columns.keys() ^ columns.keys()):
            raise ValueError(f"Only some parts of {source.path} have {listed(differing)}.")
    for name, column in first.columns.items() if rest else ():
        columns[name] = pd.concat([piece.columns[name] for piece in pieces], ignore_index=True)
        if isinstance(column.dtype, pd.CategoricalDtype):  # which parts of other levels would undo
            declared[name] = declared[name] or "category"
    return Piece(columns, first.number_format, declared)
