"""A command's model and data, from its arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace

from karush.cli.bare import AsGiven, as_table_model
from karush.io import archive
from karush.io.soundness import Saved
from karush.tables.encode import Indexed, Numeric
from karush.tables.model import TableModel
from karush.tables.number_format import NumberFormat
from karush.tables.read import LABEL, Source, Table


def source_of(
    given: SimpleNamespace, missing: Sequence[str] = (), mark: str | None = None
) -> Source:
    separator = "\t" if given.separator in ("tab", r"\t") else given.separator
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator takes one character or 'tab', not {separator!r}.")
    spelling = NumberFormat(given.decimal, (*missing, *(given.missing or ())), given.lenient, mark)
    worded = [name for flag in ("drop", "categorical") for name in getattr(given, flag, ()) or ()]
    return Source(
        given.data, separator, given.encoding, given.sheet, given.trust_quotes, spelling, worded
    )


def model_of(given: SimpleNamespace) -> TableModel:
    model = archive.read(given.model)
    if isinstance(model, Saved):
        return as_table_model(model, source_of(given), given.target)
    if name := given.target:
        return replace(model, target=replace(model.target, name=name))
    return model


def tables_for(
    model: TableModel, given: SimpleNamespace, also: Sequence[str], whole: bool = False
) -> Iterator[Table]:
    """The data's pieces, with the model's columns and some more."""
    source = source_of(given, model.missing, model.history.get("decimal"))
    if not isinstance(model.features[0], Indexed | AsGiven):
        numbers = {c.name for c in (*model.features, model.target) if isinstance(c, Numeric)}
        wanted = [*model.feature_names_in_, *also]
        source = replace(source, worded=sorted({*wanted} - numbers), verbatim=also)
        return source.stream(wanted, whole=whole)
    if source.tabular or set(also) - {LABEL}:
        raise ValueError(f"{given.model} is a model of LIBSVM text, which has no named columns.")
    return source.stream_libsvm(whole)
