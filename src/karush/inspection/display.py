"""Showing what `explain` returns: as plain text in a terminal, and as HTML in a notebook.

A report lists its paragraphs and tables once, and both forms are made from that list.
"""

from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from karush.runtime.arrays import Indices

if TYPE_CHECKING:
    import pandas as pd

#: A longer table shows only its first and last rows, so that it fits on a screen.
_MOST_ROWS = 16
#: A longer array in a cell is cut short, so that it fits on a line.
_MOST_ITEMS = 6


class Displayed:
    """A base for reports. `_blocks` gives the paragraphs and tables to show, in order."""

    def _blocks(self) -> "list[str | Table]":
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(b if isinstance(b, str) else _text(b) for b in self._blocks())

    def _repr_html_(self) -> str:
        blocks = self._blocks()
        return "".join(f"<p>{escape(b)}</p>" if isinstance(b, str) else _html(b) for b in blocks)


class Table(Displayed, dict[str, Any]):
    """Columns of equal length, by name. Each is an array or a list."""

    def take(self, places: Indices) -> "Table":
        """Some of the rows."""
        return Table({name: column[places] for name, column in self.items()})

    def to_frame(self) -> "pd.DataFrame":
        """The same columns, as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(dict(self))

    def _blocks(self) -> "list[str | Table]":
        return [self]


def _cell(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_cell, value[:_MOST_ITEMS]))}{', …' * (len(value) > _MOST_ITEMS)}]"
    return f"{value + 0.0:.6g}" if isinstance(value, float) else str(value)


def _cells(table: Table) -> list[list[str]]:
    """The header, and then each row that is shown."""
    n, half = len(next(iter(table.values()))), _MOST_ROWS // 2
    shown = range(n) if n <= _MOST_ROWS else [*range(half), None, *range(n - half, n)]
    body = [["…" if i is None else _cell(column[i]) for column in table.values()] for i in shown]
    return [list(table), *body]


def _text(table: Table) -> str:
    cells = _cells(table)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _html(table: Table) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    header, *body = _cells(table)
    rows = "".join(line("td", row) for row in body)
    return f"<table><thead>{line('th', header)}</thead><tbody>{rows}</tbody></table>"
