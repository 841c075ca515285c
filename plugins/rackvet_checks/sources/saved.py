"""Probes for output that only `rackvet inspect` is given."""

from collections.abc import Callable
from typing import TypeVar

from rackvet.api import Evidence, Form, Probe

T = TypeVar("T")


def saved_probe(name: str, form: Form, parse: Callable[[Evidence], T]) -> Probe[T]:
    """It runs on no node."""
    return Probe(name, form.command, parse, when=lambda node: False, forms=(form,))
