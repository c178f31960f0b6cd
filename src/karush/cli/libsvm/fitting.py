"""LIBSVM's models, folds and probability estimates, from karush's solver."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from karush.certificate import Certificate
from karush.cli.errors import warn
from karush.gram import Gram
from karush.libsvm.model_file import N_MARKS, LibsvmModel, libsvm_sign
from karush.limits import Limits
from karush.model import Model
from karush.multiclass import dual_coef, flip_sigmoids
from karush.runtime.arrays import Floats, Matrix
from karush.spec import Spec
from karush.tolerances import AT_BOUND
from karush.training.tasks import Dataset
from karush.training.train import Options, train


class Fit(NamedTuple):
    model: LibsvmModel
    certificates: list[Certificate]
    #: What svm-train prints.
    log: list[str]


@dataclass(frozen=True)
class Job:
    """A data set, prepared once for all the models that are fitted to parts of it."""

    svm_type: str
    spec: Spec
    data: Dataset
    gram: Gram
    limits: Limits
    #: As in the file.
    X: Matrix
    y: Floats
    #: What a model file keeps of each row.
    vectors: Matrix
    #: A classifier's, in LIBSVM's order.
    labels: Floats | None

    def fit(self, used: Floats, probability: bool) -> Fit:
        """A model of the rows where `used` is 1, and not 0."""
        data = replace(self.data, weights=used)
        if self.labels is not None:
            return self._fit_classes(self.labels, data, probability)
        fit, rows = self._fit_single(data), np.flatnonzero(used)
        if probability and self.svm_type == "one_class":
            values = replace(fit.model, svm_type="nu_svr").predict(self.X[rows])[0]
            fit.model.lists["prob_density_marks"] = _density_marks(values)
        elif probability:
            fit.model.lists["probA"] = _laplace_scale(self.cross_validate(5, False)[0] - self.y)
        return fit

    def cross_validate(self, n_folds: int, probability: bool) -> tuple[Floats, list[Fit]]:
        """Each row's prediction by the model of the other folds. Classes are dealt like cards."""
        n = len(self.y)
        order = np.random.default_rng(0).permutation(n)
        if self.labels is not None:
            order = order[np.argsort(self.data.targets[order], kind="stable")]
        predicted, fits = np.empty(n), []
        for fold in range(min(n_folds, n)):
            held, used = order[fold::n_folds], np.ones(n)
            used[held] = 0.0
            fits.append(self.fit(used, probability))
            predicted[held] = fits[-1].model.predict(self.X[held], probability)[0]
        return predicted, fits

    def _train(self, data: Dataset, probability: bool = False) -> Model:
        options = Options(calibrate=probability, warn=lambda message, _: warn(message))
        return train(self.spec, data, self.gram, self.limits, options)

    def _file(self, model: Model, lines: Floats, lists: dict[str, Floats]) -> LibsvmModel:
        return LibsvmModel(
            self.svm_type, self.spec.kernel, self.vectors[model.support], lines, lists
        )

    def _fit_single(self, data: Dataset) -> Fit:
        model, C = self._train(data), self.spec.C or 1.0
        lines, extra = model.coefficients.toarray(), []
        if self.svm_type == "nu_svr":
            extra = [f"epsilon = {self._tube(model, lines[0], C):f}"]
        elif self.svm_type == "epsilon_svr":
            extra = [f"nu = {np.abs(lines).sum() / (C * data.weights.sum()):f}"]
        log = _log(model, 0, lines[0], extra, -model.intercepts[0], C)
        return Fit(self._file(model, lines, {"rho": -model.intercepts}), _certificates(model), log)

    def _tube(self, model: Model, coefficients: Floats, C: float) -> float:
        """The ε that ν-regression chose: the error of a free support vector, or else the least."""
        free = np.abs(coefficients) < C * (1 - AT_BOUND)
        if not len(rows := model.support[free] if free.any() else model.support):
            return 0.0
        errors = np.abs(model.decisions(self.data.X[rows])[:, 0] - self.y[rows])
        return errors.mean() if free.any() else errors.min()

    def _fit_classes(self, labels: Floats, data: Dataset, probability: bool) -> Fit:
        lists = {"label": labels, "rho": np.empty(0), "nr_sv": np.zeros(1, np.intp)}
        if not data.tasks.sizes.any():
            return self._without_rivals(lists, data, probability)
        model, sign = self._train(data, probability), libsvm_sign(len(labels))
        assert model.outcome
        assert model.support_counts is not None
        lists |= {"rho": -sign * model.intercepts, "nr_sv": model.support_counts}
        if model.sigmoids is not None:
            # A pair with a class that has no rows is all but sure of the other class.
            sigmoids = np.where(np.isnan(model.sigmoids), (20.0, 0.0), model.sigmoids)
            lists["probA"], lists["probB"] = flip_sigmoids(sigmoids).T
        log = [
            line
            for place in range(len(model.outcome.solved))
            for line in self._pair_log(model, place, lists["rho"], data)
        ]
        saved = self._file(model, sign * dual_coef(model.coefficients, model.support_counts), lists)
        return Fit(saved, _certificates(model), [*log, f"Total nSV = {len(model.support)}"])

    def _without_rivals(self, lists: dict[str, Floats], data: Dataset, probability: bool) -> Fit:
        """If only one class has any weight, a model of that class alone."""
        assert data.class_weights is not None
        weighted = data.weights * data.class_weights[data.targets]
        lists["label"] = lists["label"][data.targets[[weighted.argmax()]]]
        lists |= {"probA": np.empty(0), "probB": np.empty(0)} if probability else {}
        only = LibsvmModel(self.svm_type, self.spec.kernel, self.X[:0], np.empty((0, 0)), lists)
        return Fit(only, [], ["Total nSV = 0"])

    def _pair_log(self, model: Model, place: int, rhos: Floats, data: Dataset) -> list[str]:
        assert model.outcome
        assert data.class_weights is not None
        number, terms = model.outcome.solved[place], model.coefficients
        own = slice(*terms.indptr[number : number + 2])
        coefficients, n = terms.data[own], data.tasks.sizes[number]
        total = np.abs(coefficients).sum()
        if self.spec.nu is not None:
            C = total / (self.spec.nu * n)
            return _log(model, place, coefficients, [f"C = {C:f}"], rhos[number], C, scale=C)
        bounds = self.spec.C * data.class_weights[data.targets[model.support[terms.indices[own]]]]
        extra = [f"nu = {total / (bounds[0] * n):f}"] if len(np.unique(bounds)) == 1 else []
        return _log(model, place, coefficients, extra, rhos[number], bounds)


def _certificates(model: Model) -> list[Certificate]:
    assert model.outcome
    return [Certificate.of(figures, model.outcome.definite) for figures in model.outcome.figures]


def _log(
    model: Model,
    place: int,
    coefficients: Floats,
    extra: list[str],
    rho: float,
    bounds: Floats | float,
    scale: float = 1.0,
) -> list[str]:
    """The lines for the problem at that place among those that were solved."""
    outcome = model.outcome
    assert outcome
    n_bounded = np.count_nonzero(np.abs(coefficients) >= bounds * (1 - AT_BOUND))
    return [
        "*",
        f"optimization finished, #iter = {outcome.iterations[outcome.solved[place]]}",
        *extra,
        f"obj = {-outcome.figures['dual'][place] * scale**2:f}, rho = {rho:f}",
        f"nSV = {len(coefficients)}, nBSV = {n_bounded}",
    ]


def _laplace_scale(residuals: Floats) -> Floats:
    """The mean absolute error, leaving out errors of over five standard deviations."""
    errors = np.abs(residuals)
    return errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean(keepdims=True)


def _density_marks(values: Floats) -> Floats:
    """The middles of bins that each hold a fifth of the outliers or inliers (Que and Lin).

    At a small ν no training row may lie beyond the boundary. That side's bins are then all at 0.
    """
    values, half = np.sort(values), N_MARKS // 2
    if len(values) < N_MARKS:
        warn(f"-b 1 shares the rows among {N_MARKS} bins, so these probabilities are only rough.")
    below, above = (
        side if len(side) else np.zeros(1) for side in (values[values < 0], values[values >= 0])
    )
    steps = np.arange(half + 1)
    lower, upper = steps[:-1] * len(below) // half, steps[1:] * (len(above) - 1) // half
    edges = np.concatenate([below[lower], [0.0], above[upper]])
    return (edges[:-1] + edges[1:]) / 2
