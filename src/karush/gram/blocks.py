"""The storage of a square block of kernel values."""

from typing import Any

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit
from karush.runtime.simd import NARROW, WIDE, aligned, lane_count, lanes, transpose, zeros


def padded(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


def empty_block(count: int, dtype: np.dtype[Any]) -> Floats:
    """An aligned square of whole vectors. The first `count` rows must be given finite padding."""
    width = padded(count, lane_count(dtype))
    # One more cache line to a row keeps the rows from all falling in the same cache sets.
    stride = width + 64 // dtype.itemsize
    return aligned(width * stride, dtype).reshape(width, stride)


@inner
def gather_row(source: Floats, places: Indices, target: Floats) -> None:
    """Fill a row of a block with source[places], and its padding with zeros."""
    for j in range(len(places)):
        target[j] = source[np.uintp(places[j])]
    for j in range(np.uintp(len(places)), np.uintp(len(target))):
        target[j] = 0


@jit
def gather(K: Floats, rows: Indices, block: Floats) -> None:
    """Copy K[rows, rows] into a block."""
    for i in range(len(rows)):
        gather_row(K[rows[i]], rows, block[i])


@jit
def mirror(block: Floats, rows: Indices) -> None:
    """Copy the lower triangle over the upper. `rows` counts up the rows that are filled."""
    width, stride = block.shape
    side, step = lanes(zeros(block, NARROW)), lanes(zeros(block, WIDE))
    for start in range(0, width, step):
        for first in range(start + step, width, step):
            for column in range(start, start + step, side):
                for row in range(first, first + step, side):
                    some = rows[min(row, len(rows) - 1) :]
                    transpose(block, some, column, block, column * stride + row, stride)
