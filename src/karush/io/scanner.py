"""The compiled scanner of LIBSVM's lines: `label ... index:value ...`.

Text must end with a line feed. Every loop stops at one, so none needs to check its bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from karush.io.decimals import from_digits
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

#: What a scan may find wrong.
BAD_LABEL, BAD_INDEX, BAD_ORDER, BAD_VALUE = 1, 2, 3, 4

_TAB, _FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\t\n\r #+-.0:e"
#: Below this, an integer can take one more digit.
_ROOM = 10**17


class Scan(NamedTuple):
    """Room for the contents of a text. A number that is left to Python is NaN."""

    labels: Floats
    values: Floats
    indices: Indices
    starts: Indices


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
def _number(text: Indices, at: int) -> tuple[int, float]:
    """Where a decimal number ends, or -1 if the word is anything else, and its value."""
    first, sign = _sign(text, at)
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
    if count == 0 or not (text[np.uintp(at)] <= _SPACE or text[np.uintp(at)] == _HASH):
        return -1, 0.0
    return at, sign * from_digits(digits, exponent) if digits >= 0 else np.nan


@inner
def _skip_blanks(text: Indices, at: int) -> int:
    while text[np.uintp(at)] in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@jit
def scan(text: Indices, n_labels: int, found: Scan) -> tuple[int, int, int]:
    """Returns how many lines were read, what is wrong with the next or else 0, and where."""
    at = row = count = 0
    while at < len(text):
        for label in range(n_labels):
            word = _skip_blanks(text, at)
            at, value = _number(text, word)
            if at < 0:
                return row, BAD_LABEL, word
            found.labels[row * n_labels + label] = value
        last, at = -1, _skip_blanks(text, at)
        while text[np.uintp(at)] != _FEED and text[np.uintp(at)] != _HASH:
            word = at
            at, index = _digits(text, word, np.intp(0))
            if at == word or index < 0 or text[np.uintp(at)] != _COLON:
                return row, BAD_INDEX, word
            if index <= last:
                return row, BAD_ORDER, word
            at, value = _number(text, at + 1)
            if at < 0:
                return row, BAD_VALUE, word
            found.indices[np.uintp(count)], found.values[np.uintp(count)] = index, value
            count, last, at = count + 1, index, _skip_blanks(text, at)
        while text[at] != _FEED:
            at += 1
        at, row = at + 1, row + 1
        found.starts[row] = count
    return row, 0, at
