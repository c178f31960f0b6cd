"""karush predict, which holds one piece of the data at a time."""

import contextlib
import csv
import io
import json
import re
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from karush.cli.errors import warn
from karush.cli.inputs import model_of, tables_for
from karush.cli.sections import abridged
from karush.cli.terminal import working
from karush.io.files import replacing
from karush.tables.cells import Findings
from karush.tables.encode import Labels
from karush.tables.model import TableModel, encode_table
from karush.tables.read import Table

#: Text that a spreadsheet would run. `-1` and `+ve` can call nothing, and are left as they are.
_FORMULA = re.compile(r"\s*([=@].|[+-].*[(|!])", re.DOTALL)


def _as_text(cells: Sequence[Any]) -> list[Any]:
    """For CSV, where an apostrophe keeps what looks like a formula as text."""
    return [f"'{cell}" if type(cell) is str and _FORMULA.match(cell) else cell for cell in cells]


def _columns(
    model: TableModel, table: Table, given: SimpleNamespace, findings: Findings, as_json: bool
) -> dict[str, list[Any]]:
    def spelled(distinct: Sequence[Any], codes: Any) -> list[Any]:
        cells = np.where(pd.isna(distinct), "", np.array(distinct, object)).tolist()
        return np.array(cells if as_json else _as_text(cells), object)[codes].tolist()

    predicted, probabilities = model.outputs(encode_table(model.features, table, findings))
    target, kept = model.target, [table[name] for name in given.keep or ()]
    columns = {cells.name: spelled(cells.distinct.tolist(), cells.codes) for cells in kept}
    name = f"predicted {target.name}" if target.name in columns else target.name
    if not isinstance(target, Labels):
        return columns | {name: predicted.tolist()}
    columns[name] = spelled(list(target.spellings), predicted)
    if given.proba and probabilities is not None:
        names = (f"P({label})" for label in target.spellings)
        columns |= zip(names, probabilities.T.tolist(), strict=True)
    return columns


def _lines(columns: dict[str, list[Any]], separator: str | None, header: bool) -> str:
    """With no separator, a JSON object a line."""
    rows = zip(*columns.values(), strict=True)
    if separator is None:
        return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n")
    if header:
        writer.writerow(_as_text(list(columns)))
    writer.writerows(rows)
    return text.getvalue()


def predict(given: SimpleNamespace) -> None:
    model, findings, n_rows = model_of(given), Findings(), 0
    if given.proba and not model.calibrated:
        raise ValueError(f"--proba needs a calibrated classifier, and {given.model} is not one.")
    suffix = given.output.suffix.lower() if given.output else ""
    if suffix in (".parquet", ".pq", ".xlsx", ".gz", ".zip"):
        raise ValueError("Predictions are written as text. End --output in .csv, .tsv or .jsonl.")
    as_json = given.json or suffix in (".json", ".jsonl")
    separator = None if as_json else "\t" if suffix == ".tsv" else ","
    output = replacing(given.output) if given.output else contextlib.nullcontext(sys.stdout.buffer)
    with output as file, working("Predicting", shown=bool(given.output)) as status:
        for table in tables_for(model, given, given.keep or ()):
            columns = _columns(model, table, given, findings, as_json)
            file.write(_lines(columns, separator, header=not n_rows).encode())
            n_rows += len(next(iter(columns.values())))
            status(f"Predicted {n_rows:,} rows")
    for line in abridged(findings.lines()):
        warn(line)
