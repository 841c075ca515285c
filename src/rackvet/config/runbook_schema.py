"""The shape of a runbook file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rackvet.api import Action, Duration
from rackvet.config.document import Strict, lowered
from rackvet.config.shell_check import Expect, Texts

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=100)]
Timeout = Annotated[Duration, Field(gt=0, le=7 * 86400)]


class Remedy(Strict):
    action: Annotated[Action, BeforeValidator(lowered)] | None = None
    advice: str | None = None


class Entry(Strict):
    id: Name | None = None
    use: str | None = None
    params: dict[str, Any] | None = Field(None, alias="with")
    run: Annotated[str, Field(min_length=1)] | None = None
    expect: Expect | None = None
    playbook: str | None = None
    timeout: Timeout | None = None
    nodes: str | None = None
    needs: Texts = Field(default_factory=list)
    severity: Annotated[Literal["fail", "warn"], BeforeValidator(lowered)] = "fail"
    required: bool = False
    enabled: bool = True
    remedy: Remedy = Field(default_factory=Remedy)


class RunbookFile(Strict):
    """Entries are validated one by one, once they are merged with those that they override."""

    version: Literal[1] = Field(1, alias="schema")
    name: Name | None = None
    description: str | None = None
    extends: str | None = None
    vars: dict[str, Any] | None = None
    checks: list[dict[str, Any]] | None = None
