"""The BMC probes: Redfish or IPMI from the controller where a BMC is configured, else ipmitool on the node."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import wraps
from typing import Any, TypeVar

from rackvet.api import Action, Blind, Evidence, Form, NodeView, Outcomes, Probe, Request, Result, check, skip, warn
from rackvet_checks.bmc import ipmi_fetch, ipmi_parse, redfish_fetch, redfish_parse
from rackvet_checks.bmc.access import STALLED, Obstacle, Obstructed, Session, bmc_of, log_in_patiently
from rackvet_checks.bmc.ipmi_fetch import DESCRIBE, LIST_EVENTS, LIST_SENSORS, TELL_TIME
from rackvet_checks.bmc.records import EventLog, Readings
from rackvet_checks.bmc.redfish_client import connect

T = TypeVar("T")

LOGIN_COMMAND = "GET /redfish/v1/Systems and the host's system, or: ipmitool -I lanplus chassis power status"
NO_DEVICE = 69  # exit status of an in-band probe
IF_IT_LASTS = "If that lasts, reset the BMC, or give the check a longer `timeout` in the runbook."


def _as_evidence(command: str, found: Any, exit_status: int = 0) -> Evidence:
    return Evidence(command, json.dumps(found, separators=(",", ":")), exit_status=exit_status)


def _log_in(request: Request) -> Evidence:
    try:
        protocol = ipmi_fetch if bmc_of(request).protocol == "ipmi" else redfish_fetch
        return _as_evidence(LOGIN_COMMAND, asdict(log_in_patiently(request, protocol.log_in)))
    except Obstructed as obstructed:
        return _as_evidence(LOGIN_COMMAND, {"obstacle": obstructed.obstacle.name, "detail": obstructed.detail}, 1)


def _parse_login(evidence: Evidence) -> Session | Obstructed:
    if evidence.timed_out:  # a login keeps its own deadline, unless the controller is held up
        return Obstructed(Obstacle.CONTROLLER, STALLED)
    stored = json.loads(evidence.stdout)
    return Obstructed(Obstacle[stored["obstacle"]], stored["detail"]) if evidence.exit_status else Session(**stored)


# The only probe that may meet a wrong password, so that one run cannot lock an account.
BMC_LOGIN = Probe(
    "bmc-login", LOGIN_COMMAND, _parse_login, timeout=25, partial=True, when=lambda node: bool(node.bmc), fetch=_log_in
)


def _out_of_band(
    name: str, command: str, read: Callable[[Request, Session], Any], parse: Callable[[Evidence], T]
) -> Probe[T]:
    """The name starts with the protocol. `read` returns the evidence, or JSON for it."""

    def fetch(request: Request) -> Evidence:
        assert request.earlier
        try:
            found = read(request, Session(**json.loads(request.earlier.stdout)))
        except Obstructed as obstructed:
            return Evidence(command, stderr=str(obstructed)[:200], exit_status=1)
        return found if isinstance(found, Evidence) else _as_evidence(command, found)

    return Probe(
        name,
        command,
        parse,
        timeout=60,
        when=lambda node: bool(node.bmc and name.startswith(node.bmc.protocol)),
        fetch=fetch,
        after=BMC_LOGIN,
    )


def _redfish_sensors(request: Request, session: Session) -> Any:
    with connect(request, session.pinned) as client:
        return redfish_fetch.read_sensors(client)


def _redfish_events(request: Request, session: Session) -> Any:
    with connect(request, session.pinned) as client:
        return redfish_fetch.read_events(client, session)


def _in_band(
    name: str, form: Form, parse: Callable[[Evidence], T], *arguments: str, optional: Sequence[str] = ()
) -> Probe[T]:
    commands = [f"ipmitool {words}" for words in arguments]
    extras = [f"ipmitool {words}" for words in optional]
    steps = [*(f"{{ as_root {extra} || :; }}" for extra in extras), *(f"as_root {command}" for command in commands)]
    script = f"""\
[ -e "$SYSROOT/dev/ipmi0" ] || [ -e "$SYSROOT/dev/ipmi/0" ] || [ -e "$SYSROOT/dev/ipmidev/0" ] || exit {NO_DEVICE}
echo begin && {" && ".join(steps)} && echo end
"""
    return Probe(
        name,
        script,
        parse,
        timeout=45,
        root=(*commands, *extras),
        lane="ipmi",
        when=lambda node: not node.bmc,
        forms=(form,),
    )


# Each list starts with the probe that `rackvet inspect` takes a file for.
SENSOR_PROBES: list[Probe[Readings]] = [
    _in_band("ipmi-sdr", ipmi_parse.SENSOR_FORM, ipmi_parse.parse_sensors, LIST_SENSORS),
    _out_of_band(
        "ipmi-lan-sdr", f"ipmitool -I lanplus {LIST_SENSORS}", ipmi_fetch.read_sensors, ipmi_parse.parse_sensors
    ),
    _out_of_band(
        "redfish-sensors",
        "GET /redfish/v1/Chassis, and the main chassis's sensors, leak detectors and power supplies",
        _redfish_sensors,
        redfish_parse.parse_sensors,
    ),
]
EVENT_PROBES: list[Probe[EventLog | None]] = [
    _in_band("ipmi-sel", ipmi_parse.EVENT_FORM, ipmi_parse.parse_events, LIST_EVENTS, TELL_TIME, optional=DESCRIBE),
    _out_of_band(
        "ipmi-lan-sel",
        f"ipmitool -I lanplus {'; '.join(DESCRIBE)}; {LIST_EVENTS}; {TELL_TIME}",
        ipmi_fetch.read_events,
        ipmi_parse.parse_events,
    ),
    _out_of_band(
        "redfish-events",
        "GET the BMC's clock and the newest entries of its event log",
        _redfish_events,
        redfish_parse.parse_events,
    ),
]


def bmc_check(
    name: str, probes: Sequence[Probe[Any]], skip_if: Callable[[NodeView], str | None] = lambda node: None
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that is also given what the BMC said, by whichever probe applied to the node."""

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def with_the_answer(node: NodeView, **params: Any) -> Outcomes:
            answer = skip(reason) if (reason := skip_if(node)) else read_or_skip(node, probes)
            yield from [answer] if isinstance(answer, Result) else judge(node, answer, **params)

        return check(name, probes=[*probes, BMC_LOGIN])(with_the_answer)

    return declare


def read_or_skip(node: NodeView, probes: Sequence[Probe[T]]) -> T | Result:
    """From whichever probe applied to the node. In band is only a fallback, so what prevents it is a skip."""
    probe = next((probe for probe in probes if node.has(probe)), probes[0])
    login = node.get(BMC_LOGIN)
    if isinstance(login, Obstructed) and login.obstacle is Obstacle.SLOW:
        return too_slow()
    evidence = node.evidence(probe)
    if probe.fetch and evidence.timed_out:
        raise Blind("the BMC did not finish answering in time", IF_IT_LASTS, code="hung")
    for lacking, reason in (
        (evidence.exit_status == NO_DEVICE or "Could not open device" in evidence.stderr, "has no usable /dev/ipmi0"),
        (evidence.exit_status == 127, "has no ipmitool"),
        ("sudo refused" in evidence.stderr, "does not let this login run ipmitool as root"),
    ):
        if lacking and evidence.exit_status and not probe.fetch:
            return skip(f"no bmc_host is set, and the node {reason}")
    return node.read(probe)


def too_slow(explains: tuple[str, ...] = ()) -> Result:
    advice = "It is on the network, and jobs do not depend on it. Give bmc.reachable a longer `timeout` in the "
    advice += "runbook. If it used to be quicker, `sudo ipmitool mc reset cold` on the node restarts only the BMC."
    return warn(Obstacle.SLOW.value, code="slow", action=Action.WATCH, advice=advice, explains=explains)


def is_powered_off(node: NodeView) -> bool:
    session = node.get(BMC_LOGIN)
    return isinstance(session, Session) and session.power != "on"
