"""The shipped rules that tie results to playbooks. All that repair knows of any check is in them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from pydantic import Field

from rackvet.config.document import Strict, read_document
from rackvet.config.shipped import shipped
from rackvet.model.result import NO_CODE, Action, Result

HARDWARE = (Action.INSPECT_HARDWARE, Action.REPLACE_HARDWARE)


class Rule(Strict):
    check: str = "*"
    code: str | None = None
    action: str = "*"
    subject: str = "*"
    summary: str | None = None  # beside a code, only for results that have none of their own
    playbooks: tuple[str, ...] = ()

    def matches(self, check: str, result: Result) -> bool:
        """`check` is its name, which a runbook's `id` may hide."""
        code = result.short_code or NO_CODE
        if self.summary is not None and (self.code is None or code == NO_CODE):
            is_that_fault = fnmatchcase(result.summary, self.summary)
        else:
            is_that_fault = fnmatchcase(code, self.code or "*")
        found = (check, action_of(result), result.subject or "")
        return is_that_fault and all(map(fnmatchcase, found, (self.check, self.action, self.subject)))


class Proof(Strict):
    """Checks of a runbook that put a load on a repaired node, if one of its faults matches a rule in `after`."""

    runbook: str
    only: tuple[str, ...]
    vars: dict[str, str] = Field(default_factory=dict)
    after: list[Rule]
    unless: list[Rule] = Field(default_factory=list)  # results which say that the node could never run it


class Rules(Strict):
    repairs: list[Rule]
    evidence: list[Rule]
    unsettled: list[Rule]
    idle_check: str
    hindrances: list[Rule] = Field(default_factory=list)
    safe_to_clear: list[Rule] = Field(default_factory=list)
    drained_though_shared: list[Rule] = Field(default_factory=list)
    leftovers: list[Rule] = Field(default_factory=list)
    mixed_versions: list[Rule] = Field(default_factory=list)
    proofs: list[Proof] = Field(default_factory=list)
    identity: dict[str, tuple[str, str]] = Field(default_factory=dict)


@cache
def rules() -> Rules:
    return Rules.model_validate(read_document(shipped("playbooks") / "vars" / "repairs.yml").data)


def needs_technician(check: str, result: Result) -> bool:
    """Whether no playbook should touch the node, for this or any other fault, until a person has."""
    has_rule = any(playbooks_for(among, check, result) for among in (rules().repairs, rules().hindrances))
    return result.action in HARDWARE and not has_rule


def action_of(result: Result) -> str:
    return result.action.value if result.action else ""


def shipped_playbook(name: str) -> Path:
    return shipped("playbooks") / f"{name}.yml"


def playbooks_for(among: Iterable[Rule], check: str, result: Result) -> list[Path]:
    return [*map(shipped_playbook, next((rule.playbooks for rule in among if rule.matches(check, result)), ()))]
