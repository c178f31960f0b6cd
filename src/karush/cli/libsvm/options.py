"""LIBSVM's style of command line, read strictly.

argparse cannot express it: `-w-1 5` holds a label in the flag, and `-r -1e-3` is not two flags.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from karush.cli.errors import guarded


class Kind(NamedTuple):
    """What may follow a flag."""

    description: str
    convert: Callable[[str], Any]
    allows: Callable[[Any], bool]

    def read(self, flag: str, word: str) -> Any:
        try:
            if self.allows(value := self.convert(word)):
                return value
        except ValueError:
            pass
        raise ValueError(f"{flag} takes {self.description}, not {word!r}.")


def up_to(largest: int) -> Kind:
    return Kind(f"a whole number from 0 to {largest}", int, lambda n: 0 <= n <= largest)


NUMBER = Kind("a finite number", float, math.isfinite)
POSITIVE = Kind("a number above 0", float, lambda x: 0 < x < math.inf)
NOT_NEGATIVE = Kind("a number of at least 0", float, lambda x: 0 <= x < math.inf)
PATH = Kind("a file name", str, bool)


class Option(NamedTuple):
    name: str
    help: str
    default: Any = None
    #: One for each word that follows the flag.
    kinds: tuple[Kind, ...] = ()


@dataclass(frozen=True)
class Tool:
    usage: str
    #: A flag that ends in LABEL may be repeated with different labels, and gives a dictionary.
    options: dict[str, Option]
    n_files: tuple[int, ...]
    #: Called with the file names, and the options by their names.
    action: Callable[..., None]

    def __call__(self, arguments: list[str] | None = None) -> int:
        """Run the tool, and return its exit status."""
        words = list(sys.argv[1:] if arguments is None else arguments)
        if words in ([], ["--help"], ["-h"]):
            print(self._help())
            return 0 if words else 1
        return guarded(lambda: self._run(words), failure=1)

    def _help(self) -> str:
        lines = [f"Usage: {self.usage}", "options:"]
        for flag, option in self.options.items():
            default = "" if option.default is None else f" (default {option.default})"
            lines.append(f"  {flag:8} {option.help}{default}")
        return "\n".join(lines)

    def _run(self, words: list[str]) -> None:
        settings = {option.name: option.default for option in self.options.values()}
        while words and words[0].startswith("-"):
            flag = words.pop(0)
            labelled = self.options.get(f"{flag[:2]}LABEL")
            if not (option := labelled or self.options.get(flag)):
                raise ValueError(f"Unknown option: {flag}. --help lists the options.")
            values = [kind.read(flag, words.pop(0) if words else "") for kind in option.kinds]
            value = values[0] if len(values) == 1 else values or True
            if labelled:
                value = {**(settings[option.name] or {}), NUMBER.read(flag[:2], flag[2:]): value}
            settings[option.name] = value
        if len(words) not in self.n_files or any(word in self.options for word in words):
            raise ValueError(f"Give the options first, and then the files: {self.usage}")
        self.action(*words, **settings)
