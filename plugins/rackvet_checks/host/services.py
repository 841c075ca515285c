"""The systemd units that a site depends on."""

import re
import shlex
from typing import Annotated

from pydantic import Field

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, check, fail, ok, on_node, skip, warn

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


def units_probe(services: tuple[str, ...]) -> Probe[list[str]] | None:
    command = f"systemctl show --property=LoadState,ActiveState,SubState -- {shlex.join(services)}"
    return Probe("services", command, parse_units, variant=",".join(services)) if services else None


@check("host.services", probes=[units_probe])
def running_services(node: NodeView, *, services: tuple[UnitName, ...] = ()) -> Outcomes:
    """The systemd units in `services` are running.

    One that is stopped, has failed or keeps restarting fails [not-running], as does one that is not installed
    [not-installed]. One that is still starting warns [starting]. Other units are not looked at, whatever their state.
    """
    probe = units_probe(services)
    if not probe:
        yield skip("`services` declares no service")
        return
    states = node.read(probe)
    if len(states) != len(services):
        raise Blind("systemctl did not report every service")
    for name, state in zip(services, states, strict=True):
        if state in ("active", "reloading", "refreshing"):
            continue
        if state == "activating":
            verdict, code, action = warn, "starting", Action.WATCH
            advice = "If it stays so, its log shows what it is waiting for."
        elif state == "not installed":
            verdict, code, action = fail, "not-installed", Action.FIX_CONFIG
            advice = "Install it, or correct its name in `services`."
        else:
            verdict, code, action = fail, "not-running", Action.RESTART_SERVICE
            advice = f"Read why it stopped with `journalctl -b -u {name}`, then `systemctl restart {name}`."
        yield verdict(
            f"{name} is {state}",
            code=code,
            action=action,
            subject=name,
            observed=state,
            expected="active",
            advice=advice,
            command=on_node(f"systemctl status --no-pager {shlex.quote(name)}"),
        )
    yield ok("every declared service is running", observed=len(services))
