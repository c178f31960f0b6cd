"""The dot product and y += a·x, for compiled code.

Compiled code cannot allocate, so it cannot use NumPy's array expressions. These are plain loops,
in a form that LLVM vectorises.
"""

from karush.runtime.arrays import Floats
from karush.runtime.jit import inner, summing


@summing
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@inner
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for k in range(len(source)):
        target[k] += factor * source[k]
