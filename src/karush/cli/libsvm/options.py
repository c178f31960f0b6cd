"""A parser for LIBSVM's style of command line, which its three commands use.

argparse cannot express that style: `-w-1 5` holds a label in the flag, and `-r -1e-3` is not two
flags. A value that LIBSVM would silently misread is an error here.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from karush.cli.errors import guarded
from karush.libsvm.lines import read_number, read_whole

Value = TypeVar("Value")


class Kind(NamedTuple, Generic[Value]):
    """A kind of value that may follow a flag: how to read it, and which values are allowed."""

    description: str
    convert: Callable[[str], Value]
    allows: Callable[[Value], bool]

    def read(self, flag: str, word: str) -> Value:
        try:
            if self.allows(value := self.convert(word)):
                return value
        except ValueError:
            pass
        raise ValueError(f"{flag} takes {self.description}, not {word!r}.")


def up_to(largest: int) -> Kind[int]:
    return Kind(f"a whole number from 0 to {largest}", read_whole, lambda n: 0 <= n <= largest)


NUMBER = Kind("a finite number", read_number, math.isfinite)
POSITIVE = Kind("a number above 0", read_number, lambda x: 0 < x < math.inf)
NOT_NEGATIVE = Kind("a number of at least 0", read_number, lambda x: 0 <= x < math.inf)
PATH = Kind("a file name", str, bool)


class Option(NamedTuple):
    """A flag's meaning. A flag that takes no value is True if it is given."""

    name: str
    help: str
    default: float | None = None
    #: One for each word that follows the flag.
    kinds: tuple[Kind[int] | Kind[float] | Kind[str], ...] = ()
    #: The name of an earlier option, and its values for which this one has any effect.
    only_if: tuple[str, tuple[int, ...]] | None = None

    def read(self, uses: list[list[str]], settings: dict[str, object]) -> object:
        """Its value, from the words of each use of the flag. As in LIBSVM, the last use wins."""
        if not uses or (self.only_if and settings[self.only_if[0]] not in self.only_if[1]):
            return self.default
        flag, *words = uses[-1]
        values = [kind.read(flag, word) for kind, word in zip(self.kinds, words, strict=True)]
        return values[0] if len(values) == 1 else values or True


@dataclass(frozen=True)
class Tool:
    """A command: its options, how many file names follow them, and what it does."""

    usage: str
    #: A flag that ends in LABEL gives the words of all its uses, such as [["-w1", "5"]].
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

    def _key(self, flag: str) -> str:
        """LIBSVM looks only at a flag's first letter, so -gamma is -g."""
        for key, option in self.options.items():
            spelled_out = flag[:2] == key and option.name.startswith(flag[1:])
            if key in (flag, f"{flag[:2]}LABEL") or spelled_out:
                return key
        raise ValueError(f"Unknown option: {flag}. --help lists the options.")

    def _run(self, words: list[str]) -> None:
        uses: dict[str, list[list[str]]] = {key: [] for key in self.options}
        while words and words[0].startswith("-"):
            key = self._key(words[0])
            length = 1 + len(self.options[key].kinds)
            uses[key].append([words.pop(0) if words else "" for _ in range(length)])
        settings: dict[str, object] = {}
        for key, option in self.options.items():
            labelled = key.endswith("LABEL")
            settings[option.name] = uses[key] if labelled else option.read(uses[key], settings)
        if len(words) not in self.n_files or any(word in self.options for word in words):
            raise ValueError(f"Give the options first, and then the files: {self.usage}")
        self.action(*words, **settings)
