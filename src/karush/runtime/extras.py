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
        remedy = f'Run pip install {package}, or in karush\'s folder: pip install ".[{extra}]"'
        raise ImportError(f"This needs {package}. {remedy}") from error
