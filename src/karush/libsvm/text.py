"""Reading and writing LIBSVM's data files, where each line is `label index:value ...`.

A file is read a piece at a time into CSR rows, in which a feature's index is its column, from 0.
`compiled.py` does the parsing. This file converts the few numbers that it leaves, and turns its
error codes into messages that name the line and the word.
"""

import math
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from karush.libsvm import compiled
from karush.libsvm.lines import Lines, in_pieces, opened, read_number, word_error
from karush.runtime.arrays import Floats, Indices, Matrix, frozen
from karush.runtime.files import PathLike

#: Bytes parsed at a time, so that the whole text is never in memory.
_PIECE = 2**20

#: The rule that was broken, for each of the parser's error codes.
_RULES = {
    compiled.BAD_LABEL: "a line must start with a finite number, such as 1 or -0.5",
    compiled.BAD_INDEX: "a feature must be index:value, with a whole index of at most 18 digits",
    compiled.BAD_ORDER: "indices must rise along a line, with none repeated",
    compiled.BAD_VALUE: "a value must be a finite number, such as -1.5 or 2e-3",
}


class Examples(NamedTuple):
    """Rows and their labels."""

    #: CSR, just wide enough for the largest index.
    X: Matrix
    y: Floats


class Grammar(NamedTuple):
    """What a file's lines may hold."""

    #: How many numbers come before the features.
    n_labels: int = 1
    #: Whether blank lines, comment lines and `qid:` are skipped. LIBSVM refuses them.
    svmlight: bool = False
    #: Whether a label may be NaN or infinite, as the labels of test rows may be.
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
    """The rest of a file, whose next line is number `line`. y has a column for each label."""
    none = Examples(sp.csr_array((0, 1)), np.empty((0, grammar.n_labels)))
    return joined([rows for rows, _, _ in _scanned(file, path, line, grammar)] or [none])


def _line_from(piece: Lines, at: int) -> bytes:
    return piece.text[at : piece.text.index(b"\n", at)]


def _error(piece: Lines, at: int, code: int, word: str | None = None) -> ValueError:
    """The error for a word of the line that holds this position: by default, the word there."""
    word = word or b"".join(_line_from(piece, at)[:200].split()[:1]).decode(errors="replace")
    line = piece.first + piece.text.count(b"\n", 0, at)
    return word_error(piece.path, line, word, _RULES[code])


def _scanned(
    file: BinaryIO, path: PathLike, line: int, grammar: Grammar
) -> Iterator[tuple[Examples, bytes, Indices]]:
    """Each piece's rows, its text, and where in that each row's labels start and end."""
    pieces = in_pieces(file, path, line, _PIECE, grammar.encoding)
    for piece in pieces:
        rows, spans, code, at = _scan(piece, grammar)
        if code:
            # Editors leave blank lines at the end of a file.
            only_blanks = piece.text[at:].isspace() and all(rest.text.isspace() for rest in pieces)
            if not only_blanks:
                raise _error(piece, at, code)
        yield rows, piece.text, spans


def _scan(piece: Lines, grammar: Grammar) -> tuple[Examples, Indices, int, int]:
    """The rows before the first error, their labels' spans, and its code (or 0) and position."""
    text, n_labels = frozen(np.frombuffer(piece.text, np.uint8), np.uint8), grammar.n_labels
    # A feature takes at least four bytes, which bounds their number. Asking for more costs nothing,
    # since unused pages are never touched, and makes the allocator keep its memory between pieces.
    room = max(len(text) // 4, 2 * min(len(text), _PIECE))
    found = compiled.ScanBuffers(
        labels=np.empty(min(piece.n_lines * n_labels, len(text))),
        values=np.empty(room),
        indices=np.empty(room, np.int64),
        starts=np.zeros(piece.n_lines + 1, np.int64),
        label_spans=np.empty((piece.n_lines, 2), np.int64),
    )
    n, code, at = compiled.scan(text, n_labels, grammar.svmlight, found)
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
    return Examples(X, y), spans, code, at


def _row_by_python(piece: Lines, at: int, n_values: int, grammar: Grammar) -> list[float]:
    """The labels and then the values of a row in which the compiled parser left a word unread."""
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
        code = compiled.BAD_LABEL if place < grammar.n_labels else compiled.BAD_VALUE
        try:
            numbers.append(read_number(word))
        except ValueError:
            raise _error(piece, at, code, word) from None
        if not (math.isfinite(numbers[-1]) or (grammar.any_label and code == compiled.BAD_LABEL)):
            raise _error(piece, at, code, word)
    return numbers


def joined(pieces: Sequence[Examples]) -> Examples:
    """The rows of all the pieces, as wide as the widest."""
    width = max(piece.X.shape[1] for piece in pieces)
    X = sp.vstack([widened(piece.X, width) for piece in pieces], format="csr")
    return Examples(X, np.concatenate([piece.y for piece in pieces]))


def widened(X: Matrix, width: int) -> Matrix:
    """The same CSR rows, with empty columns added up to that width."""
    return sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))


def select_columns(X: Matrix, columns: Indices) -> Matrix:
    """X[:, columns] for sorted columns, which may lie beyond X's last.

    SciPy's own indexing allocates an array as long as X is wide, which one huge index rules out.
    """
    width = max(X.shape[1], columns.max(initial=0) + 1)
    if width <= X.nnz:
        return widened(X, width)[:, columns]
    places = np.searchsorted(columns, X.indices)
    kept = np.append(columns, -1)[places] == X.indices
    starts = np.append(0, np.cumsum(kept))[X.indptr]
    return sp.csr_array((X.data[kept], places[kept], starts), (X.shape[0], len(columns)))


def format_lines(labels: Floats, X: Matrix, precision: int = compiled.EXACT_DIGITS) -> bytes:
    """A line for each row of `labels` and X, with X's values to `precision` digits."""
    count = labels.size + X.nnz
    out = compiled.PrintBuffers(
        np.empty(compiled.MAX_ENTRY_BYTES * count + len(labels), np.uint8), np.empty(count)
    )
    numbers = frozen(labels, np.float64), frozen(X.data, np.float64)
    places = frozen(X.indices, np.int64), frozen(X.indptr, np.int64)
    size, n_deferred = compiled.print_lines(*numbers, *places, precision, out)
    text = out.text[:size].tobytes()
    return text % tuple(out.deferred[:n_deferred]) if n_deferred else text
