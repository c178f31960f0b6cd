"""karush inspect and karush export, the commands that need a model and no data."""

from types import SimpleNamespace

from karush.cli.summary import summarise
from karush.cli.terminal import show
from karush.estimators.storage import load
from karush.formats import model_file
from karush.onnx.export import to_onnx
from karush.onnx.graph import signature


def inspect(given: SimpleNamespace) -> None:
    model = model_file.read(given.model)
    with model_file.blaming(given.model):
        summary = summarise(model)
    show(summary, given.json)


def export(given: SimpleNamespace) -> None:
    graph = to_onnx(load(given.model), given.output, dtype=given.dtype).graph
    ends = {"inputs": signature(graph.input), "outputs": signature(graph.output)}
    show({**ends, "output": str(given.output)}, given.json)
