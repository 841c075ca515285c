"""The network interfaces that the site declares."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, with_config

from rackvet.api import Action, Component, Evidence, Measure, NodeView, Outcomes, Probe, ok, on_node, unknown
from rackvet_checks.common.declared import declared_check
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.rows import rows_before_end

Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,14}$")]
Files = Mapping[str, Mapping[str, str]]  # by interface, then by file


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Interface:
    speed: PositiveFloat | None = None  # Gb/s, at least
    mtu: PositiveInt | None = None
    members: PositiveInt | None = None  # of a bond, at least


def parse_interfaces(evidence: Evidence) -> Files:
    files: dict[str, dict[str, str]] = defaultdict(dict)
    row = r"([^/\s]+)/(operstate|carrier|speed|mtu|bonding/slaves):(.*)"
    for name, file, value in rows_before_end(evidence, row, "the network interfaces could not be read"):
        files[name][file] = value
    return dict(files)


def _probe(network_interfaces: Mapping[str, Interface]) -> Probe[Files]:
    """Reads only those that are declared: a Kubernetes node has hundreds more."""
    command = f"""\
cd "$SYSROOT/sys/class/net" || exit
for name in {shlex.join(network_interfaces)}; do
  members=
  [ ! -e "$name/bonding/slaves" ] || read -r members <"$name/bonding/slaves"
  set -- "$@" "$name/bonding/slaves" "$name/speed" "$name/mtu"
  for each in "$name" $members; do set -- "$@" "$each/operstate" "$each/carrier"; done
done
grep -Hs . "$@"
echo end
"""
    return Probe("net-interfaces", command, parse_interfaces, variant=",".join(network_interfaces))


@declared_check("net.interfaces", _probe, otherwise="no network_interfaces are declared")
def interfaces(node: NodeView, files: Files, *, network_interfaces: Mapping[Name, Interface] = {}) -> Outcomes:
    """The in-band and storage interfaces are up and set as the site declares.

    `network_interfaces` maps each name to its least speed in Gb/s, its MTU and its number of bond members, all of them
    optional: `{bond0: {speed: 200, mtu: 9000, members: 2}, ib0: {}}`. An interface that is missing [missing], is down
    [down] or has another MTU [wrong-mtu] fails. One that is slow [slow], or a bond that has lost a member
    [member-lost], warns.
    """
    for name, wanted in network_interfaces.items():
        part = Component("interface", name)
        if name not in files:
            report = Reporter(Action.FIX_CONFIG, component=part, command=on_node("ip -br link"))
            advice = "Check that its card is on the bus and its driver loaded, and that no udev rule has renamed it."
            yield report.fail("missing", "an interface is missing", advice)
        elif not is_up(files[name]):
            report = Reporter(Action.CHECK_FABRIC, component=part, command=on_node(f"ip link show {name}"))
            advice = "If `ip link` shows NO-CARRIER, check the cable and the switch port; otherwise bring it up."
            state = files[name].get("operstate")
            yield report.fail("down", "an interface is down", advice, observed=state, expected="up")
        else:
            yield from _settings(part, wanted, files)
    yield ok(f"{len(network_interfaces)} declared interfaces are up")


def is_up(files: Mapping[str, str]) -> bool:
    state = files.get("operstate")
    return state == "up" or (state == "unknown" and files.get("carrier") == "1")  # some drivers never set the state


def _settings(part: Component, wanted: Interface, files: Files) -> Outcomes:
    name = part.name
    mtu, speed = files[name].get("mtu", "unreadable"), files[name].get("speed", "")
    yield Measure(part, {"speed_gbps": int(speed) / 1000 if speed.isdecimal() else None})
    if wanted.mtu and mtu != str(wanted.mtu):
        command = on_node(f"ip link show {name}")
        report = Reporter(Action.FIX_CONFIG, component=part, subject=f"{name} MTU", command=command)
        advice = "Large transfers can stall while pings still work. Correct it in the node's network configuration."
        yield report.fail("wrong-mtu", "an interface has the wrong MTU", advice, observed=mtu, expected=str(wanted.mtu))
    members = files[name].get("bonding/slaves", "").split()
    down = [member for member in members if not is_up(files.get(member, {}))]
    if down or len(members) < (wanted.members or 0):  # which also accounts for a lower speed
        report = Reporter(Action.CHECK_FABRIC, component=part, command=on_node(f"cat /proc/net/bonding/{name}"))
        lost = f"{', '.join(down)} down" if down else f"{len(members)} of {wanted.members}"
        advice = "The bond still works, but has less redundancy. Check the member's cable and switch port."
        yield report.warn("member-lost", "a bond has lost a member", advice, observed=lost)
    elif wanted.speed and not speed.isdecimal():
        yield unknown("an interface reports no speed", component=part, advice="Declare it without a speed.")
    elif wanted.speed and int(speed) < 1000 * wanted.speed:
        report = Reporter(Action.CHECK_FABRIC, component=part, command=on_node(f"ethtool {name}"))
        observed, expected = f"{int(speed) / 1000:g} Gb/s", f"{wanted.speed:g} Gb/s"
        advice = "Check the cable, and the speed set on the switch port."
        yield report.warn("slow", "an interface runs below its speed", advice, observed=observed, expected=expected)
