"""karush fit: plan the columns, tune and score on one split, then fit to all the rows."""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

from sklearn.base import BaseEstimator

import karush
from karush.cli.inputs import number_columns, source_of
from karush.cli.scoring import actual, baselines, scores
from karush.cli.splits import Shuffled, copies_of
from karush.cli.summary import summarise
from karush.cli.terminal import show, working
from karush.estimators.storage import save, snapshot
from karush.kernels import BUILT_IN, kernel_named
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Indices, Matrix
from karush.tables.cells import LABEL, Cells, Findings, Table, take_rows
from karush.tables.column_types import Kind, Plan, make_plan
from karush.tables.encode import (
    FAR,
    UNSEEN,
    Categorical,
    ClassColumn,
    Feature,
    Numeric,
    Preparation,
)
from karush.tables.header import listed, locate
from karush.tables.model import TableModel, encode_table
from karush.tables.read import stream_libsvm, stream_table


def _table(given: SimpleNamespace) -> Table:
    source, dropped = source_of(given), given.drop or ()
    if given.target is not None:
        worded = [*dropped, *(given.categorical or ())]
        source = replace(source, worded=worded, dropped=dropped, verbatim=[given.target])
        (table,) = stream_table(source, [given.target], others=True, whole=True)
        return table
    if source.tabular or given.no_header or given.numeric or given.categorical or given.drop:
        names = list(next(stream_table(source, [], others=True)))
        raise ValueError(f"Give --target, the column to predict. The columns are {listed(names)}.")
    try:
        return next(stream_libsvm(source, whole=True))
    except ValueError as error:
        raise ValueError(f"{error} If it is a table, and not LIBSVM text, give --target.") from None


def _plan(given: SimpleNamespace) -> Plan:
    if given.no_header:
        number_columns(given)
    table, target = _table(given), given.target or LABEL
    names, told = list(table), dict[str, Kind]()
    flags: dict[Kind, list[str] | None]
    flags = {Numeric: given.numeric, Categorical: given.categorical, "dropped": given.drop}
    for kind, chosen in flags.items():
        for at in locate(names, chosen or (), given.data).values():
            if names[at] == target:
                raise ValueError(f"{target!r} is the target, whose type is set by --task.")
            if told.setdefault(names[at], kind) != kind:
                raise ValueError(f"Give {names[at]!r} one of --numeric, --categorical and --drop.")
    plan = make_plan(table, target, given.task and given.task == "classification", told)
    if given.balanced and not plan.classifies:
        raise ValueError(f"--balanced weighs classes. If {target!r} holds them, give --task.")
    return plan


@dataclass(frozen=True)
class _Training:
    """Some rows, encoded with what is learned from them alone."""

    features: tuple[Feature, ...]
    target: ClassColumn | Numeric
    X: Matrix
    y: Floats
    findings: Findings

    @classmethod
    def of(cls, plan: Plan, table: Table, given: SimpleNamespace) -> "_Training":
        how, findings = Preparation(given.scale, given.impute), Findings()
        features = tuple(kind.learn(table[name], how) for name, kind in plan.kinds.items())
        cells = table[plan.target]
        target = ClassColumn.learn(cells) if plan.classifies else Numeric.learn_target(cells)
        X, y = encode_table(features, table, findings), target.encode(cells, findings).ravel()
        return cls(features, target, X, y, findings)

    def settings(self, given: SimpleNamespace) -> dict[str, Plain]:
        """The parameters that are not tuned."""
        settings = {"kernel": given.kernel, "verbose": sys.stderr.isatty()}
        if isinstance(self.target, ClassColumn):
            return settings | {"class_weight": "balanced" if given.balanced else None}
        return settings | {"epsilon": given.epsilon}

    def model(
        self, parameters: dict[str, Plain], given: SimpleNamespace, history: Plain
    ) -> TableModel:
        if isinstance(self.target, ClassColumn):
            estimator = karush.SVC(probability=given.calibrate)
        else:
            estimator = karush.SVR()
        estimator.set_params(max_vectors=given.max_vectors, random_state=given.seed)
        estimator.set_params(**self.settings(given), **parameters).fit(self.X, self.y)
        saved = snapshot(estimator.set_params(verbose=False))
        return TableModel(self.features, self.target, tuple(given.missing or ()), saved, history)


def _decimal_mark(plan: Plan) -> str | None:
    """The mark that the numbers were read with. If nothing settled it, the plan gets a note."""
    if decimal := plan.table[plan.target].number_format.decimal:
        return decimal
    names = [name for name, kind in plan.kinds.items() if kind is Numeric]
    for name in names if plan.classifies else [plan.target, *names]:
        cells: Cells = plan.table[name]
        if (marked := cells.marked).any():
            plan.notes.append(
                f"{name}: {cells.cite(marked)} is read as a decimal. If its point groups "
                "thousands, give --decimal ,"
            )
            return "."
    return None


def _stage(message: str) -> None:
    if sys.stderr.isatty():
        print(message, file=sys.stderr)


def _search(
    training: _Training, n: int, folds: list[tuple[Indices, Indices]], given: SimpleNamespace
) -> BaseEstimator:
    """A search on the first n rows."""
    kind: type[BaseEstimator]
    kind, metric = karush.SVRCV, "r2"
    if isinstance(training.target, ClassColumn):
        kind, metric = karush.SVCCV, "balanced_accuracy" if given.balanced else "accuracy"
    search = kind(Cs=given.C, gammas=given.gamma, cv=folds, scoring=metric)
    _stage(f"Tuning on {n:,} rows")
    with warnings.catch_warnings(action="ignore"):  # about rare classes, and settings not chosen
        return search.set_params(**training.settings(given)).fit(training.X[:n], training.y[:n])


def _untuned(given: SimpleNamespace, why: str) -> tuple[dict[str, Plain], dict[str, Plain]]:
    chosen = {"C": (given.C or [1.0])[0], "gamma": (given.gamma or ["scale"])[0]}
    return chosen, {"description": f"none: {why}"}


def _tune(
    training: _Training, rows: Shuffled, given: SimpleNamespace
) -> tuple[dict[str, Plain], dict[str, Plain]]:
    """C and gamma, and an account of how they were found."""
    total = len(training.y)
    n = min(total, given.tune_rows)
    folds = rows.folds(n, given.folds, given.seed)
    if not (n_folds := len(folds)):
        return _untuned(given, "too few rows")
    search = _search(training, n, folds, given)
    settings = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    tried = [setting | {"score": float(score)} for setting, score in settings]
    used = f"a sample of {n:,} of the {total:,} rows" if n < total else f"{n:,} rows"
    description = f"best {search.scoring} of {len(tried)} settings, in {n_folds} folds of {used}"
    account = {"description": description, "rows": n, "tried": tried, "best": search.best_index_}
    return search.best_params_, account


def _held_out(
    plan: Plan, training: _Training, model: TableModel, rows: Indices
) -> dict[str, Plain]:
    table, target = take_rows(plan.table, rows), training.target
    X = encode_table(training.features, table, Findings())
    y = actual(target, table[plan.target])
    guesses = {"this SVM": model.predictions(X), **baselines(target, training.X, training.y, X)}
    return {
        "title": f"Scores on {len(rows):,} held-out rows, before the final fit to all the rows",
        "rows": len(rows),
        "results": {name: scores(target, y, guess) for name, guess in guesses.items()},
    }


def _why(plan: Plan, given: SimpleNamespace) -> str:
    if given.task:
        return "as --task says"
    count = len(set(plan.table[plan.target].words))
    what = "values" if plan.classifies else "numbers"
    return f"it has {count:,} different {what} (--task overrides)"


def _choose(
    plan: Plan, whole: _Training, given: SimpleNamespace
) -> tuple[dict[str, Plain], dict[str, Plain]]:
    """C and gamma, and the history of their tuning and scoring."""
    copies = copies_of(whole.X, plan.notes)
    rows = Shuffled.of(copies, whole.y if plan.classifies else None, given.seed)
    kept, held = rows.split(given.holdout)
    training = cache(lambda: _Training.of(plan, take_rows(plan.table, kept), given))
    fixed = len(given.C or ()) == 1 and (
        not kernel_named(given.kernel).has_gamma or len(given.gamma or ()) == 1
    )
    if fixed:
        parameters, tuning = _untuned(given, "given by flags")
    else:
        parameters, tuning = _tune(training(), rows, given)
    held_out = None
    if len(held) > 1:
        _stage(f"Fitting {len(kept):,} rows, to score the other {len(held):,}")
        held_out = _held_out(plan, training(), training().model(parameters, given, {}), held)
    elif given.holdout:
        plan.notes.append("Too few rows were held out to give a score.")
    return parameters, {"rows": len(whole.y), "tuning": tuning, "held_out": held_out}


def fit(given: SimpleNamespace) -> None:
    if given.kernel not in BUILT_IN:
        raise ValueError(f"--kernel must be one of {listed(list(BUILT_IN))}, not {given.kernel!r}.")
    if given.gamma and not kernel_named(given.kernel).has_gamma:
        raise ValueError(f"The {given.kernel} kernel has no gamma. Leave out --gamma.")
    with working("Reading"):
        plan = _plan(given)
    training, decimal = _Training.of(plan, plan.table, given), _decimal_mark(plan)
    parameters, history = _choose(plan, training, given)
    _stage(f"Fitting all {history['rows']:,} rows")
    # The plan has told of the categories that are too rare to be known.
    notes = plan.notes + training.findings.lines(UNSEEN)
    if any(FAR in note for note in notes):
        notes.append("If an extreme value is a code for an empty cell, give it to --missing.")
    history |= {"why": _why(plan, given), "set_aside": plan.set_aside, "notes": notes}
    model = training.model(parameters, given, history)
    model = replace(model, decimal=decimal, layout=tuple(plan.table))
    save(model, given.output)
    show(summarise(model) | {"output": str(given.output)}, given.json)
