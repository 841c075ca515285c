"""For the few places that copy a record for every check of every node."""

from typing import TypeVar

T = TypeVar("T")


def with_fields(record: T, **changes: object) -> T:
    """As `dataclasses.replace`, in a tenth of the time. Only for a record that has no cached property."""
    fields = record.__dict__.copy()  # it shares its keys with all records of the type, which saves memory
    fields.update(changes)
    if len(fields) > len(record.__dict__):
        raise TypeError(f"{type(record).__name__} has no field {min(fields.keys() - record.__dict__.keys())!r}")
    copy = object.__new__(type(record))
    object.__setattr__(copy, "__dict__", fields)
    return copy
