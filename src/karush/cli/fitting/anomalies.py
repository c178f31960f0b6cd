"""A one-class SVM that ranks the rows of a table with no target."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

import karush
from karush.cli.fitting.choosing import first_scaling, for_all_rows
from karush.cli.fitting.preparation import Preparer
from karush.cli.fitting.recipe import Choice, Recipe, stage, typical_gamma
from karush.estimators.storage import snapshot
from karush.runtime.archive import Plain
from karush.runtime.arrays import Floats
from karush.tables.cells import counted
from karush.tables.model import TableModel

#: With a small ν the strangest rows become the boundary, and all score 0. With this one the score
#: is a smooth measure of how many rows are near, and a threshold on it picks the anomalies.
_NU = 0.5
#: The share of the training rows that are called anomalies, unless a flag says otherwise.
_CONTAMINATION = 0.01
_ROWS_SHOWN = 10


def _threshold(ordered: Floats, share: float) -> float:
    """Halfway across a gap between rows, so that rounding cannot move any to the other side."""
    gaps = np.flatnonzero(np.diff(ordered) > 1e-9 * (1 + np.abs(ordered).max()))
    if not len(gaps):
        return float(ordered[0] - 1e-6)
    at = gaps[np.abs(gaps + 1 - share * len(ordered)).argmin()]
    return float(ordered[at : at + 2].mean())


def fit_anomalies(
    data: Preparer, given: SimpleNamespace
) -> tuple[TableModel, Recipe, list[Choice]]:
    """With no target there is nothing to tune by, so each choice is a fixed rule."""
    recipe = Recipe(given.kernel or "rbf", 1.0, scaling=first_scaling(given))
    recipe, choices = for_all_rows(recipe, len(data.row_numbers), _NU, given)
    features, X = data.features(recipe.scaling, True), recipe.rows(data)
    gamma = given.gamma[0] if given.gamma else typical_gamma(recipe.kernel, X)
    estimator = karush.OneClassSVM(nu=_NU, kernel=recipe.kernel, gamma=gamma)
    estimator.set_params(
        max_vectors=recipe.max_vectors, device=recipe.device, random_state=given.seed
    )
    estimator.set_params(**stage(f"Fitting all {X.shape[0]:,} rows")).fit(X)
    saved = snapshot(estimator.set_params(verbose=False))
    model = TableModel(features, data.target(False)[0], (), saved, {})
    values, share = model.decisions(X), given.contamination or _CONTAMINATION
    ranked = np.argsort(values, kind="stable")
    threshold = _threshold(values[ranked], share)
    rows = data.row_numbers
    strangest: list[Plain] = [
        {"data row": int(rows[at]), "anomaly score": float(threshold - values[at])}
        for at in ranked[:_ROWS_SHOWN]
    ]
    found = counted(np.count_nonzero(values < threshold))
    why = f"about the strangest {100 * share:g}% score above 0"
    choices.append(Choice("anomalies", found, why, "--contamination"))
    return replace(model, threshold=threshold, history={"strangest": strangest}), recipe, choices
