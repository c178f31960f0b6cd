"""The entry points, which grid.py starts hundreds of times."""

from functools import partial

from karush.cli.loading import load


def _launch(tool: str) -> int:
    return load(f"karush.cli.libsvm.{tool}").main()


train, predict, scale = (partial(_launch, tool) for tool in ("train", "predict", "scale"))
