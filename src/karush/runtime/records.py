"""Changed copies of frozen dataclasses."""

from typing import Any, TypeVar

Record = TypeVar("Record")


def replaced(record: Record, **changes: object) -> Record:
    """`dataclasses.replace` for a class whose `__init__` only stores its fields.

    That function's five calls would take a twentieth of a small fit.
    """
    copy, old = object.__new__(type(record)), vars(record)
    fields: Any = vars(copy)
    for name in record.__dataclass_fields__:  # type: ignore[attr-defined]
        if name in old:  # which a `ClassVar` is not
            fields[name] = old[name]
    fields.update(changes)
    return copy
