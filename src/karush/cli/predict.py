"""karush predict, which holds one piece of the data at a time."""

import contextlib
import re
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from karush.cli.errors import warn
from karush.cli.inputs import model_of, tables_for
from karush.cli.terminal import working
from karush.io.cells import Findings
from karush.io.features import Labels
from karush.io.files import replacing
from karush.io.table_model import TableModel, encode_table
from karush.io.tables import Table

#: Text that a spreadsheet would run. `-1` and `+ve` can call nothing, and are left as they are.
_FORMULA = re.compile(r"\s*([=@].|[+-].*[(|!])", re.DOTALL)


def _written(texts: Sequence[Any], as_json: bool) -> Any:
    """Cells for the output. In CSV, an apostrophe keeps what looks like a formula as text."""
    cells = np.array(texts, object)
    for place, text in enumerate(() if as_json else texts):
        if isinstance(text, str) and _FORMULA.match(text):
            cells[place] = "'" + text
    return cells


def _frame(
    model: TableModel, table: Table, given: SimpleNamespace, findings: Findings
) -> pd.DataFrame:
    predicted, probabilities = model.outputs(encode_table(model.features, table, findings))
    target, kept = model.target, [table[name] for name in given.keep or ()]
    columns = {cells.name: _written(cells.distinct, given.json)[cells.codes] for cells in kept}
    name = f"predicted {target.name}" if target.name in columns else target.name
    if isinstance(target, Labels):
        columns[name] = _written(target.spellings, given.json)[predicted]
        if given.proba and probabilities is not None:
            names = (f"P({label})" for label in target.spellings)
            columns |= zip(names, probabilities.T, strict=True)
    else:
        columns[name] = predicted
    return pd.DataFrame(columns).set_axis(_written(list(columns), given.json), axis=1)


def predict(given: SimpleNamespace) -> None:
    model, findings, n_rows = model_of(given), Findings(), 0
    if given.proba and not model.calibrated:
        raise ValueError(f"--proba needs a calibrated classifier, and {given.model} is not one.")
    suffix = given.output.suffix.lower() if given.output else ""
    if suffix in (".parquet", ".xlsx"):
        raise ValueError("Predictions are written as text. End --output in .csv or .tsv.")
    output = replacing(given.output) if given.output else contextlib.nullcontext(sys.stdout.buffer)
    with output as file, working("Predicting", shown=bool(given.output)) as status:
        for table in tables_for(model, given, given.keep or ()):
            frame = _frame(model, table, given, findings)
            if given.json:
                text = frame.to_json(orient="records", lines=True, double_precision=15)
            else:
                separator = "\t" if suffix == ".tsv" else ","
                text = frame.to_csv(sep=separator, header=not n_rows, index=False)
            file.write(text.encode())
            n_rows += len(frame)
            status(f"Predicted {n_rows:,} rows")
    for line in findings.lines():
        warn(line)
