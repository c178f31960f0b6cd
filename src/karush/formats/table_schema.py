"""The section of a model file that says how `karush fit` read its table."""

import numpy as np

from karush.formats.schema import finite, need, need_array, values_of
from karush.model import Saved
from karush.runtime.archive import Plain
from karush.tables.dates import CYCLES, Dates
from karush.tables.encode import Categorical, ClassColumn, Indexed, Numeric, Vector
from karush.tables.model import Feature, TableModel
from karush.tables.text import Text

#: Each kind of column: its class, and the keys of its fields in order.
COLUMNS: dict[str, tuple[type, tuple[str, ...]]] = {
    "numeric": (
        Numeric,
        (
            *("name", "fill", "centre", "scale", "low", "high", "clipped", "unit"),
            *("knee", "knots", "non_negative"),
        ),
    ),
    "vector": (Vector, ("name", "parts")),
    "categorical": (Categorical, ("name", "levels", "aliases")),
    "dates": (Dates, ("name", "format", "fill", "start", "scale", "cycles")),
    "text": (Text, ("name", "words", "idf", "aliases")),
    "indexed": (
        Indexed,
        ("name", "indices", "ranges", "first_index", "last_index", "low", "high", "clipped"),
    ),
    "labels": (ClassColumn, ("name", "levels", "spellings")),
}
#: Keys that a file may leave out, and that then take the defaults of `TableModel`.
_OPTIONAL = "weights", "positive", "threshold", "support_rows"


def _column_section(column: Feature | ClassColumn) -> dict[str, Plain]:
    ((kind, keys),) = ((kind, keys) for kind, (cls, keys) in COLUMNS.items() if type(column) is cls)
    section = dict(zip(keys, values_of(column), strict=True))
    if isinstance(column, Vector):
        section["parts"] = list(map(_column_section, column.parts))
    return {"kind": kind, **section}


def _column(section: dict[str, Plain]) -> Plain:
    """Keys at the end may be absent, as they are in older files, and then take their defaults."""
    cls, keys = COLUMNS[section["kind"]]
    if cls is Vector:
        return Vector(section["name"], tuple(map(_column, section["parts"])))
    return cls(*(section[key] for key in keys[: len(section) - 1]))


def table_section(table: TableModel) -> dict[str, Plain]:
    return {
        "features": list(map(_column_section, table.features)),
        "target": _column_section(table.target),
        "missing": table.missing,
        "history": table.history,
        "rule": table.rule,
        "decimal": table.decimal,
        "layout": table.layout,
        **{key: getattr(table, key) for key in _OPTIONAL},
    }


def table_model(section: dict[str, Plain], estimator: Saved) -> TableModel:
    """The inverse of `table_section`."""
    columns = tuple(map(_column, section["features"])), _column(section["target"])
    rest = (section[key] for key in ("history", "rule", "decimal", "layout"))
    optional = {key: section[key] for key in _OPTIONAL if key in section}
    return TableModel(*columns, section["missing"], estimator, *rest, **optional)


def _texts(*texts: object) -> bool:
    return all(type(text) is str for text in texts)


def _sound_numeric(column: Numeric) -> bool:
    ranged = finite(column.low, column.high) and column.low <= column.high
    unknown = (column.low, column.high, column.clipped) == (-np.inf, np.inf, False)
    scaled = finite(column.fill, column.centre, column.scale) and column.scale > 0
    flags = type(column.clipped) is type(column.non_negative) is bool
    typed = flags and _texts(column.unit) and type(column.knots) is tuple
    warped = finite(column.knee) and column.knee >= 0 and all(finite(x, y) for x, y in column.knots)
    rising = (np.diff([x for x, _ in column.knots]) > 0).all() and len(column.knots) != 1
    return bool(
        scaled and (ranged or (unknown and not column.knee)) and typed and warped and rising
    )


def _sound_dates(column: Dates) -> bool:
    scaled = finite(column.fill, column.start, column.scale) and column.scale > 0
    return scaled and _texts(column.format) and set(column.cycles) <= CYCLES.keys()


def _sound_text(column: Text) -> bool:
    need_array("idf", column.idf, column.width)
    spelled = _texts(*column.words, *column.aliases)
    return (
        spelled
        and set(map(str.lower, column.aliases)) <= set(column.words)
        and bool((column.idf > 0).all())
    )


def _sound_indexed(column: Indexed) -> bool:
    need_array("indices", column.indices, -1, kinds="i")
    need_array("ranges", column.ranges, column.width)
    if column.clipped is not None:
        need_array("clipped", column.clipped, column.width, kinds="b")
        need_array("low", column.low, column.width)
        need_array("high", column.high, column.width)
    rising = (np.diff(column.indices, prepend=-1) > 0).all() and (column.ranges > 0).all()
    return bool(rising) and column.first_index in (0, 1) and type(column.last_index) is int


def _check_column(column: Feature | ClassColumn) -> None:
    need(_texts(column.name), "a column has no name")
    if isinstance(column, Numeric):
        sound = _sound_numeric(column)
    elif isinstance(column, Vector):
        sound = all(type(part) is Numeric and _sound_numeric(part) for part in column.parts)
    elif isinstance(column, Indexed):
        sound = _sound_indexed(column)
    elif isinstance(column, Dates):
        sound = _sound_dates(column)
    elif isinstance(column, Text):
        sound = _sound_text(column)
    else:
        spellings = getattr(column, "spellings", column.levels)
        sound = _texts(*column.levels, *spellings) and len(spellings) == len(set(column.levels))
        aliases = getattr(column, "aliases", ())
        sound = sound and all(_texts(text) and level in column.levels for text, level in aliases)
    need(sound, f"column {column.name!r} is malformed")


def check_table(model: TableModel) -> None:
    """Raise a ValueError unless the columns are sound, and fit the estimator."""
    kinds, saved = [type(feature) for feature in model.features], model.estimator
    sound = kinds == [Indexed] or set(kinds) <= {Numeric, Vector, Categorical, Dates, Text}
    need(sound and type(model.target) in (ClassColumn, Numeric), "a column is of an unknown kind")
    known = model.rule in ("vote", "probability") and model.decimal in (None, ".", ",")
    plain = _texts(*model.missing, *model.layout) and type(model.history) is dict
    need(known and plain and type(model.missing) is tuple, "the model is malformed")
    need(saved.model.spec.kernel.built_in, "the kernel is not built in")
    for column in *model.features, model.target:
        _check_column(column)
    width = sum(feature.width for feature in model.features)
    need(width == saved.shape[1], "the columns do not fit the support vectors")
    n_classes = len(getattr(model.target, "levels", ()))
    need(
        n_classes == (0 if saved.labels is None else len(saved.labels)),
        "the labels do not fit the classes",
    )
    _check_optional(model, width, n_classes)


def _check_optional(model: TableModel, width: int, n_classes: int) -> None:
    if model.weights is not None:
        need_array("weights", model.weights, width)
    if model.support_rows is not None:
        need_array(
            "support_rows", model.support_rows, len(model.estimator.model.support), kinds="i"
        )
    need(type(model.positive) is int and model.positive in (0, 1), "the positive class is unknown")
    if model.threshold is not None:
        applies = model.kind == "one-class" or (n_classes == 2 and model.calibrated)
        need(applies and finite(model.threshold), "the threshold does not fit the model")
