"""The entry points, which grid.py starts hundreds of times."""

import gc
import importlib
from functools import partial


def _launch(tool: str) -> int:
    """Run a tool as the whole of a process.

    Loading Numba makes many objects and no garbage. Searching them for some, while importing
    and again on leaving, would take a third of a short run.
    """
    gc.disable()
    main = importlib.import_module(f"karush.cli.libsvm.{tool}").main
    gc.freeze()
    gc.enable()
    status = main()
    gc.freeze()
    return status


train, predict, scale = (partial(_launch, tool) for tool in ("train", "predict", "scale"))
