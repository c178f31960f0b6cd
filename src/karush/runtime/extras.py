"""Importing an optional dependency, with an error that says how to install it if it is missing."""

import importlib
from types import ModuleType

from karush.runtime import forks


def require(module: str, extra: str) -> ModuleType:
    """Import a module. `extra` is the name of karush's optional extra that provides it."""
    try:
        with forks.importing:
            return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        remedy = f'in karush\'s folder: pip install ".[{extra}]"'
        if (error.name or "").partition(".")[0] == package:
            cause = f". Run pip install {package}, or"
        else:
            cause = f", which fails to load: {error}. For versions that work together, run"
        raise ImportError(f"This needs {package}{cause} {remedy}") from error
