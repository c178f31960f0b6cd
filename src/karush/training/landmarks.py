"""Choose the rows whose span a restricted model lies in.

They come from the support vectors of an exact fit to a sample, since those lie where the decision
is made. The sample grows for as long as it has few support vectors, so a problem whose exact
solution is small enough ends with that solution.
"""

from collections.abc import Iterator

import numpy as np

from karush.costs import FIRST_SAMPLE, SAMPLE_GROWTH
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.training.copies import row_keys
from karush.training.tasks import Classes, Dataset


class Sampler:
    """Draws rows by their content and the seed, so that their order does not matter."""

    def __init__(self, data: Dataset, seed: int) -> None:
        tasks, self._seed, self._n_all = data.tasks, seed, len(data.weights)
        if isinstance(tasks, Classes):
            classes = np.split(tasks.members.joined, tasks.members.starts[1:-1])
        else:
            classes = [tasks.weighted_rows[0]]
        #: Copies of a row have the same key.
        keys = self._keys = row_keys(data.X, seed)
        #: The rows of each class, in order along a random direction.
        self._classes = threads.side_by_side(
            lambda rows: rows[keys[rows].argsort()], [rows for rows in classes if len(rows)]
        )
        self.n_rows = sum(map(len, self._classes))

    @property
    def n_classes(self) -> int:
        return len(self._classes)

    def samples(self, n_landmarks: int) -> Iterator[Floats]:
        """Ever larger samples, short of all the rows. Each is 1 at its rows and 0 elsewhere."""
        size = FIRST_SAMPLE * max(n_landmarks, 100)
        while size < self.n_rows:
            sample = np.zeros(self._n_all)
            for rows in self._classes:
                # A rare class has more than its share, to have support vectors to choose from.
                count = int(size * max(len(rows) / self.n_rows, 0.1 / self.n_classes)) + 1
                sample[rows[((np.arange(count) + 0.5) * len(rows) / count).astype(np.intp)]] = 1.0
            yield sample
            size *= SAMPLE_GROWTH

    def choose(self, candidates: Indices, count: int) -> Indices:
        """At most `count` distinct ones. The classes share them by the roots of their numbers."""
        random, wanted = np.random.default_rng(self._seed), np.zeros(self._n_all, bool)
        wanted[candidates] = True
        offers = []
        for rows in self._classes:
            # Every row draws a lot, so that one candidate more or less changes one landmark.
            lots, (places,) = random.random(len(rows)), wanted[rows].nonzero()
            offers.append(rows[places[lots[places].argsort()]])
        turns = np.concatenate([np.arange(len(rows)) / np.sqrt(len(rows) or 1) for rows in offers])
        queue = np.concatenate(offers)[np.argsort(turns, kind="stable")]
        firsts = np.unique(self._keys[queue], return_index=True)[1]
        return queue[np.sort(firsts)[:count]]
