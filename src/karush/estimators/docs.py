"""The parts of the estimators' docstrings that they have in common."""

import inspect
from typing import TypeVar

Estimator = TypeVar("Estimator", bound=type)

_PARTS = {
    "kernel_parameters": """\
kernel : str or callable, default='rbf'
    'rbf', 'linear', 'poly', 'sigmoid', 'laplacian', 'chi2', 'cosine', 'tanimoto' or 'precomputed'.
    A callable takes two sets of rows, and returns the kernel value of every pair.
degree : int, default=3
    The degree of the polynomial kernel.
gamma : {'scale', 'auto'} or float, default='scale'
    The kernel's coefficient. 'scale' is 1 / (n_features · X.var()), and 'auto' 1 / n_features.
    For 'laplacian' and 'chi2', 'scale' is adapted so that it still undoes a change of units.
coef0 : float, default=0.0
    The constant in the polynomial and sigmoid kernels.
tol : float, default=1e-3
    The fit has converged when both the KKT violation and the relative duality gap are this small.
shrinking : bool, default=True
    Whether to set aside rows that seem settled. They are checked before the fit ends.
cache_size : float, default=200
    The most memory, in MB, for stored kernel values.
verbose : bool, default=False
    Whether to show a progress bar.
max_iter : int, default=-1
    The most solver steps for each decision function, or -1 for no limit.
n_jobs : int or None, default=None
    Threads to use. None and -1 mean all usable cores. The result does not depend on it.
max_time : float or None, default=None
    Seconds after which the search stops. Certifying the model reached takes a little longer.
warm_start : bool, default=False
    Whether to start from the last fit: after a change of parameters, weights or data, or to
    resume a fit that a limit stopped. The result is certified like any other.
device : str or None, default=None
    'cuda', or such as 'cuda:1', moves the rows of a fit to that GPU, and needs CuPy. With None,
    and in every prediction, kernel values are computed where the rows are.""",
    "search_parameters": """\
Cs, gammas : array-like, int or None, default=None
    Values to try, all of them; or how many to spread about the data's own scale. Along an axis
    that is None, the search starts at that scale and follows the optimum in factors of four.
    `gammas` may hold 'scale' and 'auto', and must be None for a kernel that has no gamma.
cv : int, splitter or iterable, default=None
    As in `GridSearchCV`. By default five folds, stratified for classes. They keep `groups` or
    duplicates together, and are interleaved if the only column or a numeric target is sorted.
scoring : str or callable, default=None
    As in `GridSearchCV`. By default accuracy or R². With no `Cs`, that accuracy weighs the rows by
    `class_weight`.""",
    "search_attributes": """\
best_params_, best_score_, best_index_
    The cell of highest mean score. Of several, the one of least C, and then of least gamma.
cv_results_ : dict
    The parameters, scores and ranks of every cell tried, laid out as in `GridSearchCV`.
best_estimator_ : estimator
    The certified model on all the rows. Its attributes, such as `certificate_`, are this
    estimator's too.
n_splits_ : int
    The number of folds.""",
    "average_loss": """\
average_loss : bool, default=False
    Whether C weighs the mean loss instead of the sum, so that each α lies in [0, C / n]. n is the
    number of training rows, or their total sample weight.""",
    "max_vectors": """\
max_vectors : int or None, default=None
    The most support vectors. If the exact solution has more, w is restricted to the span of that
    many rows, and the fit takes time in proportion to the rows. The certificate then says so, and
    `tol` applies to its gap alone. A pair of classes uses only the vectors of those two, so allow
    each class some dozens at least.""",
    "landmark_seed": """\
random_state : int, RandomState or None, default=None
    Seeds the choice of rows for `max_vectors`. None is a fixed seed.""",
    "classifier_parameters": """\
probability : bool, default=False
    Whether to calibrate `predict_proba`. It changes no label: `predict` is still the vote.
class_weight : dict, 'balanced' or None, default=None
    Multiplies the weight of each class's rows. 'balanced' gives every class the same total.
decision_function_shape : {'ovr', 'ovo'}, default='ovr'
    Whether `decision_function` has a column for each class or for each pair of classes.
break_ties : bool, default=False
    Whether a tied vote goes to the most confident class, instead of the first.
random_state : int, RandomState or None, default=None
    Seeds the calibration's folds, and the choice of rows for `max_vectors`. With None, the folds
    differ from fit to fit.""",
    "attributes": """\
certificate_ : Certificate
    The duality gap and the KKT check of the fitted model.
support_ : ndarray of shape (n_SV,)
    The support vectors' row numbers in the training set.
support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    Empty for a precomputed or callable kernel.
n_support_ : ndarray
    The number of support vectors, for each class if there are classes.
dual_coef_ : ndarray or sparse matrix
    The support vectors' signed multipliers, laid out as in scikit-learn.
intercept_ : ndarray
    The bias of each decision function. An edit of it or of `dual_coef_` changes the predictions.
gamma_ : float
    The gamma that was used, if the kernel has one.
coef_ : ndarray or sparse matrix
    w for each decision function, if the kernel is linear. For 'cosine', it acts on x / |x|.
n_iter_ : int or ndarray
    Solver steps, for each pair if there are classes.
history_ : sequence of ndarray
    For each decision function, rows of (steps, dual objective, KKT violation) from its search.
smoothing_ : ndarray or None
    None unless `max_vectors` has restricted w. `dual_coef_` then holds coefficients that are not
    multipliers, and this the width from which `certify` rebuilds each function's multipliers.
fit_status_ : int
    0 if the fit converged, and otherwise 1.
n_features_in_, feature_names_in_, shape_fit_
    The columns and the shape of the training set.""",
    "classifier_attributes": """\
classes_, class_weight_ : ndarray of shape (n_classes,)
    The sorted labels, and the weight of each.
probA_, probB_ : ndarray
    Each pair's sigmoid in LIBSVM's convention. Empty without `probability`.""",
    "linear_parameters": """\
C : float, default=1.0
    The cost of a unit of loss.
tol : float, default=1e-4
    The fit has converged when the relative duality gap is this small.
fit_intercept : bool, default=True
    Whether f has an intercept.
intercept_scaling : float, default=1
    The intercept is the weight of a feature with this constant value, and is penalised like one.
penalize_intercept : bool, default=True
    False leaves the intercept free, as in `SVC` and the textbooks.
dual : 'auto' or bool, default='auto'
    Checked as in scikit-learn, but the solver is chosen automatically.
max_iter : int, default=1000
    The most iterations for each function. One is a pass over the data or a Newton step.
max_time : float or None, default=None
    Seconds after which the search stops. Certifying the model reached takes a little longer.
warm_start : bool, default=False
    Whether to start from the last fit. Anything may have changed since, the data included.
n_jobs : int or None, default=None
    Threads to use. None and -1 mean all usable cores. The result does not depend on it.
random_state : int, RandomState or None, default=None
    Seeds the order in which rows are visited. None is a fixed seed.
verbose : int, default=0
    Whether to show a progress bar.""",
    "linear_attributes": """\
coef_, intercept_ : ndarray
    w and the intercept of each function. The intercept is 0.0 if none was fitted.
certificate_ : Certificate
    The duality gap of `coef_` and `intercept_`, with the lower bound that `dual_coef_` gives.
support_ : ndarray of shape (n_SV,)
    The row numbers, in the training set, of the rows that have a multiplier.
dual_coef_ : ndarray or sparse matrix of shape (n_functions, n_SV)
    Their signed multipliers.
fingerprint_ : ndarray of shape (3,)
    Sums by which `certify` knows the training rows. The rows themselves are not kept.
n_iter_ : int
    The most iterations that any function took.
n_features_in_, feature_names_in_
    The columns of the training set.""",
}


def documented(estimator: Estimator) -> Estimator:
    """Fill the common parts into a class's docstring."""
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").format(**_PARTS)
    return estimator
