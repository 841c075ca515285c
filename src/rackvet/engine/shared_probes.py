"""A probe runs once a node, however many checks name it. No check's version of it may cost another its evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rackvet.model.errors import ConfigError
from rackvet.model.probe import IDENTITY, LOGIN, Probe
from rackvet.model.step import Step


def share_probes(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The steps, with probes that agree on how they are collected. A timeout that the site changed wins."""
    named: dict[str, list[Probe[Any]]] = defaultdict(list, {IDENTITY.key: [IDENTITY], LOGIN.key: [LOGIN]})
    changed: dict[str, list[float]] = defaultdict(list)
    for step in steps:
        usual = {probe.key: probe.timeout for probe in step.check.probes_for(step.params)}
        for probe in step.probes:
            named[probe.key].append(probe)
            if _source(probe) != _source(named[probe.key][0]):
                raise ConfigError(f"{step.source}: another check has a different probe that is also named {probe.key}")
            if probe.timeout != usual[probe.key]:
                changed[probe.key].append(probe.timeout)
    terms = {key: _terms(probes, changed[key]) for key, probes in named.items()}

    def shared(probe: Probe[Any]) -> Probe[Any]:
        return probe if probe is LOGIN else replace(probe, **terms[probe.key])

    return tuple(replace(step, probes=tuple(map(shared, step.probes))) for step in steps)


def _source(probe: Probe[Any]) -> tuple[object, ...]:
    """All that decides what it prints."""
    fetch = getattr(probe.fetch, "func", probe.fetch)  # a probe factory makes a new closure or partial each time
    return probe.recorded_command, getattr(fetch, "__code__", fetch), probe.after and probe.after.key


def _terms(probes: Sequence[Probe[Any]], changed_timeouts: Sequence[float]) -> dict[str, Any]:
    """The most generous limits, and every precaution that any of them takes."""
    return {
        "timeout": max(changed_timeouts or [probe.timeout for probe in probes]),
        "grace": max(probe.grace for probe in probes),
        "max_bytes": max(probe.max_bytes for probe in probes),
        "root": tuple(dict.fromkeys(command for probe in probes for command in probe.root)),
        **{
            name: next(filter(None, (getattr(probe, name) for probe in probes)), getattr(probes[0], name))
            for name in ("lane", "ping", "busy_command", "setup")
        },
    }
