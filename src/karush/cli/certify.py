"""karush certify."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import karush
from karush.cli.inputs import model_of, tables_for
from karush.cli.summary import certificate_summary
from karush.cli.terminal import show, working
from karush.estimators.storage import restore
from karush.runtime.arrays import Matrix
from karush.tables.cells import Findings
from karush.tables.column_types import with_target
from karush.tables.encode import Labels
from karush.tables.model import TableModel, encode_table
from karush.tables.read import LABEL


class Encoded(NamedTuple):
    """The rows of a file that have a target, as the model's SVM sees them."""

    X: Matrix
    #: None for a one-class model.
    y: Any
    notes: list[str]


def encoded(model: TableModel, given: SimpleNamespace) -> Encoded:
    target, findings, notes, y = model.target, Findings(), list[str](), None
    supervised = model.estimator.name != "OneClassSVM"
    if supervised and not (model.history or given.target or target.name == LABEL):
        raise ValueError(f"{given.model} does not know the name of its target. Give --target.")
    (table,) = tables_for(model, given, [target.name] if supervised else [], whole=True)
    if supervised:
        table = with_target(table, target.name, isinstance(target, Labels), notes)
        y = target.encode(table[target.name], findings).ravel()
    X = encode_table(model.features, table, findings)
    return Encoded(X, y, notes + findings.lines())


def recomputed(model: TableModel, data: Encoded, tol: float | None = None) -> dict[str, Any]:
    """The summary of a fresh certificate, or else of why there is none."""
    estimator, y = restore(model.estimator), data.y
    try:
        if isinstance(model.target, Labels):
            if y.min() < 0:
                raise ValueError(
                    "The model was not trained on these data, which have other labels."
                )
            y = estimator.classes_[y]
        summary = certificate_summary(karush.certify(estimator, data.X, y, tol=tol))
    except ValueError as error:
        summary = {"status": "not certified", "converged": False, "reason": str(error)}
    return summary | {"recomputed": True}


def certify(given: SimpleNamespace) -> int:
    model = model_of(given)
    with working("Certifying"):
        certificate = recomputed(model, encoded(model, given), given.tol)
    show({"certificate": certificate}, given.json)
    return int(certificate["status"] != "optimal")
