"""karush certify."""

from types import SimpleNamespace
from typing import NamedTuple

import karush
from karush.cli.inputs import model_of, tables_for
from karush.cli.scoring import actual
from karush.cli.summary import certificate_summary, is_from_fit
from karush.cli.terminal import show, working
from karush.estimators.storage import restore
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats, Matrix
from karush.tables.cells import LABEL, Findings
from karush.tables.column_types import usable_rows
from karush.tables.encode import UNKNOWN_LABEL, ClassColumn
from karush.tables.model import TableModel
from karush.tables.rows import without_blanks, without_totals


class Encoded(NamedTuple):
    """The rows of a file that have a target, as the model's SVM sees them."""

    X: Matrix
    #: None if no target was read.
    y: Floats | None
    #: What the predictions are scored against.
    actual: Floats | None
    notes: list[str]


def encoded(model: TableModel, given: SimpleNamespace, with_target: bool = True) -> Encoded:
    """If it is not `with_target`, every row is kept."""
    target, findings = model.target, Findings()
    supervised = with_target and model.kind != "one-class"
    if supervised and not (is_from_fit(model) or given.target or target.name == LABEL):
        raise ValueError(f"{given.model} does not know the name of its target. Give --target.")
    # `karush fit` told remarks and totals from data by all the columns, even those it did not use.
    as_in_fit = with_target and is_from_fit(model)
    (table,) = tables_for(model, given, [target.name] * supervised, whole=True, others=as_in_fit)
    if not supervised:
        notes: list[str] = []
        if as_in_fit:
            table = without_blanks(without_totals(table, notes), model.feature_names_in_, notes)
        return Encoded(model.encode(table, findings), None, None, notes + findings.lines())
    plan = usable_rows(
        table, target.name, isinstance(target, ClassColumn), getattr(target, "levels", ())
    )
    cells = plan.table[target.name]
    y, X = target.encode(cells, findings).ravel(), model.encode(plan.table, findings)
    return Encoded(X, y, actual(target, cells), plan.notes + findings.lines())


def recomputed(model: TableModel, data: Encoded, tol: float | None = None) -> dict[str, Plain]:
    """The summary of a fresh certificate, or else of why there is none."""
    estimator, y = restore(model.estimator), data.y
    try:
        if isinstance(model.target, ClassColumn):
            if y is None or y.min() < 0:
                unknown = (note for note in data.notes if UNKNOWN_LABEL in note)
                raise ValueError(f"The model was not trained on these data. {' '.join(unknown)}")
            y = estimator.classes_[y]
        certificate = karush.certify(estimator, data.X, y, tol=tol)
        summary = certificate_summary(certificate, model.estimator)
    except ValueError as error:
        summary = {"status": "not certified", "converged": False, "reason": str(error)}
    return summary | {"recomputed": True}


def certify(given: SimpleNamespace) -> int:
    model = model_of(given)
    with working("Certifying"):
        certificate = recomputed(model, encoded(model, given), given.tol)
    show({"certificate": certificate}, given.json)
    return int(certificate["status"] != "optimal")
