"""What LIBSVM's data, model and range files have in common: lines, words and numbers.

This opens such a file, decompresses and decodes it, splits it into lines of bounded length, and
reads a number as C does. Its errors name the file and the line, in one form for all three.
"""

import bz2
import codecs
import contextlib
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from karush.runtime.files import PathLike

#: In bytes. It bounds the memory that a wrong file can take, and holds over two million features.
LONGEST_LINE = 2**26

#: How to open a compressed data file, by its suffix.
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
def opened(path: PathLike, *, data: bool = False) -> Iterator[BinaryIO]:
    """Open a text file as bytes. A `data` file is decompressed if its suffix says so."""
    opener = _OPENERS.get(Path(path).suffix.lower(), open) if data else open
    with opener(path, "rb") as file:
        try:
            _refuse_compressed(file.peek(8), path, data)
            yield file
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if opener is open:
                raise
            raise ValueError(
                f"{path} cannot be decompressed: {error}. Copy it again, or take the suffix off "
                "its name if it is plain text."
            ) from None


def _refuse_compressed(start: bytes, path: PathLike, data: bool) -> None:
    for signature, form in _SIGNATURES.items():
        if start.startswith(signature):
            rule = " Only names that end in .gz, .bz2 or .xz are decompressed." if data else ""
            raise ValueError(f"{path} is compressed with {form}. Decompress it first.{rule}")


class Lines(NamedTuple):
    """Whole lines of a file, in UTF-8. Each ends with a line feed."""

    text: bytes
    path: PathLike
    #: The first line's number in the file.
    first: int
    n_lines: int


def in_pieces(
    file: BinaryIO, path: PathLike, line: int, size: int, encoding: str = "utf-8"
) -> Iterator[Lines]:
    """The rest of a file, whose next line is number `line`, about `size` bytes at a time."""
    partial_line = bytearray()
    for block in chain(_in_utf8(iter(partial(file.read, size), b""), encoding), [None]):
        if block is None:  # the last line may lack its line feed
            _refuse_lone_returns(partial_line, path, line)
            block = b"\n" if partial_line else b""
        if len(partial_line) + (block.find(b"\n") + 1 or len(block)) > LONGEST_LINE:
            raise _too_long(path, line)
        if end := block.rfind(b"\n") + 1:
            text = b"".join([partial_line, memoryview(block)[:end]]).removeprefix(codecs.BOM_UTF8)
            n_lines = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            yield Lines(text, path, line, n_lines)
            line, partial_line = line + n_lines, bytearray()
        partial_line += block[end:]


def _in_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """A comment may be in any encoding, so what cannot be decoded is left to the parser."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    if encoding == "utf-8":
        return blocks
    return map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))


def _refuse_lone_returns(text: bytearray, path: PathLike, line: int) -> None:
    """In a file with no line feed, one comment would hide all the later rows."""
    if line == 1 and b"\r" in text.rstrip():
        cause = "its lines end in a carriage return alone. Save it with LF or CRLF line endings"
        raise format_error(path, line, cause)


def _too_long(path: PathLike, line: int) -> ValueError:
    cause = f"a line may be at most {LONGEST_LINE >> 20} MiB long. Check the file's line endings"
    return format_error(path, line, cause)


def words_by_line(file: BinaryIO, path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that is not blank. It reads no further than asked."""
    for line, text in enumerate(iter(partial(file.readline, LONGEST_LINE + 1), b""), 1):
        if len(text) > LONGEST_LINE:
            raise _too_long(path, line)
        if words := text.decode("utf-8-sig", "replace").split():
            yield line, words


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
