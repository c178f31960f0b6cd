"""The entry points of karush-svm-train, karush-svm-predict and karush-svm-scale.

LIBSVM's grid.py starts a command hundreds of times, so each imports only its own module.
"""

from functools import partial

from karush.cli.loading import load


def _launch(tool: str) -> int:
    return load(f"karush.cli.libsvm.{tool}").main()


train, predict, scale = (partial(_launch, tool) for tool in ("train", "predict", "scale"))
