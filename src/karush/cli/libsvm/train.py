"""karush-svm-train."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from karush.certificate import Status
from karush.cli.errors import warn
from karush.cli.libsvm.fitting import Fit, Job
from karush.cli.libsvm.options import (
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    Kind,
    Option,
    Tool,
    up_to,
)
from karush.cli.libsvm.predict import noise_model, regression_scores
from karush.kernels import Kernel, kernel_named
from karush.libsvm.lines import format_error, read_number, read_whole
from karush.libsvm.model_file import (
    CLASSIFIERS,
    KERNELS,
    REGRESSORS,
    TYPES,
    kernel_columns,
    serials_of,
    write_model,
)
from karush.libsvm.text import no_rows, read_examples, select_columns
from karush.limits import Limits
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.files import check_output
from karush.spec import Spec
from karush.training.formulations import largest_nu
from karush.training.tasks import Dataset
from karush.training.train import gram_of


def _class_weights(uses: list[list[str]], labels: Floats) -> Floats:
    """As in LIBSVM, the weights that are given for one label multiply."""
    weights = np.ones(len(labels))
    for flag, word in uses:
        if (label := NUMBER.read("-w", flag[2:])) in labels:
            weights[labels == label] *= NOT_NEGATIVE.read(flag, word)
        else:
            warn(f"class label {label:g} specified in weight is not found.")
    return weights


def _labels(data: str, y: Floats, given: SimpleNamespace) -> tuple[Floats, Indices, Floats]:
    """The labels, each row's place among them, and their weights.

    They are in order of first appearance, except that +1 comes before a lone -1.
    """
    for row in np.flatnonzero((y % 1 != 0) | (np.abs(y) >= 2**31)):
        cause = f"the class label {y[row]} is not a 32-bit whole number. For regression, use -s 3"
        raise format_error(data, int(row) + 1, cause)
    values, firsts, codes, counts = np.unique_all(y.astype(np.int64))
    order = np.array([1, 0]) if values.tolist() == [-1, 1] else np.argsort(firsts)
    weights = _class_weights(given.weights, values[order])
    if len(values) == 1:
        warn(f"training data in only one class: {values[0]} will always be predicted.")
    largest = largest_nu(counts.min(), counts.max())
    if TYPES[given.svm_type] == "nu_svc" and given.nu * (1 - 1e-12) > largest:
        raise ValueError(f"specified nu is infeasible: these classes allow -n up to {largest:g}.")
    return values[order], np.argsort(order)[codes], weights


def _job(data: str, given: SimpleNamespace) -> Job:
    svm_type, name = TYPES[given.svm_type], list(KERNELS.values())[given.kernel_type][0]
    X, y = read_examples(data, any_label=svm_type == "one_class")
    if not len(y):
        raise no_rows(data)
    if given.weights and svm_type != "c_svc":
        warn("-w applies only to -s 0, and is ignored.")
        given.weights = []
    if len(y) < 2 and (given.folds or (given.probability and svm_type in REGRESSORS)):
        raise ValueError(f"-v and -b 1 hold rows out, and {data} has only one.")
    gamma = given.gamma or 1 / max(X.shape[1] - 1, 1)
    spec, features, vectors = (
        _spec(given, kernel_named(name, gamma, given.degree, given.coef0)),
        X,
        X,
    )
    if not spec.kernel.built_in:
        features = kernel_columns(X, serials_of(X, X.shape[1] - 1, data, 1))
        vectors = select_columns(X, np.array([0]))
    labels, rows = None, Dataset(features, y, np.ones(len(y)))
    if svm_type in CLASSIFIERS:
        labels, codes, class_weights = _labels(data, y, given)
        rows = replace(rows, targets=codes, class_weights=class_weights)
    limits = Limits(given.tol, memory=given.cache * 2.0**20, shrinking=bool(given.shrinking))
    gram = gram_of(spec, rows, False, limits.memory)
    return Job(svm_type, spec, rows, gram, limits, X, y, vectors, labels)


def _spec(given: SimpleNamespace, kernel: Kernel) -> Spec:
    return [
        Spec("classification", kernel, C=given.cost),
        Spec("classification", kernel, nu=given.nu),
        Spec("one-class", kernel, nu=given.nu),
        Spec("regression", kernel, C=given.cost, epsilon=given.epsilon),
        Spec("regression", kernel, C=given.cost, nu=given.nu),
    ][given.svm_type]


def _zero_margin(svm_type: str) -> str:
    if svm_type == "one_class":
        return "The margin is zero: the rows surround the kernel's origin. Raise -n, or use -t 2."
    return "The margin is zero: the classes overlap too much. Raise -n, or use -s 0."


def _announce(fits: list[Fit], quiet: bool) -> None:
    if not quiet:
        print(*(line for fit in fits for line in fit.log), sep="\n")
    failed = [each for fit in fits for each in fit.certificates if not each.converged]
    if any(each.status is Status.ZERO_MARGIN for each in failed):
        warn(f"some decisions are arbitrary. {_zero_margin(fits[0].model.svm_type)}")
    if others := [each for each in failed if each.status is not Status.ZERO_MARGIN]:
        warn(f"not optimal ({others[0]}). Scale the features, lower -c or raise -e.")


def _cross_validate(job: Job, given: SimpleNamespace) -> None:
    predicted, fits = job.cross_validate(
        given.folds, bool(given.probability and job.labels is not None)
    )
    _announce(fits, given.quiet)
    scores = [f"Accuracy = {100 * np.mean(predicted == job.y):g}%"]
    for score in regression_scores(predicted, job.y) if job.svm_type in REGRESSORS else scores:
        print(f"Cross Validation {score}")


def _train(data: str, model_file: str | None = None, **settings: object) -> None:
    given = SimpleNamespace(**settings)
    model_file = model_file or f"{Path(data).name}.model"
    check_output(None if given.folds else model_file, data)
    with threads.using(None):
        job = _job(data, given)
        if given.folds:
            return _cross_validate(job, given)
        fit = job.fit(np.ones(len(job.y)), given.probability)
    # Such a model is not worth writing. Under -v it only scores badly, and a search goes on.
    if {each.status for each in fit.certificates} == {Status.ZERO_MARGIN}:
        raise ValueError(_zero_margin(job.svm_type))
    if given.probability and job.svm_type in REGRESSORS:
        fit.log.append(noise_model(fit.model))
    _announce([fit], given.quiet)
    write_model(fit.model, model_file)


def _numbered(names: Iterable[str]) -> str:
    return ", ".join(f"{number} {name}" for number, name in enumerate(names))


_SHARE = Kind("a number above 0 and at most 1", read_number, lambda nu: 0 < nu <= 1)
_FOLDS = Kind("a whole number of at least 2", read_whole, lambda n: n >= 2)
#: A bound that is never met may be given as inf.
_BOUND = Kind("a number above 0", lambda word: min(read_number(word), 1e30), lambda x: x > 0)
_TYPE, _KERNEL = "svm_type", "kernel_type"

main = Tool(
    "karush-svm-train [options] training_set_file [model_file]",
    {
        "-s": Option(_TYPE, f"type: {_numbered(TYPES)}", 0, (up_to(4),)),
        "-t": Option(_KERNEL, f"kernel: {_numbered(KERNELS)}", 2, (up_to(4),)),
        "-d": Option("degree", "degree of the polynomial", 3, (up_to(2**31 - 1),), (_KERNEL, (1,))),
        "-g": Option(
            "gamma",
            "gamma (default 1 / the largest index)",
            None,
            (NOT_NEGATIVE,),
            (_KERNEL, (1, 2, 3)),
        ),
        "-r": Option(
            "coef0", "coef0 of the polynomial or sigmoid", 0.0, (NUMBER,), (_KERNEL, (1, 3))
        ),
        "-c": Option("cost", "C, for -s 0, 3 and 4", 1.0, (_BOUND,), (_TYPE, (0, 3, 4))),
        "-n": Option("nu", "nu, for -s 1, 2 and 4", 0.5, (_SHARE,), (_TYPE, (1, 2, 4))),
        "-p": Option("epsilon", "epsilon, for -s 3", 0.1, (NOT_NEGATIVE,), (_TYPE, (3,))),
        "-m": Option("cache", "megabytes of kernel values to keep", 100, (_BOUND,)),
        "-e": Option("tol", "tolerance of the KKT violation and relative gap", 0.001, (POSITIVE,)),
        "-h": Option("shrinking", "1 to shrink the problem while solving", 1, (up_to(1),)),
        "-b": Option("probability", "1 to train for probability estimates", 0, (up_to(1),)),
        "-wLABEL": Option("weights", "multiply that class's C, for -s 0", None, (NOT_NEGATIVE,)),
        "-v": Option("folds", "cross-validate in this many folds; write no model", None, (_FOLDS,)),
        "-q": Option("quiet", "print no training log"),
    },
    (1, 2),
    _train,
)
