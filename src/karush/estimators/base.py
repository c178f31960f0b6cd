"""What every estimator shares: the steps of a fit, its parameters, and its warnings."""

import contextlib
import copy
import functools
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, validate_parameter_constraints

from karush.certificate import Certificate, PairCertificates, Status, converged
from karush.estimators.validation import (
    TrainingSet,
    check_class_weights,
    check_features,
    check_labels,
    check_sample_weights,
    check_targets,
    match_columns,
)
from karush.gram import Gram
from karush.limits import Limits
from karush.model import Model, Outcome
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Indices, Labels, Matrix, length
from karush.spec import Spec
from karush.training.train import Options, train

Constraints: TypeAlias = dict[str, list[object]]
Seed: TypeAlias = int | np.random.RandomState | None
#: Things that the user should know, and for each whether a limit is its cause.
_Notes: TypeAlias = list[tuple[str, bool]]
AnEstimator = TypeVar("AnEstimator", bound=BaseEstimator)

POSITIVE = Interval(Real, 0.0, None, closed="neither")
POSITIVE_OR_INFINITE = Interval(Real, 0.0, None, closed="right")
FRACTION = Interval(Real, 0.0, 1.0, closed="right")

#: Parameters that change how a fitted model is used, and not what it is.
_FOR_USE = {"break_ties", "decision_function_shape", "n_jobs", "verbose", "warm_start"}
#: Values of these types cannot change, so one that has passed a parameter's check always will.
_SCALARS = {bool, int, float, str, type(None)}


class DegenerateWarning(UserWarning):
    """The optimum has w = 0, so the model predicts a constant."""


class Convertible:
    """What scikit-learn has an equal of."""

    def to_sklearn(self) -> BaseEstimator:
        """A fitted estimator of scikit-learn that predicts the same. See `karush.to_sklearn`."""
        from karush.estimators.to_sklearn import to_sklearn  # which imports every estimator

        return to_sklearn(self)


class Estimator(Convertible, BaseEstimator, ABC):
    """The base of every SVM. A subclass states its `Spec`, and shows a `Model` as attributes."""

    _parameter_constraints: ClassVar[Constraints] = {
        "tol": [POSITIVE],
        "verbose": ["verbose"],
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
        ],
        "max_time": [None, POSITIVE_OR_INFINITE],
        "warm_start": ["boolean"],
    }

    #: What to do about each status. It may name parameters in braces.
    _advice: ClassVar[dict[Status, str]]
    _most_classes: ClassVar[int]

    tol: float
    verbose: int
    max_iter: int
    n_jobs: int | None
    max_time: float | None
    warm_start: bool
    certificate_: Certificate
    _model: Model
    _shape: tuple[int, ...]

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would inspect the constructor in every fit, clone and `get_params`."""
        return list(super()._get_param_names())

    def _validate_params(self) -> None:
        """scikit-learn's check, which would take a tenth of a small fit if it were all repeated."""
        kind = type(self)
        for name in self._get_param_names():
            value = getattr(self, name)
            (_check_scalar if type(value) in _SCALARS else _check_parameter)(kind, name, value)

    @abstractmethod
    def _spec(self, weights: Floats) -> Spec:
        """The problem that the parameters state, for rows of these sample weights."""

    @abstractmethod
    def _adopt(self, model: Model, labels: Labels | None, shape: tuple[int, ...]) -> None:
        """Become this model of a training set of that shape, and show it as attributes."""

    @abstractmethod
    def _options(self) -> Options: ...

    def _current_model(self) -> Model:
        """The model that predicts."""
        return self._model

    def _gram(self, spec: Spec, data: TrainingSet) -> Gram | None:
        return None

    def _limits(self, **more: Any) -> Limits:
        """Their clock starts now. `more` are other fields of `Limits`."""
        max_iter = math.inf if self.max_iter < 0 else self.max_iter
        max_time = float(self.max_time or math.inf)
        return Limits(float(self.tol), max_iter, max_time, **more).from_now()

    def _training_set(self, given: Given, y: Given, sample_weight: Given) -> TrainingSet:
        self._validate_params()
        X, labels = self._check_training_rows(given), None
        n = length(X)
        if isinstance(self, ClassifierMixin):
            labels, targets = check_labels(self, y, n, self._most_classes)
        else:
            targets = check_targets(self, y, n) if isinstance(self, RegressorMixin) else np.zeros(n)
        weights = check_sample_weights(sample_weight, n)
        return self._weighed(TrainingSet(X, targets, weights, given=given, labels=labels), weights)

    def _check_training_rows(self, given: Given) -> Given:
        return check_features(self, given)

    def _weighed(self, data: TrainingSet, weights: Floats) -> TrainingSet:
        """The training set under these sample weights."""
        by_class = None
        if data.labels is not None:
            by_class = check_class_weights(self.class_weight, data.labels, data.targets, weights)
            self._check_classes(np.bincount(data.targets, weights, len(by_class)), by_class)
        return replace(data, weights=weights, class_weights=by_class)

    def _check_classes(self, totals: Floats, class_weights: Floats) -> None:
        """Refuse classes that leave nothing to fit, given each one's total sample weight."""

    def _check_outcome(self, certificate: Certificate) -> None:
        """Refuse a fit that has no model to give."""

    def _fit(self, data: TrainingSet) -> Self:
        limits, spec, notes = self._limits(), self._spec(data.weights), _Notes()
        options = self._options()._replace(
            verbose=bool(self.verbose), warn=lambda *note: notes.append(note)
        )
        if self.warm_start and "_model" in vars(self):
            options = options._replace(start=self._current_model())
        with threads.using(self.n_jobs):
            model = train(spec, data, self._gram(spec, data), limits, options)
        with refitting(self) as new:
            new._adopt_fit(model, data)
            self._check_outcome(new.certificate_)
        self._warn(notes)
        return self

    def _adopt_fit(self, model: Model, data: TrainingSet) -> None:
        match_columns(self, data.given, reset=True)
        self._adopt(model, data.labels, getattr(data.X, "shape", None) or (length(data.X),))

    def _accept(self, figures: Floats, solved: Indices, definite: bool | None) -> None:
        """Keep what `certify` found as the certificate, unless the model has one from a fit."""
        model, then = self._current_model(), vars(self).get("certificate_")
        # A fit never gives these two, so a check against the wrong data can be corrected.
        if then is None or then.status in (Status.SUBOPTIMAL, Status.INFEASIBLE):
            iterations = np.array(vars(self).get("n_iter_", 0), np.intp, ndmin=1)
            model = replace(model, outcome=Outcome(figures, solved, definite, iterations))
            self._adopt(model, vars(self).get("classes_"), self._shape)

    def _warn(self, notes: _Notes) -> None:
        certificate = self.certificate_
        for message, cut_short in notes:
            warnings.warn(message, ConvergenceWarning if cut_short else UserWarning, stacklevel=4)
        if not certificate.converged:
            message = (
                f"{self._advice[certificate.status].format(**vars(self))} The model is not "
                f"certified optimal: its relative duality gap is {certificate.gap:.3g}"
                f"{self._more_figures()}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if not self._model.spec.linear:  # there w = 0 is usual, with L1 or for a middle class
            _warn_if_degenerate(certificate)

    def _more_figures(self) -> str:
        """The end of the sentence that gives the gap of a model that has not converged."""
        return "."


def _check_parameter(kind: type[BaseEstimator], name: str, value: object) -> None:
    validate_parameter_constraints(kind._parameter_constraints, {name: value}, kind.__name__)


_check_scalar = functools.lru_cache(maxsize=1024, typed=True)(_check_parameter)


def _warn_if_degenerate(certificate: Certificate) -> None:
    pairs, where = certificate.pairs, ""
    flat = [0] if certificate.degenerate and certificate.converged else []
    if isinstance(pairs, PairCertificates) and np.count_nonzero(pairs.figures["degenerate"]):
        flat = np.flatnonzero(pairs.figures["degenerate"] & converged(pairs.figures)).tolist()
        if flat:
            example = tuple(pairs.labels[pairs.places[flat[0]]].tolist())
            where = f" for {len(flat)} of the class pairs, such as {example}"
    if flat:
        warnings.warn(
            f"The model predicts a constant{where}: w = 0 is optimal, to within tol. Try a more "
            "flexible kernel, scaled features, a larger C, class_weight='balanced' for classes, "
            "or a smaller epsilon for regression.",
            DegenerateWarning,
            stacklevel=5,
        )


def cost_of_slack(estimator: BaseEstimator, weights: Floats) -> float:
    """C, divided by the number of rows if the loss is an average. A weight counts as copies."""
    return float(estimator.C / weights.sum() if estimator.average_loss else estimator.C)


def keep_arguments(estimator: BaseEstimator, arguments: Mapping[str, object]) -> None:
    """Store a constructor's arguments, which scikit-learn reads back by their names."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


@contextlib.contextmanager
def refitting(estimator: AnEstimator) -> Iterator[AnEstimator]:
    """Gives a draft to set fitted attributes on, which the estimator then becomes in one step.

    So an error or Ctrl-C leaves one whole fit, old or new.
    """
    draft = object.__new__(type(estimator))
    vars(draft).update(vars(estimator))
    yield draft
    remember_parameters(draft)
    estimator.__dict__ = vars(draft)


def remember_parameters(estimator: BaseEstimator) -> None:
    """Record the parameters as they are now. Containers are copied, as users may change them."""
    estimator._fitted_with = {
        name: copy.copy(value) if type(value) in (dict, list) else value
        for name, value in vars(estimator).items()
        if name[-1] != "_" != name[0] and name not in _FOR_USE
    }


def fitted_parameters(estimator: BaseEstimator) -> dict[str, object]:
    """`get_params`, without any change to the problem that `set_params` has made since the fit."""
    then = vars(estimator).get("_fitted_with", {})
    return {name: then.get(name, now) for name, now in estimator.get_params(deep=False).items()}


def as_fitted(estimator: AnEstimator) -> AnEstimator:
    """A shallow copy that has the `fitted_parameters`."""
    fitted = copy.copy(estimator)
    vars(fitted).update(fitted_parameters(estimator))
    return fitted


def as_sparse(matrix: Matrix) -> Matrix:
    """CSR, of the flavour that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (sp.csr_array if arrays else sp.csr_matrix)(matrix)
