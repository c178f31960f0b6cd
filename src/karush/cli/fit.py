"""karush fit: plan the columns, tune and score on one split, then fit to all the rows."""

import sys
import warnings
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

import karush
from karush.cli.inputs import source_of
from karush.cli.scoring import baselines, scores
from karush.cli.summary import summarise
from karush.cli.terminal import show, working
from karush.estimators.storage import save, snapshot
from karush.io.cells import Findings
from karush.io.features import Categorical, Feature, Labels, Numeric, Preparation
from karush.io.header import listed, locate
from karush.io.meaning import Plan, make_plan, take_rows
from karush.io.table_model import TableModel, encode_table
from karush.io.tables import LABEL
from karush.runtime.arrays import Floats, Indices, Matrix


def _plan(given: SimpleNamespace) -> Plan:
    source = source_of(given)
    flags = {Numeric: given.numeric, Categorical: given.categorical, "dropped": given.drop}
    told = {name: kind for kind, names in flags.items() for name in names or ()}
    if given.target is None and (source.tabular or told):
        names = list(next(source.stream([], others=True)))
        raise ValueError(f"Give --target, the column to predict. The columns are {listed(names)}.")
    if given.target is None:
        try:
            (table,) = source.stream_libsvm(whole=True)
        except ValueError as error:
            raise ValueError(
                f"{error} If it is a table, and not LIBSVM text, give --target."
            ) from None
    else:
        source = replace(source, verbatim=[given.target])
        (table,) = source.stream([given.target], others=True, whole=True)
    names = list(table)
    told = {names[at]: told[name] for name, at in locate(names, list(told), given.data).items()}
    return make_plan(
        table, given.target or LABEL, given.task and given.task == "classification", told
    )


@dataclass(frozen=True)
class _Training:
    """Some rows, encoded with what is learned from them alone."""

    features: tuple[Feature, ...]
    target: Labels | Numeric
    X: Matrix
    y: Floats
    findings: Findings

    @classmethod
    def of(cls, plan: Plan, rows: Indices, given: SimpleNamespace) -> "_Training":
        table, how, findings = (
            take_rows(plan.table, rows),
            Preparation(given.scale, given.impute),
            Findings(),
        )
        features = tuple(kind.learn(table[name], how) for name, kind in plan.kinds.items())
        cells = table[plan.target]
        target = Labels.learn(cells) if plan.classifies else Numeric.learn(cells, Preparation())
        X, y = encode_table(features, table, findings), target.encode(cells, findings).ravel()
        return cls(features, target, X, y, findings)

    def settings(self, given: SimpleNamespace) -> dict[str, Any]:
        """The parameters that are not tuned."""
        settings = {"kernel": given.kernel, "verbose": sys.stderr.isatty()}
        if isinstance(self.target, Labels):
            return settings | {"class_weight": "balanced" if given.balanced else None}
        return settings | {"epsilon": given.epsilon}

    def model(self, parameters: dict[str, Any], given: SimpleNamespace, history: Any) -> TableModel:
        if isinstance(self.target, Labels):
            estimator = karush.SVC(probability=given.calibrate, random_state=given.seed)
        else:
            estimator = karush.SVR()
        estimator.set_params(**self.settings(given), **parameters).fit(self.X, self.y)
        saved = snapshot(estimator.set_params(verbose=False))
        return TableModel(self.features, self.target, tuple(given.missing or ()), saved, history)


def _shuffled(plan: Plan, seed: int) -> Indices:
    """The rows in an order whose every beginning has the classes in proportion, and all of them."""
    cells = plan.table[plan.target]
    order = np.random.default_rng(seed).permutation(len(cells.codes))
    if not plan.classifies:
        return order
    codes = Labels.learn(cells).encode(cells, Findings())
    order, counts = order[np.argsort(codes[order], kind="stable")], np.bincount(codes)
    depths = np.concatenate([np.arange(count) / count for count in counts])
    return order[np.argsort(depths, kind="stable")]


def _stage(message: str) -> None:
    if sys.stderr.isatty():
        print(message, file=sys.stderr)


def _search(training: _Training, n: int, n_folds: int, given: SimpleNamespace) -> Any:
    """A search on the first n rows."""
    kind: Any
    kind, splitter, metric = karush.SVRCV, KFold, "r2"
    if isinstance(training.target, Labels):
        kind, splitter = karush.SVCCV, StratifiedKFold
        metric = "balanced_accuracy" if given.balanced else "accuracy"
    folds = splitter(n_folds, shuffle=True, random_state=given.seed)
    search = kind(Cs=given.C, gammas=given.gamma, cv=folds, scoring=metric)
    _stage(f"Tuning on {n:,} rows")
    with warnings.catch_warnings(action="ignore"):  # about rare classes, and settings not chosen
        return search.set_params(**training.settings(given)).fit(training.X[:n], training.y[:n])


def _tune(training: _Training, given: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """C and gamma, and an account of how they were found."""
    total = len(training.y)
    n = min(total, given.tune_rows)
    n_folds = min(given.folds, n // 2)
    if isinstance(training.target, Labels):  # every fold must train on two classes
        n_folds = min(n_folds, int(np.sort(np.bincount(training.y[:n], minlength=2))[-2]))
    fixed = len(given.C or ()) == 1 and (given.kernel == "linear" or len(given.gamma or ()) == 1)
    if fixed or n_folds < 2:
        chosen = {"C": (given.C or [1.0])[0], "gamma": (given.gamma or ["scale"])[0]}
        return chosen, {"description": f"none: {'given by flags' if fixed else 'too few rows'}"}
    search = _search(training, n, n_folds, given)
    settings = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    tried = [setting | {"score": float(score)} for setting, score in settings]
    rows = f"a sample of {n:,} of the {total:,} rows" if n < total else f"{n:,} rows"
    description = f"best {search.scoring} of {len(tried)} settings, in {n_folds} folds of {rows}"
    account = {"description": description, "rows": n, "tried": tried, "best": search.best_index_}
    return search.best_params_, account


def _held_out(plan: Plan, training: _Training, model: TableModel, rows: Indices) -> dict[str, Any]:
    table, target = take_rows(plan.table, rows), training.target
    X = encode_table(training.features, table, Findings())
    y = target.encode(table[plan.target], Findings()).ravel()
    guesses = {"this SVM": model.outputs(X)[0], **baselines(target, training.X, training.y, X)}
    return {
        "title": f"Scores on {len(rows):,} held-out rows, before the final fit to all the rows",
        "rows": len(rows),
        "results": {name: scores(target, y, guess) for name, guess in guesses.items()},
    }


def _why(plan: Plan, given: SimpleNamespace) -> str:
    count = len(set(plan.table[plan.target].words))
    if given.task:
        return "as --task says"
    if plan.classifies:
        return f"it has {count} different values (--task overrides)"
    return f"it has {count:,} different numbers (--task overrides)"


def fit(given: SimpleNamespace) -> None:
    with working("Reading"):
        plan = _plan(given)
    order = _shuffled(plan, given.seed)
    kept, held = np.split(order, [len(order) - int(given.holdout * len(order))])
    training = _Training.of(plan, kept, given)
    parameters, tuning = _tune(training, given)
    held_out = None
    if len(held) > 1:
        _stage(f"Fitting {len(kept):,} rows, to score the other {len(held):,}")
        held_out = _held_out(plan, training, training.model(parameters, given, {}), held)
    else:
        plan.notes.append("Too few rows were held out to give a score.")
    _stage(f"Fitting all {len(order):,} rows")
    training = _Training.of(plan, np.arange(len(order)), given)
    history = {"why": _why(plan, given), "rows": len(order), "set_aside": plan.set_aside}
    history |= {
        "decimal": plan.table[plan.target].spelling.decimal,
        "tuning": tuning,
        "held_out": held_out,
        "notes": plan.notes + training.findings.lines(),
    }
    model = training.model(parameters, given, history)
    save(model, given.output)
    show(summarise(model) | {"output": str(given.output)}, given.json)
