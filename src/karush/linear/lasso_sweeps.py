"""The passes of coordinate descent on the weights, for the L1 penalty, in compiled code."""

from typing import NamedTuple

from karush.data.rows import Rows
from karush.linear.row_algebra import entry, span
from karush.linear.sweeps import shuffle
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import inner, jit, summing


@inner
def _rise(slack: float, change: float) -> float:
    """max(slack + change, 0)² − max(slack, 0)², without cancellation."""
    before = max(slack, 0.0)
    difference = max(change + min(slack, 0.0), -before)
    return difference * (2 * before + difference)


class Slacks(NamedTuple):
    """A row's slack is 1 − sign·f(x)."""

    signs: Floats
    costs: Floats
    values: Floats


@summing
def _derivatives(columns: Rows, column: int, slacks: Slacks) -> tuple[float, float, float]:
    """The loss's downward slope and curvature in one weight, and the most its curvature can be."""
    pull, curvature, most = 0.0, 1e-300, 0.0
    start, stop = span(columns, column)
    for place in range(start, stop):
        row, value = entry(columns, column, place)
        scaled, slack = 2 * slacks.costs[row] * value, slacks.values[row]
        counted = scaled if slack > 0 else 0.0
        pull += counted * slacks.signs[row] * slack
        curvature += counted * value
        most += scaled * value
    return pull, curvature, most


@summing
def _rise_along(columns: Rows, column: int, slacks: Slacks, step: float) -> float:
    total = 0.0
    start, stop = span(columns, column)
    for place in range(start, stop):
        row, value = entry(columns, column, place)
        total += slacks.costs[row] * _rise(slacks.values[row], -step * slacks.signs[row] * value)
    return total


@jit
def total_rise(slacks: Slacks, changes: Floats) -> float:
    """Of the loss, if f changes by so much."""
    total = 0.0
    for row in range(len(changes)):
        total += slacks.costs[row] * _rise(slacks.values[row], -slacks.signs[row] * changes[row])
    return total


@jit
def sweep(
    columns: Rows, order: Indices, prices: Floats, slacks: Slacks, weights: Floats, seed: Indices
) -> float:
    """A Newton step in each weight, halved until it pays. Returns the largest violation met."""
    worst = 0.0
    shuffle(order, 0, len(order), seed)
    for column in order:
        pull, curvature, most = _derivatives(columns, column, slacks)
        old, price = weights[column], prices[column]
        if old == 0 and abs(pull) <= price * (1 + 1e-12):
            continue
        pull += curvature * old
        step = (pull - min(max(pull, -price), price)) / curvature - old
        worst, share = max(worst, abs(step) * curvature), 1.0
        # A step pays for certain if the curvature cannot double along it.
        while step and share * most > 1.9 * curvature:
            rise = _rise_along(columns, column, slacks, step)
            if rise + price * (abs(old + step) - abs(old)) <= 0:
                break
            step, share = 0.5 * step * (share > 1e-9), 0.5 * share
        weights[column] += step
        start, stop = span(columns, column)
        for place in range(start, stop):
            row, value = entry(columns, column, place)
            slacks.values[row] -= step * slacks.signs[row] * value
    return worst
