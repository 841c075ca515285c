"""The systemd units that a site depends on."""

import re
import shlex
from typing import Annotated

from pydantic import Field

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, ok, on_node
from rackvet_checks.common.declared import declared_check
from rackvet_checks.common.reporter import Reporter

UnitName = Annotated[str, Field(pattern=r"^\w[\w:.@\\-]*$")]  # no globs: each name has to give exactly one answer


def parse_units(evidence: Evidence) -> list[str]:
    """The state of each unit, in the order that they were asked for."""
    if evidence.exit_status or not evidence.stdout.endswith("\n"):
        raise Blind("systemctl could not report the services", "Check that `systemctl status` works on the node.")
    states = []
    for block in evidence.stdout.split("\n\n"):
        unit = dict(re.findall(r"^(\w+State)=(.*)$", block, re.MULTILINE))
        if not unit:
            continue
        if unit["SubState"].startswith("auto-restart"):
            states.append("restarting after a failure")
        elif unit["LoadState"] == "not-found" and unit["ActiveState"] != "active":
            states.append("not installed")
        else:
            states.append(unit["ActiveState"])
    return states


def units_probe(services: tuple[str, ...]) -> Probe[list[str]]:
    command = f"systemctl show --property=LoadState,ActiveState,SubState -- {shlex.join(services)}"
    return Probe("services", command, parse_units, variant=",".join(services))


@declared_check("host.services", units_probe, otherwise="`services` declares no service")
def running_services(node: NodeView, states: list[str], *, services: tuple[UnitName, ...] = ()) -> Outcomes:
    """The systemd units in `services` are running.

    One that is stopped, has failed or keeps restarting fails [not-running], as does one that is not installed
    [not-installed]. One that is still starting warns [starting]. Other units are not looked at, whatever their state.
    """
    if len(states) != len(services):
        raise Blind("systemctl did not report every service")
    for name, state in zip(services, states, strict=True):
        summary, command = f"{name} is {state}", on_node(f"systemctl status --no-pager {shlex.quote(name)}")
        report = Reporter(Action.RESTART_SERVICE, subject=name, observed=state, expected="active", command=command)
        if state == "activating":
            advice = "If it does not finish starting, its log shows what it is waiting for."
            yield report.warn("starting", summary, advice, action=Action.WATCH)
        elif state == "not installed":
            advice = "Install it, or correct its name in `services`."
            yield report.fail("not-installed", summary, advice, action=Action.FIX_CONFIG)
        elif state not in ("active", "reloading", "refreshing"):
            advice = f"Read why it stopped with `journalctl -b -u {name}`, then `systemctl restart {name}`."
            yield report.fail("not-running", summary, advice)
    yield ok("every declared service is running", observed=len(services))
