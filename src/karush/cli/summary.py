"""What there is to say about a model, as plain data."""

from dataclasses import asdict

from karush.certificate import Certificate
from karush.model import Saved
from karush.runtime.archive import Plain
from karush.tables.dates import Dates
from karush.tables.encode import Categorical, ClassColumn, Numeric, Vector
from karush.tables.model import Feature, TableModel
from karush.tables.text import Text

_PARAMETERS = (
    "kernel",
    "C",
    "nu",
    "gamma",
    "epsilon",
    "loss",
    "penalty",
    "class_weight",
    "tol",
    "max_vectors",
)
_NONE = {
    "status": "not certified",
    "converged": False,
    "reason": "It was converted or edited, and not fitted by karush. Run karush certify.",
}


def is_from_fit(model: TableModel) -> bool:
    """Whether `karush fit` made it. An estimator that was saved from Python has no history."""
    return bool(model.history)


def certificate_summary(certificate: Certificate, saved: Saved) -> dict[str, Plain]:
    names = "status", "converged", "gap", "kkt_violation", "primal", "dual", "restricted"
    figures = {name: getattr(certificate, name) for name in names}
    return figures | {"pairs": len(certificate.pairs), "linear": bool(saved.model.spec.linear)}


def _estimator_summary(saved: Saved) -> dict[str, Plain]:
    certificate = certificate_summary(saved.certificate, saved) if saved.model.outcome else _NONE
    given = saved.parameters | {"kernel": saved.model.spec.kernel.name}
    labels = () if saved.labels is None else saved.labels
    parameters = {name: given[name] for name in _PARAMETERS if given.get(name) is not None}
    if "class_weight" in parameters:
        parameters["class_weight"] = str(parameters["class_weight"])
    if "gamma" in parameters and not saved.model.spec.kernel.has_gamma:
        del parameters["gamma"]
    return {
        "estimator": saved.name,
        "parameters": parameters,
        "calibrated": saved.model.sigmoids is not None,
        "features": saved.shape[1],
        "support_vectors": None if saved.model.spec.linear else len(saved.model.support),
        "classes": [str(label) for label in labels],
        "certificate": certificate,
    }


def _column_summary(feature: Feature) -> dict[str, Plain]:
    if isinstance(feature, Numeric | Vector | Categorical | Dates):
        return {"kind": type(feature).__name__.lower(), **asdict(feature)}
    if isinstance(feature, Text):
        return {"kind": "text", "name": feature.name, "words": feature.width}
    return {"kind": "indexed", "name": f"{feature.width} features"}


def summarise(model: TableModel | Saved) -> dict[str, Plain]:
    if isinstance(model, Saved):
        return _estimator_summary(model)
    if not is_from_fit(model):
        return _estimator_summary(model.estimator)
    target = model.target
    return {
        "task": "anomaly" if model.kind == "one-class" else model.kind,
        "target": None if model.kind == "one-class" else target.name,
        **_estimator_summary(model.estimator),
        "classes": list(getattr(target, "spellings", ())),
        "columns": [_column_summary(feature) for feature in model.features],
        "rule": model.rule if isinstance(target, ClassColumn) else None,
        "threshold": model.threshold,
        "decimal": model.decimal,
        **model.history,
    }
