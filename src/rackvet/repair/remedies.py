"""Which playbooks a node gets for its problems, and which problems are left to a person."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from rackvet.model.journal import Fault
from rackvet.model.result import Action, Result
from rackvet.model.step import Step
from rackvet.repair.journal_writer import Journal
from rackvet.repair.rules import action_of, needs_technician, playbooks_for, rules, shipped_playbook

POWER_CYCLE = "power-cycle"
RESTARTS = (POWER_CYCLE, "reboot")  # each is a shipped playbook and a value of --allow; the stronger first
MOST_REPAIRS = 2
_TEMPLATE = re.compile(r"\{[{%#]|^#jinja2")


@dataclass(frozen=True)
class Remedy:
    playbook: Path
    results: tuple[Result, ...] = ()  # what it is to mend
    restart: str | None = None
    fallback: "Remedy | None" = None  # for when it fails

    @property
    def name(self) -> str:
        return self.playbook.stem

    @property
    def variables(self) -> dict[str, list[str]]:
        return {
            "rackvet_subjects": _texts(result.subject for result in self.results),
            "rackvet_parts": _texts(result.part for result in self.results),
            "rackvet_expected": _texts(result.expected for result in self.results),
        }


def _texts(values: Iterable[object]) -> list[str]:
    """These come from a node, and Ansible would run a template in them on the controller."""
    texts = (str(value) for value in values if value is not None)
    return list(dict.fromkeys(text for text in texts if not _TEMPLATE.search(text)))


@dataclass
class Treatment:
    evidence: list[Remedy] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    escalated: list[Result] = field(default_factory=list)  # these get a summary for the vendor
    left: list[str] = field(default_factory=list)  # why other problems get no playbook


def prescribe(
    results: Sequence[Result], steps: Mapping[str, Step], journal: Journal, allowed: Set[str], is_controller: bool
) -> Treatment:
    """For one node's problems."""
    treatment = Treatment()
    wanted: dict[Remedy, list[Result]] = {}
    waits_for_technician = False
    hindered = {
        path: r.check for r in results for path in playbooks_for(rules().hindrances, steps[r.check].check.name, r)
    }

    def refusal(remedy: Remedy) -> str | None:
        if remedy.playbook in hindered:
            return f"needs a {remedy.name}, and {hindered[remedy.playbook]} rules that out"
        if remedy.restart and is_controller:
            return f"needs a {remedy.restart}, and this is the controller itself"
        return f"needs --allow {remedy.restart}" if remedy.restart and remedy.restart not in allowed else None

    for result in results:
        step = steps[result.check]
        choices = choices_for(step, result)
        repairs = journal.repairs(str(result.node))[Fault.of(result)]
        usable = [choice for choice in choices if not refusal(choice)]
        if repairs >= MOST_REPAIRS:
            advice = f"It is back after {repairs} repairs, so have the hardware inspected."
            treatment.escalated.append(replace(result, action=Action.INSPECT_HARDWARE, advice=advice))
        elif usable:
            chosen, *stronger = usable[min(repairs, len(usable) - 1) :]
            # A restart that failed may still be under way, so nothing follows it at once.
            fallback = stronger[0] if stronger and not chosen.restart else None
            wanted.setdefault(replace(chosen, fallback=fallback), []).append(result)
        elif choices:
            treatment.left.append(f"{result.check} {refusal(choices[0])}")
        elif result.action is Action.REPLACE_HARDWARE:
            treatment.escalated.append(result)
        else:
            waits_for_technician |= needs_technician(step.check.name, result)
            treatment.left.append(f"{result.check} has no playbook ({action_of(result)})")

    if waits_for_technician or treatment.escalated:  # no playbook would return it to service
        wanted.clear()
    # A restart mends much else, so it goes alone. What outlasts it is for the next repair.
    restarts = [remedy for kind in RESTARTS for remedy in wanted if remedy.restart == kind]
    treatment.remedies = [replace(remedy, results=tuple(wanted[remedy])) for remedy in restarts[:1] or wanted]
    treatment.left = list(dict.fromkeys(treatment.left))
    acted_on = [*treatment.escalated, *(result for remedy in treatment.remedies for result in remedy.results)]
    collectors = (path for r in acted_on for path in playbooks_for(rules().evidence, steps[r.check].check.name, r))
    treatment.evidence = [Remedy(path) for path in dict.fromkeys(collectors)]
    return treatment


def choices_for(step: Step, result: Result) -> list[Remedy]:
    """Of a site's own playbook, only the result's action tells whether it reboots."""
    restarts = {shipped_playbook(kind): kind for kind in RESTARTS}
    paths = playbooks_for(rules().repairs, step.check.name, result)
    if step.playbook:
        paths = [Path(step.playbook) if "/" in step.playbook else shipped_playbook(step.playbook)]
    implied = "reboot" if result.action is Action.REBOOT else None
    return [Remedy(path, restart=restarts.get(path, implied)) for path in paths]
