"""karush predict, which holds one piece of the data at a time."""

import contextlib
import csv
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from types import SimpleNamespace

import numpy as np

from karush.cli.errors import warn
from karush.cli.inputs import model_of, tables_for
from karush.cli.sections import abridged
from karush.cli.summary import is_from_fit
from karush.cli.terminal import working
from karush.runtime.arrays import Indices, Matrix
from karush.runtime.files import replacing
from karush.tables.cells import Cells, Findings
from karush.tables.encode import ClassColumn
from karush.tables.model import TableModel
from karush.tables.rows import totals_among
from karush.tables.source import COMPRESSED, PARQUET, WORKBOOK

#: So many cells of output are formed at a time, however many classes have a column.
_BATCH_CELLS = 2**18
#: Text that a spreadsheet would compute: after a sign, an operator or the address of a cell.
#: `-1`, `-1e-5` and `+ve` are left as they are.
_FORMULA = re.compile(
    r"\s*([=@].|[+-](?![\d.,]+[eE][+-]\d+$)(?=.*\w)(.*[-+*/^&=<>(|!]|\s*\$?[a-zA-Z]{1,3}\$?\d))",
    re.DOTALL,
)


def _as_text(cells: Iterable[object]) -> list[object]:
    """For CSV, where an apostrophe keeps what looks like a formula as text."""
    return [f"'{cell}" if type(cell) is str and _FORMULA.match(cell) else cell for cell in cells]


def _copied(cell: object) -> object:
    if isinstance(cell, Decimal):
        return f"{cell:f}"  # 0.00000000, and not 0E-8
    return "" if cell != cell else cell  # NaN is an empty cell


def _spelled(distinct: Sequence[object], codes: Indices, as_json: bool) -> list[object]:
    cells = map(_copied, distinct)
    return np.fromiter(cells if as_json else _as_text(cells), object)[codes].tolist()


def _columns(
    model: TableModel, X: Matrix, kept: list[Cells], given: SimpleNamespace, as_json: bool
) -> dict[str, list[object]]:
    columns = {cells.name: _spelled(cells.contents(), cells.codes, as_json) for cells in kept}
    target, predicted = model.target, model.predictions(X)
    name = f"predicted {target.name}" if target.name in columns else target.name
    if model.kind == "one-class" and is_from_fit(model):
        scores = -model.decisions(X)
        return columns | {name: (scores > 0).tolist(), "anomaly score": scores.tolist()}
    if not isinstance(target, ClassColumn):
        more = {"score": model.decisions(X).tolist()} if given.scores else {}
        return columns | {name: predicted.tolist()} | more
    columns[name] = _spelled(target.spellings, predicted, as_json)
    if given.proba:
        names = (f"P({label})" for label in target.spellings)
        columns |= zip(names, model.probabilities(X).T.tolist(), strict=True)
    if given.scores:  # two classes have one, which is positive for the second
        values = model.decisions(X).reshape(len(predicted), -1).T
        names = (f"score({label})" for label in target.spellings[-len(values) :])
        columns |= zip(names, values.tolist(), strict=True)
    return columns


def _lines(columns: dict[str, list[object]], separator: str | None, header: bool) -> str:
    """With no separator, a JSON object a line."""
    rows = zip(*columns.values(), strict=True)
    if separator is None:
        encode = json.JSONEncoder(default=str).encode
        return "".join(encode(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    # The writer quotes only the line breaks that it ends its own rows with, so it is given both.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=separator)
    if header:
        writer.writerow(_as_text(columns))
    writer.writerows(rows)
    return "".join([line[:-2] + "\n" for line in lines])


def _batches(
    model: TableModel, given: SimpleNamespace, findings: Findings
) -> Iterator[tuple[Matrix, list[Cells]]]:
    """Encoded rows, and the cells that are to be copied beside their predictions."""
    names = given.keep or ()
    step = (
        _BATCH_CELLS // (model.estimator.model.n_classes if given.proba or given.scores else 1) + 1
    )
    for table in tables_for(model, given, names):
        X = model.encode(table, findings)
        for start in range(0, X.shape[0], step):
            rows = slice(start, start + step)
            yield X[rows], [table[name][rows] for name in names]
    for row in totals_among(table, np.arange(X.shape[0])):  # a file's last piece has its totals
        number = next(iter(table.values())).rows[row]
        warn(f"Data row {number} is a total. It has a prediction, to keep the rows in line.")


def predict(given: SimpleNamespace) -> None:
    model, findings, n_rows = model_of(given), Findings(), 0
    if given.proba and not model.calibrated:
        raise ValueError(f"--proba needs a calibrated classifier, and {given.model} is not one.")
    if given.scores and model.kind == "regression":
        raise ValueError(f"{given.model} is a regression, whose only scores are its predictions.")
    suffix = given.output.suffix.lower() if given.output else ""
    if suffix in (*PARQUET, *WORKBOOK, *COMPRESSED, ".zip"):
        raise ValueError("Predictions are written as text. End --output in .csv, .tsv or .jsonl.")
    as_json = given.json or suffix in (".json", ".jsonl")
    separator = None if as_json else "\t" if suffix == ".tsv" else ","
    output = replacing(given.output) if given.output else contextlib.nullcontext(sys.stdout.buffer)
    with output as file, working("Predicting", shown=bool(given.output)) as status:
        for X, kept in _batches(model, given, findings):
            columns = _columns(model, X, kept, given, as_json)
            file.write(_lines(columns, separator, header=not n_rows).encode())
            n_rows += X.shape[0]
            status(f"Predicted {n_rows:,} rows")
    for line in abridged(findings.lines()):
        warn(line)
