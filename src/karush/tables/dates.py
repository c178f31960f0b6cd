"""Dates and times: how a column writes them, and the features that they give.

Every feature is a function of the seconds since 1970, so ONNX needs no calendar.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import pandas as pd

from karush.runtime.arrays import Floats
from karush.tables.cells import STRAY, Cells, Findings, counted
from karush.tables.encode import EMPTY
from karush.tables.number_format import is_number

ISO = "ISO8601"
DAY = 86400.0
#: The length in seconds of each cycle that dates may go through.
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
#: A day or a year is described by waves that repeat so many times in it.
_HARMONICS = np.array([1, 2, 3])
#: So many different cells show a column's format.
_SAMPLE = 2000

_DAYS = [
    *(
        mark.join([*order, year])
        for mark in "/.-"
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_TIMES = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DAYS, *_TIMES, *(f"{day} {time}" for day in _DAYS for time in _TIMES)]
_WEEK, _QUARTER = "%G-W%V", "%YQ%q"
#: Formats that look like numbers, codes or prose, and so count only if they read a whole column.
_TERSE = {
    "%Y%m%d": r"(19|20)\d{6}(\.0)?",
    "%Y%m": r"(19|20)\d{4}(\.0)?",
    "%Y-%m": r"\d{4}-\d\d",
    "%Y/%m": r"\d{4}/\d\d",
    "%m/%Y": r"\d\d?/\d{4}",
    "%b %Y": r"[A-Za-z]{3} \d{4}",
    "%B %Y": r"[A-Za-z]{3,9} \d{4}",
    "%b-%Y": r"[A-Za-z]{3}-\d{4}",
    "%b-%y": r"[A-Za-z]{3}-\d\d",
    "%d%b%Y": r"\d\d?[A-Za-z]{3}\d{4}",
    "%d%b%Y:%H:%M:%S": r"\d\d?[A-Za-z]{3}\d{4}:[\d:]+",
    "%A, %B %d, %Y": r"[A-Za-z]+, [A-Za-z]+ \d\d?, \d{4}",
    "%A, %d %B %Y": r"[A-Za-z]+, \d\d? [A-Za-z]+ \d{4}",
    _WEEK: r"\d{4}-W\d\d",
    _QUARTER: r"\d{4}[- ]?Q[1-4]|Q[1-4][- ]?\d{4}",
}
#: Numbers that would be dates outside these seconds, the years 1800 to 2200, are quantities.
_EARLIEST, _LATEST = -170 * CYCLES["year"], 230 * CYCLES["year"]


def _n_digits(form: str) -> int:
    """The length of a format that writes only digits, as %d%m%Y does, and 0 for any other."""
    return len(datetime(2000, 1, 1).strftime(form)) if re.fullmatch("(%[YymdjHMS])+", form) else 0


def _parsed(texts: pd.Series, form: str) -> Floats:
    """A week, a month or a quarter stands for its first day."""
    if form == _WEEK:
        texts, form = texts + "-1", f"{_WEEK}-%u"
    elif form == _QUARTER:
        texts = texts.str.replace(r"^(Q\d)[- ]?(\d{4})$", r"\2\1", regex=True)
        texts = texts.str.replace(r"[- ]?Q([1-4])$", lambda q: f"-{3 * int(q[1]) - 2}", regex=True)
        form = "%Y-%m"
    elif n_digits := _n_digits(form):  # as a number, 02032022 has become 2032022 or 2032022.0
        texts = texts.str.removesuffix(".0")
        texts = texts.str.zfill(n_digits).where(texts.str.isdigit())
    try:
        moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ValueError(
            f"{form!r} is not a format of dates. Use each of strftime's codes at most once, as in "
            "--date-format '%d/%m/%Y %H:%M'."
        ) from error
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(copy=True)


def _texts(cells: Cells) -> pd.Series:
    return pd.Series(cells.distinct).astype(str).str.strip()


def _may_read(form: str, texts: pd.Series) -> bool:
    """A quick test on a few cells, since pandas takes long to refuse a format."""
    for text in texts[:3]:
        try:
            datetime.strptime(text, form)
        except ValueError:
            continue
        return True
    return False


def _sample(cells: Cells) -> pd.Series:
    sample = cells[:: 1 + len(cells.codes) // _SAMPLE]
    return _texts(sample)[~np.isnan(sample.values)]


def _reads(form: str, texts: pd.Series) -> bool:
    return bool(len(texts) and np.isnan(_parsed(texts, form)).mean() <= STRAY)


def terse_format(cells: Cells) -> str | None:
    """For a column of days such as 20240131, or of weeks, months or quarters."""
    firsts = [str(cell).strip() for cell in cells.distinct[:3]]
    for form, shape in _TERSE.items():
        if any(re.fullmatch(shape, text) for text in firsts):
            texts = _sample(cells)
            if texts.str.fullmatch(shape).mean() >= 1 - STRAY and _reads(form, texts):
                return form
    return None


def is_written_in(cells: Cells, form: str) -> bool:
    """Whether a format that the user gave reads a column, in which ISO dates may stand too.

    Numbers must have the format's digits, but for a leading zero, and be likely dates.
    """
    if cells.distinct.ndim > 1 or not len(texts := _sample(cells)):
        return False
    seconds = _parsed(texts, form)
    if texts.map(is_number).mean() > 0.5:
        long_enough = texts.str.removesuffix(".0").str.len().max() >= _n_digits(form) - 1 >= 3
        likely = (seconds > _EARLIEST) & (seconds < _LATEST)
        return bool(long_enough and likely.mean() >= 1 - STRAY)
    unread = np.isnan(seconds)
    return not unread.all() and np.isnan(_parsed(texts[unread], ISO)).sum() <= STRAY * len(texts)


def formats_of(cells: Cells, given: str | None = None) -> list[str]:
    """The formats that read a column. There are several if 01/02/2024 may be either month."""
    if given and is_written_in(cells, given):
        return [given]
    texts = _sample(cells)
    for form in filter(None, (terse_format(cells), ISO)):
        if _reads(form, texts):
            return [form]
    found = [form for form in _FORMATS if _may_read(form, texts) and _reads(form, texts)]
    return list({_parsed(texts, form).tobytes(): form for form in found}.values())


def seconds_of(cells: Cells, form: str, findings: Findings) -> Floats:
    """Each row's seconds since 1970, or NaN. A data frame's own dates come in the ISO format."""
    texts = _texts(cells)
    seconds = _parsed(texts, form)
    if (unread := np.isnan(seconds)).any():
        seconds[unread] = _parsed(texts[unread], ISO)
    if (unread := np.isnan(seconds)).any():
        rest = cells[unread[cells.codes]]
        faulty = ~np.isnan(rest.values)
        count = rest.report(findings, "not a date (taken as empty)", faulty)
        if count > STRAY * cells.rows.max() and not cells.number_format.lenient:
            raise ValueError(
                f"Column {cells.name!r} holds dates in the format {form}, but not in "
                f"{counted(count)}, such as {rest.cite(faulty)}. Correct that, or give --lenient "
                "to take them as empty."
            )
    return seconds[cells.codes]


def waves(cycle: str) -> tuple[Floats, Floats]:
    """The frequency and phase of each sine and cosine that describes a cycle."""
    frequencies = 2 * np.pi * _HARMONICS / CYCLES[cycle]
    return np.repeat(frequencies, 2), np.tile([0, np.pi / 2], len(frequencies))


def _days_of_week(seconds: Floats) -> Floats:
    """From 0 for a Thursday, as 1 January 1970 was."""
    days = np.floor(seconds / DAY)
    return days - 7 * np.floor(days / 7)


def _places_in(cycle: str, seconds: Floats) -> Floats:
    """Features between 0 and 1, which come round again with the cycle."""
    if cycle == "week":
        return 1.0 * (_days_of_week(seconds)[:, None] == np.arange(7))
    frequencies, phases = waves(cycle)
    return (1 + np.sin(seconds[:, None] * frequencies + phases)) / 2


@dataclass(frozen=True)
class Dates:
    """A trend, (seconds − start) / scale, and then the place in each of `cycles`."""

    name: str
    #: As `strptime` takes it, or `ISO`.
    format: str
    #: The seconds that an empty cell stands for.
    fill: float
    #: The first training date. An earlier one has the same trend, so no feature is negative.
    start: float
    scale: float
    cycles: tuple[str, ...]

    @property
    def widths(self) -> list[int]:
        return [1, *(7 if cycle == "week" else 2 * len(_HARMONICS) for cycle in self.cycles)]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @classmethod
    def learn(cls, cells: Cells, form: str) -> Self:
        """A cycle is used if the dates vary within it, and have been all the way round."""
        seconds = seconds_of(cells.read_with(lenient=True), form, Findings())
        if not len(seconds := seconds[~np.isnan(seconds)]):
            return cls(cells.name, form, 0.0, 0.0, 1.0, ())
        span = np.ptp(seconds)
        varies = {
            "day": np.ptp(seconds % DAY) > 0,
            # Monthly dates fall on every weekday, by chance.
            "week": span and np.median(np.diff(np.unique(seconds))) < CYCLES["week"],
            "year": True,
        }
        cycles = tuple(cycle for cycle in CYCLES if varies[cycle] and span >= CYCLES[cycle])
        figures = np.median(seconds), seconds.min(), seconds.std() or 1.0
        fill, start, scale = map(float, figures)
        return cls(cells.name, form, fill, start, scale, cycles)

    def encode(self, cells: Cells, findings: Findings) -> Floats:
        seconds = seconds_of(cells, self.format, findings)
        empty = np.isnan(seconds)
        findings.add(self.name, f"{EMPTY} (taken as the median date)", np.count_nonzero(empty))
        seconds = np.where(empty, self.fill, seconds)
        trend = np.maximum(seconds - self.start, 0) / self.scale
        return np.column_stack([trend, *(_places_in(cycle, seconds) for cycle in self.cycles)])
