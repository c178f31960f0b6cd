"""The compiled writer of LIBSVM's lines, which spells numbers as C's `%g` does."""

from typing import NamedTuple

import numpy as np

from karush.libsvm.decimals import from_digits, to_digits
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

#: So many digits tell any two floats apart.
EXACT = 17
#: The most bytes of `index:value `.
WIDEST = 48

_FEED, _SPACE, _PERCENT, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E, _G = b"\n %+-.0:eg"


class Page(NamedTuple):
    text: Indices
    #: The numbers too small or large for `to_digits`. In the text, each is a format for Python.
    left: Floats


@inner
def _put(text: Indices, at: int, letter: int) -> int:
    text[np.uintp(at)] = letter
    return at + 1


@inner
def _integer(text: Indices, at: int, number: int, least: int) -> int:
    """Write a whole number with at least so many digits, and return where it ends."""
    count, ten, rest = 1, np.uint64(10), np.uint64(number)
    while rest >= ten or count < least:
        count, rest = count + 1, rest // ten
    rest = np.uint64(number)
    for place in range(at + count - 1, at - 1, -1):
        text[np.uintp(place)] = _ZERO + np.intp(rest % ten)
        rest //= ten
    return at + count


@inner
def _positive(text: Indices, at: int, value: float, precision: int) -> int:
    """With `EXACT` precision, 15 digits are written if they are enough."""
    count = min(precision, 15)
    digits, exponent = to_digits(value, count)
    if precision == EXACT and from_digits(digits, exponent + 1 - count) != value:
        count = precision
        digits, exponent = to_digits(value, count)
    plain = -4 <= exponent < precision
    decimals = count - 1 - exponent * plain
    while decimals < 0:
        digits, decimals = 10 * digits, decimals + 1
    while decimals > 0 and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    at = _integer(text, at, digits, decimals + 1)
    if decimals:
        for place in range(at, at - decimals, -1):
            text[np.uintp(place)] = text[np.uintp(place - 1)]
        text[np.uintp(at - decimals)], at = _POINT, at + 1
    if plain:
        return at
    at = _put(text, _put(text, at, _E), _MINUS if exponent < 0 else _PLUS)
    return _integer(text, at, abs(exponent), 2)


@inner
def _number(page: Page, at: int, n_left: int, value: float, precision: int) -> tuple[int, int]:
    """Write a number and a space."""
    text = page.text
    if 1e-40 < abs(value) < 1e40:
        at = _positive(text, _put(text, at, _MINUS) if value < 0 else at, abs(value), precision)
    elif value == 0:
        at = _put(text, at, _ZERO)
    else:
        page.left[n_left], n_left = value, n_left + 1
        at = _put(text, _put(text, at, _PERCENT), _POINT)
        at = _put(text, _integer(text, at, precision, 1), _G)
    return _put(text, at, _SPACE), n_left


@jit
def print_lines(
    labels: Floats, values: Floats, indices: Indices, starts: Indices, precision: int, page: Page
) -> tuple[int, int]:
    """Write exact labels and CSR rows. Returns how much of each part of the page is used."""
    at = n_left = 0
    for row in range(len(labels)):
        for label in range(labels.shape[1]):
            at, n_left = _number(page, at, n_left, labels[row, label], EXACT)
        for entry in range(starts[row], starts[row + 1]):
            at = _put(page.text, _integer(page.text, at, indices[entry], 1), _COLON)
            at, n_left = _number(page, at, n_left, values[entry], precision)
        at = _put(page.text, at, _FEED)
    return at, n_left
