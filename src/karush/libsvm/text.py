"""LIBSVM's data format. A feature's index is its column, from 0."""

import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.libsvm import printer, scanner
from karush.libsvm.lines import Lines, in_pieces, opened, read_number, word_error
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.files import PathLike

#: Bytes scanned at a time.
_PIECE = 2**20

_RULES = {
    scanner.BAD_LABEL: "a line must start with a finite number, such as 1 or -0.5",
    scanner.BAD_INDEX: "a feature must be index:value, with a whole index of at most 18 digits",
    scanner.BAD_ORDER: "indices must rise along a line, with none repeated",
    scanner.BAD_VALUE: "a value must be a finite number, such as -1.5 or 2e-3",
}


class Examples(NamedTuple):
    #: CSR, just wide enough for the largest index.
    X: Matrix
    y: Floats


class Grammar(NamedTuple):
    """What a file's lines may hold."""

    #: How many numbers come before the features.
    n_labels: int = 1
    #: Whether blank lines, comment lines and `qid:` are passed over. LIBSVM refuses them.
    svmlight: bool = False
    #: Whether a label may be NaN or infinite, as one that is not known may be.
    any_label: bool = False
    encoding: str = "utf-8"


def read_examples(path: PathLike, *, encoding: str = "utf-8", any_label: bool = False) -> Examples:
    """A data file as LIBSVM's tools read it: row i is line i + 1, and there may be none."""
    with opened(path, data=True) as file:
        X, y = read_rows(file, path, 1, Grammar(any_label=any_label, encoding=encoding))
    return Examples(X, y[:, 0])


def stream_labelled(
    path: PathLike, *, encoding: str = "utf-8"
) -> Iterator[tuple[Examples, list[bytes]]]:
    """A LIBSVM or SVMlight file's rows, a few thousand at a time, and their labels as written."""
    n_rows = 0
    with opened(path, data=True) as file:
        for (X, y), text, spans in _scanned(
            file, path, 1, Grammar(svmlight=True, encoding=encoding)
        ):
            if len(y):
                n_rows += len(y)
                labels = [text[start:end] for start, end in zip(*spans.T.tolist(), strict=True)]
                yield Examples(X, y[:, 0]), labels
    if not n_rows:
        raise no_rows(path)


def no_rows(path: PathLike) -> ValueError:
    return ValueError(f"{path} is empty. It needs a line for each row.")


def read_rows(file: BinaryIO, path: PathLike, line: int, grammar: Grammar) -> Examples:
    """The rest of a file, from the line of that number. y has a column for each label."""
    none = Examples(sp.csr_array((0, 1)), np.empty((0, grammar.n_labels)))
    return joined([rows for rows, _, _ in _scanned(file, path, line, grammar)] or [none])


def _line_from(piece: Lines, at: int) -> bytes:
    return piece.text[at : piece.text.index(b"\n", at)]


def _error(piece: Lines, at: int, fault: int, word: str | None = None) -> ValueError:
    """The error for a word of the line that holds this place: by default, the word there."""
    word = word or b"".join(_line_from(piece, at)[:200].split()[:1]).decode(errors="replace")
    line = piece.first + piece.text.count(b"\n", 0, at)
    return word_error(piece.path, line, word, _RULES[fault])


def _scanned(
    file: BinaryIO, path: PathLike, line: int, grammar: Grammar
) -> Iterator[tuple[Examples, bytes, Indices]]:
    """Each piece's rows, its text, and where in that each row's labels start and end."""
    pieces = in_pieces(file, path, line, _PIECE, grammar.encoding)
    for piece in pieces:
        rows, spans, fault, at = _scan(piece, grammar)
        if fault:
            # Editors leave blank lines at the end of a file.
            only_blanks = piece.text[at:].isspace() and all(rest.text.isspace() for rest in pieces)
            if not only_blanks:
                raise _error(piece, at, fault)
        yield rows, piece.text, spans


def _scan(piece: Lines, grammar: Grammar) -> tuple[Examples, Indices, int, int]:
    """The rows down to the first fault, their labels' spans, the fault or else 0, and its place."""
    text, n_labels = frozen(np.frombuffer(piece.text, np.uint8), np.uint8), grammar.n_labels
    # A feature takes at least four bytes. Room that is not used is never touched, and ample room
    # is quicker: the allocator then keeps its memory from piece to piece.
    room = max(len(text) // 4, 2 * min(len(text), _PIECE))
    found = scanner.Scan(
        labels=np.empty(min(piece.n_lines * n_labels, len(text))),
        values=np.empty(room),
        indices=np.empty(room, np.int64),
        starts=np.zeros(piece.n_lines + 1, np.int64),
        label_spans=np.empty((piece.n_lines, 2), np.int64),
    )
    n, fault, at = scanner.scan(text, n_labels, grammar.svmlight, found)
    starts, spans = found.starts[: n + 1], found.label_spans[:n]
    y = found.labels[: n * n_labels].reshape(n, n_labels)
    values, indices = found.values[: starts[-1]].copy(), found.indices[: starts[-1]].copy()
    unread = np.isnan(y).sum(axis=1) > 0
    unread[np.searchsorted(starts, np.flatnonzero(np.isnan(values)), side="right") - 1] = True
    for row in np.flatnonzero(unread).tolist():
        first, last = starts[row : row + 2].tolist()
        numbers = _row_by_python(piece, spans[row, 0], last - first, grammar)
        y[row], values[first:last] = numbers[:n_labels], numbers[n_labels:]
    X = sp.csr_array((values, indices, starts), (n, indices.max(initial=0) + 1))
    return Examples(X, y), spans, fault, at


def _row_by_python(piece: Lines, at: int, n_values: int, grammar: Grammar) -> list[float]:
    """The labels and then the values of a row in which the scanner left a word unread."""
    line = _line_from(piece, at).partition(b"#")[0]
    words = line.replace(b":", b" ").split()
    words = words[: grammar.n_labels] + words[len(words) - 2 * n_values + 1 :: 2]
    try:  # nearly always, a number merely has many digits
        numbers = list(map(float, words))
        if math.isfinite(sum(numbers)) and b"_" not in line:
            return numbers
    except ValueError:
        pass
    numbers = []
    for place, word in enumerate(word.decode(errors="replace") for word in words):
        fault = scanner.BAD_LABEL if place < grammar.n_labels else scanner.BAD_VALUE
        try:
            numbers.append(read_number(word))
        except ValueError:
            raise _error(piece, at, fault, word) from None
        if not (math.isfinite(numbers[-1]) or (grammar.any_label and fault == scanner.BAD_LABEL)):
            raise _error(piece, at, fault, word)
    return numbers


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
