"""LIBSVM's models, folds and probability estimates, from karush's solver."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from karush.certificate import Certificate
from karush.cli.errors import warn
from karush.kernels import Kernel
from karush.libsvm.model_file import N_MARKS, LibsvmModel, libsvm_sign
from karush.problem import DualProblem
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.training.assembly import assemble
from karush.training.audit import conclude
from karush.training.calibration import Folds
from karush.training.fitting import Fitting
from karush.training.formulations import NuMargin, NuTube, SoftMargin, Task
from karush.training.libsvm_layout import dual_table, flip_sigmoids
from karush.training.machines import Machines
from karush.training.pairs import Classes, OneTask
from karush.training.trainer import Trainer


class Labels(NamedTuple):
    #: In LIBSVM's order.
    values: Floats
    #: Each row's place among the values.
    codes: Indices
    weights: Floats


@dataclass(frozen=True)
class WeightedMargin(SoftMargin):
    """-w changes only C. As a task's weights, it would tilt the probabilities as well."""

    row_weights: Floats

    def problem(self, task: Task) -> DualProblem:
        return super().problem(task._replace(weights=task.weights * self.row_weights[task.rows]))


class Fit(NamedTuple):
    model: LibsvmModel
    certificates: list[Certificate]
    #: What svm-train prints.
    log: list[str]


@dataclass(frozen=True)
class Job:
    """A data set, prepared once for all the models that are fitted to parts of it."""

    svm_type: str
    kernel: Kernel
    trainer: Trainer
    #: As in the file.
    X: Matrix
    y: Floats
    #: What a model file keeps of each row.
    vectors: Matrix
    labels: Labels | None

    def fit(self, used: Floats, probability: bool) -> Fit:
        """A model of the rows where `used` is 1, and not 0."""
        if self.labels:
            return self._fit_classes(self.labels, used, probability)
        rows = np.flatnonzero(used)
        fit = self._fit_single(Task(rows, self.y[rows], used[rows]))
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
        if self.labels:
            order = order[np.argsort(self.labels.codes[order], kind="stable")]
        predicted, fits = np.empty(n), []
        for fold in range(min(n_folds, n)):
            held, used = order[fold::n_folds], np.ones(n)
            used[held] = 0.0
            fits.append(self.fit(used, probability))
            predicted[held] = fits[-1].model.predict(self.X[held], probability)[0]
        return predicted, fits

    def _fit_single(self, task: Task) -> Fit:
        trainer, formulation = self.trainer, self.trainer.formulation
        solution = trainer.solve(task)
        machine = trainer.machines(task, solution)
        model = assemble(self.kernel, trainer.gram, self.X, machine)
        definite = conclude(model, machine, trainer, OneTask(task))
        table, lists = machine.coefficients.joined[None, :], {"rho": -model.intercepts}
        bound, extra = getattr(formulation, "C", 1.0), []
        if isinstance(formulation, NuTube):
            extra = [f"epsilon = {-np.diff(solution.iterate.measurement.multipliers)[0] / 2:f}"]
        elif self.svm_type == "epsilon_svr":
            extra = [f"nu = {np.abs(table).sum() / (bound * len(task.rows)):f}"]
        saved = LibsvmModel(self.svm_type, self.kernel, self.vectors[model.support], table, lists)
        log = _log(machine, extra, lists["rho"][0], bound)
        return Fit(saved, _certificates(machine, definite), log)

    def _fit_classes(self, labels: Labels, used: Floats, probability: bool) -> Fit:
        k, classes = len(labels.values), Classes.of(labels.codes, used, np.sign(labels.weights))
        lists = {"label": labels.values, "rho": np.empty(0), "nr_sv": np.zeros(1, np.intp)}
        if k == 1:
            lists |= {"probA": np.empty(0), "probB": np.empty(0)} if probability else {}
            only = LibsvmModel(self.svm_type, self.kernel, self.X[:0], np.empty((0, 0)), lists)
            return Fit(only, [], ["Total nSV = 0"])
        folds = Folds.deal(self.X, labels.codes, used, 0) if probability else None
        machines = Fitting(self.trainer, classes, folds).run()
        model = assemble(self.kernel, self.trainer.gram, self.X, machines, labels.codes)
        definite = conclude(model, machines, self.trainer, classes, labels.codes)
        codes, sign = labels.codes[model.support], libsvm_sign(k)
        lists |= {"rho": -sign * model.intercepts, "nr_sv": np.bincount(codes, minlength=k)}
        if probability:
            # A pair with a class that has no rows is all but sure of the other class.
            sigmoids = np.where(np.isnan(machines.sigmoids), (20.0, 0.0), machines.sigmoids)
            lists["probA"], lists["probB"] = flip_sigmoids(sigmoids).T
        log, (solved,) = [], classes.sizes.nonzero()
        for number in solved:
            log += self._pair_log(machines[[number]], lists["rho"][number], classes.sizes[number])
        table = sign * dual_table(model, codes)
        saved = LibsvmModel(self.svm_type, self.kernel, self.vectors[model.support], table, lists)
        return Fit(
            saved, _certificates(machines[solved], definite), [*log, f"Total nSV = {len(codes)}"]
        )

    def _pair_log(self, machine: Machines, rho: float, n: int) -> list[str]:
        formulation, total = self.trainer.formulation, np.abs(machine.coefficients.joined).sum()
        if isinstance(formulation, NuMargin):
            C = total / (formulation.nu * n)
            return _log(machine, [f"C = {C:f}"], rho, C, scale=C)
        assert isinstance(formulation, WeightedMargin)
        bounds = formulation.C * formulation.row_weights[machine.support.joined]
        extra = [f"nu = {total / (bounds[0] * n):f}"] if len(np.unique(bounds)) == 1 else []
        return _log(machine, extra, rho, bounds)


def _certificates(machines: Machines, definite: bool | None) -> list[Certificate]:
    return [Certificate.of(figures, definite) for figures in machines.figures]


def _log(
    machine: Machines, extra: list[str], rho: float, bounds: Any, scale: float = 1.0
) -> list[str]:
    n_bounded = np.count_nonzero(np.abs(machine.coefficients.joined) >= bounds * (1 - 1e-10))
    return [
        "*",
        f"optimization finished, #iter = {machine.iterations[0]}",
        *extra,
        f"obj = {-machine.figures['dual'][0] * scale**2:f}, rho = {rho:f}",
        f"nSV = {len(machine.support.joined)}, nBSV = {n_bounded}",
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
