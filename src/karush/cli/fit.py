"""karush fit: plan the columns, tune and score on one split, then fit to all the rows."""

import sys
import warnings
from dataclasses import dataclass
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
from karush.io.meaning import Plan, make_plan, take_rows
from karush.io.table_model import TableModel, encode_table
from karush.io.tables import LABEL, listed, locate
from karush.runtime.arrays import Floats, Indices, Matrix


def _plan(given: SimpleNamespace) -> Plan:
    source = source_of(given)
    flags = {Numeric: given.numeric, Categorical: given.categorical, "dropped": given.drop}
    told = {name: kind for kind, names in flags.items() for name in names or ()}
    if given.target is None and (source.tabular or told):
        names = list(next(source.stream([], None)))
        raise ValueError(f"Give --target, the column to predict. The columns are {listed(names)}.")
    if given.target is None:
        try:
            (table,) = source.stream_libsvm(whole=True)
        except ValueError as error:
            raise ValueError(
                f"{error} If it is a table, and not LIBSVM text, give --target."
            ) from None
    else:
        (table,) = source.stream([given.target], None, whole=True)
    names = list(table)
    told = {names[at]: told[name] for name, at in locate(names, list(told), (), given.data).items()}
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

    def model(self, parameters: dict[str, Any], given: SimpleNamespace, history: Any) -> TableModel:
        if isinstance(self.target, Labels):
            estimator = karush.SVC(probability=given.calibrate, random_state=given.seed)
        else:
            estimator = karush.SVR()
        estimator.set_params(verbose=sys.stderr.isatty(), **parameters).fit(self.X, self.y)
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


def _tune(training: _Training, given: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The estimator's parameters, and an account of the search."""
    classifies, n = isinstance(training.target, Labels), min(len(training.y), given.tune_rows)
    X, y, fixed = training.X[:n], training.y[:n], {"kernel": given.kernel}
    fixed |= (
        {"class_weight": "balanced" if given.balanced else None}
        if classifies
        else {"epsilon": given.epsilon}
    )
    gammas = [1.0] if given.kernel == "linear" else given.gamma
    n_folds = min(given.folds, int(np.sort(np.bincount(y))[-2]) if classifies else n // 2)
    if n_folds < 2 or len(given.C or ()) == len(gammas or ()) == 1:
        chosen = {"C": (given.C or [1.0])[0], "gamma": (gammas or ["scale"])[0]}
        return fixed | chosen, {
            "description": "none: " + ("too few rows" if n_folds < 2 else "given by flags")
        }
    _stage(f"Tuning on {n:,} rows")
    splitter = (StratifiedKFold if classifies else KFold)(
        n_folds, shuffle=True, random_state=given.seed
    )
    with warnings.catch_warnings(action="ignore"):  # about rare classes, and settings not chosen
        metric = ("balanced_accuracy" if given.balanced else "accuracy") if classifies else "r2"
        search = (karush.SVCCV if classifies else karush.SVRCV)(
            Cs=given.C,
            gammas=gammas,
            cv=splitter,
            scoring=metric,
            verbose=sys.stderr.isatty(),
            **fixed,
        ).fit(X, y)
    results, rows = search.cv_results_, f"{n:,} rows"
    rows = f"a sample of {n:,} of the {len(training.y):,} rows" if n < len(training.y) else rows
    tried = [
        {**{name: float(value) for name, value in each.items()}, "score": float(score)}
        for each, score in zip(results["params"], results["mean_test_score"], strict=True)
    ]
    description = f"best {metric} of {len(tried)} settings, in {n_folds} folds of {rows}"
    best = {name: float(value) for name, value in search.best_params_.items()}
    return fixed | best, {"description": description, "rows": n, "metric": metric, "tried": tried}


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
        "tuning": tuning,
        "held_out": held_out,
        "notes": plan.notes + training.findings.lines(),
    }
    model = training.model(parameters, given, history)
    save(model, given.output)
    show(summarise(model) | {"output": str(given.output)}, given.json)
