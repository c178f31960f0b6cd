"""Importing a command's work quickly."""

import atexit
import functools
import gc
import importlib
from types import ModuleType


@functools.cache
def load(module: str) -> ModuleType:
    """Import a module, for a process that does nothing else.

    Loading Numba makes many objects and no garbage. Searching them for some, while importing
    and again on leaving, would take a third of a short run.
    """
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
