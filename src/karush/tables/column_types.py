"""What each column of a training table is: numbers, categories, the target, or of no use."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from karush.tables.cells import Cells, Findings, counted
from karush.tables.encode import MOST_CATEGORIES, Categorical, Indexed, Numeric
from karush.tables.header import listed, name_key
from karush.tables.number_format import is_number
from karush.tables.read import Table

#: A target of whole numbers is classes, if it has no more values than this.
_MOST_CLASSES = 20
#: So few distinct cells say nothing about whether a column is identifiers, or amounts.
_FEW = 10
#: A number with a sign of currency, a unit, brackets or the like.
_AMOUNT = re.compile(r"\W{0,3}\d[\d.,' ]*\W{0,2}([^\W\d]{1,8}\d?([/.][^\W\d]{0,4}\d?)?)?")
#: The start of 2024-01-31, 31.01.2024, 1/31/24, 31 Jan 2024, Jan 31, 2024 or 9:30.
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\2(\d\d){1,2}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4}|\d\d?:\d\d\b"
)
#: `order id` and `OrderID`, but not `paid`.
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|index|key|no|nr|number)|^(row|unnamed)\W*\d*)\W*$|[a-z](Id|ID|Key|No)$"
)


@dataclass
class Plan:
    """The usable rows of a table, and what is to be made of them."""

    table: Table
    target: str
    classifies: bool = True
    #: The class of feature for each column that is used, in a fixed order.
    kinds: dict[str, Any] = field(default_factory=dict)
    #: Why each of the others is not.
    set_aside: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def take_rows(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def _numeric_share(cells: Cells) -> float:
    """Of the cells that are not empty, the share that seem meant as numbers."""
    filled, numeric = ~np.isnan(cells.values), np.isfinite(cells.values)
    for place in np.flatnonzero(filled & ~numeric):
        word = cells.words[place]
        numeric[place] = is_number(word) or (len(filled) > _FEW and _AMOUNT.fullmatch(word))
    share = cells.counts[numeric].sum() / max(cells.counts[filled].sum(), 1)
    # Many different numbers are numbers, however often a word such as "unknown" stands in.
    return max(share, numeric.sum() / filled.sum()) if numeric.sum() > 2 * _FEW else share


def _counts_rows(cells: Cells) -> bool:
    """Whether numbers are all different, and are consecutive or named as an identifier."""
    x = cells.values
    if not (_FEW < len(x) == len(cells.codes) and np.isfinite(x).all() and (x % 1 == 0).all()):
        return False
    return bool(_IDENTIFIER.search(cells.name)) or np.ptp(x) < len(x)


def _holds_dates(cells: Cells) -> bool:
    """Whether it has too many dates or times for each to be a category."""
    if np.isinf(cells.values).sum() <= 2 * _FEW:
        return False
    return sum(map(bool, map(_DATE.match, cells.words))) > 0.9 * (~np.isnan(cells.values)).sum()


def _kind(cells: Cells) -> Any:
    """A class of feature, or else the reason for having none."""
    if _holds_dates(cells):
        return "dates or times"
    share, n_distinct = _numeric_share(cells), len(cells.distinct)
    if np.isnan(cells.values).all() and len(set(cells.words)) == 1:
        return "empty"
    if share > 0.9:
        if n_distinct < _FEW and len(set(cells.values[~np.isnan(cells.values)])) == 1:
            if np.isinf(cells.values).any():
                return Numeric
            return Categorical if np.isnan(cells.values).any() else "constant"
        return "an identifier" if _counts_rows(cells) else Numeric
    counts = cells.word_counts()
    if len(counts) == 1:
        return "constant"
    filled = counts.total() - counts.pop("", 0)
    # Codes such as ticket numbers are digits in some rows, and many different words in others.
    n_words = np.isinf(cells.values).sum()
    if n_words > _FEW and 2 * len(counts) > filled:
        return f"free text or identifiers, {len(counts):,} different in {counted(filled)}"
    return Numeric if share > 0.5 else Categorical


def with_target(table: Table, target: str, classifies: bool, notes: list[str]) -> Table:
    """All but a closing row of totals, and rows without a target."""
    cells, findings = table[target], Findings()
    columns = [column for column in table.values() if isinstance(column, Cells)]
    if classifies:
        empty = np.array([not word for word in cells.words])
        if not np.isinf(cells.values).any() and np.isfinite(cells.values).any():
            empty |= np.isnan(cells.values)
        known = ~empty[cells.codes]
    else:
        known = ~np.isnan(cells.numbers(findings, ", or --task classification"))
    if count := np.count_nonzero(~known):
        notes += [*findings.lines(), f"{target}: empty in {counted(count)}, left out."]
    if not known.any():
        raise ValueError(f"Column {target!r} is empty, so there is nothing to learn or score.")
    last = np.flatnonzero(known)[-1]
    for column in columns:
        code = column.codes[last]
        word = str(column.distinct[code]).strip(" :").casefold()
        if column.counts[code] == 1 and word in ("total", "totals", "grand total", "sum"):
            notes.append(f"Data row {column.rows[last]} is a total, and is left out.")
            known[last] = False
    return dict(table) if known.all() else take_rows(table, known)


def _classifies(cells: Cells) -> bool:
    if _numeric_share(cells) <= 0.5:
        return True
    values = np.unique(cells.values[np.isfinite(cells.values)])
    few = len(values) <= min(_MOST_CLASSES, len(cells.codes) / 2)
    return len(values) <= 2 or (few and bool((values % 1 == 0).all()))


def make_plan(table: Table, target: str, classifies: bool | None, told: Mapping[str, Any]) -> Plan:
    """`told` gives some columns their kind, in place of what `_kind` would."""
    classifies = _classifies(table[target]) if classifies is None else classifies
    notes: list[str] = []
    table = with_target(table, target, classifies, notes)
    plan = Plan(table, target, classifies, notes=notes)
    _check_target(plan)
    for name in sorted(table.keys() - {target}, key=lambda name: (name_key(name), name)):
        column = table[name]
        kind = told.get(name) or (_kind(column) if isinstance(column, Cells) else Indexed)
        if isinstance(kind, str):
            plan.set_aside[name] = kind
            continue
        plan.kinds[name] = kind
        if kind is Numeric:
            column.numbers(Findings(), f", or --categorical {name!r}, or --drop {name!r}")
            # That was the verdict on the whole column, which holds for any part of it.
            table[name] = replace(column, spelling=replace(column.spelling, lenient=True))
        elif kind is Categorical:
            notes += _remarks(column)
            if (n := len(column.word_counts())) > MOST_CATEGORIES:
                notes.append(f"{name}: only the {MOST_CATEGORIES} commonest of {n:,} are used.")
    if len(table) == 1:
        raise ValueError(f"{target!r} is the only column, so there is nothing to learn it from.")
    if not plan.kinds:
        reasons = "; ".join(f"{name!r} is {why}" for name, why in [*plan.set_aside.items()][:20])
        raise ValueError(
            f"No column is left to learn from: {reasons}. --numeric or --categorical keeps one."
        )
    return plan


def _check_target(plan: Plan) -> None:
    cells = plan.table[plan.target]
    n_values, n = len(set(cells.words)), len(cells.codes)
    if n_values < 2:
        raise ValueError(
            f"Column {plan.target!r} has only one value, so there is nothing to learn."
        )
    if plan.classifies and n_values > max(n / 2, 2):
        raise ValueError(
            f"Column {plan.target!r} would be {n_values} classes in {n} rows, too many to learn. "
            "Check --target, or give --task regression if it holds numbers."
        )
    if plan.classifies:
        plan.notes += _remarks(cells)


def _remarks(cells: Cells) -> list[str]:
    counts, remarks = cells.word_counts(), []
    words = sorted(counts)
    folded = Counter(word.casefold() for word in words)
    if alike := [word for word in words if folded[word.casefold()] > 1]:
        remarks.append(f"{cells.name}: {listed(alike)} differ only in case, and are kept apart.")
    if _numeric_share(cells) > 0.5 and (words_among_numbers := np.isinf(cells.values)).any():
        remarks.append(
            f"{cells.name}: among numbers, {cells.cite(words_among_numbers)} is a category."
        )
    if lone := [word for word in words if word and counts[word] == 1]:
        remarks.append(f"{cells.name}: only one row has {listed(lone, 5)}.")
    if "na" in folded:
        remarks.append(f"{cells.name}: NA is kept as a category. --missing NA makes it empty.")
    return remarks
