"""Kernel classifiers."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if

from karush.certificate import Certificate, PairCertificates
from karush.estimators.base import (
    FRACTION,
    POSITIVE_OR_INFINITE,
    KernelEstimator,
    keep_arguments,
    price_of_slack,
)
from karush.estimators.docs import documented
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.estimators.validation import TrainingSet, check_class_weights, check_labels
from karush.runtime.arrays import Floats, Indices
from karush.training.calibration import FOLDS, Folds
from karush.training.fitting import Fitting
from karush.training.formulations import Formulation, NuMargin, SoftMargin, largest_nu
from karush.training.hard_margin import HardMargin, NotSeparableError, refuse_contradictions
from karush.training.libsvm_layout import dual_table, flip_sigmoids
from karush.training.machines import Machines
from karush.training.pairs import Classes, class_pairs

#: Each pair of classes has a decision function, and this many classes have two million pairs.
_MOST_CLASSES = 2000


def calibrates(estimator: Any) -> bool:
    """scikit-learn's default for `probability` is "deprecated", which means False."""
    return bool(estimator.probability) and estimator.probability != "deprecated"


def has_probabilities(estimator: Any) -> bool:
    if not calibrates(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def _warn_of_few_rows(counts: Indices, labels: Any) -> None:
    if len(few := np.flatnonzero((counts > 0) & (counts < FOLDS))):
        message = (
            f"There are too few rows to calibrate: {len(few)} of the classes, such as "
            f"{labels[few].tolist()[0]!r}, have fewer than {FOLDS} distinct ones. predict_proba "
            "will be unreliable for them, though predict is unaffected. Give more rows."
        )
        warnings.warn(message, stacklevel=5)


class KernelClassifier(LazyScoreMixin, ClassifierMixin, KernelEstimator):
    """One-against-one classification, for any formulation of a pair."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelEstimator._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probability: bool
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _targets(self, y: Any, n: int) -> tuple[Floats, Any]:
        labels, codes = check_labels(self, y, n, _MOST_CLASSES)
        return codes, labels

    def _weighed(self, data: TrainingSet, weights: Floats) -> TrainingSet:
        class_weights = check_class_weights(self.class_weight, data.labels, data.targets, weights)
        classes = Classes.of(data.targets, weights, class_weights)
        self._check_classes(classes)
        return data._replace(weights=weights, classes=classes)

    def _check_classes(self, classes: Classes) -> None:
        if np.count_nonzero(classes.members.counts) < 2:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class. "
                "Give weight to rows of at least two classes."
            )

    def _tasks(self, data: TrainingSet) -> Classes:
        return data.classes

    def _solve(self, fitting: Fitting, data: TrainingSet) -> Machines:
        codes = data.targets
        if calibrates(self):
            seed = check_random_state(self.random_state).randint(2**31 - 1)
            weights = data.weights * (data.classes.class_weights[codes] > 0)
            fitting = replace(fitting, folds=(folds := Folds.deal(data.X, codes, weights, seed)))
            _warn_of_few_rows(np.bincount(codes[folds.distinct]), data.labels)
        try:
            if fitting.trainer.formulation.hard:
                refuse_contradictions(data.X, data.classes.members.joined, codes)
            return fitting.run()
        except NotSeparableError as error:
            error.classes = tuple(data.labels[[codes[rows[0]] for rows in error.rows]].tolist())
            raise

    def _certificate(
        self, data: TrainingSet, machines: Machines, definite: bool | None
    ) -> Certificate:
        if len(machines) == 1:
            return super()._certificate(data, machines, definite)
        (solved,) = data.classes.sizes.nonzero()
        places, figures = data.classes.pairs.take(solved, axis=0), machines.figures.take(solved)
        return PairCertificates(data.labels.copy(), places, figures, definite).worst()

    def _describe(self, data: TrainingSet, machines: Machines) -> None:
        model, codes = self._model, data.targets[self.support_]
        self.classes_, self.class_weight_ = data.labels, data.classes.class_weights
        self.dual_coef_ = dual_table(model, codes)
        self.n_support_ = np.bincount(codes, minlength=len(data.labels)).astype(np.int32)
        self.n_iter_ = np.minimum(machines.iterations, 2**31 - 1).astype(np.int32)
        sigmoids = np.empty((0, 2)) if model.sigmoids is None else model.sigmoids
        self.probA_, self.probB_ = flip_sigmoids(sigmoids).T.copy()

    @lazily
    def decision_function(self, X: Any) -> Floats:
        """Decision values, accurate in float64.

        With two classes there is one for each row, positive for `classes_[1]`. With more, see
        `decision_function_shape`; a pair's value is positive for its first class.
        """
        with self._predicting(X) as X:
            if len(self.classes_) == 2:
                return self._model.decisions(X)[:, 0]
            if self.decision_function_shape == "ovo":
                return self._model.decisions(X)
            return self._model.scores(X, self.break_ties)

    @lazily
    def predict(self, X: Any) -> Any:
        """The class that wins the pairs' vote, for each row. `probability` does not change it."""
        self._require_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        with self._predicting(X) as X:
            return self.classes_[self._model.classes(X, self.break_ties)]

    @available_if(has_probabilities)
    @lazily
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        with self._predicting(X) as X:
            if self._model.sigmoids is None:
                raise NotFittedError(
                    "predict_proba is not available when fitted with probability=False"
                )
            return self._model.probabilities(X)

    @available_if(has_probabilities)
    @lazily
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@documented
class SVC(KernelClassifier):
    """The soft-margin support vector classifier: minimise ½|w|² + C Σ hinge, with a free bias.

    Parameters
    ----------
    C : float, default=1.0
        The price of a unit of slack. `float("inf")` gives the hard margin: y·f(x) ≥ 1 for every
        row, or else a `NotSeparableError` with the evidence that no such f exists.
    {kernel_parameters}
    {classifier_parameters}
    {average_loss}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from karush import SVC
    >>> model = SVC(kernel="linear").fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5]]).tolist(), model.certificate_.converged
    (['yes'], True)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "C": [POSITIVE_OR_INFINITE],
        "average_loss": ["boolean"],
    }

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def _formulation(self, weights: Floats) -> Formulation:
        return HardMargin() if np.isinf(self.C) else SoftMargin(price_of_slack(self, weights))


@documented
class NuSVC(KernelClassifier):
    """The ν-support vector classifier, which finds the C that gives a share ν of margin errors.

    Parameters
    ----------
    nu : float, default=0.5
        By weight, at most this share of the rows are margin errors, and at least this share are
        support vectors. It can be at most twice the smaller class's share.
    {kernel_parameters}
    {classifier_parameters}

    Attributes
    ----------
    {attributes}
    {classifier_attributes}

    Examples
    --------
    >>> from karush import NuSVC
    >>> NuSVC().fit([[-2], [-1], [1], [2]], [0, 0, 1, 1]).predict([[-0.5], [0.5]])
    array([0, 1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelClassifier._parameter_constraints,
        "nu": [FRACTION],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def _formulation(self, weights: Floats) -> Formulation:
        return NuMargin(float(self.nu))

    def _check_classes(self, classes: Classes) -> None:
        """Refuse a ν that suits no pair, and warn of one that only some pairs cannot reach."""
        sizes = classes.totals()
        limits, nu = _largest_nus(sizes * classes.class_weights), self.nu * (1 - 1e-12)
        largest = limits.min() if len(limits) else 0.0
        if nu <= largest:
            return
        cause = (
            f"specified nu is infeasible: nu={self.nu:g}, but the largest feasible nu is "
            f"{largest:.6g}, twice the lighter class's share of the weight in a pair of classes."
        )
        if not (nu <= _largest_nus(sizes)).any():
            raise ValueError(f"{cause} Lower nu, or set class_weight='balanced'.")
        message = f"The {cause} Such pairs use their largest nu, and favour the heavier class."
        warnings.warn(message, stacklevel=5)


def _largest_nus(totals: Floats) -> Floats:
    totals = totals[totals > 0]
    return largest_nu(*totals[class_pairs(len(totals)).T])
