"""What every kernel estimator shares: parameters, the steps of a fit, and fitted attributes."""

import contextlib
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Status
from karush.estimators.refitting import refitting
from karush.estimators.stopping import (
    limits_of,
    warn_if_degenerate,
    warn_unless_converged,
    with_allowance,
)
from karush.estimators.validation import (
    TrainingSet,
    check_features,
    check_new_rows,
    check_sample_weights,
    match_columns,
)
from karush.gram import Gram, make_gram
from karush.kernels import Kernel
from karush.limits import Limits
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices, length
from karush.runtime.progress import Progress
from karush.runtime.ragged import Ragged
from karush.training.assembly import assemble
from karush.training.audit import conclude
from karush.training.definiteness import refuse_distances
from karush.training.fitting import Fitting
from karush.training.formulations import Formulation
from karush.training.machines import Machines
from karush.training.pairs import OneTask, Tasks
from karush.training.trainer import Trainer
from karush.training.warm import Footing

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


def price_of_slack(estimator: Any, weights: Floats) -> float:
    """C, divided by the number of rows if the loss is an average. A weight counts as copies."""
    average = getattr(estimator, "average_loss", False)
    return float(estimator.C / weights.sum() if average else estimator.C)


def keep_arguments(estimator: Any, arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments, which scikit-learn reads back by their names."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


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
        "warm_start": ["boolean"],
    }

    _advice: ClassVar[dict[Status, str]] = _ADVICE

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
    warm_start: bool
    dual_coef_: Any
    certificate_: Certificate
    fit_status_: int
    _price: float

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @abstractmethod
    def _formulation(self, weights: Floats) -> Formulation:
        """The problem that the parameters state, for rows of these sample weights."""

    @abstractmethod
    def _targets(self, y: Any, n: int) -> tuple[Floats, Any]:
        """The checked targets, and the labels if they stand for classes."""

    def _training_set(self, given: Any, y: Any, sample_weight: Any) -> TrainingSet:
        self._validate_params()
        X = check_features(self, given)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} "
                "matrix. Pass the kernel values between all pairs of training rows."
            )
        targets, labels = self._targets(y, length(X))
        weights = check_sample_weights(sample_weight, length(X))
        return self._weighed(TrainingSet(given, X, targets, weights, labels), weights)

    def _weighed(self, data: TrainingSet, weights: Floats) -> TrainingSet:
        """The training set under these sample weights."""
        return data._replace(weights=weights)

    def _tasks(self, data: TrainingSet) -> Tasks:
        return OneTask.of(data.targets, data.weights)

    def _limits(self) -> Limits:
        return limits_of(self, memory=self.cache_size * 2.0**20, shrinking=bool(self.shrinking))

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

    def _fit(self, data: TrainingSet) -> Self:
        formulation, tasks = self._formulation(data.weights), self._tasks(data)
        limits = self._limits()
        progress = Progress(len(tasks), self.tol) if self.verbose else None
        price = price_of_slack(self, data.weights) if hasattr(self, "C") else math.nan
        with refitting(self) as new, threads.using(self.n_jobs):
            gram, kernel = self._gram(data.X, data.weights, formulation, limits.memory)
            if not kernel.built_in:
                _check_supplied(gram, np.flatnonzero(data.weights))
            if footing := self._footing(len(tasks), price):
                limits = with_allowance(limits, self, len(tasks))
            trainer = Trainer(formulation.using(gram), gram, limits, footing)
            machines = self._solve(Fitting(trainer, tasks, progress=progress), data)
            new._adopt(data, kernel, gram, machines)
            codes = None if data.labels is None else data.targets
            definite = conclude(new._model, machines, trainer, tasks, codes)
            new.certificate_, new._price = self._certificate(data, machines, definite), price
            new.fit_status_ = int(not new.certificate_.converged)
            self._check_outcome(new.certificate_)
        self._report(progress, machines)
        return self

    def _footing(self, n_functions: int, price: float) -> Footing | None:
        """What the last fit leaves for a warm start."""
        model = vars(self).get("_model") if self.warm_start else None
        if model is None or len(model.intercepts) != n_functions:
            return None
        growth, terms = price / vars(self).get("_price", price), model.coefficients
        support = Ragged(model.support[terms.indices], terms.indptr)
        return Footing(support, Ragged(terms.data, terms.indptr), growth)

    def _solve(self, fitting: Fitting, data: TrainingSet) -> Machines:
        return fitting.run()

    def _certificate(
        self, data: TrainingSet, machines: Machines, definite: bool | None
    ) -> Certificate:
        return Certificate.of(machines.figures[0], definite)

    def _check_outcome(self, certificate: Certificate) -> None:
        """Refuse a fit that has no model to give."""
        collapsed = certificate.status is Status.ZERO_MARGIN
        if collapsed and all(
            part.status is certificate.status for part in certificate.pairs.values()
        ):
            raise ValueError(self._advice[Status.ZERO_MARGIN].format(**vars(self)))

    def _adopt(self, data: TrainingSet, kernel: Kernel, gram: Gram, machines: Machines) -> None:
        """Become the model of these machines, and set the attributes that describe it."""
        codes = None if data.labels is None else data.targets
        model = assemble(kernel, gram, data.X, machines, codes, getattr(self, "C", 0) == math.inf)
        match_columns(self, data.given, reset=True)
        self._model, self.intercept_ = model, model.intercepts.copy()
        self.support_: Indices = model.support.astype(np.int32)
        self.support_vectors_ = model.vectors if kernel.built_in else np.empty((0, 0))
        self.shape_fit_ = getattr(data.X, "shape", (length(data.X),))
        self.history_ = machines.history
        self._describe(data, machines)
        if sp.issparse(model.vectors) and kernel.built_in:
            self.support_vectors_, self.dual_coef_ = (
                as_sparse(model.vectors),
                as_sparse(self.dual_coef_),
            )

    def _describe(self, data: TrainingSet, machines: Machines) -> None:
        """Set the attributes whose layout depends on whether there are classes."""
        self.dual_coef_ = machines.coefficients.joined[None, :]
        self.n_support_ = np.array([len(self.support_)], np.int32)
        self.n_iter_: Any = int(machines.iterations[0])

    def _report(self, progress: Progress | None, machines: Machines) -> None:
        certificate = self.certificate_
        if progress is not None:
            progress.close(certificate.kkt_violation, certificate.status)
        more = f" and its KKT violation {certificate.kkt_violation:.3g}."
        if math.isinf(certificate.primal) and getattr(self, "C", None) == math.inf:
            more += " No separator was found, and there may be none: use a finite C."
        warn_unless_converged(self, self._advice, more, stacklevel=4)
        warn_if_degenerate(certificate, stacklevel=4)
        if machines.cut_short.any():
            message = (
                f"The calibration was cut short (max_time={self.max_time}, max_iter="
                f"{self.max_iter}), so predict_proba may be far off. Raise that limit."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _require_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "certificate_")

    @contextlib.contextmanager
    def _predicting(self, X: Any) -> Iterator[Any]:
        """Gives X checked against the training set, with the threads made available."""
        self._require_fitted()
        X = check_new_rows(self, X)
        with threads.using(self.n_jobs):
            yield X

    @property
    def coef_(self) -> Any:
        """w, with a row for each decision function. It exists only for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        self._require_fitted()
        model = self._model
        weights = model.coefficients @ model.vectors if model.weights is None else model.weights
        weights = as_sparse(weights) if sp.issparse(model.vectors) else weights.view()
        entries: Any = weights.data if sp.issparse(weights) else weights
        entries.flags.writeable = False
        return weights


def _check_supplied(gram: Any, rows: Indices) -> None:
    refuse_distances(gram, rows)
    if not gram.symmetric:
        message = (
            "The kernel matrix is not symmetric, so the model is fitted to its symmetric part, "
            "(K + K.T) / 2. If that is not just noise, check the order of its rows and columns."
        )
        warnings.warn(message, stacklevel=4)


def as_sparse(matrix: Any) -> Any:
    """CSR, of the flavour that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if arrays else sp.csr_matrix)(matrix)
