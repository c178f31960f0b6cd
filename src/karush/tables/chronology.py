"""Whether a table's rows follow one another in time, and when each is.

A random split of such rows lets a model fill in gaps, which is far easier than looking ahead.
"""

import calendar
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from karush.runtime.arrays import Floats, Indices, Mask
from karush.tables.cells import Cells, Findings
from karush.tables.column_types import Plan, holds_dates, is_whole, name_has
from karush.tables.dates import DAY, formats_of, seconds_of
from karush.tables.encode import Numeric
from karush.tables.structure import RECURRING, Column, noticed_group

#: No more moments than this, such as the days of a week, are categories.
_FEW = 7
#: Times are in order if at least this share of their changes go the same way.
_ORDERED = 0.95
#: A smaller share will do if the rest are where another shop's or country's rows begin.
_ORDERED_IN_PANEL = 0.85
#: A target drifts if successive moments share this much of its variance, beyond chance.
_DRIFT = 0.1
#: Whole numbers in this range may be years, and numbers in the next two Unix times since 2001.
_YEARS, _SECONDS, _MILLISECONDS = (1900, 2100), (1e9, 2.2e9), (1e12, 2.2e12)
#: So many rows show whether a column holds dates.
_SAMPLE = 5000
_IN_ORDER = "its rows are in that order"

# These are sought in a column's name, as `name_has` spells it.
_WHEN = (
    r"^((\w+ )?(day|week|month|period)|year|time|t)( (no|number|index|of year))?$"
    r"|\b(date|datetime|timestamp|dt|ts)\b| at$"
)
_BIRTH = r"birth|\b(born|dob)\b"
#: The parts of a date that may have a column each, the longest first.
_UNITS = "year|yr|fy", "quarter|qtr", "month|mnth|mon|mo", "week|wk", "day|dom|doy", "hour|hr"
_MONTHS = {name.lower(): n for n, name in enumerate(calendar.month_abbr) if name}


class _Clock(NamedTuple):
    """Some columns that may tell the time."""

    name: str
    times: Floats
    #: Whether it gives dates, and not just a count or a place in the day or year.
    absolute: bool


def times_in(cells: Cells, form: str | None, why: str) -> Column:
    """Dates in that format, or else numbers. A row with no time comes first."""
    times = seconds_of(cells, form, Findings()) if form else cells.numbers(Findings())
    return Column(cells.name, np.nan_to_num(times, nan=-np.inf), why)


def _direction(times: Floats, share: float = _ORDERED) -> int:
    """1 or −1 if they rise or fall through the file, or through each of a few long stretches."""
    known = times[np.isfinite(times)]
    if len(np.unique(known)) <= _FEW:
        return 0
    rises = np.mean((steps := np.diff(known))[steps != 0] > 0)
    return int(rises >= share) - int(1 - rises >= share)


def _drifts(plan: Plan, times: Floats) -> bool:
    """Whether the target at one moment tells much of the target at the next."""
    moments, places = np.unique(times, return_inverse=True)
    if plan.target is None or len(moments) <= _FEW:
        return False
    target = plan.table[plan.target]
    y = target.codes == target.counts.argmax() if plan.classifies else target.values[target.codes]
    means = np.bincount(places, y - y.mean()) / np.bincount(places)
    shared = np.mean(means[1:] * means[:-1])
    chance = 3 * np.mean(means**2) / len(moments) ** 0.5  # three standard errors
    return bool(shared > max(_DRIFT * y.var(), chance))


def _within(cells: Cells, low: float, high: float) -> bool:
    x = cells.values[~np.isnan(cells.values)]
    return bool(len(x) and low <= x.min() and x.max() <= high)


def _numbers(cells: Cells) -> Floats | None:
    """Each row's number, or its month's if the cells name months. An empty cell comes first."""
    x = cells.values
    if np.isinf(x).any() and len(x) <= len(_MONTHS) + 1:
        x = np.array([_MONTHS.get(w[:3].lower(), np.inf) if w else np.nan for w in cells.words])
    return None if np.isinf(x).any() else np.nan_to_num(x, nan=-np.inf)[cells.codes]


def _ranks(parts: list[Floats]) -> Floats:
    """Each row's place in order of the first part, then of the second, and so on."""
    ranks = np.zeros(len(parts[0]), int)
    for part in parts:
        digits = np.unique(part, return_inverse=True)[1]
        ranks = np.unique(ranks * (digits.max() + 1) + digits, return_inverse=True)[1]
    return np.where(np.isfinite(parts[0]), ranks, -np.inf)


def _changes(cells: Cells) -> int:
    return int(np.count_nonzero(np.diff(cells.codes)))


def _calendar(columns: list[Cells]) -> list[tuple[Cells, Floats]]:
    """The columns of year, month, day and so on. Of rivals, it takes the steadiest."""
    parts: dict[str, tuple[Cells, Floats]] = {}
    for unit in _UNITS:
        named = [
            cells
            for cells in columns
            if (name_has(cells, rf"\b({unit})\b") and not name_has(cells, rf"\bof ({unit})\b"))
            or (unit == _UNITS[0] and _is_year(cells))
        ]
        for cells in sorted(named, key=_changes):
            if len(cells.distinct) > 1 and (numbers := _numbers(cells)) is not None:
                parts[cells.name] = cells, numbers
                break
    return list(parts.values())


def _is_year(cells: Cells) -> bool:
    return _within(cells, *_YEARS) and is_whole(cells)


def _restarts(times: Floats) -> tuple[Indices, Mask]:
    """The rows that have a time, and which steps between them go against the usual direction."""
    known = np.flatnonzero(np.isfinite(times))
    return known, _direction(times, _ORDERED_IN_PANEL) * np.diff(times[known]) < 0


def _is_panel(times: Floats, columns: list[Cells]) -> bool:
    """Whether the times start again for each value of a column that is no time, such as a shop."""
    known, restarts = _restarts(times)
    for cells in columns if restarts.any() else ():
        changes = np.diff(cells.codes[known]) != 0
        if 2 * np.count_nonzero(changes & restarts) > np.count_nonzero(changes):
            timed = name_has(cells, rf"{_WHEN}|\b({'|'.join(_UNITS)})\b") or _is_year(cells)
            if not (timed or holds_dates(cells, 1)):
                return True
    return False


def _run_on(times: Floats) -> Floats:
    """Times that start again, as the days of a month do, are counted on."""
    known, restarts = _restarts(times)
    rounds = np.full(len(times), -np.inf)
    rounds[known] = _direction(times) * np.append(0, restarts.cumsum())
    return _ranks([rounds, times])


def _dates(plan: Plan, columns: list[Cells]) -> Iterator[_Clock]:
    """A column that is not used as dates still shows the order of the rows."""
    for cells in columns:
        forms = [plan.date_formats[cells.name]] if cells.name in plan.date_formats else []
        if not forms and holds_dates(cells[:: 1 + len(cells.codes) // _SAMPLE], _FEW):
            forms = formats_of(cells)
        for form in forms:
            times = times_in(cells.read_with(lenient=True), form, "").values
            yield _Clock(cells.name, times, absolute=np.ptp(times[np.isfinite(times)]) >= DAY)


def _counts(plan: Plan, columns: list[Cells]) -> Iterator[_Clock]:
    """Runs of the calendar's columns, the longest first, and then single columns of numbers."""
    parts = _calendar(columns)
    for size in range(len(parts), 1, -1):
        for first in range(len(parts) - size + 1):
            run, numbers = zip(*parts[first : first + size], strict=True)
            name = ", ".join(cells.name for cells in run)
            yield _Clock(name, _ranks(list(numbers)), _is_year(run[0]))
    for cells in columns:
        unix = _within(cells, *_SECONDS) or _within(cells, *_MILLISECONDS)
        counts_time = name_has(cells, _WHEN) or (unix and plan.kinds.get(cells.name) is Numeric)
        if counts_time and (times := _numbers(cells)) is not None:
            yield _Clock(cells.name, times, absolute=False)


def noticed_time(plan: Plan) -> Column | None:
    """A time that the rows are in order of, or else a date along which the target drifts."""
    columns = [c for n, c in plan.table.items() if n != plan.target and isinstance(c, Cells)]
    columns = [c for c in columns if c.distinct.ndim == 1 and not name_has(c, _BIRTH)]
    clocks = [*_dates(plan, columns), *_counts(plan, columns)]
    for name, times, absolute in sorted(clocks, key=lambda clock: not clock.absolute):
        if _direction(times):
            as_it_is = absolute or _is_panel(times, columns)
            return Column(name, times if as_it_is else _run_on(times), _IN_ORDER)
    # The remaining signs are weaker, and give way to groups, such as patients and their visits.
    if not clocks or ((group := noticed_group(plan, timed=False)) and group.why != RECURRING):
        return None
    for name, times, absolute in clocks:
        if _is_panel(times, columns):
            return Column(name, times, _IN_ORDER)
        if absolute and _drifts(plan, times):
            return Column(name, times, "the target drifts with it")
    return None
