"""For probes that print the same on all nodes that are built alike, such as the list of PCI devices."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TypeVar

from rackvet.api import Evidence

T = TypeVar("T")


def once_for_equal_output(parse: Callable[[Evidence], T]) -> Callable[[Evidence], T]:
    """The nodes then share one record, so no check may change it."""

    @lru_cache(maxsize=8)
    def parsed(stdout: str, stderr: str, exit_status: int | None) -> T:
        return parse(Evidence("", stdout, stderr, exit_status))

    return wraps(parse)(lambda evidence: parsed(evidence.stdout, evidence.stderr, evidence.exit_status))
