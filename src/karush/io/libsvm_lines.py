"""Lines and words of LIBSVM's text files: its data, its models and its ranges."""

import bz2
import contextlib
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from karush.io.files import PathLike

#: In characters. It is room for over two million features at full precision.
LONGEST_LINE = 2**26

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
#: How a compressed file starts. This serves only to name it in an error.
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "ZIP",
    b"\x28\xb5\x2f\xfd": "Zstandard",
}


def format_error(path: PathLike, line: int, cause: str) -> ValueError:
    return ValueError(f"Wrong input format at line {line} of {path}: {cause}.")


def word_error(path: PathLike, line: int, word: str, rule: str) -> ValueError:
    """The error for a word that breaks a rule, or that shows the file to be misdecoded."""
    if "\0" in word or "\ufffd" in word:
        cause = "it is not text in the expected encoding. Save it as UTF-8 (karush's own commands"
        return format_error(path, line, f"{cause} also take --encoding)")
    return format_error(path, line, f"found {repr(word[:40]) if word else 'nothing'}, but {rule}")


@contextlib.contextmanager
def opened(
    path: PathLike, encoding: str = "utf-8", newline: str | None = "\n", *, data: bool = False
) -> Iterator[TextIOWrapper]:
    """A text file. One of `data` is decompressed if its suffix says so.

    A comment may be in any encoding, so bytes that cannot be decoded are left to the parser.
    """
    opener = _OPENERS.get(Path(path).suffix.lower(), open) if data else open
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    with opener(path, "rt", encoding=encoding, errors="replace", newline=newline) as file:
        try:
            _refuse_compressed(file.buffer.peek(8), path, data)
            yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if opener is open:
                raise
            raise ValueError(
                f"{path} cannot be decompressed: {error}. Copy it again, or take the suffix off "
                "its name if it is plain text."
            ) from None
        except UnicodeError as error:
            raise ValueError(f"{path} is not {encoding} text: {error}.") from None


def _refuse_compressed(start: bytes, path: PathLike, data: bool) -> None:
    for signature, form in _SIGNATURES.items():
        if start.startswith(signature):
            rule = " Only names that end in .gz, .bz2 or .xz are decompressed." if data else ""
            raise ValueError(f"{path} is compressed with {form}. Decompress it first.{rule}")


def rest_of_line(file: TextIOWrapper, path: PathLike, line: int, begun: int = 0) -> str:
    """What is left of a line of which `begun` characters have been read."""
    rest = file.readline(LONGEST_LINE - begun + 1)
    if begun + len(rest) > LONGEST_LINE:
        cause = f"a line may have at most {LONGEST_LINE:,} characters. Check its line endings"
        raise format_error(path, line, cause)
    return rest


def words_by_line(file: TextIOWrapper, path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that is not blank."""
    line = 1
    while text := rest_of_line(file, path, line):
        if words := text.removeprefix("\ufeff").split():
            yield line, words
        line += 1


def read_number(word: str) -> float:
    """A number as C reads it, in decimal or hexadecimal. Anything else is a ValueError."""
    if "_" in word or not word.isascii():  # Python alone would accept these
        raise ValueError(word)
    try:
        return float.fromhex(word) if "x" in word or "X" in word else float(word)
    except OverflowError:
        raise ValueError(word) from None


def read_whole(word: str) -> int:
    """A whole number, which may be written as 3.0."""
    if not (number := read_number(word)).is_integer():
        raise ValueError(word)
    return int(word) if word.isdecimal() else int(number)
