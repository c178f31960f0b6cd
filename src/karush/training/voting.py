"""From the decision values of class pairs, a row each, to classes."""

from typing import NamedTuple

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import jit


class Tally(NamedTuple):
    """Each has a row for each class and a column for each sample."""

    votes: Floats
    #: The sum of the decision values, signed in the class's favour.
    confidence: Floats
    #: The least |decision value| / unit of the class's pairs.
    narrowest: Floats

    def winners(self, break_ties: bool) -> Indices:
        """The class with most votes. Of several, the most confident or else the first."""
        return (self.scores() if break_ties else self.votes).argmax(axis=0)

    def scores(self) -> Floats:
        """Votes, plus confidence squeezed into (−⅓, ⅓) so that it only ever settles a tie."""
        return self.votes + self.confidence / (3 * (np.abs(self.confidence) + 1))

    def clearance(self, break_ties: bool) -> Floats:
        """How far, in the units of `narrowest`, decision values must change to alter the winner.

        A class that won all its pairs does not depend on any other pair.
        """
        unbeaten = self.votes == len(self.votes) - 1
        otherwise = 0.0 if break_ties else self.narrowest.min(axis=0)
        return np.maximum((self.narrowest * unbeaten).max(axis=0), otherwise)


@jit
def _count(decisions: Floats, pairs: Indices, units: Floats, tally: Tally) -> None:
    for pair in range(len(pairs)):
        values, weight = decisions[pair], 1 / units[pair]
        for side in range(2):
            own, sign = pairs[pair, side], 1.0 - 2.0 * side
            wins_ties = own > pairs[pair, 1 - side]
            votes, confidence = tally.votes[own], tally.confidence[own]
            narrowest = tally.narrowest[own]
            for sample in range(len(values)):
                value = sign * values[sample]
                votes[sample] += (value > 0) | ((value == 0) & wins_ties)
                confidence[sample] += value
                narrowest[sample] = min(narrowest[sample], abs(value) * weight)


def tally(decisions: Floats, pairs: Indices, n_classes: int, units: Floats) -> Tally:
    shape = n_classes, decisions.shape[1]
    counts = Tally(np.zeros(shape), np.zeros(shape), np.full(shape, np.inf))
    _count(np.ascontiguousarray(decisions), pairs, units, counts)
    return counts
