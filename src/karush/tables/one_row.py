"""Encode a single row, as a service is asked to, without making a column of each cell.

Only a cell that is plainly fine is taken here: a number in range, a known category, or an empty
cell. Any other is left to its column's own `encode`, which has all the rules and the warnings.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from karush.runtime.arrays import Given
from karush.tables.encode import Categorical, Numeric, places_of_words, with_margins
from karush.tables.number_format import NumberFormat, as_word

_NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQfd")
#: A data frame's row may give an integer as a float, which beyond this has lost digits.
_LARGEST = 2.0**53


def only_row(X: Given) -> Mapping[object, object]:
    """The cells by name, if X is a single row. Otherwise it is empty."""
    if type(X) is list and len(X) == 1 and type(X[0]) is dict:
        return X[0]
    if type(X) is dict:
        return {name: c[0] if type(c) is list and len(c) == 1 else c for name, c in X.items()}
    if type(X) is pd.DataFrame and len(X) == 1 and X.columns.is_unique:
        return dict(zip(X.columns.tolist(), X.iloc[0].tolist(), strict=True))
    return {}


def encode_cell(feature: object, cell: Given, number_format: NumberFormat) -> list[float] | None:
    """What the feature's `encode` gives, or None if the cell is not plainly fine."""
    cell = math.nan if cell is None else cell
    if type(cell) in _NUMPY_NUMBERS:
        number = not abs(float(cell)) >= _LARGEST
    else:
        number = type(cell) in (float, int, bool) and not abs(cell) >= _LARGEST
    if type(feature) is Numeric and number:
        return _number(feature, float(cell), number_format)
    if type(feature) is Categorical and (number or type(cell) is str):
        word = as_word(cell)
        return _category(feature, "" if word in number_format.missing_words else word)
    return None


def _category(feature: Categorical, word: str) -> list[float] | None:
    place = int(places_of_words([word], feature.levels)[0])
    known = place >= 0 or not word
    return [1.0 if own == place else 0.0 for own in range(feature.width)] if known else None


def _number(feature: Numeric, x: float, number_format: NumberFormat) -> list[float] | None:
    low, high = with_margins(feature.low, feature.high)
    if not ((empty := math.isnan(x)) or low <= x <= high):
        return None
    # A code for an empty cell may have been rounded to its column's type.
    codes = number_format.missing_numbers if number_format.missing else ()
    if any(math.isclose(x, code, rel_tol=1e-3, abs_tol=1e-7) for code in codes):
        return None
    if empty or feature.knee or feature.knots:
        x = float(feature.warped(np.array([x]))[0])
    return [(x - feature.centre) / feature.scale]
