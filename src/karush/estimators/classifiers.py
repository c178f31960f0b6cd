"""Kernel classifiers."""

import warnings
from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if

from karush.estimators.base import (
    FRACTION,
    POSITIVE_OR_INFINITE,
    Constraints,
    Seed,
    cost_of_slack,
    keep_arguments,
)
from karush.estimators.docs import documented
from karush.estimators.kernel import RESTRICTABLE, KernelChoice, KernelEstimator
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.estimators.validation import ClassWeight
from karush.model import Model
from karush.multiclass import class_pairs, flip_sigmoids
from karush.runtime.arrays import Floats, Given, Labels
from karush.spec import Spec
from karush.training.formulations import largest_nu
from karush.training.hard_margin import NotSeparableError
from karush.training.train import Options


def calibrates(estimator: BaseEstimator) -> bool:
    """scikit-learn's default for `probability` is "deprecated", which means False."""
    return bool(estimator.probability) and estimator.probability != "deprecated"


def has_probabilities(estimator: BaseEstimator) -> bool:
    if not calibrates(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelClassifier(LazyScoreMixin, ClassifierMixin, KernelEstimator):
    """One-against-one classification, for any formulation of a pair."""

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelEstimator._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    probability: bool
    class_weight: ClassWeight
    decision_function_shape: str
    break_ties: bool
    random_state: Seed

    def fit(self, X: Given, y: Given, sample_weight: Given = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        data = self._training_set(X, y, sample_weight)
        try:
            return self._fit(data)
        except NotSeparableError as error:
            assert data.labels is not None
            codes = [data.targets[rows[0]] for rows in error.rows]
            error.classes = tuple(data.labels[codes].tolist())
            raise

    def _check_classes(self, totals: Floats, class_weights: Floats) -> None:
        if np.count_nonzero(totals * class_weights) < 2:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class. "
                "Give weight to rows of at least two classes."
            )

    def _options(self) -> Options:
        options = super()._options()
        if not calibrates(self):
            return options
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return options._replace(calibrate=True, seed=seed)

    def _adopt(self, model: Model, labels: Labels | None, shape: tuple[int, ...]) -> None:
        assert labels is not None
        super()._adopt(model, labels, shape)
        self.classes_, self.class_weight_ = labels, model.class_weights
        if model.sigmoids is None:
            self.probA_, self.probB_ = np.empty(0), np.empty(0)
        else:
            self.probA_, self.probB_ = flip_sigmoids(model.sigmoids).T.copy()

    @lazily
    def decision_function(self, X: Given) -> Floats:
        """Decision values, accurate in float64.

        With two classes there is one for each row, positive for `classes_[1]`. With more, see
        `decision_function_shape`; a pair's value is positive for its first class.
        """
        with self._predicting(X) as X:
            if len(self.classes_) == 2:
                return self._current_model().decisions(X)[:, 0]
            if self.decision_function_shape == "ovo":
                return self._current_model().decisions(X)
            return self._current_model().scores(X, self.break_ties)

    @lazily
    def predict(self, X: Given) -> Labels:
        """The class that wins the pairs' vote, for each row. `probability` does not change it."""
        self._require_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        with self._predicting(X) as X:
            return self.classes_[self._current_model().classes(X, self.break_ties)]

    @available_if(has_probabilities)
    @lazily
    def predict_proba(self, X: Given) -> Floats:
        """The probability of each of `classes_`, for each row."""
        with self._predicting(X) as X:
            if self._model.sigmoids is None:
                raise NotFittedError(
                    "predict_proba is not available when fitted with probability=False"
                )
            return self._current_model().probabilities(X)

    @available_if(has_probabilities)
    @lazily
    def predict_log_proba(self, X: Given) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@documented
class SVC(KernelClassifier):
    """The soft-margin support vector classifier: minimise ½|w|² + C Σ hinge, with a free bias.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of slack. `float("inf")` gives the hard margin: y·f(x) ≥ 1 for every
        row, or else a `NotSeparableError` with the evidence that no such f exists.
    {kernel_parameters}
    {classifier_parameters}
    {average_loss}
    {max_vectors}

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

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelClassifier._parameter_constraints,
        **RESTRICTABLE,
        "C": [POSITIVE_OR_INFINITE],
        "average_loss": ["boolean"],
    }

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
        max_vectors: int | None = None,
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _spec(self, weights: Floats) -> Spec:
        C = cost_of_slack(self, weights)
        return self._restricted(Spec("classification", self._kernel(), C))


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

    _parameter_constraints: ClassVar[Constraints] = {
        **KernelClassifier._parameter_constraints,
        "nu": [FRACTION],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _spec(self, weights: Floats) -> Spec:
        return Spec("classification", self._kernel(), nu=float(self.nu))

    def _check_classes(self, totals: Floats, class_weights: Floats) -> None:
        """Refuse a ν that suits no pair, and warn of one that only some pairs cannot reach."""
        weighed = [total for total in (totals * class_weights).tolist() if total > 0]
        largest = largest_nu(min(weighed), max(weighed)) if len(weighed) > 1 else 0.0
        sizes, nu = totals * (class_weights > 0), self.nu * (1 - 1e-12)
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
