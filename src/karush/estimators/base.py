"""What every kernel estimator shares: parameters, the steps of a fit, and fitted attributes."""

import contextlib
import functools
import math
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar

import joblib
import numba
import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Status
from karush.estimators.validation import check_features, match_columns
from karush.gram import Gram, make_gram
from karush.gram.supplied import length
from karush.kernels import Kernel
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.progress import Progress
from karush.solvers.limits import Limits
from karush.training.formulations import Formulation, Task
from karush.training.machine import Trainer, definiteness
from karush.training.model import Model, assemble

POSITIVE = Interval(Real, 0.0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0.0, None, closed="right")
FRACTION = Interval(Real, 0.0, 1.0, closed="right")

_ADVICE = {
    Status.MAX_ITER: "Solver terminated early (max_iter={max_iter}).  Consider pre-processing "
    "your data with StandardScaler or MinMaxScaler. Or raise max_iter.",
    Status.MAX_TIME: "Solver terminated early (max_time={max_time}). Raise max_time, or make the "
    "problem easier: scale the features, lower C or raise tol.",
    Status.PRECISION_LIMIT: "The precision of float64 ran out before tol={tol} could be "
    "certified. Centre and scale the features, lower C, gamma or degree, or raise nu or tol.",
    Status.STALLED: "The solver stopped making progress before reaching tol={tol}. Centre and "
    "scale the features, lower C or degree, or raise nu, tol or cache_size.",
    Status.ZERO_MARGIN: "The margin is zero at nu={nu}: classes overlap too much for this kernel "
    "to tell them apart. Raise nu, or use a more flexible kernel.",
}


class DegenerateWarning(UserWarning):
    """The optimum has w = 0, so the model predicts a constant."""


def price_of_slack(estimator: Any, weights: Floats) -> float:
    """C, divided by the number of rows if the loss is an average. A weight counts as copies."""
    average = getattr(estimator, "average_loss", False)
    return float(estimator.C / weights.sum() if average else estimator.C)


@functools.cache
def _usable_cores() -> int:
    # joblib knows container quotas, and lowers Numba's setting inside its own workers.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def thread_count(n_jobs: int | None) -> int:
    """None or −1 means all usable cores, −2 all but one, and so on."""
    if n_jobs is None or n_jobs < 0:
        return max(1, _usable_cores() + 1 + (n_jobs or -1))
    return int(n_jobs)


class KernelEstimator(BaseEstimator, ABC):
    """The base of the kernel SVMs. A subclass gives the formulation and the targets."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
        "degree": [Interval(Integral, 0, 2**31, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [POSITIVE],
        "shrinking": ["boolean"],
        "cache_size": [POSITIVE],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
        "max_time": [None, POSITIVE_OR_INFINITE],
    }

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool
    max_iter: int
    n_jobs: int | None
    max_time: float | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, which scikit-learn reads back by their names."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @abstractmethod
    def _formulation(self, weights: Floats) -> Formulation:
        """The problem that the parameters state, for rows of these sample weights."""

    def _checked_training_rows(self, X: Any) -> tuple[Any, int]:
        self._validate_params()
        X = check_features(self, X)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} "
                "matrix. Pass the kernel values between all pairs of training rows."
            )
        return X, length(X)

    def _trainer(self, X: Any, weights: Floats) -> tuple[Trainer, Kernel]:
        limits = Limits(
            tol=float(self.tol),
            max_iter=math.inf if self.max_iter < 0 else self.max_iter,
            deadline=time.monotonic() + (self.max_time or math.inf),
            memory=self.cache_size * 2.0**20,
            shrinking=bool(self.shrinking),
        )
        formulation = self._formulation(weights)
        gram, kernel = self._gram(X, weights, formulation, limits.memory)
        definite = definiteness(kernel, gram, np.flatnonzero(weights))
        return Trainer(formulation.using(gram), gram, limits, definite), kernel

    def _gram(
        self, X: Any, weights: Floats | None, formulation: Formulation, memory: float = 0.0
    ) -> tuple[Gram, Kernel]:
        if callable(self.kernel):
            kernel = Kernel("callable", function=self.kernel)
        else:
            gamma = 1 / X.shape[1] if isinstance(self.gamma, str) else float(self.gamma)
            kernel = Kernel(self.kernel, gamma, int(self.degree), float(self.coef0))
        return make_gram(
            kernel,
            X,
            weights=weights,
            scale_gamma=self.gamma == "scale",
            free_origin=formulation.balanced,
            memory=memory,
        )

    def _progress(self, n_problems: int) -> Progress | None:
        return Progress(n_problems, self.tol) if self.verbose else None

    def _fit_single(self, given: Any, X: Any, targets: Floats, weights: Floats) -> None:
        """Fit a model of one decision function to the checked form X of the `given` rows."""
        rows, progress = np.flatnonzero(weights), self._progress(1)
        task = Task(rows, targets[rows], weights[rows])
        with threads.using(thread_count(self.n_jobs)):
            trainer, kernel = self._trainer(X, weights)
            machine = trainer.machine(task, trainer.reporting(progress, 0).solve(task))
            model = assemble(kernel, trainer.gram, X, [machine])
        assert machine.certificate is not None
        self._publish(given, X, model, machine.coefficients[None, :], machine.certificate)
        self.n_support_ = np.array([len(model.support)], np.int32)
        self.n_iter_: Any = machine.iterations
        self.history_ = [machine.history]
        self._report(progress)

    def _check_outcome(self, certificate: Certificate) -> None:
        """Refuse a fit that has no model to give."""
        parts = certificate.pairs.values() or [certificate]
        if all(part.status is Status.ZERO_MARGIN for part in parts):
            raise ValueError(_ADVICE[Status.ZERO_MARGIN].format(**vars(self)))

    def _publish(
        self, given: Any, X: Any, model: Model, dual_coef: Floats, certificate: Certificate
    ) -> None:
        """Set the fitted attributes. Until this point, a failed fit leaves the last one whole."""
        self._check_outcome(certificate)
        match_columns(self, given, reset=True)
        self._model, self.certificate_ = model, certificate
        self.support_: Indices = model.support.astype(np.int32)
        self.support_vectors_ = model.vectors if model.kernel.built_in else np.empty((0, 0))
        self.dual_coef_, self.intercept_ = dual_coef, model.intercepts.copy()
        if sp.issparse(X) and model.kernel.built_in:
            self.support_vectors_, self.dual_coef_ = _sparse(model.vectors), _sparse(dual_coef)
        self.shape_fit_ = getattr(X, "shape", (length(X),))
        self.fit_status_ = int(not certificate.converged)

    def _report(self, progress: Progress | None) -> None:
        certificate = self.certificate_
        if progress is not None:
            progress.close(certificate.kkt_violation, certificate.status)
        if not certificate.converged:
            message = (
                f"{_ADVICE[certificate.status].format(**vars(self))} The model is not certified "
                f"optimal: its relative duality gap is {certificate.gap:.3g} and its KKT violation "
                f"{certificate.kkt_violation:.3g}."
            )
            if np.isinf(certificate.primal) and getattr(self, "C", None) == np.inf:
                message += " No separator was found, and there may be none: use a finite C."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        warn_if_degenerate(certificate)

    def _require_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "certificate_")

    @contextlib.contextmanager
    def _predicting(self, X: Any) -> Iterator[Any]:
        """Gives X checked against the training set, with the threads made available."""
        self._require_fitted()
        if not isinstance(X, np.ndarray) and hasattr(X, "columns"):
            match_columns(self, X, reset=False)
            X = check_features(self, X)
        else:
            X = check_features(self, X)
            if not isinstance(X, list):
                match_columns(self, X, reset=False)
        with threads.using(thread_count(self.n_jobs)):
            yield X

    @property
    def coef_(self) -> Any:
        """w, with a row for each decision function. It exists only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        self._require_fitted()
        model = self._model
        weights = model.coefficients @ model.vectors if model.weights is None else model.weights
        weights = _sparse(weights) if sp.issparse(model.vectors) else weights.view()
        entries: Any = weights.data if sp.issparse(weights) else weights
        entries.flags.writeable = False
        return weights


def warn_if_degenerate(certificate: Certificate) -> None:
    parts: dict[Any, Certificate] = dict(certificate.pairs.items()) or {(): certificate}
    flat = [pair for pair, part in parts.items() if part.degenerate and part.converged]
    if flat:
        where = f" for {len(flat)} of the class pairs, such as {flat[0]}" if flat[0] else ""
        warnings.warn(
            f"The model predicts a constant{where}: w = 0 is optimal, to within tol. Try a more "
            "flexible kernel, scaled features, a larger C, class_weight='balanced' for classes, "
            "or a smaller epsilon for regression.",
            DegenerateWarning,
            stacklevel=5,
        )


def _sparse(matrix: Any) -> Any:
    """CSR, of the flavour that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if arrays else sp.csr_matrix)(matrix)
