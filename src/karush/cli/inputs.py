"""A command's model and data, from its arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace

from karush.cli.estimator_files import AsGiven, as_table_model
from karush.cli.summary import is_from_fit
from karush.formats import model_file
from karush.model import Saved
from karush.tables.cells import LABEL, Table
from karush.tables.encode import Indexed
from karush.tables.header import all_numbered, named_among, numbered
from karush.tables.model import TableModel
from karush.tables.number_format import NumberFormat
from karush.tables.read import stream_libsvm, stream_table
from karush.tables.source import Source


def number_columns(given: SimpleNamespace) -> None:
    """For a file with no header, turn the numbers in flags such as `--target 3` into names."""

    def name(text: str) -> str:
        return numbered(text) if text.isdecimal() else text

    given.target = given.target and name(given.target)
    for flag in "group", "time":
        if text := getattr(given, flag, None):
            setattr(given, flag, name(text))
    for flag in "numeric", "categorical", "text", "drop", "keep":
        setattr(given, flag, [name(text) for text in getattr(given, flag, None) or ()])


def source_of(given: SimpleNamespace, learned: NumberFormat | None = None) -> Source:
    """`learned` is the number format of the model, if there is one yet."""
    separator = "\t" if given.separator in ("tab", r"\t") else given.separator
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator takes one character or 'tab', not {separator!r}.")
    learned = learned or NumberFormat()
    missing = *learned.missing, *(given.missing or ())
    return Source(
        given.data,
        separator=separator,
        encoding=given.encoding,
        sheet=given.sheet,
        trust_quotes=given.trust_quotes,
        no_header=given.no_header,
        number_format=NumberFormat(given.decimal, missing, given.lenient, learned.learned),
    )


def model_of(given: SimpleNamespace) -> TableModel:
    model = model_file.read(given.model)
    if isinstance(model, Saved):
        if given.no_header:
            number_columns(given)
        return as_table_model(model, source_of(given), given.target)
    if all_numbered(model.layout):
        number_columns(given)
    if name := given.target:
        layout = tuple(name if each == model.target.name else each for each in model.layout)
        return replace(model, target=replace(model.target, name=name), layout=layout)
    return model


def tables_for(
    model: TableModel,
    given: SimpleNamespace,
    also: Sequence[str],
    whole: bool = False,
    others: bool = False,
) -> Iterator[Table]:
    """The data's pieces, with the model's columns and some more."""
    source = source_of(given, model.number_format)
    if not isinstance(model.features[0], Indexed | AsGiven):
        names = model.feature_names_in_
        worded = [*model.worded, *set(also) - {*names, model.target.name}]
        unused = [name for name in model.history.get("set_aside", ()) if name not in also]
        source = replace(source, worded=worded + unused, dropped=unused)
        source = replace(source, verbatim=also, layouts=model.layouts)
        return stream_table(source, [*names, *also], others, whole)
    if source.tabular or set(also) - {LABEL}:
        raise ValueError(f"{given.model} is a model of LIBSVM text, which has no named columns.")
    return stream_libsvm(source, whole)


def has_target(model: TableModel, given: SimpleNamespace) -> bool:
    """Whether the data has the model's target. A pipe is read only once, so it needs a flag.

    New rows often have the target's column, with nothing in it yet.
    """
    if given.target or isinstance(model.features[0], Indexed | AsGiven):
        return True
    if given.data.is_fifo() or not is_from_fit(model):
        return False
    first = next(tables_for(model, given, [], others=True))
    return any(any(first[name].words) for name in named_among(first, [model.target.name]))
