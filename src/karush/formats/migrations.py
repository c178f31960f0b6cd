"""Bring the document of an older model file to today's sections.

In versions 1 and 2, every JSON object had one key, which gave its kind. Some kinds were records,
and an estimator's record held its fitted attributes by their names in scikit-learn.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FIGURES, Status
from karush.multiclass import class_pairs
from karush.runtime import archive
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats
from karush.runtime.ragged import starts_of

_KINDS = {"SVC": "classification", "SVR": "regression", "SVM": "one-class"}


def upgraded(document: dict[str, Plain], array: Callable[[str], Floats]) -> dict[str, Plain]:
    top = archive.decode(_retagged(document["model"]), array)
    if top["kind"] != "tablemodel":
        return {"estimator": _estimator(top), "table": None}
    # These models predicted the most probable class, and kept their decimal mark as history.
    added = {"rule": "probability", "decimal": top["history"].pop("decimal", None), "layout": ()}
    return {"estimator": _estimator(top["estimator"]), "table": top | added}


def _retagged(node: Plain) -> Plain:
    """JSON as it is written today, with each record as an object that names its `kind`."""
    if isinstance(node, list):
        return list(map(_retagged, node))
    if not isinstance(node, dict):
        return node
    ((kind, contents),) = node.items()
    if not isinstance(contents, dict):
        return contents if kind == "Status" else {f"${kind}": _retagged(contents)}
    parts = {name: _retagged(part) for name, part in contents.items()}
    if kind == "dict":
        return {"$items": [list(item) for item in parts.items()]}
    return {f"${kind}": parts} if kind in archive.KINDS else {"kind": kind.lower(), **parts}


def _estimator(record: dict[str, Plain]) -> dict[str, Plain]:
    name, parameters, found = record["name"], record["parameters"], record["attributes"]
    if "best_estimator_" in found:
        best = _estimator(found.pop("best_estimator_"))
        return best | {"search": {"name": name, "parameters": parameters, "results": found}}
    labels = found.get("classes_")
    model = _linear_model(found, parameters) if name.startswith("Linear") else _kernel_model(found)
    # With an averaged loss, these files do not give the cost of a unit of slack.
    C = None if parameters.get("average_loss") or "C" not in parameters else float(parameters["C"])
    model["spec"] |= {
        "kind": _KINDS[name[-3:]],
        "C": C,
        "nu": parameters.get("nu"),
        "epsilon": parameters.get("epsilon", 0.0),
    }
    model |= {
        "n_classes": 2 if labels is None else len(labels),
        "class_weights": found.get("class_weight_"),
        "outcome": _outcome(found, bool(model["spec"]["linear"])),
    }
    n_rows = int(found["fingerprint_"][0]) if "fingerprint_" in found else 0
    shape = found.get("shape_fit_", (n_rows, found["n_features_in_"]))
    own = {"labels": labels, "feature_names": found.get("feature_names_in_"), "shape": shape}
    return {"name": name, "parameters": parameters, "model": model, "search": None, **own}


def _kernel_model(found: dict[str, Plain]) -> dict[str, Plain]:
    model = found["_model"]
    spec = {"kernel": model["kernel"], "linear": None}
    return model | {"spec": spec, "support_counts": found["n_support_"].astype(np.intp)}


def _linear_model(found: dict[str, Plain], parameters: dict[str, Plain]) -> dict[str, Plain]:
    joint = parameters.get("multi_class") == "crammer_singer"
    constant = (
        float(parameters["intercept_scaling"]) if parameters["penalize_intercept"] else math.inf
    )
    form = {
        "squared": parameters["loss"].startswith("squared") and not joint,
        "l1": parameters.get("penalty") == "l1" and not joint,
        "crammer_singer": joint,
        "intercept_scaling": constant if parameters["fit_intercept"] else 0.0,
    }
    weights = found["coef_"] if sp.issparse(found["coef_"]) else np.atleast_2d(found["coef_"])
    return {
        "spec": {
            "kernel": {"name": "linear", "gamma": 1.0, "degree": 3, "coef0": 0.0},
            "linear": form,
        },
        "support": found["support_"],
        "vectors": found.get("support_vectors_"),
        "coefficients": found["dual_coef_"],
        "intercepts": np.zeros(weights.shape[0]) + found["intercept_"],
        "weights": weights,
        "sigmoids": None,
        "support_counts": None,
    }


def _outcome(found: dict[str, Plain], linear: bool) -> dict[str, Plain]:
    certificate, history = found["certificate_"], found.get("history_")
    pairs = certificate["pairs"]
    if "figures" in pairs:
        figures, named = pairs["figures"], pairs["labels"][pairs["places"]].tolist()
    else:  # version 1 kept a certificate for each pair of labels
        figures = np.array(list(map(_figures, pairs.values() or [certificate])), FIGURES)
        named = list(pairs)
    solved = list(range(len(figures)))
    if named and not linear:
        every = found["classes_"][class_pairs(len(found["classes_"]))].tolist()
        numbers = {tuple(pair): number for number, pair in enumerate(every)}
        solved = [numbers[tuple(pair)] for pair in named]
    if isinstance(history, list):  # and an array for each pair's history
        courses = [np.empty((0, 3)) if course is None else course for course in history]
        history = {"joined": np.concatenate(courses), "starts": starts_of(list(map(len, courses)))}
    return {
        "figures": figures,
        "solved": np.array(solved),
        "definite": certificate["definite"],
        "iterations": np.atleast_1d(found["n_iter_"]),
        "history": history and {"rows": history["joined"], "starts": history["starts"]},
        "fingerprint": found.get("fingerprint_"),
    }


def _figures(certificate: dict[str, Plain]) -> tuple[Plain, ...]:
    numbers = (certificate[name] for name in ("primal", "dual", "gap", "kkt_violation"))
    return *numbers, CODES[Status(certificate["status"])], certificate["degenerate"]
