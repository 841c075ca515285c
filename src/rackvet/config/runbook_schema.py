"""The shape of a runbook file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rackvet.api import Action, Duration
from rackvet.config.document import Strict, lowered
from rackvet.config.expect import Expect, Texts
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import check_syntax

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=100)]
Timeout = Annotated[Duration, Field(gt=0, le=7 * 86400)]


def _not_blank(command: str) -> str:
    if not command.strip():
        raise ValueError("the command is empty")
    return command


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _node_set(written: str) -> str:
    try:
        check_syntax(written)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return written


NodeSet = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(_joined, json_schema_input_type=str | list[str]),
    AfterValidator(_node_set),
]


class Remedy(Strict):
    action: Annotated[Action, BeforeValidator(lowered)] | None = None
    advice: str | None = None
    playbook: Annotated[str, Field(min_length=1)] | None = None


class Entry(Strict):
    id: Name | None = None
    use: str | None = None
    params: dict[str, Any] | None = Field(None, alias="with")
    run: Annotated[str, AfterValidator(_not_blank)] | None = None
    expect: Expect | None = None
    measure: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=100)] | None = None
    playbook: str | None = None
    timeout: Timeout | None = None
    nodes: NodeSet | None = None
    needs: Texts = Field(default_factory=list)
    after: Texts = Field(default_factory=list)
    unless_failed: Texts = Field(default_factory=list)
    partners: NodeSet | None = None
    severity: Annotated[Literal["fail", "warn"], BeforeValidator(lowered)] = "fail"
    required: bool = False
    enabled: bool = True
    remedy: Remedy = Field(default_factory=Remedy)


class RunbookFile(Strict):
    """Entries are validated one by one, once they are merged with those that they override."""

    version: Literal[1, "1"] = Field(1, alias="schema")
    name: Name | None = None
    description: str | None = None
    extends: str | None = None
    shows: list[Annotated[Literal["suspects", "exclude", "certificate"], BeforeValidator(lowered)]] | None = None
    vars: dict[str, Any] | None = None
    checks: list[dict[str, Any]] | None = None
