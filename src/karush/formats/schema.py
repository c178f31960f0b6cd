"""The sections of a model file, their keys, and what must hold of them.

The keys are the file's own: a record's fields are matched to them by position, so no rename in the
code changes a file. Compiled code checks no bounds, so everything that it reads is checked here.
"""

import math
from dataclasses import fields
from typing import get_args

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FIGURES
from karush.kernels import KernelFunction, kernel_named
from karush.model import Model, Outcome, Saved, SearchRecord
from karush.runtime.archive import Plain
from karush.runtime.ragged import Ragged
from karush.spec import Kind, LinearForm, Spec

KEYS = {
    "estimator": ("name", "parameters", "model", "labels", "feature_names", "shape", "search"),
    "search": ("name", "parameters", "results"),
    "model": (
        "spec", "support", "vectors", "coefficients", "intercepts", "weights", "n_classes",
        "sigmoids", "support_counts", "class_weights", "outcome", "smoothing",
    ),
    "spec": ("kind", "kernel", "C", "nu", "epsilon", "linear", "max_vectors"),
    "kernel": ("name", "gamma", "degree", "coef0"),
    "linear": ("squared", "l1", "crammer_singer", "intercept_scaling"),
    "outcome": ("figures", "solved", "definite", "iterations", "history", "fingerprint"),
    "history": ("rows", "starts"),
}  # fmt: skip
#: The class of each section but the kernel's. A section's name is its key in the one above it.
_CLASSES = {
    "estimator": Saved,
    "search": SearchRecord,
    "model": Model,
    "spec": Spec,
    "linear": LinearForm,
    "outcome": Outcome,
    "history": Ragged,
}
#: What a key stands for if a file leaves it out.
_DEFAULTS = {"smoothing": None, "max_vectors": None}
_LABEL_KINDS = "biufSUOMm"


def values_of(record: Plain) -> list[Plain]:
    return [getattr(record, field.name) for field in fields(record)]


def section_of(name: str, record: Plain) -> dict[str, Plain]:
    """A record as the section of that name."""
    values = (
        [record.name, record.gamma, record.degree, record.coef0]
        if name == "kernel"
        else values_of(record)
    )
    return {
        key: section_of(key, value) if key in KEYS and value is not None else value
        for key, value in zip(KEYS[name], values, strict=True)
    }


def record_of(name: str, section: dict[str, Plain]) -> Plain:
    """The inverse of `section_of`."""
    section = _DEFAULTS | section
    values = (
        record_of(key, section[key]) if key in KEYS and section[key] is not None else section[key]
        for key in KEYS[name]
    )
    return (kernel_named if name == "kernel" else _CLASSES[name])(*values)


def need(holds: Plain, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def finite(*numbers: Plain) -> bool:
    return all(type(number) in (int, float) and math.isfinite(number) for number in numbers)


def need_array(
    name: str, array: Plain, *shape: int, kinds: str = "f", sparse: bool = False
) -> None:
    """A finite array of that shape, in which -1 stands for any size."""
    values = array.data if sparse and sp.issparse(array) else array
    plain = type(values) in (np.ndarray, np.memmap)
    need(plain and values.dtype.kind in kinds, f"{name} has the wrong type")
    need(kinds != "f" or values.itemsize == 8, f"{name} is not float64")
    # Labels alone never reach compiled code, which reads only this machine's byte order.
    need(values.dtype.isnative or kinds == _LABEL_KINDS, f"{name} has the wrong byte order")
    fits = array.ndim == len(shape) and all(n in (-1, m) for n, m in zip(shape, array.shape))  # noqa: B905
    need(fits, f"{name} has shape {array.shape}, which does not fit the rest")
    need(values.dtype.kind != "f" or np.isfinite(values).all(), f"{name} is not finite")


def check_estimator(saved: Saved) -> None:
    """Raise a ValueError unless the estimator is consistent in itself."""
    model, labels, search = saved.model, saved.labels, saved.search
    named = all(
        type(each.name) is str and type(each.parameters) is dict
        for each in (saved, search or saved)
    )
    need(named and (search is None or type(search.results) is dict), "the estimator is malformed")
    sized = type(saved.shape) is tuple and [type(size) for size in saved.shape] == [int, int]
    need(sized and saved.shape[1] > 0, "the training set's shape is malformed")
    _check_spec(model.spec)
    need(saved.name.startswith("Linear") == bool(model.spec.linear), "the model is of another kind")
    need(
        saved.name.endswith("SVC") == (model.spec.kind == "classification") == (labels is not None),
        "only a classifier has classes",
    )
    k, width = model.n_classes, saved.shape[1]
    need(type(k) is int and k >= 2 and (k == 2 or labels is not None), "there are too few classes")
    if labels is not None:
        need_array("classes_", labels, k, kinds=_LABEL_KINDS)
    if saved.feature_names is not None:
        need_array("feature_names_in_", saved.feature_names, width, kinds="O")
    need_array("support", model.support, -1, kinds="i")
    need(model.support.min(initial=0) >= 0, "a support vector's row is negative")
    n_functions = (k if k > 2 else 1) if model.spec.linear else k * (k - 1) // 2
    need_array("coefficients", model.coefficients, n_functions, len(model.support), sparse=True)
    need_array("intercepts", model.intercepts, n_functions)
    if model.weights is not None or model.spec.linear:
        need(model.spec.kernel.explicit, "only a linear kernel has weights")
        need_array("weights", model.weights, n_functions, width, sparse=True)
    if not model.spec.linear:
        need(saved.parameters["kernel"] == model.spec.kernel.name, "the kernels differ")
        _check_kernel_model(model, width, 1 if labels is None else k)
    if model.sigmoids is not None:
        absent = np.isnan(model.sigmoids[:, :1])
        need_array("sigmoids", np.where(absent, 0, model.sigmoids), k * (k - 1) // 2, 2)
        need(not absent.all(), "no pair of classes is calibrated")
    if model.outcome is not None:
        _check_outcome(model.outcome, n_functions)


def _check_spec(spec: Spec) -> None:
    kernel = spec.kernel
    known = spec.kind in get_args(Kind) and (
        spec.C is None or (type(spec.C) is float and spec.C > 0)
    )
    need(known and not isinstance(kernel, KernelFunction), "the problem is unknown")
    in_range = finite(kernel.gamma, kernel.coef0) and kernel.gamma >= 0
    whole = type(kernel.degree) is int and 0 <= kernel.degree < 2**31
    need(in_range and whole, "the kernel's parameters are out of range")


def _check_kernel_model(model: Model, width: int, n_counts: int) -> None:
    n_support, counts = len(model.support), model.support_counts
    need(sp.issparse(model.coefficients), "coefficients has the wrong type")
    need_array("support_counts", counts, n_counts, kinds="i")
    assert counts is not None
    need(counts.sum() == n_support and counts.min() >= 0, "support_counts does not add up")
    if model.spec.kernel.built_in:
        need_array("vectors", model.vectors, n_support, width, sparse=True)
    else:
        need(model.vectors is None, "a precomputed kernel has no vectors")
        need(model.support.max(initial=0) < width, "a support vector's row is beyond the last")
    if model.smoothing is not None:
        need_array("smoothing", model.smoothing, len(model.intercepts))
        need(model.smoothing.min() >= 0, "a width of smoothing is negative")


def _check_outcome(outcome: Outcome, n_functions: int) -> None:
    figures, solved, history = outcome.figures, outcome.solved, outcome.history
    need_array("solved", solved, len(figures), kinds="i")
    need_array("iterations", outcome.iterations, -1, kinds="i")
    known = figures.dtype == FIGURES and figures.ndim == 1 and figures["status"].max() < len(CODES)
    in_range = solved.min() >= 0 and solved.max() < n_functions and len(outcome.iterations)
    need(
        known and in_range and outcome.definite in (True, False, None),
        "the certificate is malformed",
    )
    if history is not None:
        need_array("starts", history.starts, n_functions + 1, kinds="i")
        whole = history.starts[0] == 0 and history.starts[-1] == len(history.joined)
        need(whole and (history.counts >= 0).all(), "the history is malformed")
