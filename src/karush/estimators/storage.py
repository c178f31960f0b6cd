"""Saving and loading. scikit-learn is imported only for a file that holds an estimator."""

import importlib
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from karush.formats import model_file
from karush.formats.schema import need
from karush.model import Saved, SearchRecord
from karush.runtime import archive
from karush.runtime.files import PathLike

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from karush.tables.model import TableModel


def _estimator_class(name: str) -> "type[BaseEstimator] | None":
    """The estimator of that name in karush, or None."""
    found = getattr(importlib.import_module("karush"), name, None)
    return found if isinstance(found, type) and hasattr(found, "predict") else None


def _plain_parameters(estimator: "BaseEstimator") -> dict[str, object]:
    from karush.estimators.base import fitted_parameters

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


def snapshot(estimator: "BaseEstimator") -> Saved:
    """A fitted estimator or search as plain data."""
    name = type(estimator).__name__
    if _estimator_class(name) is not type(estimator):
        kind = f"{type(estimator).__module__}.{name}"
        remedy = "Use joblib.dump for it, or karush.to_onnx."
        if kind.startswith("sklearn.svm."):
            remedy = "Convert it first, with karush.from_sklearn."
        raise TypeError(f"Only karush's own SVMs can be saved, and this is a {kind}. {remedy}")
    if not {"_model", "best_estimator_"} & vars(estimator).keys():
        raise ValueError(f"This {name} is not fitted. Call fit before saving it.")
    estimator._validate_params()
    parameters = _plain_parameters(estimator)
    if hasattr(estimator, "best_estimator_"):
        results = {key: value for key, value in vars(estimator).items() if key.endswith("_")}
        best = snapshot(results.pop("best_estimator_"))
        return replace(best, search=SearchRecord(name, parameters, results))
    names, labels = (getattr(estimator, key, None) for key in ("feature_names_in_", "classes_"))
    return Saved(name, parameters, estimator._current_model(), labels, names, estimator._shape)


def _unfitted(name: str, parameters: dict[str, object]) -> "BaseEstimator":
    from karush.estimators.base import remember_parameters

    if (kind := _estimator_class(name)) is None:
        raise ValueError(f"this version has no estimator called {name!r}")
    estimator = kind(**parameters)
    estimator._validate_params()
    remember_parameters(estimator)
    return estimator


def restore(saved: Saved) -> "BaseEstimator":
    """The inverse of `snapshot`."""
    estimator = _unfitted(saved.name, saved.parameters)
    estimator._adopt(saved.model, saved.labels, saved.shape)
    estimator.n_features_in_ = saved.shape[1]
    if saved.feature_names is not None:
        estimator.feature_names_in_ = saved.feature_names
    if saved.search is None:
        return estimator
    search, results = _unfitted(saved.search.name, saved.search.parameters), saved.search.results
    need(all(key.endswith("_") and key[0] != "_" for key in results), "the search is malformed")
    vars(search).update(results, best_estimator_=estimator)
    return search


def save(model: "BaseEstimator | TableModel", path: PathLike) -> None:
    """Write a fitted estimator, or a model from `load`, to a file that holds no code.

    The file appears whole or not at all. Loading it gives the same predictions, to the bit, and
    the same certificate. A model whose coefficients have been edited is saved without one.

    Raises
    ------
    TypeError
        If the model is not one of karush's, or its kernel is a function.
    """
    is_estimator = type(model).__module__ != "karush.tables.model"  # spares importing pandas
    model_file.write(snapshot(model) if is_estimator else model, path)


def load(path: PathLike) -> "BaseEstimator | TableModel":
    """Read an estimator written by `save`, or the `TableModel` written by `karush fit`.

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, or of a newer version of the format.
    """
    model = model_file.read(path)
    with model_file.blaming(path):
        return restore(model) if isinstance(model, Saved) else model
