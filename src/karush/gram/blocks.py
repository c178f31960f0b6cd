"""The storage of a square block of kernel values."""

from typing import Any

import numpy as np

from karush.runtime import simd
from karush.runtime.arrays import Floats


def padded(count: int, lanes: int) -> int:
    return -(-count // lanes) * lanes


def empty_block(count: int, dtype: np.dtype[Any]) -> Floats:
    """Aligned room for `count` rows of whole vectors. The padding must be given finite values."""
    width = padded(count, simd.lane_count(dtype))
    return simd.aligned(count * width, dtype).reshape(count, width)
