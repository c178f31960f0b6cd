"""Finding columns by name. The header is the row that names the wanted columns."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from karush.io.files import PathLike
from karush.tables.number_format import is_number

#: The header must be among this many rows.
HEAD = 40
_JOINERS = str.maketrans("", "", "_.-")


def name_key(name: str) -> str:
    """A column's name, whatever its case and however its words are joined."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).translate(_JOINERS)


def locate(
    names: list[str], wanted: Sequence[str], where: PathLike, others: bool = False
) -> dict[str, int]:
    """The place of each wanted column, and then of the others if asked.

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
        raise ValueError(
            f"{where} has no column {listed(absent)}."
            f"{f' Did you mean {close[0]!r}?' if close else ''} Its columns are {listed(names)}."
        )
    if others:
        taken = {places[0] for places in found.values()}
        found |= {name: places for name, places in exact.items() if places[0] not in taken}
    for name, places in found.items():
        if len(places) > 1:
            raise ValueError(f"{where} has {len(places)} columns called {name!r}. Rename them.")
    return {name: places[0] for name, places in found.items()}


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(repr(name[:60]) for name in names[:most]) or "none") + more


class Header(NamedTuple):
    n_matched: int
    n_filled: int
    row: int
    names: list[str]

    @property
    def merit(self) -> tuple[int, int]:
        """Of two readings of a file, the one whose header has more is the better."""
        return self.n_matched, self.n_filled

    def check(self, path: PathLike) -> None:
        if not self.names:
            raise ValueError(f"{path} is empty.")
        if not self.n_matched and all(map(is_number, self.names)):
            raise ValueError(f"{path} has no header. A row must name the columns.")


def find_header(rows: Iterable[Sequence[str]], wanted: Sequence[str]) -> Header:
    """The first row that names the most wanted columns, unless it is too short to be a header."""
    keys, candidates = set(map(name_key, wanted)), [Header(0, 0, 0, [])]
    for row, cells in enumerate(islice(rows, HEAD)):
        names = list(map(str.strip, cells))
        while names and not names[-1]:
            names.pop()
        matched = keys.intersection(name_key("\0".join(names)).split("\0"))  # a row at a time
        candidates.append(Header(len(matched), len(names) - names.count(""), row, names))
    best = max(candidates)
    rivals = (each for each in candidates if each.n_matched == best.n_matched)
    return next((each for each in rivals if 2 * each.n_filled > best.n_filled), best)
