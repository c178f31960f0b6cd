"""Between floats and their decimal digits, correctly rounded, in compiled code."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from karush.runtime.jit import inner

#: Each power of ten within this reach, as the sum of two floats.
_REACH = 60
_EXACT_POWERS = [Fraction(10) ** exponent for exponent in range(-_REACH, _REACH + 1)]
_POWERS = np.array([(float(p), float(p - Fraction(float(p)))) for p in _EXACT_POWERS])
#: A bound on the relative error of a product with one of them.
_DOUBT = 1e-30


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return types.float64(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@inner
def _shifted(value: float, exponent: int) -> tuple[float, float]:
    """value·10^exponent, as the sum of two floats."""
    power, power_rest = _POWERS[_REACH + exponent, 0], _POWERS[_REACH + exponent, 1]
    product = value * power
    return product, _fma(value, power, -product) + value * power_rest


@inner
def from_digits(digits: int, exponent: int) -> float:
    """digits·10^exponent, or NaN if its rounding is in doubt."""
    if exponent == 0:
        return float(digits)
    if digits < 2**53 and -22 <= exponent < 0:  # both are exact, so there is only one rounding
        return digits / _POWERS[_REACH - exponent, 0]
    if abs(exponent) > _REACH:
        return np.nan
    product, rest = _shifted(float(digits), exponent)
    rest += (digits - int(float(digits))) * _POWERS[_REACH + exponent, 0]
    doubt = _DOUBT * product
    return product + rest if product + (rest - doubt) == product + (rest + doubt) else np.nan


@inner
def to_digits(value: float, count: int) -> tuple[int, int]:
    """The first digits, at most 17, of a value from 1e-40 to 1e40, and the first one's exponent."""
    exponent = math.floor(math.log10(value) - 1e-9)  # right, or one too low
    while True:
        product, rest = _shifted(value, count - 1 - exponent)
        beyond_half = (product - int(product) - 0.5) + rest
        steps = math.floor(beyond_half + _DOUBT * product)
        digits = int(product) + steps + 1
        if beyond_half - steps <= _DOUBT * product:  # a tie goes to the even neighbour
            digits -= digits & 1
        if digits < int(_POWERS[_REACH + count, 0]):
            return digits, exponent
        exponent += 1
