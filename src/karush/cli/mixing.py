"""Where each column lies among the encoded features, and rows with another row's values there."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import scipy.sparse as sp

from karush.runtime.arrays import Matrix
from karush.tables.dates import Dates
from karush.tables.model import Feature


def _slices(names: Sequence[str], widths: Sequence[int]) -> dict[str, slice]:
    edges = pairwise(accumulate(widths, initial=0))
    return {name: slice(*ends) for name, ends in zip(names, edges, strict=True)}


def column_slices(features: Sequence[Feature]) -> dict[str, slice]:
    """Where each column's features lie in the encoded rows."""
    return _slices([each.name for each in features], [each.width for each in features])


def part_slices(features: Sequence[Feature]) -> dict[str, slice]:
    """The same, but a column of dates is its trend and each of its cycles."""
    names: list[str] = []
    widths: list[int] = []
    for each in features:
        cycles = each.cycles if isinstance(each, Dates) else ()
        names += [each.name, *(f"{each.name} (within the {cycle})" for cycle in cycles)]
        widths += each.widths if isinstance(each, Dates) else [each.width]
    return _slices(names, widths)


def mixed(X: Matrix, donors: Matrix, columns: slice, share: float = 1.0) -> Matrix:
    """X, with some features moved by that share of the way to the donors' values."""
    if sp.issparse(X):
        shares = np.zeros(X.shape[1])
        shares[columns] = share
        return sp.csr_array(X + (donors - X) @ sp.diags_array(shares))
    X = X.copy()
    X[:, columns] += share * (donors[:, columns] - X[:, columns])
    return X
