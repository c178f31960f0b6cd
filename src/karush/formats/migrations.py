"""Bring the records of older model files to today's form."""

from dataclasses import replace
from typing import Any

import numpy as np

from karush.certificate import Certificate, tabulated
from karush.formats.soundness import Saved
from karush.runtime.ragged import Ragged


def upgraded(record: Any, version: int) -> Any:
    """A field that a record's version lacked has its default, unless it is set here."""
    if version < 2:
        record = _with_tables_of_pairs(record)
    if version < 3 and type(record).__name__ == "TableModel":  # its class is in a higher layer
        # These models predicted the most probable class, and kept their decimal mark as history.
        history = dict(record.history)
        decimal = history.pop("decimal", None)
        record = replace(record, rule="probability", decimal=decimal, history=history)
    return record


def _with_tables_of_pairs(record: Any) -> Any:
    """Version 1 kept an object for each pair of classes, where version 2 keeps tables."""
    if isinstance(record, Certificate) and record.pairs:
        return replace(record, pairs=tabulated(record.pairs))
    if isinstance(record, Saved) and "history_" in record.attributes:
        courses = (np.empty((0, 3)) if h is None else h for h in record.attributes["history_"])
        record.attributes["history_"] = Ragged.chain([Ragged.one(course) for course in courses])
    return record
