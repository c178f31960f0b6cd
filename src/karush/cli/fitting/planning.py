"""Read the training file, and settle what its columns are and how its rows may be split."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from karush.cli.fitting.recipe import Choice
from karush.cli.inputs import number_columns, source_of
from karush.tables.cells import LABEL, Cells, Table
from karush.tables.chronology import noticed_time, times_in
from karush.tables.column_types import IDENTIFIER, Kind, Plan, make_plan
from karush.tables.dates import Dates, formats_of, is_written_in
from karush.tables.encode import Categorical, Numeric
from karush.tables.header import listed, locate, named_among
from karush.tables.read import stream_libsvm, stream_table
from karush.tables.structure import RECURRING, REPEATED, Column, groups_in, noticed_group
from karush.tables.text import Text

_ASKED = "as asked"


def _table(given: SimpleNamespace) -> Table:
    source, dropped = source_of(given), given.drop or ()
    named = given.numeric or given.categorical or given.text or dropped or given.group or given.time
    tabular = source.tabular or given.no_header or named
    if given.target is not None or (tabular and given.task == "anomaly"):
        wanted = [] if given.target is None else [given.target]
        worded = [*dropped, *(given.categorical or ()), *(given.text or ())]
        worded += [given.group] if given.group else []
        source = replace(source, worded=worded, dropped=dropped, verbatim=wanted)
        (table,) = stream_table(source, wanted, others=True, whole=True)
        return table
    if tabular:
        names = list(next(stream_table(source, [], others=True)))
        raise ValueError(f"Give --target, the column to predict. The columns are {listed(names)}.")
    try:
        table = next(stream_libsvm(source, whole=True))
    except ValueError as error:
        remedy = "end its name in .csv" if given.task == "anomaly" else "give --target"
        raise ValueError(f"{error} If it is a table, and not LIBSVM text, {remedy}.") from None
    return {n: c for n, c in table.items() if n != LABEL or given.task != "anomaly"}


def plan_of(given: SimpleNamespace) -> Plan:
    """It also gives --group and --time the table's own spelling of their columns."""
    if given.no_header:
        number_columns(given)
    table = _table(given)
    target = None if given.task == "anomaly" else given.target or LABEL
    names, told = list(table), dict[str, Kind]()

    def columns(chosen: list[str] | None, remedy: str = "Name another column.") -> list[str]:
        found = [names[at] for at in locate(names, chosen or (), given.data).values()]
        if target in found:
            raise ValueError(f"{target!r} is the target. {remedy}")
        return found

    flags: dict[Kind, list[str] | None] = {Numeric: given.numeric, Categorical: given.categorical}
    flags |= {Text: given.text, "dropped": given.drop}
    for kind, chosen in flags.items():
        for name in columns(chosen, "Its type is set by --task."):
            if told.setdefault(name, kind) != kind:
                raise ValueError(
                    f"Give {name!r} one of --numeric, --categorical, --text and --drop."
                )
    if given.group:
        (given.group,) = columns([given.group])
        told.setdefault(given.group, IDENTIFIER)
    if given.time:
        (given.time,) = columns([given.time])
        if np.isinf(table[given.time].values).any():
            told.setdefault(given.time, Dates)
    classifies = given.task and given.task == "classification"
    return make_plan(table, target, classifies, told, given.date_format)


def _given_time(plan: Plan, given: SimpleNamespace) -> Column:
    cells = plan.table[given.time]
    dated = given.date_format and is_written_in(cells, given.date_format)
    if not dated and 2 * np.isinf(cells.values).sum() < len(cells.distinct):
        return times_in(cells, None, _ASKED)
    if len(forms := formats_of(cells, given.date_format)) != 1:
        doubt = f"may be {' or '.join(forms)}" if forms else "has neither numbers nor known dates"
        raise ValueError(f"--time {given.time!r} {doubt}. Give --date-format, such as %d/%m/%Y.")
    return times_in(cells, forms[0], _ASKED)


def _set_aside(plan: Plan, name: str) -> None:
    """For an identifier that was to be categories. New rows will have none of them."""
    if name in plan.kinds and len(plan.kinds) > 1:
        del plan.kinds[name]
        plan.set_aside[name] = IDENTIFIER
        plan.notes[:] = [note for note in plan.notes if not note.startswith(f"{name}: ")]


def structure_of(plan: Plan, given: SimpleNamespace) -> tuple[Column | None, Column | None]:
    """The columns of groups and of time that govern the splits. A flag stops all noticing."""
    if given.group or given.time or given.shuffle:
        group = groups_in(plan.table[given.group], _ASKED) if given.group else None
        return group, _given_time(plan, given) if given.time else None
    time = noticed_time(plan)
    group = noticed_group(plan, timed=time is not None)
    if group and group.why == RECURRING:
        plan.notes.append(
            f"{group.name}: {RECURRING}. The scores are for new rows with the same values of it. "
            "If they will have others, give it to --group."
        )
        group = None
    if group and group.why == REPEATED and not named_among([group.name], given.categorical or ()):
        _set_aside(plan, group.name)
    if time and not group and (known := noticed_group(plan, timed=False)):
        plan.notes.append(
            f"{known.name}: the scores are for later rows with the same values of it. If new rows "
            "will have others, give it to --group, with --time."
        )
    if time is None:
        plan.notes += [
            f"{name}: its dates are in no order. If the model is for later dates, give --time."
            for name in list(plan.date_formats)[:1]
        ]
    return group, time


def split_choice(group: Column | None, time: Column | None) -> Choice:
    flags = "--group, --time, --shuffle"
    if not (group or time):
        return Choice("split", "at random", "no groups or order of time are known", flags)
    what = [f"later {time.name}"] if time else []
    what += [f"new {group.name}"] if group else []
    why = "; ".join(f"{column.name}: {column.why}" for column in (time, group) if column)
    if group and not time and group.why != _ASKED:
        why += ". If new rows will have the same values of it, give --shuffle"
    return Choice("split", " and ".join(what), why, flags)


def decimal_mark(plan: Plan) -> str | None:
    """The mark that the numbers were read with. If nothing settled it, the plan gets a note."""
    first = next(iter(plan.table.values()))
    if isinstance(first, Cells) and (decimal := first.number_format.decimal):
        return decimal
    names = [name for name, kind in plan.kinds.items() if kind is Numeric]
    for name in names if plan.classifies or not plan.target else [plan.target, *names]:
        cells: Cells = plan.table[name]
        if (marked := cells.marked).any():
            plan.notes.append(
                f"{name}: {cells.cite(marked)} is read as a decimal. If its point groups "
                "thousands, give --decimal ,"
            )
            return "."
    return None
