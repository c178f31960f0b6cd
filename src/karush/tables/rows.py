"""The rows of a table that are not data: units, footnotes, totals, and those with no target.

Left in, each would become a class of its own or an extreme value. Whatever is left out is reported.
"""

import re
from collections.abc import Collection
from itertools import islice

import numpy as np

from karush.runtime.arrays import Indices, Mask
from karush.tables.cells import LARGEST, Cells, Findings, Table, counted, take_rows
from karush.tables.header import listed
from karush.tables.number_format import NO_NUMBER

#: More rows than this with no number in them are a pattern in the data, and not remarks on it.
_MOST_REMARKS = 10
#: Totals lie in the first row, in so many last ones, or in rows that are called subtotals.
_CLOSING_ROWS = 5
#: A row with no name could be the sum of fewer rows than this by chance.
_LEAST_SUMMED = 6
#: So many columns of numbers are enough to show a total.
_COLUMNS_SUMMED = 7
_TOTAL = re.compile(r"(grand |overall )?totals?|sum", re.IGNORECASE)
_SUBTOTAL = re.compile(r"\b(sub)?totals?\b", re.IGNORECASE)
#: These are ordinary words too, so they count only beside a total or a true mean.
_STATISTIC = re.compile(
    r"average|avg|mean|median|min(imum)?|max(imum)?|count|sd|std", re.IGNORECASE
)
#: These may be real labels: North America, no symptom, the negative class.
MAYBE_LABELS = {"na", "nat", "none", "-"}
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#N/A")


def _columns(table: Table) -> list[Cells]:
    return [column for column in table.values() if isinstance(column, Cells)]


def _holds_numbers(cells: Cells) -> bool:
    if cells.texts and not np.isfinite(cells[:50].values).any():
        return False  # which spares reading every cell of a column of words
    return bool(cells.counts[np.isfinite(cells.values)].sum() > len(cells.codes) / 2)


def _remarks(table: Table, target: Cells, labels: Collection[str]) -> Indices:
    """Rows of units, types or notes: they have words for numbers, and a target of their own."""
    rare = ~np.isfinite(target.values) & (target.counts <= 2)
    rare[[at for at in np.flatnonzero(rare) if target.words[at] in ("", *labels)]] = False
    numeric = list(filter(_holds_numbers, _columns(table))) if rare.any() else []
    remark = rare[target.codes] & bool(numeric)
    x = np.array([np.where(c.in_other_units, 0, c.values)[c.codes[remark]] for c in numeric])
    remark[remark] = np.isinf(x).sum(axis=0) >= np.isfinite(x).sum(axis=0)  # a unit may be 1
    remark &= ~np.isin(target.codes, target.codes[~remark])
    return np.flatnonzero(remark & (remark.sum() <= _MOST_REMARKS))


def _lone_words(cells: Cells, rows: Indices) -> list[tuple[int, str]]:
    """Those of some rows that have a cell that no other row has, with its text."""
    lone = rows[cells.counts[cells.codes[rows]] == 1].tolist()
    return [(row, str(cells.distinct[cells.codes[row]]).strip(" :")) for row in lone]


def _adds_up(columns: list[Cells], rows: Indices, named: bool, mean: bool = False) -> Mask:
    """For each row, whether in most columns it is the sum, or the mean, of the rows above it.

    Small whole numbers often add up by chance. So unless the row is `named` as a total, it must
    sum several rows, to a value that no other row has.
    """
    votes = np.zeros(len(rows), np.int8)
    for column in columns:
        codes = column.codes[rows]
        x = np.where(np.abs(column.values) <= LARGEST, column.values, 0)[codes]
        above, n_above = np.append(0, x[:-1].cumsum()), np.cumsum(x != 0) - 1
        above /= np.arange(len(x)).clip(1) if mean else 1
        close = np.abs(above - x) <= (1e-2 if mean else 1e-4) * np.abs(x)
        sure = n_above > 1 if named else (n_above >= _LEAST_SUMMED) & (column.counts[codes] == 1)
        votes += np.where(close & sure, 1, -1) * (x != 0)
    return votes > 0


def _subtotals(cells: Cells, numeric: list[Cells], rows: Indices) -> list[int]:
    """The rows that a column calls totals, if the first of them is one. It may be a mere word."""
    if "total" not in "".join(cells.texts).lower():
        return []
    called = np.array([bool(_SUBTOTAL.search(str(cell))) for cell in cells.distinct])
    chosen = called[cells.codes[rows]]
    return rows[chosen].tolist() if _adds_up(numeric, rows, named=True)[chosen.argmax()] else []


def totals_among(table: Table, rows: Indices) -> list[int]:
    """Those of some rows that sum up the others."""
    if len(columns := _columns(table)) < len(table):
        return []  # LIBSVM text
    numeric = list(islice(filter(_holds_numbers, columns), _COLUMNS_SUMMED))
    worded, closing = [column for column in columns if column.texts], rows[-_CLOSING_ROWS:]
    words = [each for column in worded for each in _lone_words(column, closing)]
    totals = {row for row, word in words if _TOTAL.fullmatch(word)}
    totals.update(*(_subtotals(column, numeric, rows) for column in worded))
    if _adds_up(numeric, rows[::-1], named=False)[-1]:
        totals.add(int(rows[0]))
    sums = _adds_up(numeric, rows, named=False)[-_CLOSING_ROWS:]
    totals.update(closing[sums.cumsum() > 0].tolist())  # what follows the sum is not data either
    if statistics := {row for row, word in words if _STATISTIC.fullmatch(word)}:
        means = rows[_adds_up(numeric, rows, named=True, mean=True)].tolist()
        totals |= statistics if totals or statistics.intersection(means) else set()
    return sorted(totals)


def data_rows(table: Table, target: str, notes: list[str], labels: Collection[str] = ()) -> Table:
    """The table without its remarks and totals. `labels` are known to be classes."""
    cells = table[target]
    remarks, kept = _remarks(table, cells, labels), np.ones(len(cells.codes), bool)
    kept[remarks] = False
    for row in remarks:
        word = cells.words[cells.codes[row]][:60]
        notes.append(
            f"Data row {cells.rows[row]} lacks numbers, and has the target {word!r}. It is taken "
            "for units or a remark, and is left out."
        )
    rows = np.flatnonzero(kept & ~np.isnan(cells.values)[cells.codes])
    kept[_noted_totals(table, rows, notes)] = False
    return table if kept.all() else take_rows(table, kept)


def _noted_totals(table: Table, rows: Indices, notes: list[str]) -> list[int]:
    totals = totals_among(table, rows) if len(rows) else []
    numbers = _columns(table)[0].rows[totals]
    notes += [f"Data row {number} is a total, and is left out." for number in numbers]
    return totals


def without_totals(table: Table, notes: list[str]) -> Table:
    """For a table with no target."""
    if not (columns := _columns(table)):
        return table
    rows = np.arange(len(columns[0].codes))
    totals = _noted_totals(table, rows, notes)
    return take_rows(table, np.delete(rows, totals)) if totals else table


def without_blanks(table: Table, used: Collection[str], notes: list[str]) -> Table:
    """For a table with no target: the rows that have anything in the columns that are used."""
    columns = _columns({name: table[name] for name in used})
    blank = np.all([np.isnan(column.values)[column.codes] for column in columns], axis=0)
    if not columns or not blank.any():
        return table
    notes.append(f"Every column that is used is empty in {counted(blank.sum())}, left out.")
    return take_rows(table, ~blank)


def _no_label(cells: Cells, labels: Collection[str]) -> Mask:
    """The distinct cells that say that a row's class is not known."""
    words = np.array(cells.words, object)
    signs = NO_NUMBER - MAYBE_LABELS - ({"--", "---"} if "+" in cells.words else set())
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
        remedy = "--task classification" * (2 * len(cells.distinct) <= len(cells.codes))
        known = ~np.isnan(cells.numbers(findings, remedy))
        # However few they are, these may be all the largest values, and so are no strays.
        if (other := cells.in_other_units).any() and not cells.number_format.lenient:
            raise cells.fault_of_numbers(other, cells.counts[other].sum())
    if count := np.count_nonzero(~known):
        words = sorted({cells.words[at] for at in np.flatnonzero(absent)} - {""}) * classifies
        what = f"empty or {listed(words)}" if words else "empty"
        notes += [*findings.lines(), f"{target}: {what} in {counted(count)}, left out."]
    if not known.any():
        raise ValueError(f"Column {target!r} is empty, so there is nothing to learn or score.")
    return dict(table) if known.all() else take_rows(table, known)
