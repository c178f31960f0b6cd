"""Find how far the active variables are from optimal, and which to work on next.

In a group, optimality means that no variable that can fall has a larger gradient than one that
can rise. The violation is the largest such difference, between the group's two ends.
"""

from typing import NamedTuple

import numpy as np

from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit

_BINS = 256
#: Added to the gradient of a variable that cannot move, and of one that can. Looking it up spares
#: a branch that the CPU could not predict, which would take four times as long as all the rest.
_BARRIER = np.array([np.inf, 0.0])


class Variables(NamedTuple):
    """A problem and the point reached, for compiled code."""

    beta: Floats
    lower: Floats
    upper: Floats
    linear: Floats
    group: Indices
    #: Each variable's place in `values`.
    row: Indices
    #: Kβ for each row.
    values: Floats


class Survey(NamedTuple):
    """The state of the active variables, by their place among them."""

    #: For each group, the least gradient that can rise and the greatest that can fall.
    ends: Floats
    #: How far a variable is past its group's middle, towards the end that wants it to move, in
    #: units of the violation. It is at most ½, and negative for a variable at rest.
    scores: Floats
    #: The variable's cell in `histogram`, or −1 if it cannot move.
    cells: Indices
    #: Counts by falling score, with a row for each end of each group.
    histogram: Indices
    #: Its one item is the number of free variables.
    n_free: Indices

    @classmethod
    def empty(cls, n_variables: int, n_groups: int) -> "Survey":
        scores, cells = np.empty(n_variables), np.empty(n_variables, np.int32)
        histogram = np.empty((2 * n_groups, _BINS), np.intp)
        return cls(np.empty((n_groups, 2)), scores, cells, histogram, np.empty(1, np.intp))


@inner
def find_ends(v: Variables, active: Indices, ends: Floats, gradients: Floats) -> tuple[float, int]:
    """Fill in `Survey.ends` and each gradient. Returns the violation, and how many are free."""
    violation, n_free = 0.0, 0
    for group in range(len(ends)):
        least, greatest = np.inf, -np.inf
        for place in range(len(active)):
            i = np.uintp(active[place])
            if v.group[i] == group:
                gradients[place] = gradient = v.values[np.uintp(v.row[i])] + v.linear[i]
                rises, falls = v.beta[i] < v.upper[i], v.beta[i] > v.lower[i]
                least = min(least, gradient + _BARRIER[np.uintp(rises)])
                greatest = max(greatest, gradient - _BARRIER[np.uintp(falls)])
                n_free += rises & falls
        ends[group, 0], ends[group, 1] = least, greatest
        violation = max(violation, greatest - least)
    return violation, n_free


@jit
def take_survey(v: Variables, active: Indices, survey: Survey) -> float:
    """Fill in the survey. Returns the violation."""
    ends, scores = survey.ends, survey.scores
    violation, n_free = find_ends(v, active, ends, scores)
    for end in range(len(survey.histogram)):
        for cell in range(_BINS):
            survey.histogram[end, cell] = 0
    unit = 1 / violation
    for place in range(len(active)):
        i = np.uintp(active[place])
        own = np.uintp(v.group[i])
        past = (scores[place] - 0.5 * (ends[own, 0] + ends[own, 1])) * unit
        rising = -past - _BARRIER[np.uintp(v.beta[i] < v.upper[i])]
        falling = past - _BARRIER[np.uintp(v.beta[i] > v.lower[i])]
        scores[place] = max(rising, falling)
        survey.cells[place] = 2 * v.group[i] + (falling > rising)  # its end, for now
    # In one loop with the last, these tests would again be compiled as branches.
    for place in range(len(active)):
        if -np.inf < scores[place] < np.inf:
            end, depth = survey.cells[place], (0.5 - scores[place]) * (0.5 * _BINS)
            cell = int(min(max(depth, 0.0), _BINS - 1.0))
            survey.histogram[np.uintp(end), np.uintp(cell)] += 1
            survey.cells[place] = end * _BINS + cell
        else:
            scores[place], survey.cells[place] = -np.inf, -1
    survey.n_free[0] = n_free
    return violation


@jit
def fill_set(
    active: Indices, survey: Survey, taken: Indices, chosen: Indices, cuts: Indices
) -> int:
    """Fill `chosen` with the highest scores, evenly from all ends. Returns how many there were.

    Variables marked as `taken` are passed over, and the new ones are marked. A
    histogram cut does the work of a sort.
    """
    histogram, room, count = survey.histogram, len(chosen), 0
    for place in range(len(active)):
        cell = survey.cells[place]
        if taken[np.uintp(active[place])] and cell >= 0:
            histogram[cell // _BINS, cell % _BINS] -= 1
            survey.cells[place] = -1
    # For each end: the cell at the cut, how many to take from it, and a running remainder.
    for end in range(len(histogram)):
        cuts[end, 0] = cuts[end, 1] = 0
    while room:
        before = room
        for end in range(len(histogram)):
            while cuts[end, 0] < _BINS and cuts[end, 1] == histogram[end, cuts[end, 0]]:
                cuts[end, 0], cuts[end, 1] = cuts[end, 0] + 1, 0
            if room and cuts[end, 0] < _BINS:
                cuts[end, 1] += 1
                room -= 1
        if room == before:
            break
    for end in range(len(histogram)):
        cuts[end, 2] = 0
    for place in range(len(active)):
        end, cell = survey.cells[place] // _BINS, survey.cells[place] % _BINS
        if end < 0 or cell > cuts[end, 0]:
            continue
        if cell == cuts[end, 0]:
            # Take evenly spaced ties: neighbouring rows are often alike.
            cuts[end, 2] -= cuts[end, 1]
            if cuts[end, 2] >= 0:
                continue
            cuts[end, 2] += histogram[end, cell]
        chosen[count] = active[place]
        taken[chosen[count]] = True
        count += 1
    return count


@inner
def count_free(v: Variables, variables: Indices) -> int:
    count = 0
    for i in variables:
        count += (v.lower[i] < v.beta[i]) & (v.beta[i] < v.upper[i])
    return count


def free_among(v: Variables, variables: Indices) -> Indices:
    beta = v.beta[variables]
    return variables[(beta > v.lower[variables]) & (beta < v.upper[variables])]


def next_working_set(
    v: Variables, active: Indices, survey: Survey, kept: Indices, size: int, spread: bool
) -> Indices:
    """The `kept` variables, and the rest from both ends.

    In few dimensions the worst violators are neighbours, and moving a few settles them all. With
    `spread`, most places go to a thinned sample of many more violators.
    """
    taken, cuts = np.zeros(len(v.beta), bool), np.empty((len(survey.histogram), 3), np.intp)
    taken[kept] = True

    def best(count: int) -> Indices:
        chosen = np.empty(count, np.intp)
        return chosen[: fill_set(active, survey, taken, chosen, cuts)]

    room, thinning = size - len(kept), min(16, len(active) // (4 * size)) if spread else 1
    if thinning <= 1:
        return np.concatenate([kept, best(room)])
    worst = best(room // 8)
    return np.concatenate([kept, worst, best((room - len(worst)) * thinning)[::thinning]])
