"""Which rows belong together.

A random split of such rows puts near copies on both sides, and its score flatters the model.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.tables.cells import Cells
from karush.tables.column_types import (
    IDENTIFIER,
    NAMED_ID,
    PERSON,
    ROW_NUMBERS,
    Plan,
    decides,
    in_runs,
    is_whole,
    kind_of,
    name_has,
)
from karush.tables.encode import Categorical, Numeric

#: With no more values than this, a column is most likely categories, and not individuals.
_MANY = 20
#: An identifier repeats if it has at most this many values for each row.
_REPEATS = 0.9
#: Rows are of one individual if their value explains this share of most numeric columns' variance.
#: The second share is for a column with few values.
_ALIKE, _NEARLY_EQUAL = 0.7, 0.95
#: So many numeric columns are enough to tell, and so many rows or ten for each value.
_COLUMNS_COMPARED, _ROWS_COMPARED = 20, 5000
#: A value with more rows than this on average may be a kind of thing, and not an individual.
_MANY_ROWS = 10

REPEATED = "an identifier that repeats"
#: Such a column governs no split, since new rows are likely to have the same values.
RECURRING = "its values recur all through the file, each with its own numbers in other columns"

_WHO = (
    rf"^({PERSON}|user|account|acct|cust|member|household|student|employee)"
    r"( ?(id|no|name|code|key))?$"
)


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


def _share_explained(groups: Indices, x: Floats, ranked: bool) -> float:
    """1 − the variance within the groups / the whole variance.

    Groups that are `ranked` by a number must differ as much from their neighbours, since a mere
    quantity also explains the columns that rise and fall with it.
    """
    x, groups = x[known := np.isfinite(x)], groups[known]
    counts = np.bincount(groups)
    if np.count_nonzero(counts > 1) < 2:
        return 0.0
    means, whole = np.bincount(groups, x) / counts.clip(1), x.var()
    within = np.sum((x - means[groups]) ** 2) / (len(x) - np.count_nonzero(counts))
    if ranked:
        whole = min(whole, np.mean(np.diff(means[counts > 1]) ** 2) / 2)
    return float(1 - within / whole) if whole and np.ptp(x) else 0.0


def _compared(plan: Plan, cells: Cells) -> list[Cells]:
    numeric = (plan.table[name] for name, kind in plan.kinds.items() if kind is Numeric)
    return list(islice((other for other in numeric if other is not cells), _COLUMNS_COMPARED))


def _likeness(plan: Plan, cells: Cells, ranked: bool) -> float:
    """The share of a typical numeric column's variance that this column explains."""
    ranks = np.argsort(np.argsort(cells.values))
    rows = slice(None, None, 1 + len(cells.codes) // max(_ROWS_COMPARED, 10 * len(ranks)))
    groups, others = ranks[cells.codes[rows]], _compared(plan, cells)
    shares = [_share_explained(groups, c.values[c.codes[rows]], ranked) for c in others]
    return float(np.median(shares)) if len(shares) > 1 else 0.0


def _is_code(cells: Cells) -> bool:
    """Whether it is named as an identifier is, or its numbers fill nearly all their range."""
    x = cells.values[np.isfinite(cells.values)]
    consecutive = len(x) > _MANY / 2 and 0.8 * np.ptp(x) < len(x)
    return consecutive or name_has(cells, f"{NAMED_ID}|{_WHO}")


def _is_catalogue(plan: Plan, cells: Cells) -> bool:
    """Whether rows are alike only as cars of one model are, which have its power and weight.

    One individual's rows are few, or lie together, or have measurements that vary a little.
    """
    n_values = len(cells.distinct)
    if len(cells.codes) <= _MANY_ROWS * n_values or in_runs(cells) or _is_code(cells):
        return False
    pairs = (other.codes * n_values + cells.codes for other in _compared(plan, cells))
    # A value may have two of another column's, as two models may have the same power.
    return bool(np.median([len(np.unique(each)) for each in pairs]) < 1.5 * n_values)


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
    if kind not in (Categorical, Numeric):
        return ""
    if kind is Categorical and name_has(cells, _WHO) and not timed:
        return REPEATED
    if 2 * n_values > n_rows or (kind is Numeric and not is_whole(cells)):
        return ""
    many = n_values > _MANY
    if many and (kind is Categorical or in_runs(cells)) and decides(cells, target):
        return "each value has only one target"
    # Later rows will be of the same shops or sensors, so with a time they stay categories.
    if timed or _likeness(plan, cells, kind is Numeric) <= (_ALIKE if many else _NEARLY_EQUAL):
        return ""
    if name_has(cells, _WHO):
        return REPEATED
    return RECURRING if _is_catalogue(plan, cells) else "rows that share a value are alike"


def noticed_group(plan: Plan, timed: bool) -> Column | None:
    """Of several, such as orders and their customers, the one with the largest groups.

    A quantity comes last, since a customer's age marks out the customer's rows too.
    """

    def rank(cells: Cells) -> tuple[bool, int]:
        return plan.kinds.get(cells.name) is Numeric and not _is_code(cells), len(cells.distinct)

    columns = [c for n, c in plan.table.items() if n != plan.target and isinstance(c, Cells)]
    recurring = None
    for cells in sorted(columns, key=rank):
        if (why := _why_a_group(plan, cells, timed)) == RECURRING:
            recurring = recurring or groups_in(cells, why)
        elif why:
            return groups_in(cells, why)
    return recurring
