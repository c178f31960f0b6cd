"""LIBSVM's data format. Row i is line i + 1, and a feature's index is its column, from 0."""

import codecs
from collections.abc import Iterator, Sequence
from io import BufferedReader, BytesIO
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.io import printer, scanner
from karush.io.files import PathLike
from karush.runtime.arrays import Floats, Indices, Matrix, frozen

#: Bytes scanned at a time.
_PIECE = 2**20

_FAULTS = {
    scanner.BAD_LABEL: "a line must start with a finite number, and cannot be blank or a comment",
    scanner.BAD_INDEX: "a feature must be index:value, with a whole number as its index",
    scanner.BAD_ORDER: "indices must rise along a line, with none repeated",
    scanner.BAD_VALUE: "a value must be a finite number, such as -1.5 or 2e-3",
}


class Examples(NamedTuple):
    #: CSR, just wide enough for the largest index.
    X: Matrix
    y: Floats


def format_error(path: PathLike, line: int | np.integer, cause: str) -> ValueError:
    return ValueError(f"Wrong input format at line {line} of {path}: {cause}.")


def read_examples(path: PathLike) -> Examples:
    return joined([examples for examples, _ in _stream(path)])


def stream_labelled(path: PathLike) -> Iterator[tuple[Examples, list[bytes]]]:
    """A data file's rows, a few thousand at a time, and their labels as they are written."""
    for examples, text in _stream(path):
        yield examples, [line.split(None, 1)[0].partition(b"#")[0] for line in BytesIO(text)]


def _stream(path: PathLike) -> Iterator[tuple[Examples, bytes]]:
    with open(path, "rb") as file:
        if not file.peek().strip():
            raise ValueError(f"{path} is empty. It needs a line for each row.")
        for (X, y), text in scan_lines(file, path, 1, 1):
            yield Examples(X, y[:, 0]), text


def scan_lines(
    file: BufferedReader, path: PathLike, line: int, n_labels: int
) -> Iterator[tuple[Examples, bytes]]:
    """The rest of a file, from the line of that number, in pieces that each come with their text.

    y has a column for each leading number.
    """
    while text := file.read(_PIECE) + file.readline():
        if not file.peek():  # editors leave blank lines at the end, or no line feed at all
            if text.isspace():
                return
            text = text.rstrip() + b"\n"
        text = text.removeprefix(codecs.BOM_UTF8)
        piece = _scan_piece(text, path, line, n_labels)
        line += len(piece.y)
        yield piece, text


def _scan_piece(text: bytes, path: PathLike, line: int, n_labels: int) -> Examples:
    most = len(text) + 1  # room that is not used is never touched
    found = scanner.Scan(*np.empty((2, most)), *np.empty((2, most), np.int64))
    found.starts[0] = 0
    n, fault, at = scanner.scan(frozen(np.frombuffer(text, np.uint8), np.uint8), n_labels, found)
    if fault:
        word = b"".join(text[at : at + 40].partition(b"\n")[0].split()[:1]).decode(errors="replace")
        raise format_error(path, line + n, f"found {word!r}, but {_FAULTS[fault]}")
    starts = found.starts[: n + 1].copy()
    y = found.labels[: n * n_labels].reshape(n, n_labels).copy()
    values, indices = found.values[: starts[-1]].copy(), found.indices[: starts[-1]].copy()
    unread = np.isnan(y).sum(axis=1) > 0
    unread[np.searchsorted(starts, np.flatnonzero(np.isnan(values)), side="right") - 1] = True
    lines = text.split(b"\n") if unread.any() else []
    for row in np.flatnonzero(unread):
        words = lines[row].partition(b"#")[0].split()
        numbers = np.array([float(word.rpartition(b":")[2]) for word in words])
        if np.isinf(numbers).any():
            raise format_error(path, line + row, "a number is too large for float64")
        y[row], values[starts[row] : starts[row + 1]] = numbers[:n_labels], numbers[n_labels:]
    return Examples(sp.csr_array((values, indices, starts), (n, indices.max(initial=0) + 1)), y)


def joined(pieces: Sequence[Examples]) -> Examples:
    width = max(piece.X.shape[1] for piece in pieces)
    X = sp.vstack([widened(piece.X, width) for piece in pieces], format="csr")
    return Examples(X, np.concatenate([piece.y for piece in pieces]))


def widened(X: Matrix, width: int) -> Matrix:
    return sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


def select_columns(X: Matrix, columns: Indices) -> Matrix:
    """X[:, columns] for rising columns, which X need not reach. SciPy allocates by width."""
    width = max(X.shape[1], columns.max(initial=0) + 1)
    if width <= X.nnz:
        return widened(X, width)[:, columns]
    places = np.searchsorted(columns, X.indices)
    kept = np.append(columns, -1)[places] == X.indices
    starts = np.append(0, np.cumsum(kept))[X.indptr]
    return sp.csr_array((X.data[kept], places[kept], starts), (X.shape[0], len(columns)))


def format_lines(labels: Floats, X: Matrix, precision: int = printer.EXACT) -> bytes:
    """A line for each row of `labels` and X, with so many significant digits in X's values."""
    count = labels.size + X.nnz
    page = printer.Page(np.empty(printer.WIDEST * count + len(labels), np.uint8), np.empty(count))
    numbers = frozen(labels, np.float64), frozen(X.data, np.float64)
    places = frozen(X.indices, np.int64), frozen(X.indptr, np.int64)
    size, n_left = printer.print_lines(*numbers, *places, precision, page)
    text = page.text[:size].tobytes()
    return text % tuple(page.left[:n_left]) if n_left else text
