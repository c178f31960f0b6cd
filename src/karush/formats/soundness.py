"""What must hold of a model from a file. Compiled code checks no bounds, so it is checked here."""

import math
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
import scipy.sparse as sp

from karush.certificate import CODES, FIGURES, Certificate, PairCertificates, Status
from karush.kernels import Kernel
from karush.runtime.ragged import Ragged
from karush.training.model import Model

_LABEL_KINDS = "biufSUOMm"


@dataclass(frozen=True)
class Saved:
    """An estimator as plain data, which needs nothing of scikit-learn."""

    #: The name of its class in karush.
    name: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]


def need(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def finite(*numbers: Any) -> bool:
    return all(type(number) in (int, float) and math.isfinite(number) for number in numbers)


def need_array(name: str, array: Any, *shape: int, kinds: str = "f", sparse: bool = False) -> None:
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


@singledispatch
def check(value: Any) -> Any:
    """The value, if it is consistent in itself, given that its parts are. Or else a ValueError."""
    return value


@check.register(sp.csr_array)
@check.register(sp.csr_matrix)
def _(matrix: Any) -> Any:
    need((np.diff(matrix.indptr) >= 0).all(), "a sparse matrix's rows are out of order")
    matrix.check_format()
    need(matrix.has_canonical_format, "a sparse matrix's indices are out of order")
    return matrix


@check.register
def _(kernel: Kernel) -> Kernel:
    names = "linear", "poly", "rbf", "sigmoid", "precomputed"
    need(kernel.name in names and kernel.function is None, "the kernel is unknown")
    in_range = finite(kernel.gamma, kernel.coef0) and kernel.gamma >= 0
    whole = type(kernel.degree) is int and 0 <= kernel.degree < 2**31
    need(in_range and whole, "the kernel's parameters are out of range")
    return kernel


@check.register
def _(certificate: Certificate) -> Certificate:
    figures = certificate.primal, certificate.dual, certificate.gap, certificate.kkt_violation
    typed = all(type(figure) is float for figure in figures) and type(certificate.status) is Status
    parts = type(certificate.pairs) is PairCertificates or certificate.pairs == {}
    need(typed and parts, "the certificate is malformed")
    return certificate


@check.register
def _(pairs: PairCertificates) -> PairCertificates:
    figures, places = pairs.figures, pairs.places
    need_array("labels", pairs.labels, -1, kinds=_LABEL_KINDS)
    need_array("places", places, len(figures), 2, kinds="i")
    known = figures.dtype == FIGURES and figures.ndim == 1 and figures["status"].max() < len(CODES)
    need(
        known and places.min() >= 0 and places.max() < len(pairs.labels), "the pairs are malformed"
    )
    return pairs


@check.register
def _(ragged: Ragged) -> Ragged:
    need_array("starts", ragged.starts, -1, kinds="i")
    whole = ragged.starts[0] == 0 and ragged.starts[-1] == len(ragged.joined)
    need(whole and (ragged.counts >= 0).all(), "a sequence of arrays is malformed")
    return ragged


@check.register
def _(model: Model) -> Model:
    k, n_support = model.n_classes, len(model.support)
    need(type(model.kernel) is Kernel and type(k) is int and k >= 2, "the model is malformed")
    n_functions = k * (k - 1) // 2
    need_array("support", model.support, -1, kinds="i")
    need(sp.issparse(model.coefficients), "coefficients has the wrong type")
    need_array("coefficients", model.coefficients, n_functions, n_support, sparse=True)
    need_array("intercepts", model.intercepts, n_functions)
    if model.kernel.built_in:
        need_array("vectors", model.vectors, n_support, -1, sparse=True)
    else:
        need(model.vectors is None, "a precomputed kernel has no vectors")
    if model.weights is not None:
        need(model.kernel.name == "linear", "only a linear kernel has weights")
        need_array("weights", model.weights, n_functions, model.vectors.shape[1], sparse=True)
    if model.sigmoids is not None:
        absent = np.isnan(model.sigmoids[:, :1])
        need_array("sigmoids", np.where(absent, 0, model.sigmoids), n_functions, 2)
        need(not absent.all(), "no pair of classes is calibrated")
    return model


@check.register
def _(saved: Saved) -> Saved:
    found = saved.attributes
    need(type(saved.name) is str and type(saved.parameters) is dict, "the estimator is malformed")
    if saved.name.endswith("CV"):  # a search, which leaves prediction to its best estimator
        need(type(found["best_estimator_"]) is Saved, "best_estimator_ is no estimator")
        return saved
    need(type(found["certificate_"]) is Certificate, "the certificate is malformed")
    width, k = found["n_features_in_"], 2
    need(type(width) is int and width > 0, "n_features_in_ is not a count")
    if "feature_names_in_" in found:
        need_array("feature_names_in_", found["feature_names_in_"], width, kinds="O")
    need(("classes_" in found) == saved.name.endswith("SVC"), "only a classifier has classes_")
    if "classes_" in found:
        need_array("classes_", found["classes_"], -1, kinds=_LABEL_KINDS)
        need((k := len(found["classes_"])) >= 2, "there are too few classes")
    need_array("support_", found["support_"], -1, kinds="i")
    need(found["support_"].min(initial=0) >= 0, "a support vector's row is negative")
    (_check_linear if saved.name.startswith("Linear") else _check_kernel)(saved, k, width)
    return saved


def _check_linear(saved: Saved, k: int, width: int) -> None:
    found, n_functions = saved.attributes, k if k > 2 else 1
    shape = (n_functions, width) if "classes_" in found else (width,)
    need_array("coef_", found["coef_"], *shape, sparse=True)
    if not finite(found["intercept_"]):
        need_array("intercept_", found["intercept_"], n_functions)
    need_array("dual_coef_", found["dual_coef_"], n_functions, len(found["support_"]), sparse=True)
    need("_model" not in found, "a linear estimator has no kernel model")


def _check_kernel(saved: Saved, k: int, width: int) -> None:
    found, model = saved.attributes, saved.attributes["_model"]
    need(type(model) is Model and model.n_classes == k, "the model does not fit the classes")
    need(saved.parameters["kernel"] == model.kernel.name, "the kernels differ")
    need(np.array_equal(found["support_"], model.support), "support_ differs from the model's")
    n_support, counts = len(model.support), found["n_support_"]
    if model.kernel.built_in:
        need_array("vectors", model.vectors, n_support, width, sparse=True)
        need_array("support_vectors_", found["support_vectors_"], n_support, width, sparse=True)
    else:
        need(model.support.max(initial=0) < width, "a support vector's row is beyond the last")
    need_array("dual_coef_", found["dual_coef_"], k - 1, n_support, sparse=True)
    need_array("intercept_", found["intercept_"], len(model.intercepts))
    need_array("n_support_", counts, k if "classes_" in found else 1, kinds="i")
    need(counts.sum() == n_support and counts.min() >= 0, "n_support_ does not add up")
