"""The decision functions that the dual solver has found so far, and the `Model` that they make."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from karush.certificate import FIGURES
from karush.costs import WORTH_LEAVING_OUT
from karush.data.rows import dense_copy
from karush.gram import FeatureSpace, Gram
from karush.gram.supplied import needs_only
from karush.kernels import Kernel, KernelFunction
from karush.model import Model
from karush.runtime.arrays import Floats, Given, Indices, Mask, Matrix, length, take
from karush.runtime.ragged import Ragged
from karush.runtime.records import replaced
from karush.spec import Spec
from karush.training.tasks import Classes, Dataset, Tasks


@dataclass(frozen=True)
class DecisionFunctions:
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
    certain: Mask
    #: Whether a limit stopped the folds that the sigmoid comes from.
    cut_short: Mask
    #: See `Model.smoothing`. It is 0 for a function that is not restricted.
    smoothing: Floats

    @classmethod
    def of(
        cls,
        rows: Indices,
        beta: Floats,
        intercepts: Floats,
        scales: Floats | float = 1.0,
        history: Ragged | None = None,
    ) -> "DecisionFunctions":
        """Uncertified functions, from a coefficient for each row of a batch of tasks."""
        (count, width), (places,) = beta.shape, (beta != 0).ravel().nonzero()
        starts = places.searchsorted(np.arange(count + 1) * width)
        return cls(
            Ragged(rows.take(places), starts),
            Ragged(beta.take(places), starts),
            np.full(count, scales),
            np.full(count, intercepts),
            np.zeros(count, np.intp),
            Ragged(np.empty((0, 3)), np.zeros(count + 1, np.intp)) if history is None else history,
            np.zeros(count, FIGURES),
            np.full((count, 2), np.nan),
            np.ones(count, bool),
            np.zeros(count, bool),
            np.zeros(count),
        )

    @classmethod
    def of_model(cls, model: Model) -> "DecisionFunctions":
        """A model's functions, without their certificates."""
        terms, none = model.coefficients, np.empty((len(model.intercepts), 0), np.intp)
        starts = terms.indptr.astype(np.intp)
        support, beta = Ragged(model.support[terms.indices], starts), Ragged(terms.data, starts)
        return replace(cls.of(none, 1.0 * none, model.intercepts), support=support, beta=beta)

    @classmethod
    def chain(cls, parts: Sequence["DecisionFunctions"]) -> "DecisionFunctions":
        if len(parts) == 1:
            return parts[0]
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        joined: Given = (
            Ragged.chain(c) if type(c[0]) is Ragged else np.concatenate(c) for c in columns
        )
        return cls(*joined)

    @classmethod
    def in_order(cls, tasks: Tasks, parts: list["Part"]) -> "DecisionFunctions":
        """Those of all the tasks, from parts in any order. The list is emptied, to free its memory.

        A pair with an absent class has no part, and gets a constant that votes for the other.
        """
        if len(parts) == 1 and len(tasks) == 1:
            return parts.pop()[1]
        if isinstance(tasks, Classes) and len(absent := (tasks.sizes == 0).nonzero()[0]):
            none = np.empty((len(absent), 0), np.intp)
            parts.append((absent, cls.of(none, 1.0 * none, tasks.default_decisions(absent))))
        functions = cls.chain([functions for _, functions in parts])
        numbers = np.concatenate([numbers for numbers, _ in parts])
        parts.clear()
        return functions if (numbers[1:] > numbers[:-1]).all() else functions[numbers.argsort()]

    def __len__(self) -> int:
        return len(self.intercepts)

    def __getitem__(self, chosen: Indices | Mask) -> "DecisionFunctions":
        """Those that a mask or an array of numbers picks."""
        return DecisionFunctions(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def coefficients(self) -> Ragged:
        if (self.scales == 1).all():
            return self.beta
        return Ragged(self.beta.joined * self.scales.repeat(self.beta.counts), self.beta.starts)

    def matrix(self, codes: Indices | None = None) -> tuple[Indices, Matrix]:
        """The support vectors, by class if there are codes, and the CSR coefficients of those."""
        places = np.bincount(self.support.joined, minlength=1)
        support = places.nonzero()[0]
        if codes is not None:
            support = support[codes[support].argsort(kind="stable")]
        places[support] = np.arange(len(support))
        parts = self.coefficients.joined.copy(), places[self.support.joined], self.support.starts
        coefficients = _csr_array(*parts, shape=(len(self), len(support)))
        coefficients.sort_indices()
        return support, coefficients


@functools.lru_cache(maxsize=256)
def _blank(shape: tuple[int, int]) -> Matrix:
    """A CSR array that lacks its three arrays."""
    blank = sp.csr_array(shape)
    del blank.data, blank.indices, blank.indptr
    return blank


def _csr_array(data: Floats, indices: Indices, indptr: Indices, shape: tuple[int, int]) -> Matrix:
    """Of sound arrays. SciPy's constructor would check them, for a twentieth of a small fit."""
    matrix = object.__new__(sp.csr_array)
    vars(matrix).update(vars(_blank(shape)), data=data, indices=indices, indptr=indptr)
    return matrix


#: Some functions, after their numbers in the model.
Part: TypeAlias = tuple[Indices, DecisionFunctions]


def assemble(spec: Spec, data: Dataset, gram: Gram, functions: DecisionFunctions) -> Model:
    """One model of the functions and the rows that they were fitted on."""
    codes = None if data.class_weights is None else data.targets
    (support, coefficients), intercepts = functions.matrix(codes), functions.intercepts.copy()
    kernel, vectors = _vectors(gram.kernel, data.X, support)
    weights = None
    if (space := gram.features) and space.fits(len(functions)):
        weights = _weights(space, functions, hard=np.inf == spec.C)
        intercepts -= space.shift(weights)
        weights = space.layout.widened(weights, data.X.shape[1])
    sigmoids = None if np.isnan(functions.sigmoids).all() else functions.sigmoids
    n_classes = 2 if data.class_weights is None else len(data.class_weights)
    counts = (
        np.array([len(support)]) if codes is None else np.bincount(codes[support], None, n_classes)
    )
    numbers = coefficients, intercepts, weights, n_classes, sigmoids, counts, data.class_weights
    smoothing = functions.smoothing if np.count_nonzero(functions.smoothing) else None
    return Model(replaced(spec, kernel=kernel), support, vectors, *numbers, smoothing=smoothing)


def _vectors(kernel: Kernel, X: Given, support: Indices) -> tuple[Kernel, Given]:
    """The rows that predictions need, and the kernel that says which those are."""
    if isinstance(kernel, KernelFunction):
        few = 0 < len(support) <= min(length(X) / 2, length(X) - WORTH_LEAVING_OUT)
        if few and needs_only(kernel.function, X, support):
            return replace(kernel, pairwise=True), take(X, support)
        return kernel, X
    if not kernel.built_in:
        return kernel, None
    dense = isinstance(X, np.ndarray)
    return kernel, dense_copy(X, support) if dense else X[support].astype(np.float64, copy=False)


def _weights(space: FeatureSpace, functions: DecisionFunctions, hard: bool) -> Floats:
    """w for each function."""
    if hard:  # a thin margin has huge coefficients, whose rounding would move it visibly
        return functions.scales[:, None] * space.sums(functions.support, functions.beta.joined)
    return space.sums(functions.support, functions.coefficients.joined)
