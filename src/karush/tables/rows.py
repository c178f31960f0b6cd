"""The rows of a table that are not data: units, footnotes, totals, and those with no target."""

import re
from collections.abc import Collection

import numpy as np

from karush.runtime.arrays import Indices, Mask
from karush.tables.cells import Cells, Findings, Table, counted, take_rows
from karush.tables.header import listed
from karush.tables.number_format import NO_NUMBER

#: More rows than this with no number in them are a pattern in the data, and not remarks on it.
_MOST_REMARKS = 10
#: A summary lies in the first row, or in so many last ones.
_CLOSING_ROWS = 3
#: A row with no name could be the sum of fewer rows than this by chance.
_LEAST_SUMMED = 6
_SUMMARY = re.compile(r"(grand |overall )?totals?|sum", re.IGNORECASE)
#: These are ordinary words too, so they count only beside a total.
_AVERAGE = re.compile(r"average|avg|mean", re.IGNORECASE)
_SUBTOTAL = re.compile(r"\b(sub)?totals?\b", re.IGNORECASE)
#: These may be real labels: North America, no symptom, the negative class.
MAYBE_LABELS = {"na", "none", "-"}
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")


def _columns(table: Table) -> list[Cells]:
    return [column for column in table.values() if isinstance(column, Cells)]


def _holds_numbers(cells: Cells) -> bool:
    if cells.texts and not np.isfinite(cells[:50].values).any():
        return False  # which spares reading every cell of a column of words
    return bool(cells.counts[np.isfinite(cells.values)].sum() > len(cells.codes) / 2)


def _remarks(table: Table, target: Cells, labels: Collection[str]) -> Indices:
    """Rows of units, types or notes: they have no number, and a target that no other row has."""
    rare = np.isinf(target.values) & (target.counts <= 2)
    rare[[at for at in np.flatnonzero(rare) if target.words[at] in labels]] = False
    numeric = list(filter(_holds_numbers, _columns(table))) if rare.any() else []
    remark = rare[target.codes] & bool(numeric)
    for column in numeric:
        remark &= ~np.isfinite(column.values)[column.codes]
    remark &= ~np.isin(target.codes, target.codes[~remark])
    return np.flatnonzero(remark & (remark.sum() <= _MOST_REMARKS))


def _lone_words(cells: Cells, rows: Indices) -> list[tuple[int, str]]:
    """Those of some rows that have a cell that no other row has, with its text."""
    lone = rows[cells.counts[cells.codes[rows]] == 1].tolist()
    return [(row, str(cells.distinct[cells.codes[row]]).strip(" :")) for row in lone]


def _adds_up(columns: list[Cells], rows: Indices, least: int) -> bool:
    """Whether in most columns of numbers the last row is the sum of at least so many others."""
    verdicts = []
    for column in columns:
        last = column.number_format.value(column.distinct[column.codes[rows[-1]]])
        if np.isfinite(last) and last:
            x = column.values[column.codes[rows[:-1]]]
            x = x[np.isfinite(x) & (x != 0)]
            verdicts.append(len(x) >= least and abs(x.sum() - last) <= 1e-4 * abs(last))
    return 2 * sum(verdicts) > len(verdicts)


def _subtotals(cells: Cells, columns: list[Cells], rows: Indices) -> list[int]:
    """The rows that a column calls totals, if the first of them is one. It may be a mere word."""
    if "total" not in "".join(cells.texts).lower():
        return []
    called = np.array([bool(_SUBTOTAL.search(str(cell))) for cell in cells.distinct])
    named = rows[called[cells.codes[rows]]]
    return named.tolist() if len(named) and _adds_up(columns, rows[rows <= named[0]], 2) else []


def totals_among(table: Table, rows: Indices) -> list[int]:
    """Those of some rows that sum up the others."""
    if len(_columns(table)) < len(table):
        return []  # LIBSVM text
    columns = [column for column in _columns(table) if column.distinct.ndim == 1]
    worded = [column for column in columns if column.texts]
    ends = np.union1d(rows[:1], rows[-_CLOSING_ROWS:])
    words = [each for column in worded for each in _lone_words(column, ends)]
    totals = {row for row, word in words if _SUMMARY.fullmatch(word)}
    totals.update(*(_subtotals(column, columns, rows) for column in worded))
    if totals:
        return sorted(totals | {row for row, word in words if _AVERAGE.fullmatch(word)})
    return rows[-1:].tolist() if _adds_up(columns, rows, _LEAST_SUMMED) else []


def data_rows(table: Table, target: str, notes: list[str], labels: Collection[str] = ()) -> Table:
    """The table without its remarks and totals. `labels` are known to be classes."""
    cells = table[target]
    remarks, kept = _remarks(table, cells, labels), np.ones(len(cells.codes), bool)
    kept[remarks] = False
    for row in remarks:
        word = cells.words[cells.codes[row]][:60]
        notes.append(
            f"Data row {cells.rows[row]} has no numbers, and the target {word!r}. It is taken for "
            "units or a remark, and is left out."
        )
    rows = np.flatnonzero(kept & ~np.isnan(cells.values)[cells.codes])
    for row in totals_among(table, rows) if len(rows) else ():
        notes.append(f"Data row {cells.rows[row]} is a total, and is left out.")
        kept[row] = False
    return table if kept.all() else take_rows(table, kept)


def _no_label(cells: Cells, labels: Collection[str]) -> Mask:
    """The distinct cells that say that a row's class is not known."""
    words = np.array(cells.words, object)
    signs = NO_NUMBER - MAYBE_LABELS
    absent = np.array(
        [w.casefold() in signs or bool(SPREADSHEET_ERROR.fullmatch(w)) for w in words]
    )
    if np.isfinite(cells.values[~absent]).any() and not np.isinf(cells.values[~absent]).any():
        absent |= np.isnan(cells.values)  # among numbers, NA is no label either
    # They are labels after all in "null" against "alternative", and among ".", "?" and "!".
    rest = set(words[~absent])
    if not labels and (len(rest) < 2 or not any(map(str.isalnum, "".join(rest)))):
        absent[:] = False
    return (absent & ~np.isin(words, list(labels))) | (words == "")


def with_target(
    table: Table, target: str, classifies: bool, notes: list[str], labels: Collection[str] = ()
) -> Table:
    """The rows that have a target. `labels` are known to be classes."""
    cells, findings = table[target], Findings()
    if classifies:
        absent = _no_label(cells, labels)
        known = ~absent[cells.codes]
    else:
        absent = ~np.isfinite(cells.values)
        known = ~np.isnan(cells.numbers(findings, ", or --task classification"))
    if count := np.count_nonzero(~known):
        words = sorted({cells.words[at] for at in np.flatnonzero(absent)} - {""}) * classifies
        what = f"empty or {listed(words)}" if words else "empty"
        notes += [*findings.lines(), f"{target}: {what} in {counted(count)}, left out."]
    if not known.any():
        raise ValueError(f"Column {target!r} is empty, so there is nothing to learn or score.")
    return dict(table) if known.all() else take_rows(table, known)
