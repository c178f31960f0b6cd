"""The `karush` command's arguments. The work is imported late, so that --help is quick."""

from collections.abc import Callable
from functools import partial
from inspect import Signature, signature
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import typer
from typer.models import OptionInfo

import karush
from karush.cli.errors import guarded
from karush.cli.loading import load
from karush.runtime.files import check_output


class _Commands(typer.Typer):
    def __call__(self, *arguments: object, **options: object) -> object:
        # On Windows, Click would take `--missing ?` or `--drop x[1]` for a pattern of file names.
        return super().__call__(*arguments, windows_expand_args=False, **options)


main = _Commands(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _reading(help: str, *names: str, metavar: str | None = None) -> OptionInfo:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Reading the data")


def _columns(help: str) -> OptionInfo:
    return typer.Option(help=f"{help} Repeatable.", metavar="COL", rich_help_panel="Columns")


def _option(
    panel: str,
    help: str,
    *names: str,
    metavar: str | None = "N",
    min: float | None = None,
    max: float | None = None,
) -> OptionInfo:
    return typer.Option(*names, help=help, metavar=metavar, min=min, max=max, rich_help_panel=panel)


_svm, _scores = partial(_option, "The model"), partial(_option, "Honest scores")
_decision, _prepare = partial(_option, "The decision"), partial(_option, "Columns")


def _target(help: str) -> OptionInfo:
    """It is a list only so that a second one is seen, and refused."""
    return typer.Option(help=help, metavar="COL")


def _output(help: str) -> OptionInfo:
    return typer.Option("--output", "-o", help=help, dir_okay=False)


Data = Annotated[Path, typer.Argument(help="CSV, TSV, ARFF, Parquet, xlsx or LIBSVM text.")]
Model = Annotated[Path, typer.Argument(help="A file from 'karush fit' or karush.save.")]
Target = Annotated[list[str] | None, _target("The target's column, if the model lacks it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _reading_options(
    separator: Annotated[
        str | None, _reading("One character, or 'tab'. By default , ; | tab or spaces.")
    ] = None,
    no_header: Annotated[
        bool, _reading("The first row is data. Columns go by number, from 1.", "--no-header")
    ] = False,
    decimal: Annotated[
        Literal[".", ","] | None, _reading("The decimal mark, if it is in doubt.")
    ] = None,
    encoding: Annotated[str, _reading("Such as cp1252 or utf-16.")] = "utf-8",
    sheet: Annotated[str | None, _reading("A workbook's sheet.")] = None,
    missing: Annotated[
        list[str] | None, _reading("A cell that means empty. Repeatable.", metavar="TEXT")
    ] = None,
    lenient: Annotated[
        bool, _reading("Take bad numbers, and the end of a short row, as empty.", "--lenient")
    ] = False,
    trust_quotes: Annotated[
        bool, _reading("Let a quoted cell hold what looks like more rows.", "--trust-quotes")
    ] = False,
) -> None:
    """The options of every command that reads data."""


def _reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer those options in place of a command's `**reading`."""
    *own, _ = signature(command).parameters.values()
    shared = signature(_reading_options).parameters.values()
    vars(command)["__signature__"] = Signature([*own, *shared])
    return command


def _run(command: str, arguments: dict[str, Any], module: str = "") -> None:
    """Call the function of that name, which by default is in the module of that name."""

    def action() -> int | None:
        if len(targets := arguments.get("target") or [None]) > 1:
            raise ValueError("--target is given more than once. A model predicts one column.")
        inputs = (arguments[name] for name in ("model", "data") if name in arguments)
        check_output(arguments.get("output"), *inputs)
        function = getattr(load(f"karush.cli.{module or command}"), command)
        given = arguments | arguments.get("reading", {}) | {"target": targets[0]}
        return function(SimpleNamespace(**given))

    raise typer.Exit(guarded(action, failure=2))


def _version(asked: bool) -> None:
    if asked:
        print(f"karush {karush.__version__}")
        raise typer.Exit


@main.callback()
def _(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Fast, certified support vector machines: from a table to a deployed model."""


@main.command()
@_reads_data
def fit(
    data: Data,
    target: Annotated[list[str] | None, _target("The column to predict, in a table.")] = None,
    output: Annotated[Path, _output("The model file to write.")] = Path("model.karush"),
    json: Json = False,
    task: Annotated[
        Literal["classification", "regression", "anomaly"] | None,
        _svm(
            "classification, regression or anomaly. By default, as the target suggests.",
            metavar="TASK",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        _svm(
            "What the search goes by: auc, average-precision, log-loss, accuracy, "
            "balanced-accuracy or f1; r2, rmse, mae or mape.",
            metavar="NAME",
        ),
    ] = None,
    kernel: Annotated[
        str | None, _svm("By default the best of linear, rbf and laplacian.", metavar="NAME")
    ] = None,
    C: Annotated[
        list[float] | None, _svm("Fix C, or repeat it to give a grid.", "--C", "-C")
    ] = None,
    gamma: Annotated[list[float] | None, _svm("Fix gamma, or repeat it to give a grid.")] = None,
    epsilon: Annotated[
        float | None, _svm("For regression, in standard deviations of the target.", min=0)
    ] = None,
    balanced: Annotated[
        bool | None, _svm("Give each class the same total weight.", metavar="")
    ] = None,
    log_target: Annotated[bool | None, _svm("Fit the target's logarithm.", metavar="")] = None,
    calibrate: Annotated[bool, _svm("Fit class probabilities.", metavar="")] = True,
    max_vectors: Annotated[
        int | None, _svm("Keep at most this many support vectors: quick for many rows.", min=1)
    ] = None,
    exact: Annotated[bool, _svm("Never limit the support vectors.", "--exact", metavar="")] = False,
    device: Annotated[
        str | None, _svm("Fit on a GPU: cuda, or cuda:1 for the second.", metavar="NAME")
    ] = None,
    group: Annotated[
        str | None, _scores("Score on new values of it, such as customers.", metavar="COL")
    ] = None,
    time: Annotated[
        str | None, _scores("Score on later dates or numbers in it.", metavar="COL")
    ] = None,
    shuffle: Annotated[
        bool, _scores("Split at random, and notice no groups or time.", "--shuffle", metavar="")
    ] = False,
    holdout: Annotated[float, _scores("The share of rows held out.", min=0, max=0.5)] = 0.2,
    folds: Annotated[
        int | None, _scores("Folds for tuning. By default 5, or fewer of many rows.", min=2)
    ] = None,
    tune_rows: Annotated[int, _scores("Tune on at most this many rows.", min=20)] = 6000,
    seed: Annotated[int, _scores("For the split and the folds.", min=0)] = 0,
    positive: Annotated[
        str | None, _decision("Of two classes, the one that is sought.", metavar="LABEL")
    ] = None,
    threshold: Annotated[
        float | None, _decision("Predict it from this probability up.", min=0, max=1)
    ] = None,
    precision: Annotated[
        float | None, _decision("Choose the threshold for this precision.", min=0, max=1)
    ] = None,
    recall: Annotated[
        float | None, _decision("Choose the threshold for this recall.", min=0, max=1)
    ] = None,
    contamination: Annotated[
        float | None, _decision("The share of rows that are anomalies: 0.01.", min=1e-9, max=0.5)
    ] = None,
    numeric: Annotated[list[str] | None, _columns("Use as numbers.")] = None,
    categorical: Annotated[list[str] | None, _columns("Use as categories.")] = None,
    text: Annotated[list[str] | None, _columns("Use as words, by TF-IDF.")] = None,
    drop: Annotated[list[str] | None, _columns("Do not use.")] = None,
    date_format: Annotated[
        str | None, _prepare("Such as %d/%m/%Y. What it reads is dates.", metavar="FORMAT")
    ] = None,
    impute: Annotated[
        Literal["median", "mean", "zero"], _prepare("For empty numbers.", metavar=None)
    ] = "median",
    scaling: Annotated[
        Literal["standard", "log", "quantile", "common", "range"] | None,
        _prepare("standard, log, quantile, common or range.", metavar="NAME"),
    ] = None,
    scale: Annotated[bool, _prepare("Scale numbers at all.", metavar="")] = True,
    weigh_columns: Annotated[
        bool | None, _prepare("Weigh each column by its effect.", metavar="")
    ] = None,
    **reading: object,
) -> None:
    """Prepare the columns, tune, score on held-out rows, and save a certified model."""
    _run("fit", locals())


@main.command()
@_reads_data
def predict(
    model: Model,
    data: Data,
    output: Annotated[Path | None, _output("A CSV file. By default, standard output.")] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    scores: Annotated[bool, typer.Option("--scores", help="Add the decision values.")] = False,
    keep: Annotated[list[str] | None, _columns("Copy to the output, such as an id.")] = None,
    target: Target = None,
    json: Annotated[bool, typer.Option("--json", help="Write a JSON object a line.")] = False,
    **reading: object,
) -> None:
    """Write one prediction for each row, in order."""
    _run("predict", locals())


@main.command()
@_reads_data
def certify(
    model: Model,
    data: Data,
    target: Target = None,
    tol: Annotated[float | None, typer.Option(help="By default, the model's own.", min=0)] = None,
    json: Json = False,
    **reading: object,
) -> None:
    """Recompute the certificate from the training data. Exit status 1 if it is not optimal."""
    _run("certify", locals())


@main.command()
@_reads_data
def explain(
    model: Model,
    data: Data,
    row: Annotated[
        int | None, typer.Option(help="Explain this data row, from 1.", min=1, metavar="N")
    ] = None,
    training: Annotated[
        Path | None, typer.Option(help="The training file, if DATA is another.", metavar="FILE")
    ] = None,
    target: Target = None,
    json: Json = False,
    **reading: object,
) -> None:
    """Say which columns matter, or which columns and training rows decide one row."""
    _run("explain", locals())


@main.command()
def inspect(model: Model, json: Json = False) -> None:
    """Show a model's columns, parameters, scores and certificate."""
    _run("inspect", locals(), "model_only")


@main.command()
@_reads_data
def report(
    model: Model,
    data: Data,
    output: Annotated[Path, _output("The page to write.")] = Path("report.html"),
    target: Target = None,
    json: Json = False,
    **reading: object,
) -> None:
    """Write one self-contained page with the certificate, scores and plots."""
    _run("report", locals())


@main.command()
def export(
    model: Model,
    output: Annotated[Path, _output("The ONNX file to write.")] = Path("model.onnx"),
    dtype: Annotated[
        Literal["float64", "float32"], typer.Option(help="Of the inputs.")
    ] = "float64",
    json: Json = False,
) -> None:
    """Write the model as ONNX, with its preprocessing."""
    _run("export", locals(), "model_only")


@main.command()
def warm_up() -> None:
    """Compile the solvers now, as for a container image, so that no later run has to."""
    _run("warm_up", {})
