"""The network interfaces that the site declares."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, with_config

from rackvet.api import (
    Action,
    Component,
    Evidence,
    Measure,
    NodeView,
    Outcomes,
    Probe,
    check,
    fail,
    ok,
    on_node,
    skip,
    unknown,
    warn,
)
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


def _probe(network_interfaces: Mapping[str, Interface]) -> Probe[Files] | None:
    """Reads only those that are declared: a Kubernetes node has hundreds more."""
    if not network_interfaces:
        return None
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


@check("net.interfaces", probes=[_probe])
def interfaces(node: NodeView, *, network_interfaces: Mapping[Name, Interface] = {}) -> Outcomes:
    """The in-band and storage interfaces are up and set as the site declares.

    `network_interfaces` maps each name to its least speed in Gb/s, its MTU and its number of bond members, all of them
    optional: `{bond0: {speed: 200, mtu: 9000, members: 2}, ib0: {}}`. An interface that is missing [missing], is down
    [down] or has another MTU [wrong-mtu] fails. One that is slow [slow], or a bond that has lost a member
    [member-lost], warns.
    """
    probe = _probe(network_interfaces)
    if not probe:
        yield skip("no network_interfaces are declared")
        return
    files = node.read(probe)
    for name, wanted in network_interfaces.items():
        part = Component("interface", name)
        if name not in files:
            yield fail(
                "an interface is missing",
                code="missing",
                action=Action.FIX_CONFIG,
                component=part,
                advice="Check that its card is on the bus and its driver loaded, and that no udev rule has renamed it.",
                command=on_node("ip -br link"),
            )
        elif not is_up(files[name]):
            yield fail(
                "an interface is down",
                code="down",
                action=Action.CHECK_FABRIC,
                component=part,
                observed=files[name].get("operstate"),
                expected="up",
                advice="If `ip link` shows NO-CARRIER, check the cable and the switch port; otherwise bring it up.",
                command=on_node(f"ip link show {name}"),
            )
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
        yield fail(
            "an interface has the wrong MTU",
            code="wrong-mtu",
            action=Action.FIX_CONFIG,
            component=part,
            subject=f"{name} MTU",
            observed=mtu,
            expected=str(wanted.mtu),
            advice="Large transfers can stall while pings still work. Correct it in the node's network configuration.",
            command=on_node(f"ip link show {name}"),
        )
    members = files[name].get("bonding/slaves", "").split()
    down = [member for member in members if not is_up(files.get(member, {}))]
    if down or len(members) < (wanted.members or 0):  # which also accounts for a lower speed
        yield warn(
            "a bond has lost a member",
            code="member-lost",
            action=Action.CHECK_FABRIC,
            component=part,
            observed=f"{', '.join(down)} down" if down else f"{len(members)} of {wanted.members}",
            advice="It still carries traffic, with less to spare. Check the member's cable and switch port.",
            command=on_node(f"cat /proc/net/bonding/{name}"),
        )
    elif wanted.speed and not speed.isdecimal():
        yield unknown("an interface reports no speed", component=part, advice="Declare it without a speed.")
    elif wanted.speed and int(speed) < 1000 * wanted.speed:
        yield warn(
            "an interface runs below its speed",
            code="slow",
            action=Action.CHECK_FABRIC,
            component=part,
            observed=f"{int(speed) / 1000:g} Gb/s",
            expected=f"{wanted.speed:g} Gb/s",
            advice="Check the cable, and the speed set on the switch port.",
            command=on_node(f"ethtool {name}"),
        )
