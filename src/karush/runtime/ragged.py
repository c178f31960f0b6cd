"""Many small arrays kept as one, since thousands of class pairs cannot each afford an object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from karush.runtime.arrays import Floats, Indices


def starts_of(counts: Any) -> Indices:
    """Where each of several runs begins, and last where they all end."""
    starts = np.zeros(len(counts) + 1, np.intp)
    np.add.accumulate(counts, out=starts[1:])
    return starts


@dataclass(frozen=True, eq=False)
class Ragged(Sequence[Floats]):
    """A sequence of arrays, which lie end to end in `joined`."""

    joined: Floats
    starts: Indices

    @classmethod
    def one(cls, array: Floats) -> "Ragged":
        return cls(array, np.array([0, len(array)]))

    @classmethod
    def chain(cls, parts: Sequence["Ragged"]) -> "Ragged":
        counts = np.concatenate([part.counts for part in parts])
        return cls(np.concatenate([part.joined for part in parts]), starts_of(counts))

    @property
    def counts(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Indices:
        """For each item of `joined`, the number of its array."""
        return np.repeat(np.arange(len(self)), self.counts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, chosen: Any) -> Any:
        """One array for a number, and otherwise some of them, as NumPy would choose."""
        if isinstance(chosen, int | np.integer):
            number = range(len(self))[chosen]
            return self.joined[self.starts[number] : self.starts[number + 1]]
        counts = self.counts[chosen]
        starts = starts_of(counts)
        places = np.repeat(self.starts[:-1][chosen] - starts[:-1], counts)
        places += np.arange(len(places))
        return Ragged(self.joined.take(places, axis=0), starts)
