"""Finding columns by name.

Files have titles above their header, or no header at all. So the header is not taken to be the
first row, but the row that names the wanted columns.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from karush.runtime.files import PathLike
from karush.tables.number_format import is_number
from karush.tables.source import Source

#: The header must be among this many rows.
HEAD = 40
#: NumPy puts # before a header.
_IGNORED = str.maketrans("", "", "_.-#")


def name_key(name: str) -> str:
    """A column's name, whatever its case and however its words are joined."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).translate(_IGNORED)


def named_among(names: Iterable[str], chosen: Sequence[str]) -> set[str]:
    """The names that match any of the chosen ones."""
    keys = set(map(name_key, chosen))
    return {name for name in names if keys and name_key(name) in keys}


def locate(
    names: list[str], wanted: Sequence[str], where: PathLike, others: bool = False
) -> dict[str, int]:
    """The place of each wanted column, and of the others if asked, in the order of `names`.

    A name spelled exactly comes before one that is only alike.
    """
    names = [" ".join(name.split()) or f"unnamed {n}" for n, name in enumerate(names, 1)]
    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    asked = dict.fromkeys(wanted)
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        if name not in asked:
            alike.setdefault(name_key(name), []).append(place)
    found = {name: exact.get(name) or alike.get(name_key(name), []) for name in asked}
    if absent := [name for name in wanted if not found[name]]:
        close = difflib.get_close_matches(absent[0], set(names) - set(asked), 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if len(names) == 1 and absent[0] in names[0]:
            hint = " If other signs separate its cells, give --separator."
        if absent[0].isdecimal():
            hint += " If its first row is data, give --no-header."
        raise ValueError(
            f"{where} has no column {listed(absent)}.{hint} Its columns are {listed(names)}."
        )
    if others:
        taken = {places[0] for places in found.values()}
        found |= {name: places for name, places in exact.items() if places[0] not in taken}
    for name, places in found.items():
        if len(places) > 1:
            raise ValueError(f"{where} has {len(places)} columns called {name!r}. Rename them.")
    return {name: places[0] for name, places in sorted(found.items(), key=lambda item: item[1])}


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(repr(name[:60]) for name in names[:most]) or "none") + more


def numbered(number: int | str) -> str:
    """The name of a column in a file with no header, counted from 1."""
    return f"column {number}"


def all_numbered(names: Sequence[str]) -> bool:
    return bool(names) and all(re.fullmatch(r"column \d+", name) for name in names)


def names_by_width(width: int, layouts: Sequence[Sequence[str]], where: PathLike) -> list[str]:
    """Names for columns that have none."""
    if not layouts:
        return [numbered(place + 1) for place in range(width)]
    for layout in layouts:
        if len(layout) == width:
            return list(layout)
    raise ValueError(
        f"{where} has {width} columns and no header. Give it the columns of the training file, "
        f"with or without the target: {listed(layouts[0])}."
    )


class Header(NamedTuple):
    n_matched: int
    n_filled: int
    #: Its place among the rows, or -1 if the file has none.
    row: int
    names: list[str]

    @property
    def merit(self) -> tuple[int, int]:
        """Of two readings of a file, the one whose header has more is the better."""
        return self.n_matched, self.n_filled

    def absent(self, source: Source) -> bool:
        """Whether the user says that there is none, or the training file had none either."""
        had_none = bool(source.layouts) and all_numbered(source.layouts[0])
        return source.no_header or (had_none and not self.n_matched)


def _filled(cells: Sequence[str]) -> list[str]:
    """A row as far as its last cell that is not empty."""
    names = list(map(str.strip, cells))
    while names and not names[-1]:
        names.pop()
    return names


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The first row that names the most wanted columns, unless it is too short to be a header."""
    keys, candidates = set(map(name_key, wanted)), [Header(0, 0, 0, [])]
    for row, names in enumerate(map(_filled, rows[:HEAD])):
        matched = keys.intersection(name_key("\0".join(names)).split("\0"))  # a row at a time
        candidates.append(Header(len(matched), len(names) - names.count(""), row, names))
    best = max(candidates)
    rivals = (each for each in candidates if each.n_matched == best.n_matched)
    return next((each for each in rivals if 2 * each.n_filled > best.n_filled), best)


def checked_header(
    header: Header, rows: Sequence[Sequence[str]], source: Source, wanted: Sequence[str]
) -> Header:
    """The header that was found among a file's first rows, or one made up if there is none."""
    if not header.names:
        raise ValueError(f"{source.path} is empty.")
    if header.absent(source):
        width = max(len(_filled(cells)) for cells in rows)
        if any(len(layout) == len(rows[0]) for layout in source.layouts):
            width = len(rows[0])  # the last columns may be empty
        return Header(0, width, -1, names_by_width(width, source.layouts, source.path))
    if header.n_matched < 2 and _is_data(header, rows, wanted):
        sought = listed(wanted) if wanted else "its columns"
        raise ValueError(
            f"{source.path} has no header that names {sought}: row {header.row + 1} is "
            f"{listed(header.names, 8)}. If that is data, give --no-header, and name columns by "
            "their numbers, from 1."
        )
    return header


def _is_data(header: Header, rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> bool:
    """Whether a row with numbers in it is data, though a cell may spell a wanted name."""
    numbers = list(filter(is_number, header.names))
    if not numbers:
        return False
    if not header.n_matched:
        return 2 * len(numbers) >= header.n_filled
    others = [_filled(cells) for row, cells in enumerate(rows) if row != header.row]
    topmost = all(len(cells) < len(header.names) for cells in others[: header.row])
    if (in_order := topmost and _like_names(numbers)) and len(numbers) > 2:
        return False
    words = [(at, name) for at, name in enumerate(header.names) if name and not is_number(name)]
    if any(cells[at : at + 1] == [word] for at, word in words for cells in others):
        return True
    return not (in_order or named_among((word for _, word in words), wanted))


def _like_names(numbers: list[str]) -> bool:
    """Numbers that are names count up evenly, as 0, 1, 2 do, or are different years in order."""
    if not all(map(str.isdecimal, numbers)):
        return False
    steps = {int(second) - int(first) for first, second in pairwise(numbers)}
    years = all(1900 <= int(number) <= 2100 for number in numbers)
    if years and max(steps, default=0) < 0:
        return True
    return min(steps, default=1) > 0 and (years or len(steps) < 2)
