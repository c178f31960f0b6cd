"""Slow, obvious truth. Nothing here uses karush, and models are read by public attributes only.

Every dual is written in signed variables β, each belonging to a row:

    minimise ½ βᵀKβ + pᵀβ   subject to   lower ≤ β ≤ upper,   each group's sum fixed.
"""

from itertools import combinations
from types import SimpleNamespace

import clarabel
import numpy as np
import scipy.sparse as sp
from pytest import approx  # noqa: PT013
from scipy.spatial.distance import cdist


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, dtype=np.float64)


def rows_of(X):
    """Float64 rows: dense, unless they are too wide for that."""
    return sp.csr_array(X, dtype=np.float64) if sp.issparse(X) and X.shape[1] > 1000 else dense(X)


def squared_distances(A, B):
    if not sp.issparse(A):
        return cdist(A, B, "sqeuclidean")
    return (A * A).sum(axis=1)[:, None] + (B * B).sum(axis=1) - 2 * dense(A @ B.T)


def quotient(above, below):
    """With 0 / 0 as 0."""
    return above / np.where(below == 0, 1.0, below)


def kernel_matrix(A, B, kernel="rbf", gamma=1.0, degree=3, coef0=0.0):
    A, B = rows_of(A), rows_of(B)
    if kernel == "rbf":
        return np.exp(-gamma * squared_distances(A, B))
    if kernel in ("laplacian", "chi2"):
        if sp.issparse(A):
            used = np.union1d(A.indices, B.indices)
            A, B = dense(A[:, used]), dense(B[:, used])
        if kernel == "laplacian":
            return np.exp(-gamma * cdist(A, B, "cityblock"))
        terms = (
            quotient((a[:, None] - b) ** 2, a[:, None] + b) for a, b in zip(A.T, B.T, strict=True)
        )
        return np.exp(-gamma * sum(terms, np.zeros((len(A), len(B)))))
    dots = dense(A @ B.T)
    if kernel in ("cosine", "tanimoto"):
        a, b = (A * A).sum(axis=1)[:, None], (B * B).sum(axis=1)
        return quotient(dots, np.sqrt(a) * np.sqrt(b) if kernel == "cosine" else a + b - dots)
    if kernel == "linear":
        return dots
    if kernel == "poly":
        return (gamma * dots + coef0) ** degree
    assert kernel == "sigmoid"
    return np.tanh(gamma * dots + coef0)


def gamma_of(model, X, sample_weight=None):
    if model.gamma == "auto":
        return 1 / X.shape[1]
    if model.gamma != "scale":
        return model.gamma
    X = dense(X)
    mean = np.average(X.mean(axis=1), weights=sample_weight)
    variance = np.average(((X - mean) ** 2).mean(axis=1), weights=sample_weight)
    if not np.ptp(X):
        return 1.0
    if model.kernel == "chi2":
        return (variance + mean**2) / mean / (X.shape[1] * variance)
    return 1 / (X.shape[1] * (np.sqrt(variance) if model.kernel == "laplacian" else variance))


def kernel_columns(model, Z, X, columns, sample_weight=None):
    """The model's kernel between the rows Z and the training rows X[columns]."""
    if model.kernel == "precomputed":
        return dense(Z)[:, columns]
    if callable(model.kernel):
        return dense(model.kernel(Z, X))[:, columns]
    gamma = gamma_of(model, X, sample_weight)
    return kernel_matrix(Z, rows_of(X)[columns], model.kernel, gamma, model.degree, model.coef0)


def row_weights(model, y, n, sample_weight):
    """Sample weight times class weight."""
    weight = np.ones(n) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    class_weight = getattr(model, "class_weight", None) or {}
    if class_weight == "balanced":
        labels = np.unique(y)
        class_weight = {c: weight.sum() / (len(labels) * weight[y == c].sum()) for c in labels}
    return weight * [class_weight.get(c, 1) for c in y] if class_weight else weight


def dual_problem(model, target, weight):
    """The model's dual. A classifier's target is ±1; a regression row has two variables."""
    kind, n = type(model).__name__, len(weight)
    row = np.arange(n)
    if kind in ("SVR", "NuSVR"):
        row, sign = np.r_[row, row], np.repeat([1.0, -1.0], n)
        p = sign * (model.epsilon if kind == "SVR" else 0) - target[row]
    else:
        sign = np.ones(n) if kind == "OneClassSVM" else target
        p = -sign if kind == "SVC" else np.zeros(n)
    C = 1.0 if kind in ("NuSVC", "OneClassSVM") else model.C
    if kind in ("SVC", "SVR"):
        groups, sums = [sign != 0], [0.0]
    elif kind == "OneClassSVM":
        groups, sums = [sign != 0], [model.nu * weight.sum()]
    else:
        half = C * model.nu * weight.sum() / 2
        groups, sums = [sign > 0, sign < 0], [half, -half]
    bound = sign * C * weight[row]
    lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
    return SimpleNamespace(row=row, p=p, lower=lower, upper=upper, groups=groups, sums=sums)


def optimum(model, X, y, sample_weight=None):
    """The optimal objective of a two-class, regression or one-class model, by Clarabel."""
    n = X.shape[0]
    target = np.where(y == np.max(y), 1.0, -1.0) if type(model).__name__.endswith("SVC") else y
    problem = dual_problem(model, target, row_weights(model, y, n, sample_weight))
    K = kernel_columns(model, X, X, problem.row, sample_weight)[problem.row]
    identity = np.eye(len(K))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    solution = clarabel.DefaultSolver(
        sp.csc_matrix(np.triu(K)),
        problem.p,
        sp.csc_matrix(np.vstack([*problem.groups, identity, -identity])),
        np.r_[problem.sums, problem.upper, -problem.lower],
        [clarabel.ZeroConeT(len(problem.sums)), clarabel.NonnegativeConeT(2 * len(K))],
        settings,
    ).solve()
    assert solution.status in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved)
    return -solution.obj_val


def functions_of(model, y, n):
    """Yield (class pair, rows, target, a coefficient for each training row, intercept)."""
    coefficients = np.zeros((model.dual_coef_.shape[0], n))
    coefficients[:, model.support_] = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield None, np.arange(n), y, coefficients[0], model.intercept_[0]
        return
    classes = model.classes_
    for (i, j), intercept in zip(
        combinations(range(len(classes)), 2), model.intercept_, strict=True
    ):
        first, second = y == classes[i], y == classes[j]
        target = np.where(second if len(classes) == 2 else first, 1.0, -1.0)
        beta = first * coefficients[j - 1] + second * coefficients[i]
        yield (classes[i], classes[j]), np.flatnonzero(first | second), target, beta, intercept


def decision_values(model, Z, X, y, sample_weight=None):
    """One column for each class pair; a single column for any other model."""
    K = kernel_columns(model, Z, X, model.support_, sample_weight)
    return np.column_stack(
        [K @ beta[model.support_] + bias for *_, beta, bias in functions_of(model, y, X.shape[0])]
    )


def primal_objective(model, target, weight, half_norm, f, scale):
    """The textbook primal, from ½|w|² and the decision values f. NuSVC's margin is `scale`."""
    kind = type(model).__name__
    if kind == "SVC":
        return half_norm + model.C * weight @ np.maximum(1 - target * f, 0)
    if kind == "SVR":
        return half_norm + model.C * weight @ np.maximum(abs(target - f) - model.epsilon, 0)
    budget = model.nu * weight.sum()
    if kind == "NuSVC":
        return half_norm + scale * (weight @ np.maximum(1 - target * f, 0) - budget)
    if kind == "OneClassSVM":
        return half_norm + weight @ np.maximum(-f, 0) + budget * model.intercept_[0]
    # NuSVR does not expose its tube. The best width is zero or one of the errors.
    error = abs(target - f)
    losses = (budget * tube + weight @ np.maximum(error - tube, 0) for tube in [0, *error])
    return half_norm + model.C * min(losses)


def kkt_violation(problem, beta, gradient):
    """LIBSVM's rule: the largest gain in rate from raising one variable and lowering another."""
    rounding = 1e-12 * (problem.upper - problem.lower)
    can_rise, can_fall = beta < problem.upper - rounding, beta > problem.lower + rounding
    return max(
        gradient[group & can_fall].max(initial=-np.inf)
        - gradient[group & can_rise].min(initial=np.inf)
        for group in problem.groups
    )


def audit_function(model, target, weight, coefficients, outputs, intercept):
    """Recompute one certificate from a function's coefficients and outputs K·coefficients."""
    kind = type(model).__name__
    problem = dual_problem(model, target, weight)
    # NuSVC reports its coefficients divided by the margin, which their known sum gives back.
    scale = model.nu * weight.sum() / abs(coefficients).sum() if kind == "NuSVC" else 1.0
    beta, outputs = scale * coefficients, scale * outputs
    half_norm = beta @ outputs / 2
    primal = primal_objective(model, target, weight, half_norm, outputs / scale + intercept, scale)
    if kind in ("SVR", "NuSVR"):
        beta = np.r_[np.maximum(beta, 0), np.minimum(beta, 0)]
    assert np.all(beta >= problem.lower * (1 + 1e-9))
    assert np.all(beta <= problem.upper * (1 + 1e-9))
    sums, size = np.array([beta[group].sum() for group in problem.groups]), abs(beta).sum()
    # With a tube of width zero, NuSVR's two variables of a row may overlap and cancel.
    overlap = max(problem.sums[0] - sums[0], 0) if kind == "NuSVR" else 0
    assert sums + overlap * np.sign(problem.sums) == approx(problem.sums, 1e-12, float(1e-9 * size))
    dual = -half_norm - problem.p @ beta
    # The violation counts in the units of α or of the decision function, whichever is stricter.
    violation = kkt_violation(problem, beta, outputs[problem.row] + problem.p) / min(scale, 1)
    return SimpleNamespace(
        primal=primal,
        dual=dual,
        gap=(primal - dual) / abs(primal) if primal else 0.0,
        kkt_violation=max(violation, 0),
        variables_known=overlap <= 1e-9 * size,
    )


def audit(model, X, y, sample_weight=None):
    """Recompute the certificate of each function, keyed by class pair, and check feasibility."""
    n = X.shape[0]
    weight = row_weights(model, y, n, sample_weight)
    K = kernel_columns(model, X, X, model.support_, sample_weight)
    results = {}
    for pair, rows, target, beta, intercept in functions_of(model, y, n):
        outputs = K @ beta[model.support_]
        target = None if target is None else target[rows]
        results[pair] = audit_function(
            model, target, weight[rows], beta[rows], outputs[rows], intercept
        )
    return results


def assert_certificate_true(model, X, y, sample_weight=None, accuracy=1e-7):
    """The certificate's figures are those of the returned model, and `converged` is deserved."""
    truths = audit(model, X, y, sample_weight)
    for pair, truth in truths.items():
        claim = model.certificate_.pairs[pair] if len(truths) > 1 else model.certificate_
        assert claim.dual == approx(truth.dual, rel=accuracy)
        if type(model).__name__ == "NuSVR":
            assert claim.primal >= truth.primal * (1 - accuracy)
        else:
            assert claim.primal == approx(truth.primal, rel=accuracy)
            assert claim.gap == approx(truth.gap, rel=accuracy, abs=accuracy)
        assert claim.gap * abs(claim.primal) == approx(
            claim.primal - claim.dual, abs=accuracy * abs(claim.primal)
        )
        if truth.variables_known:
            assert max(claim.kkt_violation, 0) == approx(
                truth.kkt_violation, rel=accuracy, abs=accuracy
            )
        if claim.converged:
            assert max(claim.gap, claim.kkt_violation) <= model.tol


def assert_optimal(model, X, y, sample_weight=None, accuracy=1e-7):
    assert model.certificate_.status == "optimal"
    assert model.certificate_.converged
    assert_certificate_true(model, X, y, sample_weight, accuracy)
