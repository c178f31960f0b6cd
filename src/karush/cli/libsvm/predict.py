"""The command karush-svm-predict, which stands in for LIBSVM's svm-predict.

It applies a LIBSVM model file to a data file. Its output file and its messages have LIBSVM's form,
because scripts parse them.
"""

import numpy as np

from karush.cli.libsvm.options import Kind, Option, Tool
from karush.libsvm.lines import read_whole
from karush.libsvm.model_file import REGRESSORS, LibsvmModel, read_model
from karush.libsvm.text import read_examples
from karush.runtime import threads
from karush.runtime.arrays import Floats
from karush.runtime.files import check_output, replacing


def _mean(values: Floats) -> float:
    """The mean, or NaN without a warning if there are no values."""
    return float(values.mean()) if len(values) else np.nan


def regression_scores(predicted: Floats, y: Floats) -> list[str]:
    """The two lines in which LIBSVM scores a regression."""
    with np.errstate(all="ignore"):  # a constant has no correlation
        a, b = predicted - _mean(predicted), y - _mean(y)
        error, correlation = _mean((predicted - y) ** 2), (a @ b) ** 2 / ((a @ a) * (b @ b))
    return [f"Mean squared error = {error:g}", f"Squared correlation coefficient = {correlation:g}"]


def noise_model(model: LibsvmModel) -> str:
    """LIBSVM's description of the Laplace distribution fitted to a regression's residuals."""
    return (
        "Prob. model for test data: target value = predicted value + z,\n"
        f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={model.lists['probA'][0]:g}"
    )


def _summary(model: LibsvmModel, predicted: Floats, y: Floats, probability: bool) -> list[str]:
    lines = []
    if model.calibrated and not probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    if model.svm_type in REGRESSORS:
        lines += [noise_model(model)] if probability else []
        return lines + [f"{score} (regression)" for score in regression_scores(predicted, y)]
    correct = predicted == y
    return [
        *lines,
        f"Accuracy = {_mean(correct) * 100:g}% ({correct.sum()}/{len(y)}) (classification)",
    ]


def _predict(data: str, model_file: str, output: str, probability: bool, quiet: bool) -> None:
    check_output(output, data, model_file)
    model, (X, y) = read_model(model_file), read_examples(data, any_label=True)
    if probability and not model.calibrated:
        raise ValueError(f"{model_file} does not support probability estimates. Train with -b 1.")
    if not model.kernel.built_in and len(y) and X.shape[1] <= model.vectors.data.max(initial=0):
        raise ValueError(f"{data} needs a precomputed kernel value for each training row.")
    with threads.using(None):
        predicted, probabilities = model.predict(X, probability)
    lines = [f"{value:.17g}" for value in predicted.tolist()]
    if probabilities is not None:
        form, labels = "%s" + " %g" * probabilities.shape[1], model.lists.get("label")
        rows = zip(lines, probabilities.tolist(), strict=True)
        first = "label normal outlier" if labels is None else f"labels {' '.join(map(str, labels))}"
        lines = [first, *(form % (label, *row) for label, row in rows)]
    with replacing(output) as file:
        file.write("\n".join([*lines, ""]).encode())
    if not quiet:
        print(*_summary(model, predicted, y, probability), sep="\n")


#: svm-predict takes any number but 0 to mean 1.
_SWITCH = Kind("0 or 1", read_whole, lambda _: True)

main = Tool(
    "karush-svm-predict [options] test_file model_file output_file",
    {
        "-b": Option("probability", "1 to predict probabilities", 0, (_SWITCH,)),
        "-q": Option("quiet", "print nothing"),
    },
    (3,),
    _predict,
)
