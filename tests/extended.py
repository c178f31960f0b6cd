"""Judge a kernel model from its public attributes, in extended precision and without karush."""

import copy
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from reference import audit_function, dense, functions_of, primal_objective, row_weights

LONG = np.longdouble


def used_columns(*matrices):
    """Dense, extended copies, without the columns that are empty in all of them."""
    if not sp.issparse(matrices[0]):
        return [dense(matrix).astype(LONG) for matrix in matrices]
    matrices = [sp.csr_array(matrix) for matrix in matrices]
    used = np.unique(np.concatenate([matrix.indices for matrix in matrices]))
    return [dense(matrix[:, used]).astype(LONG) for matrix in matrices]


def _gamma(model, X, width, weight):
    if model.gamma != "scale":
        return LONG(model.gamma)
    mean = np.average(X.sum(axis=1), weights=weight) / width
    squares = np.average(((X - mean) ** 2).sum(axis=1), weights=weight)
    variance = (squares + (width - X.shape[1]) * mean**2) / width
    return 1 / (width * variance) if variance else LONG(1)


def _kernel(model, gamma, Z, S):
    if model.kernel == "rbf":
        distances = np.zeros((len(Z), len(S)), LONG)
        for z, s in zip(Z.T, S.T, strict=True):
            if np.count_nonzero(z) + np.count_nonzero(s) > (len(z) + len(s)) // 4:
                distances += np.square(z[:, None] - s)
            else:  # a rare word changes only a few rows and columns
                distances[z != 0] += np.square(z[z != 0, None] - s)
                distances[np.ix_(z == 0, s != 0)] += np.square(s[s != 0])
        return np.exp(-gamma * distances)
    if model.kernel == "tanimoto":
        products = Z @ S.T
        divisors = np.square(Z).sum(axis=1)[:, None] + np.square(S).sum(axis=1) - products
        return products / np.where(divisors == 0, 1, divisors)
    base = gamma * (Z @ S.T) + model.coef0
    return np.tanh(base) if model.kernel == "sigmoid" else base**model.degree


class Truth:
    """A model's decision functions on its training rows X and on new rows Z."""

    def __init__(self, model, X, y, weight, Z):
        self.model, n = model, X.shape[0]
        self.functions = list(functions_of(model, y, n))
        self.weight = row_weights(model, y, n, weight).astype(LONG)
        betas = np.array([beta for *_, beta, _ in self.functions], LONG).T
        biases = np.array([bias for *_, bias in self.functions], LONG)
        if model.kernel == "linear":
            X, Z, w = used_columns(X, Z, model.coef_)
            # Multipliers sum to zero only to rounding, which a distant origin would magnify.
            centred = X - X.mean(axis=0) * (type(model).__name__ != "OneClassSVM")
            self.sums, self.norms = centred @ (centred.T @ betas), (w * w).sum(axis=1)
            features, terms = np.vstack([X, Z]), w.T
        else:
            width, (X, Z) = X.shape[1], used_columns(X, Z)
            gamma, terms = _gamma(model, X, width, weight), betas[model.support_]
            features = _kernel(model, gamma, np.vstack([X, Z]), X[model.support_])
            self.sums = features[:n] @ terms
            self.norms = (betas * self.sums).sum(axis=0)
        #: With a row for each row of X and then of Z, and a column for each function.
        self.values = features @ terms + biases
        #: The size of the terms that each value is the sum of.
        self.sizes = abs(features) @ abs(terms) + abs(biases)

    def figures(self, claims):
        """Yield the gap and KKT violation of each function that `claims` to be converged.

        Its feasibility is asserted.
        """
        model, kind = self.model, type(self.model).__name__
        finite = copy.copy(model)
        if np.isinf(getattr(model, "C", 0)):
            finite.C = 2 * abs(dense(model.dual_coef_)).max() / self.weight.min()
        for number, (_, rows, target, beta, bias) in enumerate(self.functions):
            if not claims[number].converged:
                continue
            weight, beta, target = self.weight[rows], beta[rows].astype(LONG), target[rows]
            values, scale, level = self.values[rows, number], 1, LONG(0)
            if kind == "NuSVC":
                if abs(np.average(target, weights=weight)) > (1 - model.nu) * (1 - 1e-12):
                    continue  # this pair cannot reach ν, and has a smaller one of its own
                scale = model.nu * weight.sum() / abs(beta).sum()
            elif kind.endswith("SVR"):
                level = LONG(np.median(target))
            target, sums = target - level, self.sums[rows, number]
            dual = audit_function(finite, target, weight, beta, sums, bias - level).dual
            found = audit_function(finite, target, weight, beta, values - bias, bias - level)
            half_norm = scale**2 * self.norms[number] / 2
            primal = primal_objective(finite, target, weight, half_norm, values - level, scale)
            if np.isinf(getattr(model, "C", 0)):  # w must be stretched until no row has slack
                primal = half_norm / min((target * values).min(), 1) ** 2
            gap = (primal - dual) / abs(primal) if primal else 0.0
            yield gap, found.kkt_violation * found.variables_known


def vote(values, n_classes):
    """The class with most votes, or the first of several, for pairs in scikit-learn's order."""
    if n_classes == 2:
        return (values[:, 0] >= 0) * 1
    votes = np.zeros((len(values), n_classes))
    for column, (first, second) in zip(values.T, combinations(range(n_classes), 2), strict=True):
        votes[:, first] += column > 0
        votes[:, second] += column <= 0
    return votes.argmax(axis=1)
