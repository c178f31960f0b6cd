"""Find or replace the estimators inside a pipeline, a search, an ensemble or any container.

scikit-learn has no list of where its meta-estimators keep their parts, so all attributes are seen.
"""

import copy
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType

import numpy as np

from karush.runtime.arrays import Given

Test = Callable[[object], bool]


def is_karush(part: object) -> bool:
    """Whether its class, or a base of that, is karush's."""
    return any(kind.__module__.partition(".")[0] == "karush" for kind in type(part).__mro__)


def require_usual_predictions(svm: object, library: str) -> None:
    """Refuse a subclass that predicts in a way of its own, which a conversion would lose."""
    for kind in type(svm).__mro__:
        if kind.__module__.partition(".")[0] == library:
            return
        if changed := sorted(vars(kind).keys() & {"predict", "decision_function", "predict_proba"}):
            raise ValueError(
                f"{kind.__name__} has its own {changed[0]}, which cannot be converted. Fit the SVM "
                "that it is based on, and put what it adds in other steps of a pipeline."
            )


def final_step(model: Given) -> tuple[Given, list[Given]]:
    """The model at the end of searches and pipelines, and the pipelines that lead to it."""
    from sklearn.frozen import FrozenEstimator  # late, since exporting a table needs none of it
    from sklearn.pipeline import Pipeline

    if isinstance(model, FrozenEstimator):
        return final_step(model.estimator)
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return model, []
    last, rest = final_step(model[-1])
    return last, rest if len(model) == 1 else [model[:-1], *rest]


def _contents(whole: Given) -> Iterable[object]:
    if isinstance(whole, np.ndarray):
        return np.asarray(whole).ravel() if whole.dtype == object else ()
    if isinstance(whole, dict):
        return whole.values()
    if isinstance(whole, list | tuple):
        return whole
    is_code = isinstance(whole, type | FunctionType | ModuleType)
    return () if is_code else getattr(whole, "__dict__", {}).values()


def parts(whole: object, wanted: Test) -> list[Given]:
    """Everything wanted that `whole` is or holds, without looking inside those."""
    found, seen, waiting = [], set(), [whole]
    while waiting:
        part = waiting.pop()
        if type(part) in (str, int, float) or id(part) in seen:
            continue
        seen.add(id(part))
        if wanted(part):
            found.append(part)
        else:
            waiting.extend(_contents(part))
    return found


def replaced(whole: Given, wanted: Test, convert: Callable[[Given], object]) -> Given:
    """A deep copy, with each wanted part converted."""
    copies: dict[int, object] = {id(part): convert(part) for part in parts(whole, wanted)}
    # A search's `cv_results_` has masked arrays of parameters, whose own copying ignores `copies`.
    for array in parts(whole, lambda part: np.ma.isMaskedArray(part) or wanted(part)):
        if not wanted(array):
            copies[id(array)] = np.ma.array(
                copy.deepcopy(array.data, copies), mask=array.mask.copy()
            )
    return copy.deepcopy(whole, copies)
