"""Saving and loading. scikit-learn is imported only for a file that holds an estimator."""

import importlib
import warnings
from typing import Any

from karush.estimators.refitting import fitted_parameters, remember_parameters
from karush.formats import archive
from karush.formats.soundness import Saved, check, need
from karush.runtime.files import PathLike
from karush.training.model import Model


def _estimator_class(name: str) -> Any:
    """The estimator of that name in karush, or None."""
    found = getattr(importlib.import_module("karush"), name, None)
    return found if isinstance(found, type) and hasattr(found, "predict") else None


def _plain_parameters(estimator: Any) -> dict[str, Any]:
    parameters = fitted_parameters(estimator)
    if callable(parameters.get("kernel")):
        raise TypeError(
            "A model with a kernel function cannot be saved, because a model file holds no code. "
            "Fit with kernel='precomputed' on the function's values, or use pickle."
        )
    for name, value in list(parameters.items()):
        try:
            archive.encode(value, {})
        except TypeError:
            del parameters[name]
            warnings.warn(
                f"The parameter {name} is a {type(value).__name__}, which a model file cannot "
                "hold. It will load as its default, which changes no prediction.",
                stacklevel=4,
            )
    return parameters


def snapshot(estimator: Any) -> Saved:
    """An estimator's parameters and fitted attributes, without any state for a warm start."""
    name = type(estimator).__name__
    if _estimator_class(name) is not type(estimator):
        kind = f"{type(estimator).__module__}.{name}"
        raise TypeError(f"Only karush's own SVMs can be saved, and this is a {kind}.")
    if not hasattr(estimator, "certificate_"):
        raise ValueError(f"This {name} is not fitted. Call fit before saving it.")
    estimator._validate_params()
    parameters = _plain_parameters(estimator)
    attributes = {
        key: snapshot(value) if hasattr(value, "get_params") else value
        for key, value in vars(estimator).items()
        if key.endswith("_") or (key == "_model" and isinstance(value, Model))
    }
    return Saved(name, parameters, attributes)


def restore(saved: Saved) -> Any:
    """The inverse of `snapshot`."""
    kind = _estimator_class(saved.name)
    need(kind, f"this version has no estimator called {saved.name!r}")
    estimator = kind(**saved.parameters)
    estimator._validate_params()
    remember_parameters(estimator)
    for key, value in saved.attributes.items():
        need(key == "_model" or (key.endswith("_") and key[0] != "_"), f"{key} is no attribute")
        setattr(estimator, key, restore(value) if isinstance(value, Saved) else value)
    return estimator


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator, or a model from `load`, to a file that holds no code.

    The file appears whole or not at all. Loading it gives the same predictions, to the bit, and
    the same certificate.

    Raises
    ------
    TypeError
        If the model is not one of karush's, or its kernel is a function.
    """
    is_estimator = type(model).__module__ != "karush.tables.model"  # spares importing pandas
    archive.write(check(snapshot(model) if is_estimator else model), path)


def load(path: PathLike) -> Any:
    """Read an estimator written by `save`, or the `TableModel` written by `karush fit`.

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, or of a newer version of the format.
    """
    model = archive.read(path)
    with archive.blaming(path):
        return restore(model) if isinstance(model, Saved) else model
