"""What a fit says of itself: why it ended, and how far from optimal it may be."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

import numpy as np

from karush.runtime.arrays import Floats, Indices, Labels, Mask
from karush.runtime.caching import cached_property
from karush.runtime.records import replaced

#: The labels for which a decision function is positive and negative.
Pair: TypeAlias = tuple[Hashable, Hashable]


class Status(StrEnum):
    """Why a fit ended. Only `OPTIMAL` and `STATIONARY` count as converged."""

    #: The gap and the KKT violation are within the tolerance. See `Certificate.converged`.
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


#: Model files hold these numbers, so a new status must come last.
CODES = {status: code for code, status in enumerate(Status)}
_STATUSES = tuple(Status)
#: A certificate as a record, for arrays of thousands of class pairs.
FIGURES = np.dtype(
    [(name, "<f8") for name in ("primal", "dual", "gap", "kkt_violation")]
    + [("status", "u1"), ("degenerate", "?")]
)


def status_codes(passed: Mask, doubtful: Mask | bool, otherwise: Indices | int) -> Indices:
    """The one rule for a status, in a fit and in `certify`, for kernel and linear models.

    A function has `passed` if it is feasible and its figures are within the tolerance. That is
    `doubtful` if rounding may be the reason. Any other function gets the code `otherwise`.
    """
    within = np.where(doubtful, CODES[Status.PRECISION_LIMIT], CODES[Status.OPTIMAL])
    return np.where(passed, within, otherwise)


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
        The largest violation of the optimality conditions, by LIBSVM's rule.
    status : Status
        Why the fit ended.
    definite : bool or None
        Whether the kernel is symmetric and positive semi-definite, or else `dual` bounds nothing.
        None for a supplied matrix that is too large to check whole, and passed on a sample.
    pairs : mapping
        With more than two classes, the certificate of each pair of labels. The other attributes
        are then those of the worst pair.
    degenerate : bool
        Whether w cannot be told from 0, so that the decision function is a constant.
    restricted : bool
        Whether the problem is the one of `max_vectors`, in which w lies in the span of the support
        vectors. `dual` then bounds only such models, and the gap alone decides the status.
    """

    primal: float
    dual: float
    gap: float
    kkt_violation: float
    status: Status
    definite: bool | None = True
    pairs: Mapping[Pair, "Certificate"] = field(default_factory=dict, repr=False)
    degenerate: bool = False
    restricted: bool = False

    @classmethod
    def of(cls, figures: np.void, definite: bool | None, restricted: bool = False) -> "Certificate":
        """From a record of `FIGURES`."""
        primal, dual, gap, violation, code, degenerate = figures.item()
        status = _STATUSES[code]
        if status is Status.OPTIMAL and definite is False:
            status = Status.STATIONARY
        return cls(primal, dual, gap, violation, status, definite, {}, bool(degenerate), restricted)

    @property
    def converged(self) -> bool:
        """Whether the relative gap and the KKT violation are within the tolerance.

        A linear or restricted model goes by the gap alone.
        """
        return self.status in (Status.OPTIMAL, Status.STATIONARY)

    def __str__(self) -> str:
        first = next(iter(self.pairs), ("", ""))
        parts = (
            "folds" if first == ("fold", 0) else "classes" if first[1] == "rest" else "class pairs"
        )
        worst = f", the worst of {len(self.pairs)} {parts}" if self.pairs else ""
        caveats = {
            False: "; the kernel is indefinite or asymmetric, so the gap bounds nothing",
            None: "; the kernel is assumed to be positive semi-definite, as a sample of it is",
        }
        span = "; w is restricted to the span of the support vectors" if self.restricted else ""
        return (
            f"{self.status}: relative gap {self.gap:.2e}, KKT violation {self.kkt_violation:.2e} "
            f"(primal {self.primal:.9g}, dual {self.dual:.9g}{worst})"
            f"{caveats.get(self.definite, '')}{span}"
        )


def converged(figures: Floats) -> Mask:
    """`Certificate.converged` for each record."""
    return figures["status"] <= CODES[Status.STATIONARY]


def overrule(figures: Floats, audited: Floats) -> None:
    """Replace a fit's records by those of an audit, keeping its reasons for stopping short."""
    reasons = np.where(converged(figures), CODES[Status.PRECISION_LIMIT], figures["status"])
    degenerate = audited["degenerate"] | (reasons == CODES[Status.ZERO_MARGIN])
    figures[:] = audited
    figures["status"] = status_codes(converged(audited), False, reasons)
    figures["degenerate"] = degenerate


@dataclass(frozen=True, eq=False, repr=False)
class PairCertificates(Mapping[Pair, Certificate]):
    """A certificate for each pair of labels, made when it is asked for."""

    labels: Labels
    #: For each record of `figures`, the places of its two labels.
    places: Indices
    figures: Floats
    definite: bool | None
    restricted: bool = False

    @cached_property
    def _numbers(self) -> dict[Pair, int]:
        return {pair: number for number, pair in enumerate(self)}

    def __getitem__(self, pair: Pair) -> Certificate:
        return Certificate.of(self.figures[self._numbers[pair]], self.definite, self.restricted)

    def __iter__(self) -> Iterator[Pair]:
        names = self.labels.tolist()
        return ((names[first], names[second]) for first, second in self.places.tolist())

    def __len__(self) -> int:
        return len(self.figures)

    def __repr__(self) -> str:
        return repr(dict(self))

    def worst(self) -> Certificate:
        """One certificate for them all: any that did not converge, then the largest gap."""
        failed, gaps = ~converged(self.figures), self.figures["gap"]
        if np.count_nonzero(failed):
            gaps = np.where(failed, gaps, -np.inf)
        worst = Certificate.of(self.figures[gaps.argmax()], self.definite, self.restricted)
        return replaced(worst, pairs=self)


def certificate_of(
    figures: Floats,
    definite: bool | None,
    labels: Labels,
    places: Indices,
    restricted: bool = False,
) -> Certificate:
    """The certificate of the worst of the pairs that are at those places in `labels`."""
    return PairCertificates(labels.copy(), places, figures, definite, restricted).worst()
