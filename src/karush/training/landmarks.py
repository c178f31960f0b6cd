"""Choose the rows whose span a restricted model lies in.

They come from the support vectors of an exact fit to a sample, since those lie where the decision
is made. The sample grows for as long as it has few support vectors, so a problem whose exact
solution is small enough ends with that solution.
"""

from collections.abc import Iterator

import numpy as np

from karush.costs import FIRST_SAMPLE, SAMPLE_GROWTH
from karush.runtime.arrays import Floats, Indices
from karush.training.calibration import fold_order
from karush.training.tasks import Dataset


class Sampler:
    """Draws rows by their content and the seed, so that their order does not matter."""

    def __init__(self, data: Dataset, seed: int) -> None:
        rows = data.tasks.weighted_rows[0]
        one_class = np.broadcast_to(np.int8(0), len(data.weights))
        self._codes = one_class if data.class_weights is None else data.targets
        #: Copies of a row have the same key.
        self._keys = fold_order(data.X, seed)
        rows = rows[np.argsort(self._keys[rows])]
        #: The rows of each class, in order along a random direction.
        self._classes = self._by_class(rows)
        self._seed, self.n_rows = seed, len(rows)

    @property
    def n_classes(self) -> int:
        return len(self._classes)

    def _by_class(self, rows: Indices) -> list[Indices]:
        rows = rows[np.argsort(self._codes[rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self._codes[rows])) + 1)

    def samples(self, n_landmarks: int) -> Iterator[Floats]:
        """Ever larger samples, short of all the rows. Each is 1 at its rows and 0 elsewhere."""
        size = FIRST_SAMPLE * max(n_landmarks, 100)
        while size < self.n_rows:
            sample = np.zeros(len(self._codes))
            for rows in self._classes:
                # A rare class has more than its share, to have support vectors to choose from.
                count = int(size * max(len(rows) / self.n_rows, 0.1 / self.n_classes)) + 1
                sample[rows[((np.arange(count) + 0.5) * len(rows) / count).astype(np.intp)]] = 1.0
            yield sample
            size *= SAMPLE_GROWTH

    def choose(self, candidates: Indices, count: int) -> Indices:
        """At most `count` distinct ones. The classes share them by the roots of their numbers."""
        random, wanted = np.random.default_rng(self._seed), np.zeros(len(self._codes), bool)
        wanted[candidates] = True
        # All the rows are shuffled, so that one candidate more or less changes one landmark.
        offers = [rows[wanted[rows]] for rows in map(random.permutation, self._classes)]
        turns = np.concatenate([np.arange(len(rows)) / np.sqrt(len(rows) or 1) for rows in offers])
        queue = np.concatenate(offers)[np.argsort(turns, kind="stable")]
        firsts = np.unique(self._keys[queue], return_index=True)[1]
        return queue[np.sort(firsts)[:count]]
