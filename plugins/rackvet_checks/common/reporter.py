"""Saying once what a check's problems have in common."""

from typing import Any

from typing_extensions import TypedDict, Unpack

from rackvet.api import Action, CommonCause, Component, Result, Status


class _Shared(TypedDict, total=False):
    component: Component | None
    subject: str | None
    observed: Any
    expected: Any
    command: str
    part: str | None
    explains: tuple[str, ...]
    see_also: tuple[str, ...]
    common_cause: CommonCause | None


class _Own(_Shared, total=False):
    action: Action


class Reporter:
    """Makes problems that share an action and details, such as a part and a command. Each may replace any of them."""

    def __init__(self, action: Action, **details: Unpack[_Shared]) -> None:
        self._shared: _Own = {"action": action, **details}

    def warn(self, code: str, summary: str, advice: str, **details: Unpack[_Own]) -> Result:
        return Result(Status.WARN, summary, code=code, advice=advice, **(self._shared | details))

    def fail(self, code: str, summary: str, advice: str, **details: Unpack[_Own]) -> Result:
        return Result(Status.FAIL, summary, code=code, advice=advice, **(self._shared | details))

    def unknown(self, code: str, summary: str, advice: str, **details: Unpack[_Shared]) -> Result:
        own: _Own = {"action": Action.FIX_CONFIG, **details}
        return Result(Status.UNKNOWN, summary, code=code, advice=advice, **(self._shared | own))

    def shortfall(self, code: str, found: int, wanted: int, what: str, advice: str, **details: Unpack[_Own]) -> Result:
        """A failure that reads like "7 of 8 GPUs"."""
        counts: _Own = {"observed": found, "expected": wanted}
        return self.fail(code, f"{found} of {wanted} {what}", advice, **(counts | details))
