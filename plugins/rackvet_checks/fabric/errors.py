"""Error counters on every port of the fabric, switches included, against the last sweep."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    NodeView,
    Outcomes,
    Peer,
    Remember,
    Rounds,
    Status,
    check,
    fail,
    ok,
    skip,
    warn,
)
from rackvet_checks.common.blind import last_words
from rackvet_checks.fabric.network import Member, Network
from rackvet_checks.fabric.survey import PROBES, Job, aimed, ask, take_part, take_survey
from rackvet_checks.fabric.sweep import SWEEP, End, Sweep, met_silence, subnet_probe
from rackvet_checks.infiniband.counter_limits import COUNTERS, HOUR, CounterName, Limit, Rise, rises, saturated

_NAMES = {
    "LinkDownedCounter": "link_downed",
    "LinkErrorRecoveryCounter": "link_error_recovery",
    "SymbolErrorCounter": "symbol_error",
    "PortRcvErrors": "port_rcv_errors",
    "LocalLinkIntegrityErrors": "local_link_integrity_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "PortXmitDiscards": "port_xmit_discards",
}
_ZEROS: dict[str, int] = dict.fromkeys(COUNTERS, 0)
_FORGET_AFTER = 30 * 86400
_PARTIAL = Blind("some ports did not answer for their counters", "Run the check again in a minute.", code="partial")

Counts = dict[str, Mapping[str, int]]  # of one device: by port number, then by counter


@dataclass(frozen=True)
class Readings:
    ports: Mapping[End, Mapping[str, int]]  # only those with errors, by a switch's GUID or that of an adapter's port
    is_partial: bool


def parse_errors(evidence: Evidence) -> Readings:
    if not re.search(r"^## Summary: [1-9]\d* nodes checked", evidence.stdout, re.MULTILINE):
        said = last_words(evidence, evidence.stdout.strip() or "it printed nothing")
        raise Blind(f"ibqueryerrors did not finish: {said}", "Run `sudo ibqueryerrors --skip-sl` on a node.")
    ports: dict[End, dict[str, int]] = {}
    for guid, port, rest in re.findall(r"^ +GUID 0x([0-9a-f]+) port (\d+):(.*)", evidence.stdout, re.MULTILINE):
        counts = {_NAMES[name]: int(count) for name, count in re.findall(r"\[(\w+) == (\d+)", rest) if name in _NAMES}
        if counts:
            ports[End(int(guid, 16), int(port))] = counts
    return Readings(ports, met_silence(evidence))


# Without --skip-sl it reports nothing while the subnet manager is down, and a site's thresholds would hide low counts.
ERRORS = subnet_probe("ibqueryerrors", " --skip-sl --threshold-file /dev/null", parse_errors)


def judge_errors(peers: Sequence[Peer[Member]], remembered: Any, limits: Mapping[CounterName, Limit]) -> Rounds:
    survey = yield from take_survey(peers, storage=True)
    network, now = survey.network, survey.now
    # By a device's GUID: when it was last read, and the counts of those of its ports that had any.
    kept = {guid: last for guid, last in (remembered or {}).items() if now - last[0] < _FORGET_AFTER}
    jobs: list[Job] = []
    compared, unsure = 0, None
    for node, port in survey.sweepers:
        sweep = yield from ask(node, aimed(SWEEP, port))
        readings = yield from ask(node, aimed(ERRORS, port))
        if isinstance(readings, Blind):
            unsure = readings
            continue
        unsure = _PARTIAL if readings.is_partial else unsure
        for guid, ports in _by_device(sweep, readings).items():
            since, before = kept.get(str(guid), (None, {}))
            found = [] if since is None else list(_rises(network, guid, before, ports, now - since, limits))
            jobs += found
            compared += since is not None
            is_baseline_good = since is not None and (readings.is_partial or 0 <= now - since < HOUR)
            if found or not is_baseline_good or _was_reset(before, ports):
                kept[str(guid)] = (now, before | ports if readings.is_partial else ports)
    yield Remember(kept)
    worst = {
        job.result.component: job for job in sorted(jobs, key=lambda job: (job.result.status.rank, bool(job.task)))
    }
    passed = ok(f"the counters of {compared:,} switches and adapters were compared with the last sweep")
    baseline = skip("recorded a baseline; the next sweep judges the change")
    yield from survey.hand_out(
        list(_blame_switches(network, list(worst.values()))), lambda _: passed if compared else baseline, unsure
    )


def _by_device(sweep: Sweep, readings: Readings) -> dict[int, Counts]:
    """A port with no errors is not listed, and neither is one that did not answer."""
    devices: dict[int, Counts] = {} if readings.is_partial else {guid: {} for guid in sweep.devices}
    for end, counts in readings.ports.items():
        devices.setdefault(sweep.port_guids.get(end.guid, end.guid), {})[str(end.port)] = counts
    return devices


def _was_reset(before: Counts, now: Counts) -> bool:
    return any(count > now.get(port, {}).get(name, 0) for port, old in before.items() for name, count in old.items())


@check("fabric.errors", probes=[ERRORS, *PROBES], rounds=judge_errors, passive=True)
def errors(node: NodeView, *, limits: Mapping[CounterName, Limit] = {}) -> Outcomes:
    """No link of the fabric has flapped or taken errors since the last sweep.

    The counters at both ends of every cable are judged by the hour, with the limits and `limits` of ib.counters, and a
    cable gets one result: [flapping], [retraining], [symbol-errors], [receive-errors], [integrity-errors], [overruns]
    or [discards]. Only a node's compute link can fail. The first sweep, or a counter that was cleared, takes a
    baseline, and a link that a reboot dropped is no finding. A switch that dropped most of its links is one finding
    [many-flapping]. A counter that is stuck at its maximum warns [saturated]. Ports that do not answer [partial], or a
    sweep with no switch [no-switch], make it unknown.
    """
    if node.has(ERRORS):
        node.read(ERRORS)
        yield skip("one reading gives no rate")
    else:
        yield from take_part(node)


def _blame_switches(network: Network, jobs: Sequence[Job]) -> Iterator[Job]:
    """A switch that restarts drops every link, and each shows at its other end."""
    cabled = Counter(end.guid for end in network.links)
    dropped = defaultdict(list)
    for job in (job for job in jobs if job.result.code == "flapping"):
        for end in job.ends:
            dropped[end.guid].append(job)
    blamed = {guid: found for guid, found in dropped.items() if len(found) >= 4 and 2 * len(found) > cabled[guid]}
    for guid, found in blamed.items():
        result = (fail if any(job.result.status is Status.FAIL for job in found) else warn)(
            f"the switch {network.name(guid)} has dropped most of its links since the last sweep",
            code="many-flapping",
            action=Action.CHECK_FABRIC,
            observed=f"{len(found)} of {cabled[guid]}",
            advice="It has probably restarted. If nobody meant that, check its power and its log, not the cables.",
        )
        yield Job(result.within(network.group(guid)), [End(guid, 0)])
    yield from (job for job in jobs if job.result.code != "flapping" or not any(end.guid in blamed for end in job.ends))


def _rises(
    network: Network, guid: int, before: Counts, ports: Counts, seconds: float, limits: Mapping[CounterName, Limit]
) -> Iterator[Job]:
    for number, counts in ports.items():
        end, old, new = End(guid, int(number)), _ZEROS | dict(before.get(number, {})), _ZEROS | dict(counts)
        if end not in network.links or any(new[name] < old[name] for name in new):
            continue
        near = network.links[end].near
        member = network.members.get(network.host(near) or "")
        if member and (member.uptime or 0) < seconds:
            continue  # a host that restarts drops and retrains its links
        if not (member or network.is_switch(near.guid)):
            old["link_downed"] = new["link_downed"] = 0  # one outside the run may have restarted
        yield from (_job(network, end, rise) for rise in rises(old, new, seconds, limits))


def _job(network: Network, end: End, rise: Rise) -> Job:
    cable = network.links[end]
    about, adapter = network.component(cable.near, cable.far), network.adapters.get(cable.near)
    if not rise.is_too_fast:
        seen = f"{rise.name} at {network.place(end)}"
        return Job(saturated("ibqueryerrors -k", component=about, observed=seen), cable[:2])
    result = rise.too_fast(
        f"the cable of {about.name}: a port",
        may_fail=bool(adapter and adapter.is_compute),
        component=about,
        observed=f"{rise.observed} at {network.place(end)}, or {rise.hourly:,.1f} an hour",
    )
    is_congestion = rise.name == "port_xmit_discards"
    return Job(
        result, cable[:2], "" if is_congestion else f"clean or replace the cable of {about.name}: {rise.name} rises"
    )
