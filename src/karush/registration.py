"""Tell skl2onnx of karush's estimators as soon as both libraries are imported, in either order.

skl2onnx has no plug-ins, and importing it unasked would add to the start-up of every program.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from karush.patching import unpatched


def _register() -> None:
    importlib.import_module("karush.onnx.converters").register()


class _Finder:
    """Leaves every import to Python's own finders, and adds a step to that of skl2onnx."""

    def __init__(self) -> None:
        self._asking = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "skl2onnx" or self._asking:
            return None
        self._asking = True  # Python holds its import lock, so no other thread is here
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            if module.__name__ != name:  # a frozen program has one loader for all its modules
                return execute(module)
            with unpatched():  # its own converters must find scikit-learn's own classes
                execute(module)
            return _register()

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_with_skl2onnx() -> None:
    """Now if it is imported, and otherwise when it is."""
    if sys.modules.get("skl2onnx"):
        _register()
    else:
        sys.meta_path.insert(0, _Finder())
