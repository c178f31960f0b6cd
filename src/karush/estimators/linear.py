"""Linear SVMs that solve the same problems as scikit-learn's, and certify the result."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.linear_model._base import SparseCoefMixin
from sklearn.utils._param_validation import Interval, StrOptions, validate_params

from karush.data.moments import require_finite_values
from karush.estimators.base import POSITIVE, keep_arguments, price_of_slack
from karush.estimators.docs import documented
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.estimators.linear_base import LinearEstimator
from karush.estimators.validation import (
    check_class_weights,
    check_features,
    check_labels,
    check_sample_weights,
    check_targets,
)
from karush.linear.data import LinearTask
from karush.runtime.arrays import Floats


@documented
class LinearSVC(LazyScoreMixin, ClassifierMixin, SparseCoefMixin, LinearEstimator):
    """Linear support vector classification: minimise ½|w|² + C Σ max(0, 1 − y·f(x))².

    Parameters
    ----------
    penalty : {{'l2', 'l1'}}, default='l2'
        'l1' puts |w|₁ in place of ½|w|², which makes weights zero. It needs the squared hinge.
    loss : {{'squared_hinge', 'hinge'}}, default='squared_hinge'
        Whether a row's shortfall is squared.
    multi_class : {{'ovr', 'crammer_singer'}}, default='ovr'
        Each class against the rest, or one joint problem, which ignores `penalty` and `loss`.
    class_weight : dict, 'balanced' or None, default=None
        Multiplies the weight of each class's rows. As in scikit-learn, with more than two classes
        and 'ovr' it does so only in that class's own problem.
    {linear_parameters}
    {average_loss}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    {linear_attributes}

    Examples
    --------
    >>> from karush import LinearSVC
    >>> model = LinearSVC(loss="hinge", C=10, penalize_intercept=False).fit([[1], [3]], [0, 1])
    >>> model.coef_.round(3), model.intercept_.round(3)
    (array([[1.]]), array([-2.]))
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearEstimator._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    penalty: str
    multi_class: str
    class_weight: Any

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        penalize_intercept: bool = True,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        rows = self._checked_training_rows(X)
        labels, task = self._labelled_task(y, sample_weight, rows.shape[0])
        return self._fit(X, rows, task, labels)

    def _labelled_task(self, y: Any, sample_weight: Any, n: int) -> tuple[Any, LinearTask]:
        joint = self.multi_class == "crammer_singer"
        if not joint:
            self._check_combination(self.penalty)
        labels, codes = check_labels(self, y, n)
        weights = check_sample_weights(sample_weight, n)
        class_weights = check_class_weights(self.class_weight, labels, codes, weights)
        if not (class_weights * np.bincount(codes, weights)).any():
            raise ValueError("No row has any weight. Give some class a positive class_weight.")
        return labels, LinearTask(
            codes,
            price_of_slack(self, weights) * weights,
            class_weights,
            squared=self.loss == "squared_hinge" and not joint,
            l1=self.penalty == "l1" and not joint,
            crammer_singer=joint,
            intercept_scaling=self._constant(),
        )

    @lazily
    def decision_function(self, X: Any) -> Floats:
        """A value for each class, or with two classes one that is positive for `classes_[1]`."""
        values = self._decisions(X)
        return values[:, 0] if values.shape[1] == 1 else values

    @lazily
    def predict(self, X: Any) -> Any:
        """The class with the highest decision value, or the first of those tied."""
        values = self.decision_function(X)
        return self.classes_.take(values > 0 if values.ndim == 1 else values.argmax(axis=1))


@documented
class LinearSVR(LazyScoreMixin, RegressorMixin, LinearEstimator):
    """Linear support vector regression: minimise ½|w|² + C Σ max(0, |y − f(x)| − ε).

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which errors cost nothing.
    loss : {{'epsilon_insensitive', 'squared_epsilon_insensitive'}}, default='epsilon_insensitive'
        Whether the error outside the tube is squared.
    {linear_parameters}
    {average_loss}

    Attributes
    ----------
    {linear_attributes}

    Examples
    --------
    >>> from karush import LinearSVR
    >>> LinearSVR(C=10).fit([[0], [1], [2]], [1.0, 3.0, 5.0]).predict([[3]]).round(3)
    array([7.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LinearEstimator._parameter_constraints,
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        penalize_intercept: bool = True,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        rows = self._checked_training_rows(X)
        return self._fit(X, rows, self._task(y, sample_weight, rows.shape[0]))

    def _task(self, y: Any, sample_weight: Any, n: int) -> LinearTask:
        self._check_combination("l2")
        targets, weights = check_targets(self, y, n), check_sample_weights(sample_weight, n)
        return LinearTask(
            targets,
            price_of_slack(self, weights) * weights,
            epsilon=float(self.epsilon),
            squared=self.loss.startswith("squared"),
            intercept_scaling=self._constant(),
        )

    @lazily
    def predict(self, X: Any) -> Floats:
        """The fitted function at each row."""
        return self._decisions(X)[:, 0]


@validate_params(
    {
        "X": ["array-like", "sparse matrix"],
        "y": ["array-like"],
        "loss": [StrOptions({"squared_hinge", "log"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE],
    },
    prefer_skip_nested_validation=True,
)
def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C at and below which an L1-penalised classifier without weights is all zeros.

    That is where the loss's gradient at w = 0 first reaches 1. `loss` is 'squared_hinge' for
    `LinearSVC` or 'log' for logistic regression, and the rest is as in `LinearSVC`.

    Examples
    --------
    >>> from karush import l1_min_c
    >>> l1_min_c([[-1], [1]], [0, 1])
    0.25
    """
    estimator = LinearSVC()
    X = check_features(estimator, X)
    labels, codes = check_labels(estimator, y, X.shape[0])
    steepest = 0.0
    for label in range(1 if len(labels) == 2 else len(labels)):
        signs = np.where(codes == label, 1.0, -1.0)
        sums = np.append(X.T @ signs, fit_intercept * intercept_scaling * signs.sum())
        steepest = max(steepest, float(np.abs(require_finite_values(X, sums)).max()))
    if not steepest:
        raise ValueError(
            "Ill-posed l1_min_c calculation: every weight is zero for this data, whatever C is."
        )
    return (0.5 if loss == "squared_hinge" else 2.0) / steepest
