"""The linear estimators' problems, written out naively and solved by a general solver."""

import clarabel
import numpy as np
import scipy.sparse as sp
from reference import dense
from sklearn.base import is_regressor

from karush import LinearSVC, LinearSVR

#: An estimator and parameters for each loss and penalty.
KINDS = {
    "squared-hinge": (LinearSVC, {}),
    "hinge": (LinearSVC, {"loss": "hinge"}),
    "l1": (LinearSVC, {"penalty": "l1"}),
    "crammer-singer": (LinearSVC, {"multi_class": "crammer_singer"}),
    "absolute": (LinearSVR, {"epsilon": 0.1}),
    "squared": (LinearSVR, {"epsilon": 0.1, "loss": "squared_epsilon_insensitive"}),
}


def build(kind, **params):
    estimator, fixed = KINDS[kind]
    return estimator(**{**fixed, **params})


class Problem:
    """Everything that a model's parameters and data say, with a column for each function."""

    def __init__(self, model, X, y, weight=None):
        n, self.model = X.shape[0], model
        self.free = model.fit_intercept and not model.penalize_intercept
        self.constant = model.fit_intercept * (1 if self.free else model.intercept_scaling)
        self.A = np.c_[dense(X), np.full(n, self.constant)].astype(np.longdouble)
        self.costs = model.C * (np.ones(n) if weight is None else np.asarray(weight))[:, None]
        self.squared, self.lasso, self.joint = model.loss.startswith("squared"), False, False
        self.regression, self.epsilon = is_regressor(model), getattr(model, "epsilon", 0.0)
        self.targets = np.asarray(y)[:, None]
        if not self.regression:
            self._classes(model, self.targets == np.unique(y))
        self.penalised = slice(-1 if self.free else None)

    def _classes(self, model, own):
        by_class = np.array([(model.class_weight or {}).get(c, 1.0) for c in model.classes_])
        by_row, crammer_singer = (own @ by_class)[:, None], model.multi_class == "crammer_singer"
        self.squared &= not crammer_singer
        self.lasso = model.penalty == "l1" and not crammer_singer
        self.joint = crammer_singer and own.shape[1] > 2
        if own.shape[1] == 2:
            own, self.costs = own[:, 1:], self.costs * by_row * (1 + crammer_singer)
        else:
            self.costs = self.costs * np.where(own | self.joint, by_row, 1.0)
        self.targets = 1.0 * own if self.joint else 2.0 * own - 1

    def _by_part(self, terms):
        return np.atleast_1d(terms.sum(axis=None if self.joint else 0))

    def primal(self, model=None):
        """The objective of each separate problem, at a model's coef_ and intercept_."""
        model = model or self.model
        coef = np.atleast_2d(model.coef_).astype(np.longdouble)
        W = np.c_[coef, np.ones(len(coef)) * model.intercept_ / (self.constant or 1)].T
        f, t = self.A @ W, self.targets
        if self.joint:
            loss = t * (f - (t * f).sum(axis=1, keepdims=True) + (1 - t)).max(axis=1, keepdims=True)
        else:
            loss = np.maximum(abs(t - f) - self.epsilon if self.regression else 1 - t * f, 0)
        penalty = abs(W) if self.lasso else W**2 / 2
        loss = self.costs * loss ** (1 + self.squared)
        return self._by_part(penalty[self.penalised]) + self._by_part(loss)

    def dual(self):
        """The lower bounds that dual_coef_ gives, having checked that it is feasible."""
        t, c = self.targets, self.costs
        beta = np.zeros(t.shape, np.longdouble)
        beta[self.model.support_] = dense(self.model.dual_coef_).T
        v, rounding = self.A.T @ beta, 1e-11 * abs(self.A.T) @ abs(beta)
        if self.joint:
            assert (beta <= c * t * (1 + 1e-14)).all()
            assert (abs(beta.sum(axis=1)) <= 1e-14 * abs(beta).sum(axis=1)).all()
        else:
            assert self.regression or (t * beta >= 0).all()
            assert self.squared or (abs(beta) <= c).all()
        assert not self.free or (abs(v[-1]) <= rounding[-1].max()).all()
        assert not self.lasso or (abs(v) <= 1 + rounding).all()
        price = self.squared * beta**2 / (4 * np.where(c > 0, c, 1)) + self.epsilon * abs(beta)
        norm = 0 if self.lasso else self._by_part(v[self.penalised] ** 2 / 2)
        return self._by_part(t * beta - price) - norm

    def optimum(self):
        """The optimal objective of each separate problem, by Clarabel."""
        A = self.A.astype(float)
        if self.joint:
            (n, k), own = self.targets.shape, self.targets.argmax(axis=1)
            rivals = [np.eye(k)[own] - np.eye(k)[j] for j in range(k)]
            sides = [np.einsum("ik,id->ikd", rival, A).reshape(n, -1) for rival in rivals]
            return [self._solve(sides, (1 - self.targets).T, self.costs[:, 0], k)]
        optima = []
        for t, c in zip(self.targets.T, self.costs.T, strict=True):
            if self.regression:
                optima.append(self._solve([A, -A], [t - self.epsilon, -t - self.epsilon], c))
            else:
                optima.append(self._solve([t[:, None] * A], [np.ones(len(t))], c))
        return optima

    def _solve(self, sides, needs, costs, k=1):
        """Minimise over (w, bounds on |w|, slacks ≥ 0) with side·w + slack ≥ need for each side."""
        (n, d), penalised = sides[0].shape, np.zeros(self.A.shape[1])
        penalised[self.penalised] = 1
        penalised, rows, columns = np.tile(penalised, k), sp.eye(n), sp.eye(d)
        blocks = [[sp.csr_array(side), None, rows] for side in sides]
        blocks += [[None, None, rows], [columns, columns, None], [-columns, columns, None]]
        bounds = np.r_[np.concatenate(needs), np.zeros(n + 2 * d)]
        curvature = np.r_[penalised * (not self.lasso), np.zeros(d), 2 * costs * self.squared]
        linear = np.r_[np.zeros(d), penalised * self.lasso, costs * (not self.squared)]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        solution = clarabel.DefaultSolver(
            sp.diags(curvature, format="csc"),
            linear,
            -sp.bmat(blocks, format="csc"),
            -bounds,
            [clarabel.NonnegativeConeT(len(bounds))],
            settings,
        ).solve()
        assert solution.status == clarabel.SolverStatus.Solved
        return solution.obj_val


def certificates(model):
    return list(model.certificate_.pairs.values()) or [model.certificate_]


def assert_certificate_true(model, X, y, weight=None, accuracy=1e-9):
    """The certificate's figures are those of the public attributes. Returns the problem."""
    problem = Problem(model, X, y, weight)
    for found, primal, dual in zip(
        certificates(model), problem.primal(), problem.dual(), strict=True
    ):
        assert abs(found.primal - primal) <= accuracy * primal
        assert abs(found.dual - dual) <= accuracy * max(primal, -dual)
        assert not found.converged or primal - dual <= (model.tol + accuracy) * primal
    return problem


def assert_optimal(model, X, y, weight=None):
    """The model has converged, and its bounds enclose Clarabel's optimum."""
    optima = assert_certificate_true(model, X, y, weight).optimum()
    for found, optimum in zip(certificates(model), optima, strict=True):
        assert found.converged
        assert found.dual - 1e-6 * (1 + optimum) <= optimum <= found.primal + 1e-6 * (1 + optimum)
