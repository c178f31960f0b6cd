"""karush export."""

from types import SimpleNamespace

from karush.cli.terminal import show
from karush.estimators.storage import load
from karush.onnx.export import to_onnx
from karush.onnx.graph import signature


def export(given: SimpleNamespace) -> None:
    graph = to_onnx(load(given.model), given.output, dtype=given.dtype).graph
    ends = {"inputs": signature(graph.input), "outputs": signature(graph.output)}
    show({**ends, "output": str(given.output)}, given.json)
