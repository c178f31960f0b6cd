"""Linear SVMs that solve the same problems as scikit-learn's, and certify the result."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.linear_model._base import SparseCoefMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions, validate_params
from sklearn.utils.validation import check_is_fitted

from karush.certificate import Status
from karush.data.moments import require_finite_values
from karush.estimators.base import (
    POSITIVE,
    Constraints,
    Estimator,
    Seed,
    as_sparse,
    cost_of_slack,
    keep_arguments,
)
from karush.estimators.docs import documented
from karush.estimators.lazy import LazyScoreMixin, lazily
from karush.estimators.validation import (
    ClassWeight,
    check_features,
    check_labels,
    check_new_rows,
)
from karush.kernels import Linear
from karush.model import Model
from karush.runtime import threads
from karush.runtime.arrays import Floats, Given, Labels, Matrix
from karush.spec import LinearForm, Spec
from karush.training.train import Options

_ADVICE = {
    # Users' warning filters match scikit-learn's first sentence.
    Status.MAX_ITER: "Liblinear failed to converge, increase the number of iterations. "
    "(So scikit-learn words it: karush's solver reached max_iter={max_iter}.)",
    Status.MAX_TIME: "Solver terminated early (max_time={max_time}). Raise max_time, or fit again "
    "with warm_start=True to go on.",
    Status.PRECISION_LIMIT: "The precision of float64 ran out before tol={tol} could be "
    "certified. Centre and scale the features, lower C or raise tol.",
}


#: What predicts from a `coef_` that a user has given to an estimator that was never fitted.
_UNFITTED = Model(
    Spec("regression", Linear(), linear=LinearForm()), np.empty(0, np.intp), None, None, np.zeros(1)
)


#: `sparsify` changes the order of a sum over the weights, and so its result by less than this.
_SUM_ROUNDING = 1e-10


def _totals(model: Model) -> Floats:
    """Each function's intercept, |w|² and a sum of w, by which an edit shows with no copy of w.

    Each column has its own factor in that sum, so that a change of their order shows too.
    """
    w: Matrix = model.weights
    if not sp.issparse(w):
        factors = 1 + np.arange(w.shape[1]) / w.shape[1]
        return np.array(
            [model.intercepts, np.einsum("ij,ij->i", w, w), np.einsum("ij,j->i", w, factors)]
        )
    terms = sp.csr_array((w.data * (1 + w.indices / w.shape[1]), w.indices, w.indptr), w.shape)
    return np.array([model.intercepts, w.multiply(w).sum(axis=1), terms.sum(axis=1)])


class LinearEstimator(Estimator):
    """The base of the linear SVMs."""

    _parameter_constraints: ClassVar[Constraints] = {
        **Estimator._parameter_constraints,
        "C": [POSITIVE],
        "average_loss": ["boolean"],
        "dual": ["boolean", StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE],
        "penalize_intercept": ["boolean"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
    }
    _advice: ClassVar[dict[Status, str]] = _ADVICE
    #: Each class has a function, with a multiplier for up to every row.
    _most_classes = 10_000

    loss: str
    dual: bool | str
    fit_intercept: bool
    intercept_scaling: float
    penalize_intercept: bool
    random_state: Seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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

    def _options(self) -> Options:
        seed = self.random_state or 0
        return Options(
            seed=int(seed) if isinstance(seed, int | np.integer) else seed.randint(2**31)
        )

    def _adopt(self, model: Model, labels: Labels | None, shape: tuple[int, ...]) -> None:
        weights: Matrix = model.weights
        self._model, self._shape, self._totals = model, shape, _totals(model)
        self.coef_: Matrix = (
            as_sparse(weights) if sp.issparse(weights) else weights[0 if labels is None else ...]
        )
        self.intercept_: Floats | float = model.intercepts if self.fit_intercept else 0.0
        self.support_, beta = model.support, model.coefficients
        self.dual_coef_ = as_sparse(beta) if sp.issparse(beta) else beta
        if outcome := model.outcome:  # a converted model has none
            self.certificate_, self.n_iter_ = model.certificate(labels), int(outcome.iterations[0])
        # A model from a file of the first version has its support vectors, and no fingerprint.
        optional = {
            "classes_": labels,
            "fingerprint_": outcome and outcome.fingerprint,
            "support_vectors_": model.vectors,
        }
        for name, value in optional.items():
            self.__dict__.pop(name, None)
            if value is not None:
                setattr(self, name, value)

    def _current_model(self) -> Model:
        """The fit's certificate is not that of a model whose coefficients have been edited."""
        model, then = self._published_model(), vars(self).get("_totals", np.nan)
        now = _totals(model)
        size = np.array([0 * now[0], now[1], np.sqrt(now[1])])
        same = np.shape(then) == now.shape and (np.abs(now - then) <= _SUM_ROUNDING * size).all()
        return model if same else replace(model, outcome=None)

    def _published_model(self) -> Model:
        """As in scikit-learn, users may have replaced `coef_` and `intercept_`."""
        coef, model = self.coef_, vars(self).get("_model", _UNFITTED)
        weights = (
            sp.csr_array(coef) if sp.issparse(coef) else np.atleast_2d(np.asarray(coef, np.float64))
        )
        intercepts = np.zeros(weights.shape[0]) + self.intercept_
        support, beta = vars(self).get("support_", model.support), vars(self).get("dual_coef_")
        return replace(
            model, weights=weights, intercepts=intercepts, support=support, coefficients=beta
        )

    @contextlib.contextmanager
    def _predicting(self, given: Given) -> Iterator[tuple[Model, Matrix]]:
        """Gives the model and the checked rows, with the threads made available."""
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        X = check_new_rows(self, given, distinct=False)
        with threads.using(self.n_jobs):
            yield self._published_model(), X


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

    _parameter_constraints: ClassVar[Constraints] = {
        **LinearEstimator._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    penalty: str
    multi_class: str
    class_weight: ClassWeight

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
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Given, y: Given, sample_weight: Given = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _check_classes(self, totals: Floats, class_weights: Floats) -> None:
        if not (class_weights * totals).any():
            raise ValueError("No row has any weight. Give some class a positive class_weight.")

    def _spec(self, weights: Floats) -> Spec:
        form = LinearForm(crammer_singer=True, intercept_scaling=self._constant())
        if self.multi_class != "crammer_singer":
            self._check_combination(self.penalty)
            form = LinearForm(
                self.loss == "squared_hinge", self.penalty == "l1", False, self._constant()
            )
        return Spec("classification", Linear(), cost_of_slack(self, weights), linear=form)

    @lazily
    def decision_function(self, X: Given) -> Floats:
        """A value for each class, or with two classes one that is positive for `classes_[1]`."""
        with self._predicting(X) as (model, X):
            values = model.decisions(X)
        return values[:, 0] if values.shape[1] == 1 else values

    @lazily
    def predict(self, X: Given) -> Labels:
        """The class with the highest decision value, or the first of those tied."""
        with self._predicting(X) as (model, X):
            return self.classes_.take(model.classes(X))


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

    _parameter_constraints: ClassVar[Constraints] = {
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
        random_state: Seed = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        average_loss: bool = False,
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Given, y: Given, sample_weight: Given = None) -> Self:
        """Fit and certify the model. A weight counts as that many copies of its row."""
        return self._fit(self._training_set(X, y, sample_weight))

    def _spec(self, weights: Floats) -> Spec:
        self._check_combination("l2")
        form = LinearForm(self.loss.startswith("squared"), intercept_scaling=self._constant())
        C = cost_of_slack(self, weights)
        return Spec("regression", Linear(), C, epsilon=float(self.epsilon), linear=form)

    @lazily
    def predict(self, X: Given) -> Floats:
        """The fitted function at each row."""
        with self._predicting(X) as (model, X):
            return model.decisions(X)[:, 0]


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
    X: Given,
    y: Given,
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
