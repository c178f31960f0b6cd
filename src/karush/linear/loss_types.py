"""What every loss reports, from code that `runtime.jit` compiles. See `losses` for the terms."""

from typing import NamedTuple, TypeAlias

from karush.runtime.arrays import Floats

#: The least softness, which keeps a division finite.
TINY = 1e-300
#: Rows of the totals that `assess` keeps, with a column for each separate problem.
LOSS, GAP, VIOLATION = range(3)
#: An item for each function in a vector, so that their number is part of a compiled type.
Width: TypeAlias = tuple[int, ...]


class Response(NamedTuple):
    """The pull on every row, and the shares that answer it."""

    pull: Floats
    shares: Floats
    #: The rate at which the multipliers follow the pull.
    stiffness: Floats
    #: How far the multipliers are from those of the last response.
    change: Floats
