"""How far a point is from optimal.

With b a group's multiplier and r = Kβ + linear + b, the duality gap is a sum over variables,

    Σ max(r, 0)·(β − lower) + max(−r, 0)·(upper − β),

and each term is one variable's breach of complementary slackness. Nothing here is shared with
the solvers' own bookkeeping. For a stack of problems, every figure is an array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import CODES, FIGURES, Status
from karush.problem import DualProblem, Stacked, stacked
from karush.runtime.arrays import Floats
from karush.runtime.jit import inner, jit


class Measurement(NamedTuple):
    """The figures of a certificate, and the multipliers that they hold for."""

    primal: Any
    dual: Any
    gap: Any
    violation: Any
    multipliers: Floats
    degenerate: Any = False

    @property
    def distance(self) -> Any:
        """The smallest tolerance at which this counts as converged."""
        sound = np.isfinite(self.primal + self.gap + self.violation)
        return np.where(sound, np.maximum(self.gap, self.violation), np.inf)[()]

    def figures(self, status: Status) -> Floats:
        """A record of `FIGURES` for each problem."""
        table = np.empty(np.size(self.primal), FIGURES)
        table["primal"], table["dual"], table["gap"] = self.primal, self.dual, self.gap
        table["kkt_violation"], table["status"] = self.violation, CODES[status]
        table["degenerate"] = self.degenerate
        return table


def residuals_of(problem: DualProblem, values: Floats, multipliers: Floats) -> Floats:
    """r, which must be at least 0 where β can rise, and at most 0 where it can fall."""
    return problem.gradient(values) + multipliers[problem.group]


def in_doubt(
    remeasure: Callable[[Floats], Measurement],
    terms: Floats,
    values: Floats,
    noise: Any,
    tol: float,
) -> Any:
    """Whether a measurement of values = K·terms owes its success to rounding.

    A solver can fit that too. So it is repeated with errors of the usual size, given that `noise`
    is about the largest: at random, and all against the support vectors, which no change of bias
    can make up for. Figures below a millionth are never doubted.
    """
    sizes = 0.3 * np.asarray(noise)[..., None] + 2.3e-16 * np.abs(values)
    scattered = sizes * np.sin(np.arange(values.shape[-1]) ** 2 + 1.0)
    errors = scattered, -scattered, -sizes * np.sign(terms)
    return np.max([remeasure(values + e).distance for e in errors], axis=0) > max(2 * tol, 1e-6)


def measure(
    problem: DualProblem, beta: Floats, values: Floats, multipliers: Floats | None = None
) -> Measurement:
    """Measure a feasible β, given values = Kβ for each row. The multipliers default to the best."""
    choose = multipliers is None
    multipliers = np.empty(problem.totals.shape) if multipliers is None else multipliers
    point = stacked(beta), stacked(values), stacked(np.ascontiguousarray(multipliers))
    figures = np.empty((5, len(point[0])))
    _measure(problem.stacked, *point, choose, figures)
    primal, dual, gap, violation, flat = figures if beta.ndim == 2 else figures[:, 0].tolist()
    return Measurement(primal, dual, gap, violation, multipliers, flat > 0)


@inner
def _multiplier(problems: Stacked, k: int, beta: Floats, values: Floats, group: int) -> float:
    """The mean of the biases that the free variables ask for.

    With none, it is the middle of the optimal interval, or the interval's only end.
    """
    asked, n_free, low, high = 0.0, 0, -np.inf, np.inf
    for i in range(len(beta)):
        wanted = -values[i if i < len(values) else i - len(values)] - problems.linear[k, i]
        member = problems.group[k, i] == group
        rises = member & (beta[i] < problems.upper[k, i])
        falls = member & (beta[i] > problems.lower[k, i])
        asked, n_free = asked + (wanted if rises & falls else 0.0), n_free + (rises & falls)
        low, high = max(low, wanted if rises else -np.inf), min(high, wanted if falls else np.inf)
    if n_free:
        return asked / n_free
    if low > -np.inf:
        return 0.5 * (low + high) if high < np.inf else low
    return high if high < np.inf else 0.0


@inner
def _breaches(
    problems: Stacked, k: int, beta: Floats, values: Floats, group: int, multiplier: float
) -> tuple[float, float]:
    """A group's part of the gap, and its violation."""
    gap = highest = lowest = 0.0
    for i in range(len(beta)):
        r = values[i if i < len(values) else i - len(values)] + problems.linear[k, i] + multiplier
        r = r if problems.group[k, i] == group else 0.0
        above, below = beta[i] - problems.lower[k, i], problems.upper[k, i] - beta[i]
        too_high = max(r, 0.0) if above > 0 else 0.0
        too_low = max(-r, 0.0) if below > 0 else 0.0
        gap += too_high * above + too_low * below
        highest, lowest = max(highest, too_high), max(lowest, too_low)
    return gap + 0.0 * multiplier, highest + lowest  # a multiplier that is not finite shows


@inner
def _spread(numbers: Floats) -> float:
    least, greatest = np.inf, -np.inf
    for i in range(len(numbers)):
        least, greatest = min(least, numbers[i]), max(greatest, numbers[i])
    return greatest - least


@jit
def _measure(
    problems: Stacked, betas: Floats, sums: Floats, multipliers: Floats, choose: bool, out: Floats
) -> None:
    for k in range(len(betas)):
        beta, values, linear = betas[k], sums[k], problems.linear[k]
        gap = violation = dual = half_square = 0.0
        for group in range(multipliers.shape[1]):
            if choose:
                multipliers[k, group] = _multiplier(problems, k, beta, values, group)
            part, own = _breaches(problems, k, beta, values, group, multipliers[k, group])
            gap, violation = gap + part, max(violation, own)
        for i in range(len(beta)):
            half = 0.5 * values[i if i < len(values) else i - len(values)]
            dual, half_square = dual - beta[i] * (half + linear[i]), half_square + beta[i] * half
        primal = dual + gap
        # ½|w − optimum|² is at most the gap, so a longer w proves that the optimum is not 0. A
        # large C leaves that bound loose, so the function must also be flat beside its targets.
        short = half_square <= gap + 1e-13 * abs(dual)
        flat = short and _spread(values) <= min(0.01, 0.005 * _spread(linear))
        out[0, k], out[1, k], out[2, k] = primal, dual, gap / abs(primal) if gap or primal else 0.0
        out[3, k], out[4, k] = violation, 1.0 if flat else 0.0
