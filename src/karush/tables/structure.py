"""Which rows belong together, and whether they come in order of time.

A random split of such rows puts near copies on both sides, and its score flatters the model.
"""

from dataclasses import dataclass

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.tables.cells import Cells, Findings
from karush.tables.column_types import (
    IDENTIFIER,
    PERSON,
    ROW_NUMBERS,
    Plan,
    decides,
    in_runs,
    kind_of,
    name_has,
)
from karush.tables.dates import Dates, formats_of, seconds_of
from karush.tables.encode import Categorical, Numeric

#: Fewer values than this are categories, and not individuals or moments.
_MANY = 20
#: An identifier repeats if it has at most this many values for each row.
_REPEATS = 0.9
#: Dates are in order if at least this share of their changes go the same way.
_ORDERED = 0.95
#: Rows are of one individual if their value explains this share of most numeric columns' variance.
_ALIKE = 0.7
#: So many numeric columns are enough to tell.
_COLUMNS_COMPARED = 20

REPEATED = "an identifier that repeats"

_WHO = rf"^({PERSON}|user|account|member|household|student|employee)( ?(id|no|name|code|key))?$"
_WHEN = r"^(day|week|month|year|period|time)( (no|number|index))?$|\b(date|timestamp)\b"


@dataclass(frozen=True)
class Column:
    """A column that governs the splits."""

    name: str
    #: Each row's group, or its time.
    values: Indices | Floats
    why: str


def groups_in(cells: Cells, why: str) -> Column:
    """A row with an empty cell is a group of its own."""
    words = np.array(cells.words, object)
    numbers = np.unique(words, return_inverse=True)[1][cells.codes]
    empty = (words == "")[cells.codes]
    numbers[empty] = len(words) + np.arange(np.count_nonzero(empty))
    return Column(cells.name, np.unique(numbers, return_inverse=True)[1], why)


def times_in(cells: Cells, form: str | None, why: str) -> Column:
    """Dates in that format, or else numbers. A row with no time comes first."""
    times = seconds_of(cells, form, Findings()) if form else cells.numbers(Findings())
    return Column(cells.name, np.nan_to_num(times, nan=-np.inf), why)


def _in_order(times: Floats) -> bool:
    """Whether they rise or fall through the file, or through each of a few long stretches."""
    steps = np.diff(times[np.isfinite(times)])
    rises = steps[steps != 0] > 0
    return len(rises) >= _MANY and max(rises.mean(), 1 - rises.mean()) >= _ORDERED


def noticed_time(plan: Plan) -> Column | None:
    for name, cells in plan.table.items():
        if name == plan.target or not isinstance(cells, Cells):
            continue
        kind = plan.kinds.get(name) or kind_of(cells, None)
        counts_time = name_has(cells, _WHEN) and (np.abs(cells.values) < np.inf).all()
        forms = [plan.date_formats.get(name)] if counts_time or name in plan.date_formats else []
        if kind is Dates and not forms:  # it is not used, but its order still counts
            forms = [*formats_of(cells)]
        for form in forms:
            found = times_in(cells.read_with(lenient=True), form, "its rows are in that order")
            if len(cells.distinct) > _MANY and _in_order(found.values):
                return found
    return None


def _share_explained(groups: Indices, cells: Cells) -> float:
    """1 − the variance within the groups / the whole variance."""
    x = cells.values[cells.codes]
    x, groups = x[known := np.isfinite(x)], groups[known]
    counts = np.bincount(groups)
    within = x - (np.bincount(groups, x) / counts.clip(1))[groups]
    freedom = len(x) - np.count_nonzero(counts)
    return float(1 - within @ within / freedom / x.var()) if freedom and np.ptp(x) else 0.0


def _rows_are_alike(plan: Plan, cells: Cells) -> bool:
    others = [name for name, kind in plan.kinds.items() if kind is Numeric and name != cells.name]
    shares = [_share_explained(cells.codes, plan.table[n]) for n in others[:_COLUMNS_COMPARED]]
    return len(shares) > 1 and bool(np.median(shares) > _ALIKE)


def _why_a_group(plan: Plan, cells: Cells, timed: bool) -> str:
    """The sign that a column says who or what each row is about, if there is one."""
    n_values, n_rows = len(cells.distinct), len(cells.codes)
    if cells.distinct.ndim > 1 or not _MANY / 2 < n_values <= _REPEATS * n_rows:
        return ""
    if cells.declared == "index" or name_has(cells, ROW_NUMBERS):
        return ""
    target = plan.table[plan.target] if plan.target else None
    kind = plan.kinds.get(cells.name) or kind_of(cells, target)
    if kind == IDENTIFIER:
        filled = cells.counts[[bool(word) for word in cells.words]]
        return REPEATED * bool(len(filled) <= _REPEATS * filled.sum())
    # Later rows will be of the same shops or sensors, so with a time they stay categories.
    if timed or kind not in (Categorical, Numeric):
        return ""
    if kind is Categorical and name_has(cells, _WHO):
        return REPEATED
    if n_values <= _MANY or 2 * n_values > n_rows or (kind is Numeric and not in_runs(cells)):
        return ""
    if target is not None and decides(cells, target):
        return "each value has only one target"
    return "rows that share a value are alike" * (
        kind is Categorical and _rows_are_alike(plan, cells)
    )


def noticed_group(plan: Plan, timed: bool) -> Column | None:
    """Of several, such as orders and their customers, the one with the largest groups."""
    columns = [c for n, c in plan.table.items() if n != plan.target and isinstance(c, Cells)]
    for cells in sorted(columns, key=lambda cells: len(cells.distinct)):
        if why := _why_a_group(plan, cells, timed):
            return groups_in(cells, why)
    return None
