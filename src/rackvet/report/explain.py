"""Why a node got its result: the rule, the peers' values, the command and its raw output."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from rackvet.model.errors import ConfigError, suggest
from rackvet.model.nodeset import fold
from rackvet.model.probe import LOGIN, Evidence
from rackvet.model.recording import Recording
from rackvet.report.json_report import plain, plain_lines, result_of
from rackvet.report.wording import statement

_OVERVIEW_LINES = 40  # of each output, when no check is named
_MOST_PEER_ROWS = 12


def explain(recording: Recording, node: str, check: str | None) -> str:
    """Without a check, each of those that found a problem on the node."""
    run = recording.run
    if node not in run.profiles:
        raise ConfigError(f"{node} was not in run {run.id}{suggest(node, run.profiles)}")
    if check and check not in run.checks:
        raise ConfigError(f"{check} was not in run {run.id}{suggest(check, run.checks)}")
    problems = [r for r in run.results if r.node in (node, None) and r.status.is_problem]
    checks = [check] if check else list(dict.fromkeys(r.check for r in sorted(problems, key=lambda r: -r.status.rank)))
    evidence = recording.record(node).evidence

    lines = [f"{node} ({run.profiles[node]}) in run {run.id} of {run.runbook}: {run.statuses[node].value}"]
    if not checks:
        lines += ["", f"No check found a problem. Name one to see its evidence: {', '.join(run.checks)}"]
    shown: set[str] = set()
    for check_id in checks:
        lines += ["", f"== {check_id}", *_judgement(recording, node, check_id)]
        recorded = recording.plan.check_on(node, check_id)
        shared = [f"{name}:" for name in recorded.probes if name not in evidence] if recorded else []
        rounds = [key for key in evidence if key.startswith((f"{check_id}:round-", *shared))]
        for key in (*(recorded.probes if recorded else ()), *rounds):
            if key in shown:
                lines += ["", f"Evidence: {key}, above"]
            elif key in evidence:
                shown.add(key)
                lines += ["", *_evidence(key, evidence[key], None if check else _OVERVIEW_LINES)]
    return plain_lines("\n".join(lines))


def _judgement(recording: Recording, node: str, check: str) -> Iterator[str]:
    results = [result for result in recording.run.results if result.check == check]
    for result in results:
        if result.node in (node, None):
            yield f"{result.status.value.upper()}{'' if result.node else ' (cluster)'}  {statement(result_of(result))}"
            if result.advice:
                yield f"  {plain(result.advice.replace('{node}', node))}"
    if recorded := recording.plan.check_on(node, check):
        yield from ("", "Rule:", textwrap.indent(recorded.rule or "(see the runbook)", "  "))
        if recorded.set_params:
            yield f"  Parameters: {plain(recorded.set_params)}"
    peers = defaultdict(list)
    for result in results:
        if result.node and result.node != node:
            peers[f"{result.status.value}  {statement(result_of(result))}"].append(result.node)
    if peers:
        yield from ("", "Peers:")
    for line, nodes in sorted(peers.items(), key=lambda item: -len(item[1]))[:_MOST_PEER_ROWS]:
        yield f"  {fold(nodes)}  {line}"
    if len(peers) > _MOST_PEER_ROWS:
        yield f"  and {len(peers) - _MOST_PEER_ROWS} more values"


def outcome_of(evidence: Evidence) -> str:
    if evidence.not_run:
        return evidence.not_run
    ending = "timed out" if evidence.timed_out else f"exit {evidence.exit_status}"
    return f"{ending} after {evidence.duration:g} s" + (", output cut at its limit" if evidence.truncated else "")


def _evidence(key: str, evidence: Evidence, most_lines: int | None) -> Iterator[str]:
    yield f"Evidence: {key}, {plain(outcome_of(evidence))}"
    if key != LOGIN.key:
        yield textwrap.indent(evidence.command.strip(), "  $ ")
    for mark, text in (("|", evidence.stdout), ("!", evidence.stderr)):
        lines = text.removesuffix("\n").split("\n") if text else []
        yield from (f"  {mark} {line.rstrip()}" for line in lines[:most_lines])
        if most_lines and len(lines) > most_lines:
            yield f"  ({len(lines) - most_lines:,} more lines; name the check to see them all)"
