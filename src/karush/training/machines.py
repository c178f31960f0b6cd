"""Decision functions, however many: a regression, a one-class model, or pairs of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.certificate import FIGURES
from karush.problem import stacked
from karush.runtime.arrays import Floats, Indices, Mask, Matrix
from karush.runtime.ragged import Ragged, starts_of


@dataclass(frozen=True)
class Machines:
    """f(x) = scale·Σ β·K(x, support) + intercept. Each field has an item for each function."""

    support: Ragged
    beta: Ragged
    scales: Floats
    intercepts: Floats
    iterations: Indices
    #: See `Solution.history`. It is empty, and `figures` is blank, without a certificate.
    history: Ragged
    figures: Floats
    #: The probability of the positive class is expit(slope·f + offset). NaN unless calibrated.
    sigmoids: Floats
    #: Whether the status in `figures` is sure to be the one that `certify` would find.
    settled: Mask
    #: Whether a limit stopped the folds that the sigmoid comes from.
    cut_short: Mask

    @classmethod
    def of(cls, rows: Indices, beta: Floats, intercepts: Any, scales: Any = 1.0) -> "Machines":
        """Uncertified functions, from a coefficient for each row of a task or a stack of them."""
        used = stacked(beta) != 0
        count, starts, places = len(used), starts_of(used.sum(axis=1)), np.flatnonzero(used)
        return cls(
            Ragged(rows.take(places), starts),
            Ragged(beta.take(places), starts),
            np.full(count, scales),
            np.full(count, intercepts),
            np.zeros(count, np.intp),
            Ragged(np.empty((0, 3)), np.zeros(count + 1, np.intp)),
            np.zeros(count, FIGURES),
            np.full((count, 2), np.nan),
            np.ones(count, bool),
            np.zeros(count, bool),
        )

    @classmethod
    def chain(cls, parts: Sequence["Machines"]) -> "Machines":
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        joined: Any = (
            Ragged.chain(c) if type(c[0]) is Ragged else np.concatenate(c) for c in columns
        )
        return cls(*joined)

    @classmethod
    def in_order(cls, parts: list[tuple[Any, "Machines"]]) -> "Machines":
        """From (numbers, machines), where the numbers are 0, 1, 2 and so on, in any order.

        The list is emptied, to free its memory.
        """
        machines = cls.chain([machines for _, machines in parts])
        if len(machines) == 1:
            return machines
        numbers = np.hstack([numbers for numbers, _ in parts])
        parts.clear()
        return machines if (numbers[1:] > numbers[:-1]).all() else machines[numbers.argsort()]

    def __len__(self) -> int:
        return len(self.intercepts)

    def __getitem__(self, chosen: Any) -> "Machines":
        """Those that a mask or an array of numbers picks."""
        return Machines(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def coefficients(self) -> Ragged:
        if (self.scales == 1).all():
            return self.beta
        return Ragged(self.beta.joined * np.repeat(self.scales, self.beta.counts), self.beta.starts)

    def matrix(self, codes: Indices | None = None) -> tuple[Indices, Matrix]:
        """The support vectors, by class if there are codes, and the CSR coefficients of those."""
        places = np.bincount(self.support.joined, minlength=1)
        support = places.nonzero()[0]
        if codes is not None:
            support = support[np.argsort(codes[support], kind="stable")]
        places[support] = np.arange(len(support))
        parts = self.coefficients.joined.copy(), places[self.support.joined], self.support.starts
        coefficients = sp.csr_array(parts, shape=(len(self), len(support)))
        coefficients.sort_indices()
        return support, coefficients
