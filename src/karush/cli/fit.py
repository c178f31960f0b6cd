"""karush fit: plan the columns, choose and score a model on one split, then fit all the rows."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from karush.cli import scoring
from karush.cli.fitting import decision
from karush.cli.fitting.anomalies import fit_anomalies
from karush.cli.fitting.choosing import Chosen, choose, first_scaling
from karush.cli.fitting.flags import check_flags, check_flags_for
from karush.cli.fitting.planning import decimal_mark, plan_of, split_choice, structure_of
from karush.cli.fitting.preparation import Preparer
from karush.cli.fitting.recipe import ROUGH_TOL, Choice, Recipe, stage
from karush.cli.splits import Dated, Order, Shuffled, copies_of
from karush.cli.summary import summarise
from karush.cli.terminal import show, working
from karush.estimators.storage import save
from karush.model import Saved
from karush.runtime.archive import Plain
from karush.runtime.arrays import Indices
from karush.tables.cells import Findings, counted, take_rows
from karush.tables.column_types import Plan
from karush.tables.encode import FAR, UNSEEN, ClassColumn, Preparation
from karush.tables.header import listed
from karush.tables.model import TableModel
from karush.tables.structure import Column

_CALIBRATION_FOLDS = 5
#: Scores on fewer groups than this say little about other groups.
_FEW_GROUPS = 10


def _order(whole: Preparer, given: SimpleNamespace) -> tuple[Order, Choice, Column | None]:
    plan = whole.plan
    (group, time), y = structure_of(plan, given), whole.truth if plan.classifies else None
    if time:
        order: Order = Dated.of(time.values, group.values if group else None, y, given.seed)
    else:
        X = None if group else whole.encoded(first_scaling(given), True).X
        together = group.values if group else copies_of(X, whole.truth, plan.notes)
        order = Shuffled.of(together, y, given.seed)
    return order, split_choice(group, time), group


def _held_out(
    model: TableModel, chosen: Chosen, data: Preparer, rows: Indices, units: Indices
) -> tuple[dict[str, Plain], scoring.Guess]:
    """The scores of a model of `data` on other rows, beside those of the baselines."""
    table = take_rows(data.plan.table, rows)
    X, truth = (
        model.encode(table, Findings()),
        scoring.actual(model.target, table[model.target.name]),
    )
    guess = scoring.Guess.of(model, X, truth)
    metrics = scoring.shown_metrics(model, guess, chosen.metric)
    own = scoring.scores(guess, metrics)
    others = scoring.baselines(chosen.recipe.rows(data), data.truth, X, guess, model.threshold)
    defined = [metric for metric in metrics if metric.name in own]
    results = {name: scoring.scores(other, defined) for name, other in others.items()}
    return {
        "title": f"Scores on {len(rows):,} held-out rows, before the final fit to all the rows",
        "rows": len(rows),
        "results": {"this SVM": own, **results},
        "intervals": {m.name: scoring.interval(m, guess, units, own[m.name]) for m in defined},
    }, guess


def _notes_on_split(
    whole: Preparer, kept: Indices, held: Indices, group: Column | None
) -> list[str]:
    """What the held-out rows cannot show."""
    if len(held) < 2:
        return [f"Too few {'groups' if group else 'rows'} were held out to give a score."]
    notes = []
    if group and (n := len(np.unique(group.values[held]))) < _FEW_GROUPS:
        notes.append(
            f"{group.name}: the scores are of only {counted(n, 'group')}, and others may differ "
            "widely. Go by the intervals, or raise --holdout."
        )
    if isinstance(target := whole.target(False)[0], ClassColumn):
        lacks = {
            "no held-out row has {}, so the scores say nothing of that.": held,
            "only held-out rows have {}, so the scored model could not predict that.": kept,
        }
        for note, rows in lacks.items():
            counts = np.bincount(whole.truth[rows], minlength=len(target.levels))
            if absent := [target.spellings[k] for k in np.flatnonzero(counts == 0)]:
                notes.append(f"{target.name}: {note.format(listed(absent, 5))}")
    return notes


def _renumbered(saved: Saved, rows: Indices) -> Saved:
    """A model of some rows, with its support vectors numbered among all the rows."""
    return replace(saved, model=replace(saved.model, support=rows[saved.model.support]))


def _supervised(whole: Preparer, given: SimpleNamespace) -> tuple[TableModel, Recipe, list[Choice]]:
    plan, n_rows = whole.plan, len(whole.row_numbers)
    order, split, group = _order(whole, given)
    kept, held = order.split(given.holdout)
    data, training = whole.of_rows(kept), order.among(kept)
    if plan.classifies and not np.ptp(data.truth):
        raise ValueError(
            "The earlier rows have only one class. Lower --holdout, or give --shuffle."
        )
    chosen = choose(data, training, n_rows, given)
    recipe, rule, start = chosen.recipe, decision.Rule(), None
    history: dict[str, Plain] = {"tuning": chosen.tuning, "held_out": None}
    with warnings.catch_warnings(action="ignore"):  # the final fit will give any that matter
        if plan.classifies and given.calibrate:
            stage("Calibrating")
            folds = training.folds(len(kept), _CALIBRATION_FOLDS, given.seed)
            rule = decision.rule_for(recipe, data, folds, chosen.metric, given)
        if len(held) > 1:
            shown = stage(f"Fitting {len(kept):,} rows, to score the other {len(held):,}")
            model = recipe.fit(data, tol=ROUGH_TOL, **shown)
            start, model = _renumbered(model.estimator, kept), rule.applied(model)
            history["held_out"], guess = _held_out(model, chosen, data, held, order.units(held))
            history["trade_off"] = rule.trade_off(guess)
    if given.holdout:
        plan.notes += _notes_on_split(whole, kept, held, group)
    model = rule.applied(recipe.fit(whole, start=start, **stage(f"Fitting all {n_rows:,} rows")))
    if not recipe.text:
        unused = plan.kinds.keys() - set(model.feature_names_in_)
        plan.set_aside |= dict.fromkeys(sorted(unused), "text that did not help")
    plan.notes += whole.target(recipe.log_target)[2].lines()
    history["column_weights"] = recipe.weights
    return replace(model, history=history), recipe, [split, *chosen.choices, *rule.choices]


def _why(plan: Plan, given: SimpleNamespace) -> str:
    if given.task or plan.target is None:
        return "as --task says"
    cells = plan.table[plan.target]
    count = len(ClassColumn.learn(cells).levels if plan.classifies else np.unique(cells.values))
    what = "values" if plan.classifies else "numbers"
    return f"it has {count:,} different {what} (--task overrides)"


def fit(given: SimpleNamespace) -> None:
    check_flags(given)
    with working("Reading"):
        plan = plan_of(given)
    whole = Preparer(plan, plan.table, Preparation(given.scale, given.impute))
    check_flags_for(whole, given)
    decimal = decimal_mark(plan)
    model, recipe, choices = (_supervised if plan.target else fit_anomalies)(whole, given)
    findings = whole.encoded(recipe.scaling, recipe.text).findings
    # The plan has told of the categories that are too rare to be known.
    notes = plan.notes + findings.lines(UNSEEN)
    if any(FAR in note for note in notes):
        notes.append("If an extreme value is a code for an empty cell, give it to --missing.")
    history = {
        "rows": len(whole.row_numbers),
        "why": _why(plan, given),
        "set_aside": plan.set_aside,
        "choices": [choice._asdict() for choice in choices],
        **model.history,
        "notes": notes,
    }
    model = replace(
        model,
        missing=tuple(given.missing or ()),
        history=history,
        decimal=decimal,
        layout=tuple(plan.table),
        support_rows=whole.row_numbers[model.estimator.model.support],
    )
    save(model, given.output)
    show(summarise(model) | {"output": str(given.output)}, given.json)
