"""Fast, certified support vector machines.

Names are loaded on first use, so that importing karush costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from karush.registration import register_with_skl2onnx as _register_with_skl2onnx

if TYPE_CHECKING:
    from karush import plot as plot
    from karush.certificate import Certificate as Certificate
    from karush.certificate import Status as Status
    from karush.estimators.base import DegenerateWarning as DegenerateWarning
    from karush.estimators.classifiers import SVC as SVC
    from karush.estimators.classifiers import NuSVC as NuSVC
    from karush.estimators.feature_map import PolynomialMap as PolynomialMap
    from karush.estimators.from_sklearn import from_sklearn as from_sklearn
    from karush.estimators.linear import LinearSVC as LinearSVC
    from karush.estimators.linear import LinearSVR as LinearSVR
    from karush.estimators.linear import l1_min_c as l1_min_c
    from karush.estimators.linear_search import LinearSVCCV as LinearSVCCV
    from karush.estimators.linear_search import LinearSVRCV as LinearSVRCV
    from karush.estimators.path import SVMPath as SVMPath
    from karush.estimators.path import svm_path as svm_path
    from karush.estimators.single import SVR as SVR
    from karush.estimators.single import NuSVR as NuSVR
    from karush.estimators.single import OneClassSVM as OneClassSVM
    from karush.estimators.storage import load as load
    from karush.estimators.storage import save as save
    from karush.estimators.to_sklearn import to_sklearn as to_sklearn
    from karush.estimators.tuning import SVCCV as SVCCV
    from karush.estimators.tuning import SVRCV as SVRCV
    from karush.inspection.certification import certify as certify
    from karush.inspection.explain import explain as explain
    from karush.onnx.export import to_onnx as to_onnx
    from karush.patching import patch_sklearn as patch_sklearn
    from karush.patching import unpatch_sklearn as unpatch_sklearn
    from karush.training.hard_margin import NotSeparableError as NotSeparableError

_HOMES = {
    "Certificate": "certificate",
    "LinearSVC": "estimators.linear",
    "LinearSVR": "estimators.linear",
    "LinearSVCCV": "estimators.linear_search",
    "LinearSVRCV": "estimators.linear_search",
    "l1_min_c": "estimators.linear",
    "NuSVC": "estimators.classifiers",
    "NuSVR": "estimators.single",
    "OneClassSVM": "estimators.single",
    "SVC": "estimators.classifiers",
    "SVR": "estimators.single",
    "SVCCV": "estimators.tuning",
    "SVMPath": "estimators.path",
    "SVRCV": "estimators.tuning",
    "svm_path": "estimators.path",
    "Status": "certificate",
    "DegenerateWarning": "estimators.base",
    "NotSeparableError": "training.hard_margin",
    "PolynomialMap": "estimators.feature_map",
    "certify": "inspection.certification",
    "explain": "inspection.explain",
    "load": "estimators.storage",
    "save": "estimators.storage",
    "to_onnx": "onnx.export",
    "to_sklearn": "estimators.to_sklearn",
    "from_sklearn": "estimators.from_sklearn",
    "patch_sklearn": "patching",
    "unpatch_sklearn": "patching",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("karush")
    if name == "plot":
        return importlib.import_module("karush.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'karush' has no attribute {name!r}")
    found = globals()[name] = getattr(importlib.import_module(f"karush.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


_register_with_skl2onnx()
