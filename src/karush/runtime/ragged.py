"""A list of arrays of different lengths, stored end to end in one array.

A model of many classes has thousands of class pairs, each with its own rows and coefficients. One
array for them all is cheap to make, and can be passed whole to compiled code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from karush.runtime.arrays import Floats, Indices


def starts_of(counts: Indices | Sequence[int]) -> Indices:
    """Where arrays of these lengths start when laid end to end, and then where the last ends."""
    starts = np.zeros(len(counts) + 1, np.intp)
    np.add.accumulate(counts, out=starts[1:])
    return starts


@dataclass(frozen=True, eq=False)
class Ragged(Sequence[Floats]):
    """A sequence of arrays, which lie end to end in `joined`."""

    joined: Floats
    #: Array k is `joined[starts[k] : starts[k + 1]]`.
    starts: Indices

    @classmethod
    def one(cls, array: Floats) -> "Ragged":
        """A sequence of just this array."""
        return cls(array, np.array([0, len(array)]))

    @classmethod
    def chain(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The arrays of all the parts, in order."""
        counts = np.concatenate([part.counts for part in parts])
        return cls(np.concatenate([part.joined for part in parts]), starts_of(counts))

    @property
    def counts(self) -> Indices:
        """The length of each array."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Indices:
        """For each item of `joined`, the index of the array that holds it."""
        return np.repeat(np.arange(len(self)), self.counts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @overload
    def __getitem__(self, chosen: int | np.integer) -> Floats: ...

    @overload
    def __getitem__(self, chosen: slice | Indices | list[int]) -> "Ragged": ...

    def __getitem__(
        self, chosen: int | np.integer | slice | Indices | list[int]
    ) -> "Floats | Ragged":
        """One array for an integer. A slice, a mask or several indices give a `Ragged`."""
        if isinstance(chosen, int | np.integer):
            number = range(len(self))[chosen]
            return self.joined[self.starts[number] : self.starts[number + 1]]
        counts = self.counts[chosen]
        starts = starts_of(counts)
        positions = np.repeat(self.starts[:-1][chosen] - starts[:-1], counts)
        positions += np.arange(len(positions))
        return Ragged(self.joined.take(positions, axis=0), starts)
