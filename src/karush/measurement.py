"""How far a point is from optimal.

With b a group's multiplier and r = Kβ + linear + b, the duality gap is a sum over variables,

    Σ max(r, 0)·(β − lower) + max(−r, 0)·(upper − β),

and each term is one variable's violation of complementary slackness. Nothing here is shared with
the solvers' own bookkeeping. Every figure is an array, with an item for each problem.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from karush.certificate import FIGURES, status_codes
from karush.problem import DualProblem, less
from karush.runtime.arrays import Floats, Indices, Mask
from karush.runtime.jit import inner, jit
from karush.tolerances import (
    AT_BOUND,
    FEASIBLE,
    FLAT_OF_TARGETS,
    FLAT_OF_UNIT,
    ROUNDED_SQUARE,
    SAFETY,
    UNDOUBTED,
)


class Measurement(NamedTuple):
    """The figures of a certificate, and the multipliers that they hold for."""

    primal: Floats
    dual: Floats
    gap: Floats
    violation: Floats
    #: How far β breaks the constraints, relative to its size.
    infeasibility: Floats
    #: The smallest tolerance at which the point counts as converged. Infinite if it is infeasible.
    distance: Floats
    #: The most that `distance` changes for an error of one in each of the values.
    sensitivity: Floats
    degenerate: Mask
    multipliers: Floats


class Verdict(NamedTuple):
    """Whether a decision function is optimal."""

    measurement: Measurement
    #: Whether the figures are within the tolerance, and if so whether rounding may be the reason.
    passed: Mask
    doubtful: Mask
    #: Whether every float64 evaluation of the function would give this same verdict.
    certain: Mask

    @property
    def optimal(self) -> Mask:
        return self.passed & ~self.doubtful

    def figures(self, otherwise: Indices | int) -> Floats:
        """A record of `FIGURES` for each function. One that has not passed gets the given code."""
        found = self.measurement
        records = np.empty(len(found.primal), FIGURES)
        records["primal"], records["dual"], records["gap"] = found.primal, found.dual, found.gap
        records["kkt_violation"], records["degenerate"] = found.violation, found.degenerate
        records["status"] = status_codes(self.passed, self.doubtful, otherwise)
        return records


def judge(
    measure_sums: Callable[[Floats], Measurement],
    coefficients: Floats,
    sums: Floats,
    noise: Floats,
    tol: float,
) -> Verdict:
    """The verdict on a function whose sums = K·coefficients may each be wrong by `noise`.

    A solver can fit rounding errors too. So where they might matter, the function is measured
    again with errors of the usual size: at random, and all against the support vectors, which no
    change of bias can make up for. Figures below a millionth are never doubted.
    """
    found = measure_sums(sums)
    passed = found.distance <= tol
    certain = abs(found.distance - tol) > SAFETY * (noise.max(axis=1) + 1e-16) * found.sensitivity
    doubtful = passed & ~certain
    if np.count_nonzero(doubtful):
        sizes = 0.3 * noise + 2.3e-16 * np.abs(sums)
        scattered = sizes * np.sin(np.arange(sums.shape[1]) ** 2 + 1.0)
        errors = scattered, -scattered, -sizes * np.sign(coefficients)
        worst = np.max([measure_sums(sums + error).distance for error in errors], axis=0)
        doubtful &= worst > max(2 * tol, UNDOUBTED)
    return Verdict(found, passed, doubtful, certain)


def measure(
    problem: DualProblem, beta: Floats, values: Floats, multipliers: Floats | None = None
) -> Measurement:
    """Measure β, given values = Kβ for each row. The multipliers default to the best."""
    choose = multipliers is None
    multipliers = np.empty(problem.totals.shape) if multipliers is None else multipliers
    figures = np.empty((8, len(beta)))
    _measure(problem, beta, values, multipliers, choose, figures)
    f = figures  # unpacking an array is several times as slow as indexing it
    return Measurement(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7] > 0, multipliers)


@inner
def _room(problems: DualProblem, k: int, beta: Floats, i: int) -> tuple[float, float]:
    """How far a variable can fall, and how far it can rise."""
    lower, upper = problems.lower[k, i], problems.upper[k, i]
    down, up = beta[i] - lower, upper - beta[i]
    return down if down > -AT_BOUND * lower else 0.0, up if up > AT_BOUND * upper else 0.0


@inner
def _multiplier(problems: DualProblem, k: int, beta: Floats, values: Floats, group: int) -> float:
    """The mean of the biases that the free variables ask for.

    With none, it is the middle of the optimal interval, or the interval's only end.
    """
    asked, n_free, low, high = 0.0, 0, -np.inf, np.inf
    for i in range(len(beta)):
        wanted = -values[i if i < len(values) else i - len(values)] - problems.linear[k, i]
        member, (down, up) = problems.group[k, i] == group, _room(problems, k, beta, i)
        rises, falls = member & (up > 0), member & (down > 0)
        asked, n_free = asked + (wanted if rises & falls else 0.0), n_free + (rises & falls)
        low, high = max(low, wanted if rises else -np.inf), min(high, wanted if falls else np.inf)
    if n_free:
        return asked / n_free
    if low > -np.inf:
        return 0.5 * (low + high) if high < np.inf else low
    return high if high < np.inf else 0.0


@inner
def _slackness(
    problems: DualProblem, k: int, beta: Floats, values: Floats, group: int, multiplier: float
) -> tuple[float, float, float]:
    """A group's part of the gap, its KKT violation, and how far its sum is below its total."""
    gap = highest = lowest = lost = 0.0
    short = problems.totals[k, group]
    for i in range(len(beta)):
        r = values[i if i < len(values) else i - len(values)] + problems.linear[k, i] + multiplier
        member, (down, up) = problems.group[k, i] == group, _room(problems, k, beta, i)
        too_high = max(r, 0.0) if member & (down > 0) else 0.0
        too_low = max(-r, 0.0) if member & (up > 0) else 0.0
        gap += too_high * down + too_low * up
        highest, lowest = max(highest, too_high), max(lowest, too_low)
        if member & (beta[i] != 0):
            short, lost = less(short, lost, beta[i])
    return gap, highest + lowest, short


@inner
def _box(problems: DualProblem, k: int, beta: Floats) -> tuple[float, float, float]:
    """Σ|β|, the sum of the intervals' widths, and the largest share of one that β is outside it."""
    size = widths = outside = 0.0
    for i in range(len(beta)):
        lower, upper = problems.lower[k, i], problems.upper[k, i]
        size, widths = size + abs(beta[i]), widths + (upper - lower)
        if not lower <= beta[i] <= upper:
            outside = max(outside, max(lower - beta[i], beta[i] - upper) / (upper - lower))
    return size, widths, outside


@inner
def _spread(numbers: Floats) -> float:
    least, greatest = np.inf, -np.inf
    for i in range(len(numbers)):
        least, greatest = min(least, numbers[i]), max(greatest, numbers[i])
    return greatest - least


@inner
def _relative(part: float, whole: float) -> float:
    return part / abs(whole) if part else 0.0


@jit
def _measure(
    problems: DualProblem,
    betas: Floats,
    sums: Floats,
    multipliers: Floats,
    choose: bool,
    out: Floats,
) -> None:
    unit = problems.unit
    for k in range(len(betas)):
        beta, values, linear = betas[k], sums[k], problems.linear[k]
        size, widths, infeasibility = _box(problems, k, beta)
        gap = violation = dual = half_square = unbalanced = 0.0
        for group in range(multipliers.shape[1]):
            if choose:
                multipliers[k, group] = _multiplier(problems, k, beta, values, group)
            part, own, short = _slackness(problems, k, beta, values, group, multipliers[k, group])
            gap, violation = gap + part, max(violation, own)
            infeasibility = max(infeasibility, _relative(abs(short), size))
            unbalanced += multipliers[k, group] * short
        for i in range(len(beta)):
            half = 0.5 * values[i if i < len(values) else i - len(values)]
            dual, half_square = dual - beta[i] * (half + linear[i]), half_square + beta[i] * half
        # What the sums lack counts at their multipliers, so that `primal` is the model's own.
        dual += unbalanced
        primal = dual + gap
        distance = max(_relative(gap + abs(unbalanced), primal), violation / unit)
        sound = infeasibility <= FEASIBLE and abs(primal) + violation < np.inf
        # ½|w − optimum|² is at most the gap, so a longer w proves that the optimum is not 0. A
        # large C leaves that bound loose, so the function must also be flat beside its targets.
        short_w = half_square <= gap + ROUNDED_SQUARE * abs(dual)
        flat = short_w and _spread(values) <= min(
            FLAT_OF_UNIT * unit, FLAT_OF_TARGETS * _spread(linear)
        )
        out[0, k], out[1, k], out[2, k], out[3, k] = primal, dual, _relative(gap, primal), violation
        out[4, k], out[5, k] = infeasibility, distance if sound else np.inf
        # An error in a value moves the gap by as much, times the width of its variable's interval.
        out[6, k], out[7, k] = max(2 / unit, _relative(widths, primal)), 1.0 if flat else 0.0
