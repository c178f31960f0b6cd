"""Flags of `karush fit` that contradict each other or the task. None is passed over in silence."""

from collections.abc import Iterable
from types import SimpleNamespace

from karush.cli.fitting.preparation import Preparer
from karush.estimators.devices import cuda_device
from karush.kernels import BUILT_IN, kernel_named
from karush.tables.cells import counted
from karush.tables.encode import ClassColumn, Indexed
from karush.tables.header import listed

_THRESHOLDS = "threshold", "precision", "recall"
_OF_VALUES = "epsilon", "log_target"
_OF_A_TARGET = (
    *("target", "metric", "C", "balanced", "weigh_columns", "group", "time", "positive"),
    *_THRESHOLDS,
    *_OF_VALUES,
)


def _given(given: SimpleNamespace, names: Iterable[str]) -> list[str]:
    """Those of some flags that were given, as they are typed."""
    used = (name for name in names if (value := getattr(given, name)) or type(value) is float)
    return [f"--{name.replace('_', '-')}" for name in used]


def _refuse(given: SimpleNamespace, names: Iterable[str], why: str) -> None:
    if found := _given(given, names):
        raise ValueError(f"{found[0]} {why}")


def check_flags(given: SimpleNamespace) -> None:
    """What can be told before the data is read."""
    if given.kernel not in (None, *BUILT_IN):
        raise ValueError(f"--kernel must be one of {listed(list(BUILT_IN))}, not {given.kernel!r}.")
    if given.gamma and given.kernel and not kernel_named(given.kernel).has_gamma:
        raise ValueError(f"The {given.kernel} kernel has no gamma. Leave out --gamma.")
    if not all(value > 0 for value in (*(given.C or ()), *(given.gamma or ()))):
        raise ValueError("--C and --gamma take numbers above 0.")
    for rivals in _THRESHOLDS, ("max_vectors", "exact"), ("shuffle", "group"), ("shuffle", "time"):
        if len(found := _given(given, rivals)) > 1:
            raise ValueError(f"Give only one of {' and '.join(found)}.")
    if given.device:
        cuda_device(given.device)  # which says why, if there is none
    if not given.scale:
        _refuse(given, ["scaling"], "contradicts --no-scale. Give only one.")
    if not given.calibrate:
        _refuse(given, _THRESHOLDS, "needs probabilities. Leave out --no-calibrate.")
    if given.task == "anomaly":
        _refuse(given, ["target"], "is not for --task anomaly. Give that column to --drop.")
        _refuse(given, _OF_A_TARGET, "needs a target, which --task anomaly has not. Leave it out.")
        if len(given.gamma or ()) > 1:
            raise ValueError("With no target, nothing can choose among gammas. Give one --gamma.")
    else:
        _refuse(given, ["contamination"], "is for --task anomaly. Give that, or leave it out.")
        if given.kernel == "linear":
            _refuse(given, ["max_vectors"], "is not for a linear model, which keeps no vectors.")


def check_flags_for(data: Preparer, given: SimpleNamespace) -> None:
    """What depends on the task that the target suggests."""
    if Indexed in data.plan.kinds.values() and given.scaling in ("log", "quantile"):
        raise ValueError(f"LIBSVM text stays sparse, so it cannot have --scaling {given.scaling}.")
    if data.plan.target is None:
        return
    target = data.target(False)[0]
    if isinstance(target, ClassColumn):
        _refuse(
            given, ["log_target"], f"is for a quantity. If {target.name!r} is one, give --task."
        )
        n_classes = len(target.levels)
    else:
        _refuse(given, ["balanced"], f"weighs classes. If {target.name!r} holds them, give --task.")
        n_classes = 0
        if given.log_target and (data.truth < 0).any():
            raise ValueError(f"{target.name!r} has negative values. Leave out --log-target.")
        if given.metric == "mape" and (zeros := (data.truth == 0).sum()):
            raise ValueError(
                f"{target.name!r} is 0 in {counted(zeros)}, where no error is a percentage of it. "
                "Give --metric mae."
            )
    if n_classes != 2:
        why = f"is for a target of two classes, which {target.name!r} is not. Leave it out."
        _refuse(given, ["positive", *_THRESHOLDS], why)
