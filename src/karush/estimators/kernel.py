"""What the kernel estimators share: their parameters, and LIBSVM's fitted attributes."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Certificate, Status
from karush.costs import MOST_LANDMARKS
from karush.data.device import is_foreign
from karush.estimators.base import POSITIVE, Constraints, Estimator, as_sparse
from karush.estimators.devices import moved, rows_in_place
from karush.estimators.edits import Published
from karush.estimators.validation import check_features, check_new_rows
from karush.gram import Gram
from karush.kernels import BUILT_IN, Kernel, KernelFunction, kernel_named
from karush.limits import LIMITS, Limits
from karush.model import Model
from karush.multiclass import MOST_CLASSES, dual_coef
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix
from karush.spec import Spec
from karush.training.tasks import Dataset
from karush.training.train import Options, gram_of

#: A kernel's name, or a function of two sets of rows.
KernelChoice: TypeAlias = str | Callable[[Given, Given], Matrix]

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

#: For the estimators that take `max_vectors`.
RESTRICTABLE: Constraints = {
    "max_vectors": [None, Interval(Integral, 1, MOST_LANDMARKS, closed="both")],
    "random_state": ["random_state"],
}


class KernelEstimator(Estimator):
    """The base of the kernel SVMs."""

    _parameter_constraints: ClassVar[Constraints] = {
        **Estimator._parameter_constraints,
        "kernel": [StrOptions({*BUILT_IN, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, 2**31, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [POSITIVE],
        "device": [None, str],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
    }
    _advice: ClassVar[dict[Status, str]] = _ADVICE
    _most_classes = MOST_CLASSES

    kernel: KernelChoice
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float
    device: str | None = None
    # The ν-classifier and ν-regressor have no such parameter.
    max_vectors: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel == "chi2"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _kernel(self) -> Kernel:
        """A gamma that is a word is settled by `_gram`."""
        if callable(self.kernel):
            return KernelFunction(function=self.kernel)
        gamma = 1.0 if isinstance(self.gamma, str) else float(self.gamma)
        return kernel_named(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _gram(self, spec: Spec, data: Dataset) -> Gram:
        if self.gamma == "auto" and spec.kernel.built_in:
            spec = replace(spec, kernel=replace(spec.kernel, gamma=1 / data.X.shape[1]))
        return gram_of(spec, data, self.gamma == "scale", self.cache_size * 2.0**20)

    def _limits(self, **more: Any) -> Limits:
        memory = self.cache_size * 2.0**20
        return super()._limits(memory=memory, shrinking=bool(self.shrinking), **more)

    def _options(self) -> Options:
        if self.max_vectors is None or self.random_state is None:
            return Options()
        return Options(landmark_seed=check_random_state(self.random_state).randint(2**31 - 1))

    def _restricted(self, spec: Spec) -> Spec:
        return (
            spec if self.max_vectors is None else replace(spec, max_vectors=int(self.max_vectors))
        )

    def _check_training_rows(self, given: Given) -> Given:
        X = check_features(self, rows_in_place(given) if is_foreign(given) else given)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} "
                "matrix. Pass the kernel values between all pairs of training rows."
            )
        return X if self.device is None else moved(X, self.device, self.kernel)

    def _check_outcome(self, certificate: Certificate) -> None:
        collapsed = certificate.status is Status.ZERO_MARGIN
        if collapsed and all(
            part.status is certificate.status for part in certificate.pairs.values()
        ):
            raise ValueError(self._advice[Status.ZERO_MARGIN].format(**vars(self)))

    def _adopt(self, model: Model, labels: Labels | None, shape: tuple[int, ...]) -> None:
        assert model.support_counts is not None
        built_in = model.spec.kernel.built_in
        self._model, self.intercept_, self.shape_fit_ = model, model.intercepts.copy(), shape
        self._shape, self.smoothing_ = shape, model.smoothing
        self.support_: Indices = model.support.astype(np.int32)
        self.n_support_ = model.support_counts.astype(np.int32)
        self.support_vectors_ = model.vectors if built_in else np.empty((0, 0))
        self.dual_coef_: Matrix = dual_coef(model.coefficients, model.support_counts)
        if built_in and sp.issparse(model.vectors):
            self.support_vectors_, self.dual_coef_ = (
                as_sparse(model.vectors),
                as_sparse(self.dual_coef_),
            )
        self._published = Published(self.dual_coef_, self.intercept_)
        if outcome := model.outcome:  # a validation fold's model has none, nor has a converted one
            self.certificate_ = model.certificate(labels)
            if outcome.history is not None:
                self.history_ = outcome.history
            self.fit_status_ = int(not self.certificate_.converged)
            counts = np.minimum(outcome.iterations, 2**31 - 1).astype(np.int32)
            self.n_iter_: Indices | int = int(outcome.iterations[0]) if labels is None else counts

    def _current_model(self) -> Model:
        return self._published.model(self._model, self.dual_coef_, self.intercept_)

    def _more_figures(self) -> str:
        more = f" and its KKT violation {self.certificate_.kkt_violation:.3g}."
        if self.certificate_.restricted and self.certificate_.status not in LIMITS:
            more += " A few vectors cannot cover a narrow kernel: raise max_vectors or lower gamma."
        exact = "max_vectors" in vars(self) and self.max_vectors is None
        if exact and self.certificate_.status is Status.MAX_TIME:
            more += " With many rows, max_vectors=1000 is far quicker than an exact fit."
        if math.isinf(self.certificate_.primal) and math.inf == self._model.spec.C:
            more += " No separator was found, and there may be none: use a finite C."
        return more

    def _require_fitted(self) -> None:
        if "_model" not in vars(self):
            check_is_fitted(self, "certificate_")

    @contextlib.contextmanager
    def _predicting(self, X: Given) -> Iterator[Given]:
        """Gives X checked against the training set, with the threads made available."""
        self._require_fitted()
        X = check_new_rows(self, X)
        with threads.using(self.n_jobs):
            yield X

    @property
    def gamma_(self) -> float:
        """The gamma that was used. It exists only for a kernel that has one."""
        self._require_fitted()
        kernel = self._model.spec.kernel
        if not kernel.has_gamma:
            raise AttributeError(f"The {kernel.name} kernel has no gamma.")
        return float(kernel.gamma)

    @property
    def coef_(self) -> Matrix:
        """w, with a row for each decision function. The cosine kernel's is for unit rows."""
        name = self._model.spec.kernel.name if "_model" in vars(self) else self.kernel
        if name not in ("linear", "cosine"):
            raise AttributeError("coef_ is only available when using a linear kernel")
        self._require_fitted()
        model = self._current_model()
        weights = model.expanded_weights()
        weights = as_sparse(weights) if sp.issparse(model.vectors) else weights.view()
        entries: Floats = weights.data if sp.issparse(weights) else weights
        entries.flags.writeable = False
        return weights
