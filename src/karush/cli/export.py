"""karush export."""

from types import SimpleNamespace

from karush.cli.terminal import show
from karush.estimators.storage import load
from karush.export.graph import signature
from karush.export.to_onnx import to_onnx


def export(given: SimpleNamespace) -> None:
    graph = to_onnx(load(given.model), given.output, dtype=given.dtype).graph
    ends = {"inputs": signature(graph.input), "outputs": signature(graph.output)}
    show({**ends, "output": str(given.output)}, given.json)
