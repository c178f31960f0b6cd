"""Replace an estimator's fit as a whole, and remember the parameters that it was made with."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, TypeVar

Estimator = TypeVar("Estimator")

#: Parameters that change how a fitted model is used, and not what it is.
_FOR_USE = {"break_ties", "decision_function_shape", "n_jobs", "verbose", "warm_start"}


@contextlib.contextmanager
def refitting(estimator: Estimator) -> Iterator[Estimator]:
    """Gives a draft to set fitted attributes on, which the estimator then becomes in one step.

    So an error or Ctrl-C leaves one whole fit, old or new.
    """
    draft = object.__new__(type(estimator))
    vars(draft).update(vars(estimator))
    yield draft
    remember_parameters(draft)
    estimator.__dict__ = vars(draft)


def remember_parameters(estimator: Any) -> None:
    """Record the parameters as they are now. Containers are copied, as users may change them."""
    estimator._fitted_with = {
        name: copy.copy(value) if type(value) in (dict, list) else value
        for name, value in vars(estimator).items()
        if name[0] != "_" != name[-1] and name not in _FOR_USE
    }


def fitted_parameters(estimator: Any) -> dict[str, Any]:
    """`get_params`, without any change to the problem that `set_params` has made since the fit."""
    then = vars(estimator).get("_fitted_with", {})
    return {name: then.get(name, now) for name, now in estimator.get_params(deep=False).items()}
