"""Results on standard output, and progress on standard error if that is a terminal."""

import contextlib
import json
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from karush.cli.errors import printable
from karush.cli.sections import Summary, sections


@contextlib.contextmanager
def working(message: str, shown: bool = True) -> Iterator[Callable[[str], None]]:
    """Spins while the block runs, and gives a function that changes the message."""
    console = Console(stderr=True)
    if not (shown and console.is_terminal):
        yield lambda _: None
        return
    with console.status(message) as status:
        yield status.update


def show(summary: Summary, as_json: bool) -> None:
    if as_json:
        # JSON has no infinity, so that becomes a word.
        plain = json.loads(json.dumps(summary, default=str), parse_constant=str)
        print(json.dumps(plain, indent=2))
        return
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 120
    for section in sections(summary):
        table = Table(
            box=None, show_header=bool(section.header), header_style="dim", pad_edge=False
        )
        for place, name in enumerate(section.header or [""] * len(section.rows[0])):
            table.add_column(
                Text(printable(name)),
                justify="right" if place and section.header else "left",
                overflow="fold",
            )
        for row in section.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(printable(section.title), style="bold"))
        with console.capture() as captured:
            console.print(Padding(table, (0, 0, 0, 2), expand=False))
        print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
