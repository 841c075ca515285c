"""The shipped table that ties results to playbooks. All that repair knows of any check is in it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from rackvet.config.document import Strict, read_document
from rackvet.config.shipped import shipped
from rackvet.model.result import Action, Result

HARDWARE = (Action.INSPECT_HARDWARE, Action.REPLACE_HARDWARE)


class Rule(Strict):
    check: str = "*"
    action: str = "*"
    subject: str = "*"
    summary: str = "*"
    playbooks: tuple[str, ...] = ()

    def matches(self, check: str, result: Result) -> bool:
        """`check` is its name, which a runbook's `id` may hide."""
        found = (check, action_of(result), result.subject or "", result.summary)
        return all(map(fnmatchcase, found, (self.check, self.action, self.subject, self.summary)))


class Rules(Strict):
    repairs: list[Rule]
    evidence: list[Rule]
    unsettled: list[Rule]
    idle_check: str
    identity: dict[str, tuple[str, str]]


@cache
def rules() -> Rules:
    return Rules.model_validate(read_document(shipped("playbooks") / "vars" / "repairs.yml").data)


def action_of(result: Result) -> str:
    return result.action.value if result.action else ""


def shipped_playbook(name: str) -> Path:
    return shipped("playbooks") / f"{name}.yml"


def playbooks_for(among: Iterable[Rule], check: str, result: Result) -> list[Path]:
    return [*map(shipped_playbook, next((rule.playbooks for rule in among if rule.matches(check, result)), ()))]
