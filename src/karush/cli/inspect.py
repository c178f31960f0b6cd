"""karush inspect."""

from types import SimpleNamespace

from karush.cli.summary import summarise
from karush.cli.terminal import show
from karush.formats import archive


def inspect(given: SimpleNamespace) -> None:
    model = archive.read(given.model)
    with archive.blaming(given.model):
        show(summarise(model), given.json)
