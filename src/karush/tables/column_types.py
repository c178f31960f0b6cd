"""What each column of a training table is: numbers, categories, dates, text, or of no use.

This is decided once, from all the rows, and the model stores it. Prediction never decides again.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from karush.multiclass import MOST_CLASSES
from karush.tables.cells import LARGEST, Cells, Findings, Table
from karush.tables.dates import Dates, formats_of, is_written_in, terse_format
from karush.tables.encode import MOST_CATEGORIES, Categorical, ClassColumn, Indexed, Numeric, Vector
from karush.tables.header import listed, name_key
from karush.tables.model import Feature
from karush.tables.number_format import BOOLEANS, CURRENCY, is_amount, is_number, split_unit
from karush.tables.rows import (
    MAYBE_LABELS,
    SPREADSHEET_ERROR,
    data_rows,
    with_target,
    without_blanks,
    without_totals,
)
from karush.tables.text import Text, texts_of, words_in

#: A class of feature, or else the reason for having none.
Kind: TypeAlias = type[Feature] | str

#: A target of whole numbers is classes, if it has no more values than this.
_MOST_WHOLE_CLASSES = 20
#: So few distinct cells say nothing about whether a column is identifiers, or amounts.
_FEW = 10
#: So many rows are enough to tell.
_SAMPLE = 2000
#: Cells with fewer words than this on average are names or codes, and not prose.
_PROSE_WORDS = 3
IDENTIFIER, _NAMES = "an identifier", "names or codes, as most of its cells differ"
_ROW_BY_ROW = f"{IDENTIFIER}, as each row has its own whole number (--numeric keeps it)"
_LISTS = "lists that differ in length, or are not of numbers"
#: A number with signs or a unit about it, whether or not they can be read.
_LIKE_A_NUMBER = re.compile(
    rf"(\W|{CURRENCY.pattern}){{0,3}}\d[\d.,' ]*\W{{0,2}}"
    r"([^\W\d]{1,8}\d?([/.][^\W\d]{0,4}\d?)?)?"
)
#: The start of 2024-01-31, 31.01.2024, 1/31/24, 31 Jan 2024, Jan 31, 2024 or 9:30.
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\2(\d\d){1,2}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4}|\d\d?:\d\d\b"
)

# These are sought in a column's name, as `name_has` spells it.
PERSON = "client|customer|participant|patient|subject"
_RECORD = "account|case|employee|household|member|mrn|order|person|sample|session|student|user"
#: `order id`, `userid`, `patient` and `patient no`, but not `paid`.
NAMED_ID = (
    rf"\b(id|key|uuid|guid)$|^id\b|^({PERSON})$|^({PERSON}|{_RECORD}) ?(id|no|nr|num|number)$"
)
#: What pandas and R call the column of row numbers that they write.
ROW_NUMBERS = r"^(unnamed [01]|level 0|rownames|index level \d+)$"
#: An identifier if its numbers behave as one's do, and otherwise a quantity, as `air index` is.
_SERIAL = rf"\b(index|no|nr|number)$|^(row|unnamed) ?\d*$|^({_RECORD})$"
#: Quantities that a table may have one row for each of.
_TIME = r"\b(year|yr|age|month|week|day|hour|minute|time)s?\b"
#: Quantities that an experiment may raise in steps of 1. Their numbers are just like row numbers.
_STEPPED = (
    r"\b(altitude|amount|angle|concentration|degree|depth|distance|dosage|dose|duration|frequency"
    r"|height|length|load|mass|percent|power|pressure|price|quantity|rpm|size|speed|temp"
    r"|temperature|voltage|volume|wavelength|weight|width)s?\b"
)


@dataclass
class Plan:
    """The usable rows of a table, and what is to be made of them."""

    table: Table
    #: None if the model is to find anomalies.
    target: str | None
    classifies: bool = True
    #: The class of feature for each column that is used, in a fixed order.
    kinds: dict[str, type[Feature]] = field(default_factory=dict)
    date_formats: dict[str, str] = field(default_factory=dict)
    #: Why each of the others is not.
    set_aside: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def name_has(cells: Cells, pattern: str) -> bool:
    """`OrderID` and `order_id` are both searched as `order id`."""
    words = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cells.name).casefold())
    return bool(re.search(pattern, " ".join(words)))


def _with_unit(cells: Cells) -> Cells:
    """The cells, read as amounts if most of them are numbers with the same unit."""
    texts = cells.texts
    if not texts or cells.unit or 2 * sum(map(is_amount, texts[:50])) < len(texts[:50]) - 2:
        return cells
    unread = cells.distinct[np.isinf(cells.values)][:_SAMPLE].tolist()
    units = Counter(filter(None, (split_unit(str(cell))[1] for cell in unread)))
    unit = max(units, key=units.__getitem__, default="")
    if 2 * units[unit] <= units.total():
        return cells
    # Among plain numbers a sign of currency changes nothing, but 12k or 12% might.
    plain = (np.isfinite(cells.values) & (cells.values != 0)).any()
    if CURRENCY.fullmatch(unit) or (not plain and (unit == "%" or units[unit] > _FEW)):
        return cells.read_with(unit=unit)
    return cells


def _with_units(table: Table) -> Table:
    return {name: _with_unit(c) if isinstance(c, Cells) else c for name, c in table.items()}


def _numeric_share(cells: Cells) -> float:
    """Of the cells that are not empty, the share that seem meant as numbers."""
    filled, numeric = ~np.isnan(cells.values), np.isfinite(cells.values)
    if not len(unread := np.flatnonzero(filled & ~numeric)):
        return float(filled.any())
    # A few cells such as "2 years" and "10+ years", each in many rows, are categories.
    varied = len(filled) > np.clip(len(cells.codes) / 2, _FEW, 2 * _FEW)
    for place in unread:
        word = cells.words[place]
        numeric[place] = is_number(word) or bool(varied and _LIKE_A_NUMBER.fullmatch(word))
    if len(filled) <= _FEW:  # beside "maybe", true and false are words
        numeric &= [word.casefold() not in BOOLEANS for word in cells.words]
    share = cells.counts[numeric].sum() / max(cells.counts[filled].sum(), 1)
    # Many different numbers are numbers, however often a word such as "unknown" stands in.
    return max(share, numeric.sum() / filled.sum()) if numeric.sum() > 2 * _FEW else share


def is_whole(cells: Cells) -> bool:
    return not (cells.values > np.floor(cells.values)).any()


def _holds_codes(cells: Cells) -> bool:
    """Whether its file calls it categories, or its whole numbers are padded as 00501 is."""
    if cells.declared == "category":
        return True
    if not (cells.texts and is_whole(cells)):
        return False
    texts = [cell.strip() if type(cell) is str else "" for cell in cells.distinct]
    padded = np.array([len(text) > 1 and text[0] == "0" and text.isdigit() for text in texts])
    return bool(cells.counts[padded].sum() > max(1, len(cells.codes) / 100))


def _why_serial(cells: Cells, target: Cells | None) -> str:
    """A reason, if whole numbers count the rows, or people or things that have a few rows each."""
    x = cells.values
    if not (len(x) > _FEW and np.isfinite(x).all() and is_whole(cells)) or cells.unit:
        return ""
    if name_has(cells, ROW_NUMBERS):
        return IDENTIFIER
    if name_has(cells, _TIME):
        return ""
    serial = name_has(cells, _SERIAL)
    if len(x) == len(cells.codes):
        quantity = (x.min() > 1500 and x.max() < 2200) or name_has(cells, _STEPPED)
        return _ROW_BY_ROW if serial or (np.ptp(x) < len(x) and not quantity) else ""
    counts_up = np.mean(np.diff(x[cells.codes]) == 1) > 0.8
    return IDENTIFIER if serial and (counts_up or _groups_rows(cells, target)) else ""


def _groups_rows(cells: Cells, target: Cells | None) -> bool:
    """Whether it has many values, which mostly repeat, and each has only one target."""
    return _FEW < len(cells.distinct) < 0.7 * len(cells.codes) and decides(cells, target)


def decides(cells: Cells, target: Cells | None) -> bool:
    """Whether rows that agree in a column always have the same target."""
    if target is None:
        return False
    targets = np.empty(len(cells.distinct), target.codes.dtype)
    targets[cells.codes] = target.codes
    return bool((targets[cells.codes] == target.codes).all())


def holds_dates(cells: Cells, more_than: int = 2 * _FEW) -> bool:
    """Whether it has more than so many dates or times. Fewer can each be a category."""
    if len(cells.distinct) > more_than and terse_format(cells):
        return True
    if np.isinf(cells.values).sum() <= more_than:
        return False
    return sum(map(bool, map(_DATE.match, cells.words))) > 0.9 * (~np.isnan(cells.values)).sum()


def kind_of(cells: Cells, target: Cells | None) -> Kind:
    if cells.declared == "index":
        return "a stored index"
    if cells.elements():
        return Vector
    if cells.bracketed and len(cells.distinct) > 2 * _FEW:
        return _LISTS
    # Reading every cell of a long column of prose or timestamps would be slow, and tell no more.
    if cells.texts and 2 * len(cells.distinct) > len(cells.codes) > 2 * _SAMPLE:
        rows = slice(None, None, len(cells.codes) // _SAMPLE)
        if (kind := kind_of(cells[rows], None)) in (Dates, Text, _NAMES):
            return kind
    if holds_dates(cells):
        return Dates
    share, n_distinct = _numeric_share(cells), len(cells.distinct)
    if np.isnan(cells.values).all() and len(set(cells.words)) == 1:
        return "empty"
    # An identifier with many rows each, such as a shop's, may say something of new rows.
    named = name_has(cells, NAMED_ID) and is_whole(cells) and n_distinct > 2
    singles_out = len(cells.codes) <= _FEW * n_distinct or (named and decides(cells, target))
    if named and n_distinct > _FEW and singles_out:
        return IDENTIFIER
    if why := _why_serial(cells, target):
        return why
    if named or _holds_codes(cells):
        return _kind_of_words(cells, n_distinct) or Categorical
    if share <= 0.9:
        n_words = int(np.isinf(cells.values).sum())
        return _kind_of_words(cells, n_words) or (Numeric if share > 0.5 else Categorical)
    if n_distinct < _FEW and len(set(cells.values[~np.isnan(cells.values)])) == 1:
        if np.isinf(cells.values).any():
            return Numeric
        return Categorical if np.isnan(cells.values).any() else "constant"
    return Numeric


def _kind_of_words(cells: Cells, n_words: int) -> Kind:
    """What some words are if they make no categories, or else an empty reason."""
    counts = cells.word_counts()
    if len(counts) == 1:
        return "constant"
    filled = counts.total() - counts.pop("", 0)
    # Codes such as ticket numbers are digits in some rows, and many different words in others.
    differ = n_words > _FEW and 2 * len(counts) > filled
    if (differ or len(counts) > MOST_CATEGORIES) and _is_prose(list(islice(counts, _SAMPLE))):
        return Text
    return _NAMES if differ else ""


def _is_prose(texts: list[str]) -> bool:
    """Only words of letters count, between spaces, since a code or a link has parts too."""
    lengths = [sum(map(str.isalpha, words_in(text))) * (" " in text) for text in texts]
    return sum(lengths) >= _PROSE_WORDS * len(lengths)


def _classifies(cells: Cells) -> bool:
    if cells.durations:
        return False
    if _numeric_share(cells) <= 0.5 or _holds_codes(cells):
        return True
    values = np.unique(cells.values[np.isfinite(cells.values)])
    few = len(values) <= min(_MOST_WHOLE_CLASSES, len(cells.codes) / 2)
    return len(values) <= 2 or (few and is_whole(cells))


def usable_rows(
    table: Table, target: str, classifies: bool | None, labels: tuple[str, ...] = ()
) -> Plan:
    """The rows that can be learned from or scored. `labels` are known to be classes."""
    notes: list[str] = []
    if table[target].distinct.ndim > 1:
        raise ValueError(f"Column {target!r} holds lists, and a target has one value in each row.")
    # Units are sought again, as a total without one would have hidden them.
    table = _with_units(data_rows(_with_units(table), target, notes, labels))
    classifies = _classifies(table[target]) if classifies is None else classifies
    table = with_target(table, target, classifies, notes, labels)
    return Plan(table, target, classifies, notes=notes)


def make_plan(
    table: Table,
    target: str | None,
    classifies: bool | None,
    told: Mapping[str, Kind],
    date_format: str | None = None,
) -> Plan:
    """`told` gives some columns their kind, in place of what `kind_of` would."""
    if target is None:
        plan = Plan(table, None, False)
        plan.table = _with_units(without_totals(_with_units(table), plan.notes))
    else:
        plan = usable_rows(table, target, classifies)
        _check_target(plan, plan.table[target], table[target])
    if date_format:
        told = {**dict.fromkeys(_written_in(plan, date_format), Dates), **told}
    for name in sorted(table.keys() - {target}, key=lambda name: (name_key(name), name)):
        _plan_column(plan, name, told.get(name), date_format)
    if list(table) == [target]:
        raise ValueError(f"{target!r} is the only column, so there is nothing to learn it from.")
    if not plan.kinds:
        reasons = "; ".join(f"{name!r} is {why}" for name, why in [*plan.set_aside.items()][:20])
        raise ValueError(
            f"No column is left to learn from: {reasons}. "
            "--numeric, --categorical or --text keeps one."
        )
    if target is None:
        plan.table = without_blanks(plan.table, plan.kinds, plan.notes)
    return plan


def _written_in(plan: Plan, form: str) -> list[str]:
    """The columns that --date-format reads. A constant one is of no use, even as dates."""
    columns = [c for n, c in plan.table.items() if n != plan.target and isinstance(c, Cells)]
    if found := [cells for cells in columns if is_written_in(cells, form)]:
        return [cells.name for cells in found if len(cells.distinct) > 1]
    dated = [cells for cells in columns if holds_dates(cells, 1)]
    seen = "".join(f" Column {c.name!r} has {listed(c.words, 3)}." for c in dated[:3])
    raise ValueError(
        f"--date-format {form!r} reads no column.{seen} Give the format of a whole column in "
        "strftime's codes, such as %d/%m/%Y, or leave the flag out."
    )


def _plan_column(plan: Plan, name: str, told: Kind | None, date_format: str | None) -> None:
    cells, target = plan.table[name], plan.table[plan.target] if plan.target else None
    kind = told or (kind_of(cells, target) if isinstance(cells, Cells) else Indexed)
    if kind is Dates:
        kind = _plan_dates(plan, cells, date_format)
    if kind is Text and not any(map(words_in, texts_of(cells))):
        kind = "text with no words"
    if isinstance(kind, str):
        plan.set_aside[name] = kind
        return
    plan.kinds[name] = kind = Vector if told is Numeric and cells.elements() else kind
    if kind is Numeric:
        remedy = f"--missing TEXT, or --categorical {name!r}, or --drop {name!r}"
        cells.check_numbers(Findings(), remedy)
        plan.notes += _notes_on_numbers(cells)
    if kind is Vector or (kind is Numeric and (np.abs(cells.values) > LARGEST).any()):
        # That was the verdict on the whole column, which holds for any part of it.
        plan.table[name] = cells.read_with(lenient=True)
    elif kind is Categorical:
        plan.notes += _notes_on_words(cells)
        if (n := len(cells.word_counts())) > MOST_CATEGORIES:
            plan.notes.append(f"{name}: only the {MOST_CATEGORIES} commonest of {n:,} are used.")


def _plan_dates(plan: Plan, cells: Cells, given: str | None) -> Kind:
    if len(forms := formats_of(cells, given)) != 1:
        doubt = f"that may be {' or '.join(forms)}" if forms else "in an unknown format"
        return f"dates {doubt}, which --date-format {'does not read' if given else 'would settle'}"
    plan.date_formats[cells.name] = forms[0]
    return Dates


def in_runs(cells: Cells) -> bool:
    """Whether equal cells lie next to each other, as one person's visits do."""
    return int(np.count_nonzero(np.diff(cells.codes))) < len(cells.distinct)


def _check_target(plan: Plan, cells: Cells, as_read: Cells) -> None:
    """`as_read` still has the rows that were left out."""
    n = len(cells.codes)
    n_values = len(ClassColumn.learn(cells).levels if plan.classifies else set(cells.words))
    if n_values < 2:
        blanks = " Rows where it is empty are left out. If they are a class, write a label in them."
        raise ValueError(
            f"Column {plan.target!r} has only one value, {cells.words[0][:60]!r}, so there is "
            f"nothing to learn.{blanks * ('' in as_read.words)}"
        )
    if plan.classifies and n_values > min(max(n / 2, 2), MOST_CLASSES):
        numeric = _numeric_share(cells) > 0.5
        remedy = "give --task regression" if numeric else "write each cell as one plain number"
        raise ValueError(
            f"Column {plan.target!r} would be {n_values:,} classes in {n:,} rows, too many to "
            f"learn: the limit is {MOST_CLASSES:,}, with two rows each on average. It looks like a "
            f"regression target or an identifier. Check --target, or {remedy}."
        )
    doubtful = {*MAYBE_LABELS, "unknown", "missing", "nil", "undefined", "unlabeled", "unlabelled"}
    plan.notes += _notes_on_words(cells, doubtful) if plan.classifies else _notes_on_numbers(cells)


def _notes_on_numbers(cells: Cells) -> list[str]:
    if cells.durations:
        return [f"{cells.name}: durations are counted in seconds."]
    if cells.unit == "%":
        return [f"{cells.name}: percentages are read as fractions, so 12% is 0.12."]
    if name_has(cells, r"\bdate\b"):  # a spreadsheet may write dates as numbers of days
        return [f"{cells.name}: it is used as a quantity. If it holds dates, you may --drop it."]
    return []


def _without_punctuation(word: str) -> str:
    """Signs such as +, - and < stay, as they tell real labels apart."""
    if is_number(word):
        return word
    return re.sub(r"[^\w<=>≤≥+#$€£%-]|_|(?<=\w)-(?=\w)", "", word.casefold()) or word


def _notes_on_words(cells: Cells, doubtful: set[str] = MAYBE_LABELS) -> list[str]:
    """The `doubtful` words may have been meant as empty cells."""
    counts, notes = cells.word_counts(), []
    words = sorted(counts)
    alike = Counter(map(_without_punctuation, words))
    twins = [word for word in words if alike[_without_punctuation(word)] > 1]
    if twins and not set(cells.values) <= {0, 1}:  # True and TRUE are one class
        notes.append(f"{listed(twins)} differ only in case or punctuation, and are kept apart")
    if _numeric_share(cells) > 0.5 and (words_among_numbers := np.isinf(cells.values)).any():
        notes.append(f"among numbers, {cells.cite(words_among_numbers)} is a category")
    if errors := list(filter(SPREADSHEET_ERROR.fullmatch, words)):
        notes.append(f"{listed(errors)} is kept as a category. --missing makes it empty")
    if lone := [word for word in words if word and counts[word] == 1]:
        notes.append(f"only one row has {listed(lone, 5)}")
    notes += [
        f"{word} is kept as a category. --missing {word} makes it empty"
        for word in words
        if word.casefold() in doubtful and "+" not in counts
    ]
    return [f"{cells.name}: {note}." for note in notes]
