"""Fit a model. The final model of every estimator, search and command comes from `train`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from karush.certificate import CODES, Status, converged, overrule
from karush.costs import HOPELESS_VECTORS, LONG_FIT_CYCLES, SAMPLE_STEPS
from karush.gram import Gram, make_gram
from karush.gram.streamed import StreamedMatrix, copied_bytes
from karush.limits import Limits
from karush.model import Model, Outcome
from karush.runtime import forks
from karush.runtime.arrays import Indices
from karush.runtime.progress import Progress
from karush.runtime.records import replaced
from karush.spec import Spec
from karush.tolerances import STAGE_TOL
from karush.training.audit import Audit
from karush.training.calibration import FOLDS, Folds
from karush.training.definiteness import refuse_distances
from karush.training.formulations import (
    EpsilonRegression,
    Formulation,
    NuMargin,
    NuRegression,
    OneClass,
    SoftMargin,
)
from karush.training.functions import DecisionFunctions, assemble
from karush.training.hard_margin import HardMargin, refuse_contradictions
from karush.training.landmarks import Sampler
from karush.training.restricted import RestrictedFit
from karush.training.solving import KernelFit
from karush.training.tasks import Dataset
from karush.training.warm import WarmStart


class Options(NamedTuple):
    """What a fit is asked for besides the optimum."""

    #: An earlier model to start from. Anything may have changed since, the data included.
    start: Model | None = None
    #: Whether to calibrate the probabilities of a kernel classifier.
    calibrate: bool = False
    #: For the calibration's folds, and the order in which a linear solver visits the rows.
    seed: int = 0
    #: For the choice of landmarks, which must not depend on whether there is a calibration.
    landmark_seed: int = 0
    #: Whether to show a progress bar.
    verbose: bool = False
    #: Told each thing that the user should know, and whether a limit is its cause.
    warn: Callable[[str, bool], None] = lambda message, cut_short: None


def gram_of(spec: Spec, data: Dataset, scale_gamma: bool, memory: float) -> Gram:
    """The kernel matrix of a training set. See `make_gram`."""
    # The coefficients of a one-class or a restricted model do not sum to zero.
    free_origin = spec.kind != "one-class" and spec.max_vectors is None
    options = {"scale_gamma": scale_gamma, "free_origin": free_origin}
    X, streams = data.X, spec.max_vectors and spec.kernel.built_in and not spec.kernel.explicit
    if streams and isinstance(X, np.ndarray) and copied_bytes(X) > memory / 2:
        X = StreamedMatrix(X)
    return make_gram(spec.kernel, X, weights=data.weights, memory=memory, **options)


def formulation_of(spec: Spec, gram: Gram) -> Formulation:
    if spec.C is None:
        assert spec.nu is not None
        return OneClass(spec.nu, gram) if spec.kind == "one-class" else NuMargin(spec.nu)
    if spec.kind == "classification":
        return HardMargin(gram) if math.isinf(spec.C) else SoftMargin(spec.C)
    return (
        EpsilonRegression(spec.C, spec.epsilon)
        if spec.nu is None
        else NuRegression(spec.C, spec.nu)
    )


def train(spec: Spec, data: Dataset, gram: Gram | None, limits: Limits, options: Options) -> Model:
    """The model of that spec, with its outcome. `gram` is from `gram_of`, or None if linear."""
    if gram is None:
        return _train_linear(spec, data, limits, options)
    if spec.max_vectors is None:
        return _train_kernel(spec, data, gram, limits, options)
    sampler = _sampler(spec, data, gram, options.landmark_seed)
    found = _small_exact_fit(spec, data, gram, limits, options, sampler)
    if isinstance(found, Model):
        return found
    landmarks = sampler.choose(found, spec.max_vectors)
    del sampler  # which has two numbers for each row
    return _train_kernel(spec, data, gram, limits, options, landmarks)


def _sampler(spec: Spec, data: Dataset, gram: Gram, seed: int) -> Sampler:
    """Raise if the model cannot be restricted."""
    if not (gram.kernel.built_in and gram.kernel.definite):
        raise ValueError(
            "max_vectors needs a built-in kernel that is positive semi-definite: any but "
            "'sigmoid', or 'poly' with coef0 < 0. Choose another, or leave max_vectors out."
        )
    if math.inf == spec.C:
        raise ValueError("max_vectors needs a finite C: a few vectors may allow no hard margin.")
    sampler = Sampler(data, seed)
    if spec.max_vectors and spec.max_vectors < sampler.n_classes:
        raise ValueError(
            f"max_vectors={spec.max_vectors} is too few for {sampler.n_classes} classes, each of "
            "which needs vectors of its own. Raise max_vectors."
        )
    return sampler


def _small_exact_fit(
    spec: Spec, data: Dataset, gram: Gram, limits: Limits, options: Options, sampler: Sampler
) -> Model | Indices:
    """The exact model if it has few enough support vectors, or else those of a sample."""
    most = spec.max_vectors or 0
    for sample in sampler.samples(most):
        loose = Limits(STAGE_TOL, SAMPLE_STEPS * sample.sum(), memory=limits.memory)
        part = Dataset(data.X, data.targets, data.weights * sample, data.class_weights)
        functions = KernelFit(formulation_of(spec, gram), part.tasks, gram, loose).run()
        support = np.unique(functions.support.joined)
        if len(support) > HOPELESS_VECTORS * most or (len(support) and limits.reached(0)):
            return support
    limits = replace(limits, max_iter=math.inf)  # which counts a restricted fit's passes
    model = _train_kernel(spec, data, gram, limits, options._replace(calibrate=False))
    if len(model.support) > most:
        return model.support
    if options.calibrate:  # the same fit again, now that it is known to serve
        return _train_kernel(spec, data, gram, limits.from_now(), options)
    return model


def _train_kernel(
    spec: Spec,
    data: Dataset,
    gram: Gram,
    limits: Limits,
    options: Options,
    landmarks: Indices | None = None,
) -> Model:
    formulation, tasks = formulation_of(spec, gram), data.tasks
    if not gram.kernel.built_in:
        _check_supplied(gram, tasks.weighted_rows[0], options)
    if isinstance(formulation, HardMargin):
        refuse_contradictions(data.X, tasks.weighted_rows[0], data.targets)
    start = _warm_start(spec, options.start, len(tasks))
    limits = limits.shared(len(tasks)) if start else limits
    progress = _progress(spec, data, gram, limits) if options.verbose else None
    fit = KernelFit(formulation, tasks, gram, limits, start, _folds(data, options), progress)
    if landmarks is None:
        functions = _with_closed_tube(fit, fit.run())
    else:
        functions = RestrictedFit(fit, landmarks).run()
    model = _concluded(assemble(spec, data, gram, functions), functions, fit)
    if progress:
        worst = model.certificate(
            None if data.class_weights is None else np.arange(model.n_classes)
        )
        progress.close(worst.kkt_violation, worst.status)
    if functions.cut_short.any():
        message = "The calibration was cut short, so the probabilities may be far off."
        options.warn(f"{message} Raise max_time or max_iter.", True)
    return model


def _progress(spec: Spec, data: Dataset, gram: Gram, limits: Limits) -> Progress:
    """A bar, which names `max_vectors` if the fit is long and could take it."""
    takes_it = spec.kind == "one-class" or (spec.nu is None and math.inf != spec.C)
    could = takes_it and gram.kernel.built_in and gram.kernel.definite and not spec.max_vectors
    advice = "An exact fit of so many rows may take minutes. max_vectors=1000 is far quicker."
    progress = Progress(len(data.tasks), limits.tol, advice if could else "")
    if np.square(data.tasks.sizes, dtype=float).sum() * gram.cost > LONG_FIT_CYCLES:
        progress.advise()
    return progress


def _train_linear(spec: Spec, data: Dataset, limits: Limits, options: Options) -> Model:
    with forks.importing:  # late, to spare a kernel model's start-up
        from karush.linear.data import LinearData, LinearTask
        from karush.linear.fit import LinearFit
    rows = LinearData(LinearTask.of(spec, data.targets, data.weights, data.class_weights), data.X)
    return LinearFit(spec, rows, limits, options.seed, options.start, options.verbose).run()


def _check_supplied(gram: Gram, rows: Indices, options: Options) -> None:
    refuse_distances(gram, rows)
    if not gram.symmetric:
        message = (
            "The kernel matrix is not symmetric, so the model is fitted to its symmetric part, "
            "(K + K.T) / 2. If that is not just noise, check the order of its rows and columns."
        )
        options.warn(message, False)


def _warm_start(spec: Spec, earlier: Model | None, n_functions: int) -> WarmStart | None:
    if earlier is None or len(earlier.intercepts) != n_functions:
        return None
    growth = spec.C / (earlier.spec.C or spec.C) if spec.C else math.nan
    functions = DecisionFunctions.of_model(earlier)
    return WarmStart(functions.support, functions.beta, growth)


def _folds(data: Dataset, options: Options) -> Folds | None:
    if not options.calibrate or data.class_weights is None:
        return None
    weights = data.weights * (data.class_weights[data.targets] > 0)
    folds = Folds.deal(data, weights, options.seed)
    counts = np.bincount(data.targets[folds.observations > 0])
    if few := np.count_nonzero((counts > 0) & (counts < FOLDS)):
        message = (
            f"There are too few rows to calibrate: {few} of the classes have fewer than {FOLDS} "
            "distinct ones, so their probabilities are unreliable. Give more rows."
        )
        options.warn(message, False)
    return folds


def _with_closed_tube(fit: KernelFit, found: DecisionFunctions) -> DecisionFunctions:
    """A better solution of a ν-regression that float64 could not finish, if there is one.

    If the tube closes, a row's two variables overlap and their difference has few digits. The
    optimum is then also that of ε = 0, where they do not.
    """
    tube, figures = fit.formulation, found.figures[0]
    beyond_reach = CODES[Status.PRECISION_LIMIT], CODES[Status.STALLED]
    if not (isinstance(tube, NuRegression) and figures["status"] in beyond_reach):
        return found
    other = replace(fit, formulation=EpsilonRegression(tube.C, 0.0), start=None).run()
    allowed = tube.C * tube.nu * fit.tasks.weighted_rows[1].sum()
    better = converged(other.figures)[0] or not 0 < figures["primal"] < other.figures["primal"][0]
    other.certain[:] = False  # it is yet to be judged as a solution of this problem
    return other if better and np.abs(other.beta.joined).sum() <= allowed else found


def _concluded(model: Model, functions: DecisionFunctions, fit: KernelFit) -> Model:
    """The model with its outcome, after an audit if rounding has left any verdict in doubt."""
    audit = Audit(model, fit.formulation, fit.tasks, fit.gram, fit.limits.tol)
    if not functions.certain.all():
        overrule(functions.figures, audit.figures)
    (solved,) = fit.tasks.sizes.nonzero()
    figures = functions.figures[solved]
    outcome = Outcome(
        figures, solved, audit.definite(figures), functions.iterations, functions.history
    )
    return replaced(model, outcome=outcome)
