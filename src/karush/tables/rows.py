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
_SUMMARY = re.compile(r"(grand |overall )?totals?|sum", re.IGNORECASE)
#: These are ordinary words too, so they count only beside a total.
_AVERAGE = re.compile(r"average|avg|mean", re.IGNORECASE)
_SUBTOTAL = re.compile(r"sub-?total\b.*|(.+) total", re.IGNORECASE)
#: These may be real labels: North America, no symptom, the negative class.
MAYBE_LABELS = {"na", "none", "-"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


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


def _named_totals(cells: Cells, ends: Indices) -> tuple[list[int], list[int]]:
    """The rows that a column calls a total, and those that it calls an average."""
    texts = cells.texts
    if not texts:
        return [], []
    lone = [row for row in ends.tolist() if cells.counts[cells.codes[row]] == 1]
    words = {row: str(cells.distinct[cells.codes[row]]).strip(" :") for row in lone}
    totals = [row for row, word in words.items() if _SUMMARY.fullmatch(word)]
    if "total" in "".join(texts).lower():
        # A spreadsheet ends the rows of East with Subtotal or East Total, and all with a total.
        groups, found = set(texts), (_SUBTOTAL.fullmatch(str(c).strip()) for c in cells.distinct)
        named = np.array(
            [each is not None and (not each[1] or each[1] in groups) for each in found]
        )
        if totals or cells.counts[named].sum() < len(cells.codes) / 5:
            totals += np.flatnonzero(named[cells.codes]).tolist()
    return totals, [row for row, word in words.items() if _AVERAGE.fullmatch(word)]


def _adds_up(columns: list[Cells], rows: Indices) -> bool:
    """Whether the last of some rows is the sum of the others, in most columns of numbers."""
    verdicts = []
    for column in columns:
        last = column.number_format.value(column.distinct[column.codes[rows[-1]]])
        if np.isfinite(last) and last:
            x = column.values[column.codes[rows[:-1]]]
            x = x[np.isfinite(x) & (x != 0)]
            verdicts.append(len(x) > 5 and abs(x.sum() - last) <= 1e-4 * abs(last))
    return 2 * sum(verdicts) > len(verdicts)


def totals_among(table: Table, rows: Indices) -> list[int]:
    """Those of some rows that sum up the others."""
    columns = [column for column in _columns(table) if column.distinct.ndim == 1]
    ends = np.union1d(rows[:1], rows[-_CLOSING_ROWS:])
    named = [_named_totals(column, ends) for column in columns]
    if totals := {row for found, _ in named for row in found}:
        return sorted(totals.union(*(averages for _, averages in named)))
    return rows[-1:].tolist() if len(columns) == len(table) and _adds_up(columns, rows) else []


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
        [w.casefold() in signs or bool(_SPREADSHEET_ERROR.fullmatch(w)) for w in words]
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
