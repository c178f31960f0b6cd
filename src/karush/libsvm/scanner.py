"""The compiled scanner of LIBSVM's lines: `label ... index:value ...`.

Text must end with a line feed. Every loop stops at one, so none needs to check its bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from karush.libsvm.decimals import from_digits
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

#: What a scan may find wrong.
BAD_LABEL, BAD_INDEX, BAD_ORDER, BAD_VALUE = 1, 2, 3, 4

_TAB, _FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\t\n\r #+-.0:e"
_Q, _I, _D = b"qid"
#: Below this, an integer can take one more digit.
_ROOM = 10**17


class Scan(NamedTuple):
    """Room for the contents of a text. A word that is left to Python is NaN."""

    labels: Floats
    values: Floats
    indices: Indices
    starts: Indices
    #: For each row, where in the text its labels start and end.
    label_spans: Indices


@inner
def _digits(text: Indices, at: int, number: Any) -> tuple[int, int]:
    """Where a run of digits ends, and `number` with them appended: -1 if they are too many."""
    while _ZERO <= text[np.uintp(at)] <= _ZERO + 9:
        number = 10 * number + (text[np.uintp(at)] - _ZERO) if 0 <= number < _ROOM else -1
        at += 1
    return at, number


@inner
def _sign(text: Indices, at: int) -> tuple[int, int]:
    minus = text[np.uintp(at)] == _MINUS
    return at + (minus | (text[np.uintp(at)] == _PLUS)), 1 - 2 * minus


@inner
def _ends_word(letter: int) -> bool:
    return letter <= _SPACE or letter == _HASH


@inner
def _word_end(text: Indices, start: int) -> int:
    """Where a word ends, or -1 if it is empty or holds a colon."""
    at = start
    while not _ends_word(text[np.uintp(at)]):
        if text[np.uintp(at)] == _COLON:
            return -1
        at += 1
    return at if at > start else -1


@inner
def _number(text: Indices, start: int) -> tuple[int, float]:
    """`_word_end`, and the word's value if it is a decimal number that can be rounded here."""
    first, sign = _sign(text, start)
    at, digits = _digits(text, first, np.intp(0))
    count, exponent = at - first, 0
    if text[np.uintp(at)] == _POINT:
        first = at + 1
        at, digits = _digits(text, first, digits)
        count, exponent = count + at - first, first - at
    if text[np.uintp(at)] | 32 == _E:
        first, direction = _sign(text, at + 1)
        at, power = _digits(text, first, np.intp(0))
        count, exponent = min(count, at - first), exponent + direction * power
        digits = digits if power >= 0 else -1
    if count == 0 or not _ends_word(text[np.uintp(at)]):
        return _word_end(text, start), np.nan
    return at, sign * from_digits(digits, exponent) if digits >= 0 else np.nan


@inner
def _is_blank(letter: int) -> bool:
    """Whether C counts it as white space, and it does not end the line."""
    return letter <= _SPACE and (
        letter == _SPACE or (_TAB <= letter <= _RETURN and letter != _FEED)
    )


@inner
def _skip_blanks(text: Indices, at: int) -> int:
    while _is_blank(text[np.uintp(at)]):
        at += 1
    return at


@inner
def _skip_query(text: Indices, at: int) -> int:
    """Pass SVMlight's `qid:number`, which groups rows for ranking and is no feature."""
    if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
        end = _word_end(text, _skip_blanks(text, at + 4))
        if end >= 0:
            return _skip_blanks(text, end)
    return at


@inner
def _ends_row(letter: int) -> bool:
    return letter in (_FEED, _HASH)


@inner
def _next_line(text: Indices, at: int) -> int:
    while text[np.uintp(at)] != _FEED:
        at += 1
    return at + 1


@jit
def scan(text: Indices, n_labels: int, svmlight: bool, found: Scan) -> tuple[int, int, int]:
    """Returns how many rows were read, what is wrong with the next or else 0, and where.

    With `svmlight`, blank lines, comment lines and `qid:` are passed over.
    """
    at = row = count = 0
    while at < len(text):
        at = _skip_blanks(text, at)
        if _ends_row(text[np.uintp(at)]):
            if not svmlight:
                return row, BAD_LABEL, at
            at = _next_line(text, at)
            continue
        found.label_spans[row, 0] = at
        for label in range(n_labels):
            word = _skip_blanks(text, at)
            at, value = _number(text, word)
            if at < 0:
                return row, BAD_LABEL, word
            found.labels[row * n_labels + label] = value
        found.label_spans[row, 1] = at
        last, at = -1, _skip_blanks(text, at)
        if svmlight:
            at = _skip_query(text, at)
        while not _ends_row(text[np.uintp(at)]):
            word = at
            first = word + (text[np.uintp(word)] == _PLUS)
            at, index = _digits(text, first, np.intp(0))
            if at == first or index < 0 or text[np.uintp(at)] != _COLON:
                return row, BAD_INDEX, word
            if index <= last:
                return row, BAD_ORDER, word
            at, value = _number(text, _skip_blanks(text, at + 1))
            if at < 0:
                return row, BAD_VALUE, word
            found.indices[np.uintp(count)], found.values[np.uintp(count)] = index, value
            count, last, at = count + 1, index, _skip_blanks(text, at)
        at, row = _next_line(text, at), row + 1
        found.starts[row] = count
    return row, 0, at
