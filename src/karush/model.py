"""A fitted SVM, kernel or linear, and how it predicts. It needs nothing of scikit-learn."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import scipy.sparse as sp

from karush.certificate import Certificate, certificate_of
from karush.costs import (
    ELECTED_CLASSES_A_ROW,
    ELECTED_ROWS,
    FLOAT32_PREDICTION_CYCLES,
    FLOAT32_PREDICTION_ROWS,
    PREDICTED_VALUES,
    THREADED_PRODUCT,
)
from karush.coupling import Coupling
from karush.data.device import DeviceMatrix
from karush.data.moments import require_finite_values
from karush.data.rows import Layout, as_compared, as_matrix
from karush.gram import Gram, Precision, gram_for_prediction, screening
from karush.gram.few_rows import is_one_wide_row, kernel_rows
from karush.kernels import KernelFunction
from karush.multiclass import Tally, class_pairs, elect, tally
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix, length
from karush.runtime.caching import cached_property
from karush.runtime.ragged import Ragged
from karush.spec import Spec
from karush.tolerances import FLOAT32_RANGE


@dataclass(frozen=True)
class Outcome:
    """How a model's fit ended."""

    #: A record of `FIGURES` for each problem that was solved.
    figures: Floats
    #: The number of each one's decision function. A pair with an absent class has no problem.
    solved: Indices
    #: See `Certificate.definite`.
    definite: bool | None
    iterations: Indices
    #: For each function of a kernel model, rows of (iterations, dual, KKT violation).
    history: Ragged | None = None
    #: Sums by which a linear model, which keeps no rows, knows its training set.
    fingerprint: Floats | None = None


@dataclass(frozen=True)
class Model:
    """Decision functions f = coefficients·K(x, support vectors) + intercepts, or else w·x + those.

    A kernel classifier has one for each of `class_pairs`, and a linear one of three or more classes
    has one for each class. Any other model has one.
    """

    spec: Spec
    #: The support vectors' row numbers in the training set, by class for a kernel classifier.
    support: Indices
    #: The support vectors, unless the model is linear or its kernel precomputed. For a kernel
    #: function that is not `pairwise`, all the training rows.
    vectors: Given
    #: A row for each function and a column for each support vector. A kernel model's are CSR.
    coefficients: Matrix
    intercepts: Floats
    #: w for each function, if the kernel is linear and w is not far larger than the rows. It is CSR
    #: if most columns are empty.
    weights: Matrix | None = None
    #: A one-class model counts as two classes, with the inliers second.
    n_classes: int = 2
    #: (slope, offset) for each pair, if calibrated. NaN for a pair with an absent class.
    sigmoids: Floats | None = None
    #: For a kernel model, the number of support vectors of each class, or of all if it has none.
    support_counts: Indices | None = None
    class_weights: Floats | None = None
    #: None for a model that karush has not certified.
    outcome: Outcome | None = None
    #: None unless w is restricted to the span of the support vectors. Then, for each function, the
    #: width of the smoothed loss whose slopes are its multipliers.
    smoothing: Floats | None = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def certificate(self, labels: Labels | None) -> Certificate:
        """With several problems, each goes by two of the labels, or by one label and "rest"."""
        assert self.outcome is not None
        figures, solved, definite = self.outcome.figures, self.outcome.solved, self.outcome.definite
        restricted = self.smoothing is not None
        if labels is None or (len(figures) == 1 and (self.spec.linear or len(labels) == 2)):
            return Certificate.of(figures[0], definite, restricted)
        if not self.spec.linear:
            return certificate_of(figures, definite, labels, self._pairs[solved], restricted)
        names = np.fromiter([*labels.tolist(), "rest"], object)
        return certificate_of(figures, definite, names, np.c_[solved, 0 * solved + len(labels)])

    def decisions(self, X: Given) -> Floats:
        """The functions' values in float64, with a row for each row of X."""
        return self._in_batches(X, lambda batch: self._decide(batch).T)

    def classes(self, X: Given, break_ties: bool = False) -> Indices:
        """The class that the float64 decision values choose, found in fewer digits if safe."""
        return self._in_batches(X, lambda batch: self._classify(batch, break_ties))

    def scores(self, X: Given, break_ties: bool) -> Floats:
        """A score for each class, which is highest for the class that `classes` gives."""

        def score(batch: Given) -> Floats:
            counts = self._tally(self._decide(batch))
            scores = counts.scores()
            chosen = counts.winners(break_ties)
            behind = np.flatnonzero(chosen != scores.argmax(axis=0))
            scores[chosen[behind], behind] = scores[:, behind].max(axis=0) + 1e-9
            return scores.T

        return self._in_batches(X, score)

    def probabilities(self, X: Given) -> Floats:
        return self._in_batches(X, lambda batch: self._coupling(self.by_pair(self._decide(batch))))

    def by_pair(self, decisions: Floats) -> Floats:
        """From a row for each function, a row for each of `class_pairs`."""
        if not self.spec.linear or self.n_classes == 2:
            return decisions
        return decisions[self._pairs[:, 0]] - decisions[self._pairs[:, 1]]

    def expanded_weights(self) -> Matrix:
        """w for each function of a kernel whose features are explicit."""
        if self.weights is not None:
            return self.weights
        return self.coefficients @ as_compared(self.vectors, self.spec.kernel.comparison)

    def _in_batches(self, X: Given, function: Callable[[Given], Floats]) -> Floats:
        """Apply a function to a few rows at a time, so that memory stays bounded."""
        n, kernel = length(X), self.spec.kernel
        if self.spec.linear:  # which needs no more than its result
            return function(X)
        if isinstance(X, DeviceMatrix) and not self._computes_on(X):
            X = X.on_host()
        if isinstance(X, DeviceMatrix):  # a device wants few, large calls
            step = PREDICTED_VALUES // max(X.shape[1] // 16, 4 * len(self.intercepts))
        elif isinstance(kernel, KernelFunction):  # few calls, as each may go over all the vectors
            step = 8 * PREDICTED_VALUES // max(length(self.vectors), len(self.intercepts))
        else:
            stays_sparse = sp.issparse(X) and (self.weights is not None or self._gram.sparse)
            width = 1 + X.nnz // n if stays_sparse else X.shape[1]
            step = PREDICTED_VALUES // max(width, 4 * len(self.intercepts))
        step = max(64, step - step % 64)  # whole panels
        if n <= step:
            return function(X)
        starts = range(0, n, step)
        # Whole batches side by side leave nothing serial, if there are enough of them.
        count = None if kernel.built_in and len(starts) >= 2 * threads.available() else 1
        part = X.part if isinstance(X, DeviceMatrix) else X.__getitem__
        runs = [slice(start, start + step) for start in starts]
        return np.concatenate(threads.side_by_side(lambda run: function(part(run)), runs, count))

    def _computes_on(self, X: DeviceMatrix) -> bool:
        """Whether there are kernel values to compute, and X's device has the float64 for them."""
        kernel = self.spec.kernel
        has_values = kernel.built_in and not kernel.explicit and len(self.support) > 0
        return has_values and X.device.has_float64

    def _against(self, X: Given) -> Gram:
        """The support vectors are sent to a device the first time that rows come from it."""
        if not isinstance(X, DeviceMatrix):
            return self._gram.against(X)
        with X.device.working():
            if X.device.key not in self._device_grams:
                vectors = self.vectors.toarray() if sp.issparse(self.vectors) else self.vectors
                there = DeviceMatrix(X.device.send(vectors))
                self._device_grams[X.device.key] = gram_for_prediction(self.spec.kernel, there)
        return self._device_grams[X.device.key].against(X)

    def _decide(self, X: Given) -> Floats:
        """Decision values with a row for each function."""
        if self.weights is None:
            if not is_one_wide_row(gram := self._against(X)):
                return self._evaluate(gram, np.arange(length(X)))
            (values,) = kernel_rows(gram, 1, self._sources)
            return (self.coefficients @ values + self.intercepts)[:, None]
        rows = as_compared(X, self.spec.kernel.comparison)
        if sp.issparse(self.weights):
            layout, columns = self._compact_w
            values = _product(as_matrix(layout.rows(rows), layout.n_columns), columns)
        else:
            values = _product(rows, self.weights.T)
        values += self.intercepts
        return require_finite_values(X, values).T

    def _evaluate(self, gram: Gram, rows: Indices) -> Floats:
        sums = gram.accumulate(rows, self._sources, self.coefficients)
        sums += self.intercepts[:, None]
        return sums

    def _tally(self, decisions: Floats) -> Tally:
        return tally(decisions, self._pairs, self.n_classes, self._sizes)

    def _winners(self, decisions: Floats, break_ties: bool) -> Indices:
        """As in scikit-learn, 0 counts for the second of two classes only in a kernel model."""
        if self.spec.linear:
            return decisions.T.argmax(axis=1) if len(decisions) > 1 else (decisions[0] > 0) * 1
        if self.n_classes == 2:
            return (decisions[0] >= 0).astype(np.intp)
        return self._tally(decisions).winners(break_ties)

    def _elected(self, X: Given) -> Indices | None:
        """The classes of a few rows, from only the pairs that matter, if that can tell them."""
        if self.spec.linear or isinstance(X, DeviceMatrix) or sp.issparse(self.weights):
            return None
        if self.weights is None:
            terms, rows = self.coefficients, kernel_rows(self._against(X), length(X), self._sources)
        else:
            terms, rows = self.weights, as_compared(X, self.spec.kernel.comparison)
            rows = np.array(rows.toarray() if sp.issparse(rows) else rows, np.float64, order="C")
        winners = [elect(terms, self.intercepts, row, self.n_classes) for row in rows]
        return None if -1 in winners else np.array(winners)

    def _classify(self, X: Given, break_ties: bool) -> Indices:
        n = length(X)
        few = n <= min(ELECTED_ROWS, self.n_classes / ELECTED_CLASSES_A_ROW)
        if few and not break_ties and (elected := self._elected(X)) is not None:
            return elected
        if (
            self.weights is not None
            or n < FLOAT32_PREDICTION_ROWS
            or n * len(self.support) * self._gram.cost < FLOAT32_PREDICTION_CYCLES
            or not self._fits_float32
        ):
            return self._winners(self._decide(X), break_ties)
        exact, rows = self._against(X), np.arange(n)
        fast = exact.at(Precision.INT16)
        guesses = self._evaluate(fast, rows)
        if fast.precision > Precision.FLOAT32:
            return self._winners(guesses, break_ties)
        if self.n_classes == 2:
            winners, clearance = self._winners(guesses, False), np.abs(guesses[0]) / self._sizes[0]
        else:
            counts = self._tally(guesses)
            winners, clearance = counts.winners(break_ties), counts.clearance(break_ties)
        likely = fast.rounding + 1e-30
        likely *= screening.locality(
            fast, rows, self._sources, self.coefficients, clearance / likely
        )

        def recompute(doubtful: Indices) -> float:
            decisions = self._evaluate(exact, doubtful)
            winners[doubtful] = self._winners(decisions, break_ties)
            errors = np.abs(decisions - guesses[:, doubtful]) / self._sizes[:, None]
            return float((errors / likely[doubtful]).max())

        screening.recheck(clearance / likely, np.zeros(n, bool), recompute)
        return winners

    @cached_property
    def _gram(self) -> Gram:
        return gram_for_prediction(self.spec.kernel, self.vectors)

    @cached_property
    def _device_grams(self) -> dict[tuple[str, str], Gram]:
        return {}

    @cached_property
    def _sources(self) -> Indices:
        """The support vectors' places among the sources of `_gram`."""
        kernel = self.spec.kernel
        alone = kernel.built_in or (isinstance(kernel, KernelFunction) and kernel.pairwise)
        return np.arange(len(self.support)) if alone else np.array(self.support)

    @cached_property
    def _pairs(self) -> Indices:
        return class_pairs(self.n_classes)

    @cached_property
    def _sizes(self) -> Floats:
        """What each function's rounding error is proportional to."""
        if self.weights is not None or not self.spec.kernel.built_in:
            return np.ones(len(self.intercepts))  # such sums are never screened
        terms = self.coefficients.copy()
        terms.data *= self._gram.magnitudes[terms.indices]
        return np.maximum(screening.size(terms), 1 / FLOAT32_RANGE)

    @cached_property
    def _fits_float32(self) -> bool:
        largest = max(self._sizes.max(), np.abs(self.coefficients.data).max(initial=0.0))
        return largest < FLOAT32_RANGE

    @cached_property
    def _coupling(self) -> Coupling:
        assert self.sigmoids is not None
        return Coupling(self.sigmoids, self._pairs, self.n_classes)

    @cached_property
    def _compact_w(self) -> tuple[Layout, Floats]:
        """Sparse weights as a column for each function, so that nothing grows with the width."""
        weights: Matrix = self.weights
        kept = np.unique(weights.indices)
        layout = Layout(True, len(kept) + 1, kept)
        return layout, as_matrix(layout.rows(weights), layout.n_columns).T.toarray()


@np.errstate(all="ignore")
def _product(X: Matrix, weights: Floats) -> Floats:
    """X @ weights. SciPy would use one thread, so a large sparse product is shared out by rows."""
    large = sp.issparse(X) and X.nnz * weights.shape[1] > THREADED_PRODUCT
    if not large or threads.available() == 1:
        return X @ weights
    weights = np.ascontiguousarray(weights)

    def part(edges: tuple[int, int]) -> Floats:
        starts = X.indptr[edges[0] : edges[1] + 1]
        rows = sp.csr_array((len(starts) - 1, X.shape[1]))  # its constructor would copy a view
        rows.data, rows.indices = X.data[starts[0] : starts[-1]], X.indices[starts[0] : starts[-1]]
        rows.indptr = starts - starts[0]
        return rows @ weights

    edges = np.linspace(0, X.shape[0], 2 * threads.available() + 1).astype(int).tolist()
    return np.concatenate(threads.side_by_side(part, list(itertools.pairwise(edges))))


@dataclass(frozen=True)
class SearchRecord:
    """A search that chose an estimator's parameters."""

    #: The name of its class in karush.
    name: str
    parameters: dict[str, object]
    #: Its own fitted attributes, such as `cv_results_`.
    results: dict[str, object]


@dataclass(frozen=True)
class Saved:
    """A fitted estimator as plain data: its model, and what only scikit-learn's interface needs."""

    #: The name of its class in karush.
    name: str
    parameters: dict[str, object]
    model: Model
    labels: Labels | None
    feature_names: Labels | None
    #: Of the training set.
    shape: tuple[int, ...]
    search: SearchRecord | None = None

    @property
    def certificate(self) -> Certificate:
        return self.model.certificate(self.labels)

    def predictions(self, X: Matrix) -> Floats:
        """For each row, its class's number, its value, or for one class 1 or −1."""
        model = self.model
        if model.spec.kind == "regression":
            return model.decisions(X)[:, 0]
        classes = model.classes(X, bool(self.parameters.get("break_ties")))
        return 2 * classes - 1 if model.spec.kind == "one-class" else classes
