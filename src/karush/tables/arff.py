"""Weka's ARFF, turned into the lines of a CSV file, so that the reader of text checks its rows."""

import re
from collections.abc import Iterator
from itertools import chain

from karush.runtime.files import PathLike

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{?)""", re.IGNORECASE)
_CELL = re.compile(r"""\s*(?:'((?:\\.|[^'])*)'|"((?:\\.|[^"])*)"|([^,%]*?))\s*(,|%.*|$)""")


def is_arff(lines: list[str]) -> bool:
    """Whether a file's first lines are comments, and then the name of a relation."""
    first = next((line for line in map(str.strip, lines) if line[:1] not in "%"), "")
    return first.lower().startswith("@relation")


def as_csv(lines: Iterator[str], path: PathLike) -> tuple[Iterator[str], list[str], int]:
    """A header and the rows; the attributes that are nominal; and the number of the @data line."""
    nominal = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _ATTRIBUTE.match(line):
            nominal[found[1] or found[2] or found[3]] = bool(found[4])
        elif line.lower().startswith("@data"):
            rows = (_row(line.strip(), path) for line in lines)
            return chain([_line(list(nominal))], rows), [n for n in nominal if nominal[n]], number
    raise ValueError(f"{path} is ARFF, but has no @data line.")


def _line(cells: list[str]) -> str:
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _row(line: str, path: PathLike) -> str:
    if line.startswith("{"):
        raise ValueError(f"{path} is sparse ARFF. Save it as dense ARFF, or as LIBSVM text.")
    if line.startswith("%"):
        return "\n"
    line = line if "," in line else line.replace("\t", ",")  # Weka separates with either
    if not re.search("""['"?%]""", line):
        return line + "\n"
    cells = []
    for single, double, bare, end in _CELL.findall(line):
        cells.append("" if bare == "?" else bare or re.sub(r"\\(.)", r"\1", single or double))
        if end != ",":
            break
    return _line(cells)
