"""How far a model is from optimal.

With b a group's multiplier and r = Kβ + linear + b, the duality gap is a sum over variables,

    Σ max(r, 0)·(β − lower) + max(−r, 0)·(upper − β),

and each term is one variable's breach of complementary slackness. Nothing here is shared with
the solvers' own bookkeeping.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from karush.problem import DualProblem
from karush.runtime.arrays import Floats

#: A relative breach of the dual's constraints that is only rounding.
FEASIBLE = 1e-9


class Status(StrEnum):
    """Why a fit ended. Only `OPTIMAL` and `STATIONARY` count as converged."""

    #: The gap and the KKT violation are both within the tolerance.
    OPTIMAL = "optimal"
    #: The same, but the kernel is indefinite: the gap bounds nothing, and a better model may exist.
    STATIONARY = "stationary"
    #: The iteration limit was reached.
    MAX_ITER = "max_iter"
    #: The time limit was reached.
    MAX_TIME = "max_time"
    #: Rounding in float64 is as large as what is left to do.
    PRECISION_LIMIT = "precision_limit"
    #: Progress became too slow to be worth waiting for.
    STALLED = "stalled"
    #: A ν-classifier cannot tell a pair of classes apart, so that pair's votes mean nothing; or a
    #: one-class model has w = 0.
    ZERO_MARGIN = "zero_margin"
    #: From `certify`: the gap or the KKT violation is above the tolerance.
    SUBOPTIMAL = "suboptimal"
    #: From `certify`: the multipliers break the dual's constraints, so `dual` bounds nothing.
    INFEASIBLE = "infeasible"


@dataclass(frozen=True)
class Certificate:
    """Evidence, in float64, of how close a fitted model is to the optimum.

    Attributes
    ----------
    primal, dual : float
        The objective of the model, and the lower bound that its multipliers give.
    gap : float
        (primal − dual) / |primal|.
    kkt_violation : float
        The largest breach of the optimality conditions, by LIBSVM's rule.
    status : Status
        Why the fit ended.
    definite : bool or None
        Whether the kernel is positive semi-definite, without which `dual` bounds nothing.
        None for a supplied matrix that is too large to check whole, and passed on a sample.
    pairs : dict
        With more than two classes, the certificate of each pair of labels. The other attributes
        are then those of the worst pair.
    degenerate : bool
        Whether w cannot be told from 0, so that the decision function is a constant.
    """

    primal: float
    dual: float
    gap: float
    kkt_violation: float
    status: Status
    definite: bool | None = True
    pairs: Mapping[tuple[Any, Any], "Certificate"] = field(default_factory=dict, repr=False)
    degenerate: bool = False

    @property
    def converged(self) -> bool:
        """Whether both the relative gap and the KKT violation are within the tolerance."""
        return self.status in (Status.OPTIMAL, Status.STATIONARY)

    def __str__(self) -> str:
        worst = f", the worst of {len(self.pairs)} class pairs" if self.pairs else ""
        caveat = "; the kernel is indefinite, so the gap bounds nothing"
        return (
            f"{self.status}: relative gap {self.gap:.2e}, KKT violation {self.kkt_violation:.2e} "
            f"(primal {self.primal:.9g}, dual {self.dual:.9g}{worst})"
            f"{caveat if self.definite is False else ''}"
        )


def worst_of(pairs: Mapping[tuple[Any, Any], Certificate]) -> Certificate:
    """One certificate that stands for several: any that did not converge, then the largest gap."""
    return replace(max(pairs.values(), key=lambda c: (not c.converged, c.gap)), pairs=pairs)


class Measurement(NamedTuple):
    """The figures of a certificate, and the multipliers that they hold for."""

    primal: float
    dual: float
    gap: float
    violation: float
    multipliers: Floats
    degenerate: bool = False

    @property
    def distance(self) -> float:
        """The smallest tolerance at which this counts as converged."""
        distance = max(self.gap, self.violation)
        return distance if np.isfinite(self.primal + self.gap + self.violation) else np.inf

    def certificate(self, status: Status, definite: bool | None = True) -> Certificate:
        if status is Status.OPTIMAL and definite is False:
            status = Status.STATIONARY
        figures = self.primal, self.dual, self.gap, self.violation
        return Certificate(*figures, status, definite, degenerate=self.degenerate)


def gradient_of(problem: DualProblem, values: Floats) -> Floats:
    """Kβ + linear for each variable, from Kβ for each row."""
    return (problem.linear.reshape(-1, len(values)) + values).ravel()


def multipliers_of(problem: DualProblem, beta: Floats, values: Floats) -> Floats:
    """Each group's multiplier, which is a bias.

    It is the mean of what the free variables ask for. With none, it is the middle of the optimal
    interval, or the interval's only end.
    """
    wanted = -gradient_of(problem, values)
    can_rise, can_fall = beta < problem.upper, beta > problem.lower
    multipliers = np.zeros(len(problem.totals))
    for group in range(len(multipliers)):
        members = problem.group == group
        rise, fall = can_rise & members, can_fall & members
        asked = wanted[rise & fall]
        if not len(asked):
            ends = np.array([wanted[rise].max(initial=-np.inf), wanted[fall].min(initial=np.inf)])
            asked = ends[np.isfinite(ends)]
        multipliers[group] = asked.sum() / max(len(asked), 1)
    return multipliers


def residuals_of(problem: DualProblem, values: Floats, multipliers: Floats) -> Floats:
    """r, which must be at least 0 where β can rise, and at most 0 where it can fall."""
    return gradient_of(problem, values) + multipliers[problem.group]


def in_doubt(
    remeasure: Callable[[Floats], Measurement], values: Floats, noise: float, tol: float
) -> bool:
    """Whether a measurement of `values` owes its success to rounding, which a solver can fit too.

    It is repeated with errors of the usual size, given that `noise` is about the largest. Figures
    below a millionth are never doubted.
    """
    errors = (0.3 * noise + 2e-16 * np.abs(values)) * np.sin(np.arange(len(values)) ** 2 + 1.0)
    return not all(remeasure(values + e).distance <= max(2 * tol, 1e-6) for e in (errors, -errors))


def measure(
    problem: DualProblem, beta: Floats, values: Floats, multipliers: Floats | None = None
) -> Measurement:
    """Measure a feasible β, given values = Kβ for each row."""
    if multipliers is None:
        multipliers = multipliers_of(problem, beta, values)
    r = residuals_of(problem, values, multipliers)
    above, below = beta - problem.lower, problem.upper - beta
    too_high, too_low = np.maximum(r, 0) * (above > 0), np.maximum(-r, 0) * (below > 0)
    gap = float((too_high * above + too_low * below).sum())
    dual = -float((beta * (gradient_of(problem, 0.5 * values))).sum())
    if len(multipliers) == 1:
        violation = too_high.max() + too_low.max()
    else:
        groups = (problem.group == group for group in range(len(multipliers)))
        violation = max((too_high * mask).max() + (too_low * mask).max() for mask in groups)
    primal = dual + gap
    relative = gap / abs(primal) if primal else (np.inf if gap else 0.0)
    degenerate = _vanishes(problem, beta, values, gap + 1e-13 * abs(dual))
    return Measurement(primal, dual + 0.0, relative, float(violation), multipliers, degenerate)


def _vanishes(problem: DualProblem, beta: Floats, values: Floats, gap: float) -> bool:
    """Whether w is 0, as far as can be told.

    ½|w − optimum|² is at most the gap, so a longer w proves that the optimum is not 0. A large C
    leaves that bound loose, so the function must also be flat beside its targets.
    """
    spread = values.max() - values.min()
    if not (spread <= 0.01 and spread <= 0.005 * np.ptp(problem.linear)):
        return False
    return bool(0.5 * (problem.coefficients(beta) * values).sum() <= gap)
