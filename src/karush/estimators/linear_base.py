"""What the linear estimators share: parameters, the steps of a fit, and fitted attributes."""

import itertools
import math
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Status, tabulated
from karush.data.moments import require_finite_values
from karush.estimators.base import POSITIVE, KernelEstimator, as_sparse
from karush.estimators.refitting import refitting
from karush.estimators.stopping import limits_of, warn_unless_converged, with_allowance
from karush.estimators.validation import check_features, check_new_rows, match_columns
from karush.linear.data import LinearData, LinearModel, LinearTask
from karush.linear.fit import LinearFit
from karush.runtime import threads
from karush.runtime.arrays import Floats, Matrix
from karush.runtime.progress import Progress

_ADVICE = {
    # Users' warning filters match scikit-learn's first sentence.
    Status.MAX_ITER: "Liblinear failed to converge, increase the number of iterations. "
    "(So scikit-learn words it: karush's solver reached max_iter={max_iter}.)",
    Status.MAX_TIME: "Solver terminated early (max_time={max_time}). Raise max_time, or fit again "
    "with warm_start=True to go on.",
    Status.PRECISION_LIMIT: "The precision of float64 ran out before tol={tol} could be "
    "certified. Centre and scale the features, lower C or raise tol.",
}


@np.errstate(all="ignore")
def _product(X: Matrix, weights: Any) -> Any:
    """X @ weights. SciPy would use one thread, so a large sparse product is shared out by rows."""
    large = sp.issparse(X) and not sp.issparse(weights) and X.nnz * weights[0].size > 2e6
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


def certificate_of(figures: Floats, labels: Any) -> Certificate:
    """For one separate problem, or for each of the labels against the rest."""
    certificates = [Certificate.of(record, True) for record in figures]
    if len(certificates) == 1:
        return certificates[0]
    names = [(label, "rest") for label in labels.tolist()]
    return tabulated(dict(zip(names, certificates, strict=True))).worst()


class LinearEstimator(BaseEstimator):
    """The base of the linear SVMs. A subclass gives the task."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{
            name: KernelEstimator._parameter_constraints[name]
            for name in ("tol", "verbose", "n_jobs", "max_time", "warm_start")
        },
        "C": [POSITIVE],
        "average_loss": ["boolean"],
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE],
        "penalize_intercept": ["boolean"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
    }

    C: float
    loss: str
    dual: Any
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    penalize_intercept: bool
    verbose: int
    random_state: Any
    max_iter: int
    n_jobs: int | None
    max_time: float | None
    warm_start: bool
    certificate_: Certificate
    fingerprint_: Floats
    n_iter_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked_training_rows(self, X: Any) -> Matrix:
        self._validate_params()
        return check_features(self, X)

    def _check_combination(self, penalty: str) -> None:
        """Refuse what scikit-learn refuses."""
        needs_dual, needs_primal = not self.loss.startswith("squared"), penalty == "l1"
        if needs_dual and needs_primal:
            remedy = "Use loss='squared_hinge' with the L1 penalty."
        elif self.dual != "auto" and (needs_primal if self.dual else needs_dual):
            remedy = "Use dual='auto'."
        else:
            return
        raise ValueError(
            f"Unsupported set of arguments: penalty={penalty!r} with loss={self.loss!r} and "
            f"dual={self.dual!r}. {remedy}"
        )

    def _constant(self) -> float:
        if not self.fit_intercept:
            return 0.0
        return float(self.intercept_scaling) if self.penalize_intercept else math.inf

    def _fit(self, given: Any, X: Matrix, task: LinearTask, labels: Any = None) -> Self:
        """Fit the checked form X of the `given` rows."""
        limits, start = limits_of(self), None
        seed: Any = self.random_state or 0
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        n_problems = 1 if task.joint else task.n_functions
        if self.warm_start and "support_" in vars(self):
            limits, start = with_allowance(limits, self, n_problems), self._public_model()
        progress = Progress(n_problems, self.tol) if self.verbose else None
        with threads.using(self.n_jobs):
            data = LinearData(task, X)
            model, figures, iterations = LinearFit(data, limits, seed, start, progress).run()
        with refitting(self) as new:
            match_columns(new, given, reset=True)
            new._adopt(model, sp.issparse(X), labels)
            new.fingerprint_, new.n_iter_ = data.fingerprint(), iterations
            new.certificate_ = certificate_of(figures, labels)
        if progress:
            progress.close(self.certificate_.gap, self.certificate_.status)
        warn_unless_converged(self, _ADVICE, stacklevel=3)
        return self

    def _adopt(self, model: LinearModel, sparse: bool, labels: Any) -> None:
        self.coef_: Any = model.weights[0] if labels is None else model.weights
        self.intercept_: Any = model.intercepts if self.fit_intercept else 0.0
        self.support_ = model.support
        self.dual_coef_ = as_sparse(model.coefficients) if sparse else model.coefficients
        if labels is not None:
            self.classes_ = labels

    def _public_model(self) -> LinearModel:
        """What the attributes hold now, which users may have changed."""
        coef = self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_
        weights, beta = np.atleast_2d(np.asarray(coef, np.float64)), self.dual_coef_
        beta = beta.tocsr() if sp.issparse(beta) else np.atleast_2d(beta)
        intercepts = np.zeros(len(weights)) + self.intercept_
        return LinearModel(weights, intercepts, np.asarray(self.support_, np.intp), beta)

    def _decisions(self, given: Any) -> Floats:
        """A column for each function. As in scikit-learn, users may have replaced `coef_`."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        X = check_new_rows(self, given, distinct=False)
        with threads.using(self.n_jobs):
            values = _product(X, self.coef_.T)
        if sp.issparse(self.coef_):
            require_finite_values(X, X.data if sp.issparse(X) else X)
        values = (values.toarray() if sp.issparse(values) else values).reshape(X.shape[0], -1)
        values += self.intercept_
        return require_finite_values(X, values)
