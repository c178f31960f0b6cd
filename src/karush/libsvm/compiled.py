"""Compiled reading and writing of LIBSVM's lines: `label ... index:value ...`.

Python would take longer to read a large file than the solver takes to fit it, and Numba cannot
convert between floats and text. So that conversion comes first here, then the reader, `scan`, and
then the writer, `print_lines`. Both round exactly as C does, and leave to Python the rare number
that they cannot be sure of.

`at` is a position in the text. Indexing with `np.uintp(at)` spares Numba's test for a negative
index.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing import Context, Signature
from numba.extending import intrinsic
from numpy.typing import NDArray

from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

Bytes: TypeAlias = NDArray[np.uint8]

#: This many significant digits tell any two floats apart.
EXACT_DIGITS = 17
#: The most bytes that one `index:value ` can take.
MAX_ENTRY_BYTES = 48

#: The codes of the errors that `scan` can find.
BAD_LABEL, BAD_INDEX, BAD_ORDER, BAD_VALUE = range(1, 5)

#: The largest power of ten that is kept. Real data seldom needs more.
_MAX_EXPONENT = 60
_EXACT_POWERS = [Fraction(10) ** power for power in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)]
#: Each power of ten as the sum of two floats (double-double), which is good to 32 digits.
_POWERS = np.array([(float(p), float(p - Fraction(float(p)))) for p in _EXACT_POWERS])
#: A bound on the relative error of a product with one of those powers.
_PRODUCT_ERROR = 1e-30
#: Writing 17 digits of a smaller number could need a power of ten that is not kept.
_SMALLEST = 1e-40
#: The same limit, for large numbers.
_LARGEST = 1e40
#: From here on, one more digit could overflow a 64-bit integer.
_FULL_INTEGER = 10**17

#: Characters as byte values, since compiled code works on an array of bytes.
_TAB, _FEED, _RETURN, _SPACE = b"\t\n\r "
_HASH, _PERCENT, _PLUS, _MINUS, _POINT, _ZERO, _COLON = b"#%+-.0:"
_D, _E, _G, _I, _Q = b"degiq"


@intrinsic
def _fma(
    _: Context, a: types.Float, b: types.Float, c: types.Float
) -> tuple[Signature, Callable[..., ir.Value]]:
    """a·b + c, rounded once."""
    return types.float64(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@inner
def _times_power_of_ten(value: float, exponent: int) -> tuple[float, float]:
    """value·10^exponent, as the sum of two floats."""
    power, power_rest = _POWERS[_MAX_EXPONENT + exponent, 0], _POWERS[_MAX_EXPONENT + exponent, 1]
    product = value * power
    return product, _fma(value, power, -product) + value * power_rest


@inner
def _from_digits(digits: int, exponent: int) -> float:
    """digits·10^exponent, or NaN if it is too near a tie to be sure of the rounding."""
    if exponent == 0:
        return float(digits)
    if digits < 2**53 and -22 <= exponent < 0:  # both are exact, so there is only one rounding
        return digits / _POWERS[_MAX_EXPONENT - exponent, 0]
    if abs(exponent) > _MAX_EXPONENT:
        return np.nan
    product, rest = _times_power_of_ten(float(digits), exponent)
    rest += (digits - int(float(digits))) * _POWERS[_MAX_EXPONENT + exponent, 0]
    error = _PRODUCT_ERROR * product
    return product + rest if product + (rest - error) == product + (rest + error) else np.nan


@inner
def _to_digits(value: float, count: int) -> tuple[int, int]:
    """A value's first `count` digits, at most 17, and the exponent of the first.

    The value must be between `_SMALLEST` and `_LARGEST`.
    """
    exponent = math.floor(math.log10(value) - 1e-9)  # right, or one too low
    while True:
        product, rest = _times_power_of_ten(value, count - 1 - exponent)
        beyond_half = (product - int(product) - 0.5) + rest
        steps = math.floor(beyond_half + _PRODUCT_ERROR * product)
        digits = int(product) + steps + 1
        if beyond_half - steps <= _PRODUCT_ERROR * product:  # a tie goes to the even neighbour
            digits -= digits & 1
        if digits < int(_POWERS[_MAX_EXPONENT + count, 0]):
            return digits, exponent
        exponent += 1


class ScanBuffers(NamedTuple):
    """The arrays that `scan` fills: labels, and rows in CSR form. NaN marks a word for Python."""

    labels: Floats
    values: Floats
    indices: Indices
    starts: Indices
    #: For each row, where in the text its labels start and end.
    label_spans: Indices


@inner
def _read_digits(text: Bytes, at: int, number: int | np.intp) -> tuple[int, int]:
    """Where a run of digits ends, and `number` with them appended: -1 if they are too many."""
    while _ZERO <= text[np.uintp(at)] <= _ZERO + 9:
        number = 10 * number + (text[np.uintp(at)] - _ZERO) if 0 <= number < _FULL_INTEGER else -1
        at += 1
    return at, int(number)


@inner
def _read_sign(text: Bytes, at: int) -> tuple[int, int]:
    """Where an optional sign ends, and its value: 1 or −1."""
    minus = text[np.uintp(at)] == _MINUS
    return at + (minus | (text[np.uintp(at)] == _PLUS)), 1 - 2 * minus


@inner
def _ends_word(byte: int) -> bool:
    return byte <= _SPACE or byte == _HASH


@inner
def _word_end(text: Bytes, start: int) -> int:
    """Where a word ends, or -1 if it is empty or holds a colon."""
    at = start
    while not _ends_word(text[np.uintp(at)]):
        if text[np.uintp(at)] == _COLON:
            return -1
        at += 1
    return at if at > start else -1


@inner
def _read_number(text: Bytes, start: int) -> tuple[int, float]:
    """`_word_end`, and the word's value if it is a decimal number that can be rounded here."""
    first, sign = _read_sign(text, start)
    at, digits = _read_digits(text, first, np.intp(0))
    count, exponent = at - first, 0
    if text[np.uintp(at)] == _POINT:
        first = at + 1
        at, digits = _read_digits(text, first, digits)
        count, exponent = count + at - first, first - at
    if text[np.uintp(at)] | 32 == _E:  # setting that bit makes a letter lower case
        first, direction = _read_sign(text, at + 1)
        at, power = _read_digits(text, first, np.intp(0))
        count, exponent = min(count, at - first), exponent + direction * power
        digits = digits if power >= 0 else -1
    if count == 0 or not _ends_word(text[np.uintp(at)]):
        return _word_end(text, start), np.nan
    return at, sign * _from_digits(digits, exponent) if digits >= 0 else np.nan


@inner
def _is_blank(byte: int) -> bool:
    """Whether C counts it as white space, and it does not end the line."""
    return byte <= _SPACE and (byte == _SPACE or (_TAB <= byte <= _RETURN and byte != _FEED))


@inner
def _skip_blanks(text: Bytes, at: int) -> int:
    while _is_blank(text[np.uintp(at)]):
        at += 1
    return at


@inner
def _skip_query(text: Bytes, at: int) -> int:
    """Skip SVMlight's `qid:number`, which groups rows for ranking and is no feature."""
    if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
        end = _word_end(text, _skip_blanks(text, at + 4))
        if end >= 0:
            return _skip_blanks(text, end)
    return at


@inner
def _ends_row(byte: int) -> bool:
    return byte in (_FEED, _HASH)


@inner
def _next_line(text: Bytes, at: int) -> int:
    while text[np.uintp(at)] != _FEED:
        at += 1
    return at + 1


@jit
def scan(text: Bytes, n_labels: int, svmlight: bool, found: ScanBuffers) -> tuple[int, int, int]:
    """Parse lines into `found`, up to the first error.

    Returns the number of rows read, the error's code or else 0, and the error's position. The text
    must end with a line feed: every loop stops at one, so none checks its bounds.
    With `svmlight`, blank lines, comment lines and `qid:` are skipped.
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
            at, value = _read_number(text, word)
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
            at, index = _read_digits(text, first, np.intp(0))
            if at == first or index < 0 or text[np.uintp(at)] != _COLON:
                return row, BAD_INDEX, word
            if index <= last:
                return row, BAD_ORDER, word
            at, value = _read_number(text, _skip_blanks(text, at + 1))
            if at < 0:
                return row, BAD_VALUE, word
            found.indices[np.uintp(count)], found.values[np.uintp(count)] = index, value
            count, last, at = count + 1, index, _skip_blanks(text, at)
        at, row = _next_line(text, at), row + 1
        found.starts[row] = count
    return row, 0, at


class PrintBuffers(NamedTuple):
    """The arrays that `print_lines` fills."""

    text: Bytes
    #: The numbers too small or large for `_to_digits`. The text has a % format for each.
    deferred: Floats


@inner
def _write_byte(text: Bytes, at: int, byte: int) -> int:
    text[np.uintp(at)] = byte
    return at + 1


@inner
def _write_integer(text: Bytes, at: int, number: int, min_digits: int) -> int:
    """Write a whole number padded with zeros to `min_digits`, and return where it ends."""
    count, ten, rest = 1, np.uint64(10), np.uint64(number)
    while rest >= ten or count < min_digits:
        count, rest = count + 1, rest // ten
    rest = np.uint64(number)
    for place in range(at + count - 1, at - 1, -1):
        text[np.uintp(place)] = _ZERO + np.intp(rest % ten)
        rest //= ten
    return at + count


@inner
def _write_positive(text: Bytes, at: int, value: float, precision: int) -> int:
    """Write a value as `%g` does. Of `EXACT_DIGITS`, only 15 are written if they are enough."""
    count = min(precision, 15)
    digits, exponent = _to_digits(value, count)
    if precision == EXACT_DIGITS and _from_digits(digits, exponent + 1 - count) != value:
        count = precision
        digits, exponent = _to_digits(value, count)
    plain = -4 <= exponent < precision
    decimals = count - 1 - exponent * plain
    while decimals < 0:
        digits, decimals = 10 * digits, decimals + 1
    while decimals > 0 and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    at = _write_integer(text, at, digits, decimals + 1)
    if decimals:
        for place in range(at, at - decimals, -1):
            text[np.uintp(place)] = text[np.uintp(place - 1)]
        text[np.uintp(at - decimals)], at = _POINT, at + 1
    if plain:
        return at
    at = _write_byte(text, _write_byte(text, at, _E), _MINUS if exponent < 0 else _PLUS)
    return _write_integer(text, at, abs(exponent), 2)


@inner
def _write_number(
    out: PrintBuffers, at: int, n_deferred: int, value: float, precision: int
) -> tuple[int, int]:
    """Write a number and a space."""
    text = out.text
    if _SMALLEST < abs(value) < _LARGEST:
        at = _write_byte(text, at, _MINUS) if value < 0 else at
        at = _write_positive(text, at, abs(value), precision)
    elif value == 0:
        at = _write_byte(text, at, _ZERO)
    else:
        out.deferred[n_deferred], n_deferred = value, n_deferred + 1
        at = _write_byte(text, _write_byte(text, at, _PERCENT), _POINT)
        at = _write_byte(text, _write_integer(text, at, precision, 1), _G)
    return _write_byte(text, at, _SPACE), n_deferred


@jit
def print_lines(
    labels: Floats,
    values: Floats,
    indices: Indices,
    starts: Indices,
    precision: int,
    out: PrintBuffers,
) -> tuple[int, int]:
    """Write exact labels and CSR rows. Returns the number of bytes, and of deferred numbers."""
    at = n_deferred = 0
    for row in range(len(labels)):
        for label in range(labels.shape[1]):
            at, n_deferred = _write_number(out, at, n_deferred, labels[row, label], EXACT_DIGITS)
        for entry in range(starts[row], starts[row + 1]):
            at = _write_byte(out.text, _write_integer(out.text, at, indices[entry], 1), _COLON)
            at, n_deferred = _write_number(out, at, n_deferred, values[entry], precision)
        at = _write_byte(out.text, at, _FEED)
    return at, n_deferred
