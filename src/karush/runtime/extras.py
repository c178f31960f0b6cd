"""Libraries that only some users need."""

import importlib
from typing import Any

from karush.runtime import forks


def require(module: str, extra: str) -> Any:
    """Import a module, or else say how to install it."""
    try:
        with forks.importing:
            return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        remedy = f'Run pip install {package}, or in karush\'s folder: pip install ".[{extra}]"'
        raise ImportError(f"This needs {package}. {remedy}") from error
