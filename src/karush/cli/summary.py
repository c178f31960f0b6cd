"""What there is to say about a model, as plain data."""

from dataclasses import asdict
from typing import Any

from karush.certificate import Certificate
from karush.formats.soundness import Saved
from karush.tables.encode import Categorical, Feature, Labels, Numeric, Vector
from karush.tables.model import TableModel

_PARAMETERS = "kernel", "C", "nu", "gamma", "epsilon", "loss", "penalty", "class_weight", "tol"


def certificate_summary(certificate: Certificate) -> dict[str, Any]:
    names = "status", "converged", "gap", "kkt_violation", "primal", "dual"
    return {name: getattr(certificate, name) for name in names} | {"pairs": len(certificate.pairs)}


def _estimator_summary(saved: Saved) -> dict[str, Any]:
    saved = saved.attributes.get("best_estimator_", saved)
    found, given = saved.attributes, saved.parameters
    parameters = {name: given[name] for name in _PARAMETERS if given.get(name) is not None}
    if "class_weight" in parameters:
        parameters["class_weight"] = str(parameters["class_weight"])
    if given.get("kernel") in ("linear", "precomputed"):
        del parameters["gamma"]
    return {
        "estimator": saved.name,
        "parameters": parameters,
        "calibrated": bool(given.get("probability")),
        "features": found["n_features_in_"],
        "support_vectors": len(found["support_"]) if "support_" in found else None,
        "classes": [str(label) for label in found.get("classes_", ())],
        "certificate": certificate_summary(found["certificate_"]),
    }


def _column_summary(feature: Feature) -> dict[str, Any]:
    if isinstance(feature, Numeric | Vector | Categorical):
        return {"kind": type(feature).__name__.lower(), **asdict(feature)}
    return {"kind": "indexed", "name": f"{feature.width} features"}


def summarise(model: TableModel | Saved) -> dict[str, Any]:
    if isinstance(model, Saved):
        return _estimator_summary(model)
    if not model.history:
        return _estimator_summary(model.estimator)
    target = model.target
    return {
        "task": "classification" if isinstance(target, Labels) else "regression",
        "target": target.name,
        **_estimator_summary(model.estimator),
        "classes": list(getattr(target, "spellings", ())),
        "columns": [_column_summary(feature) for feature in model.features],
        "rule": model.rule if isinstance(target, Labels) else None,
        "decimal": model.decimal,
        **model.history,
    }
