"""For the few places that copy a record for every check of every node."""

from typing import TypeVar

T = TypeVar("T")


def with_fields(record: T, **changes: object) -> T:
    """As `dataclasses.replace`, in a fifth of the time. Only for a record that has no cached property."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **changes)
    return copy
