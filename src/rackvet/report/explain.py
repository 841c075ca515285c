"""Why a node got its result: the rule, the peers' values, the command and its output."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from rackvet.model.errors import ConfigError, suggest
from rackvet.model.nodeset import fold
from rackvet.model.probe import LOGIN, Evidence
from rackvet.model.recording import Recording
from rackvet.model.result import Result
from rackvet.report.grounds import Grounds, Output
from rackvet.report.json_report import plain, plain_lines, result_of
from rackvet.report.wording import counted, statement

_MOST_LINES = 40  # of each output, without --full
_MOST_COMMAND_LINES = 4
_MOST_PEER_ROWS = 12
_MARGINS = {"marked": "> | ", "line": "  | ", "gap": "    "}


def explain(recording: Recording, node: str, check: str | None, *, in_full: bool = False) -> str:
    """Without a check, each of those that found a problem on the node."""
    run = recording.run
    if node not in run.profiles:
        raise ConfigError(f"{node} was not in run {run.id}{suggest(node, run.profiles)}")
    if check and check not in run.checks:
        raise ConfigError(f"{check} was not in run {run.id}{suggest(check, run.checks)}")
    problems = [r for r in run.results if _is_about(r, node) and r.status.is_problem]
    checks = [check] if check else list(dict.fromkeys(r.check for r in sorted(problems, key=lambda r: -r.status.rank)))

    lines = [f"{node} ({run.profiles[node]}) in run {run.id} of {run.runbook}: {run.statuses[node].value}"]
    if not checks:
        lines += ["", f"No check found a problem. Name one to see its evidence: {', '.join(run.checks)}"]
    shown: set[tuple[str, str, frozenset[int]]] = set()
    grounds = Grounds(recording)
    for check_id in checks:
        lines += ["", f"== {check_id}", *_judgement(recording, node, check_id)]
        wide = [result for result in problems if result.check == check_id and not result.node]
        outputs = [output for result in wide[:_MOST_PEER_ROWS] for output in grounds.of_many(result, [node])]
        outputs += grounds.of(node, check_id)
        telling = [output for output in outputs if output.is_telling]
        wanted = telling if telling and not in_full else outputs
        for seen, output in {(o.node, o.key, frozenset(o.marked)): o for o in wanted}.items():
            if seen in shown:
                lines += ["", f"Evidence: {output.key}, above"]
            else:
                shown.add(seen)
                lines += ["", *_evidence(output, node, in_full=in_full)]
        if rest := sorted({output.key for output in outputs} - {output.key for output in wanted}):
            lines += ["", f"Also read: {', '.join(rest)}"]
    if shown and not in_full:
        marks = "The lines that the verdict rests on are marked with >. " * any(marked for _, _, marked in shown)
        lines += ["", f"{marks}Add --full to see every command and all its output."]
    return plain_lines("\n".join(lines))


def _is_about(result: Result, node: str) -> bool:
    """A result about a group that has no node, such as a cable between switches, is as much any node's as another's."""
    return result.node == node if result.node else not result.group or node in (result.group.nodes or [node])


def _judgement(recording: Recording, node: str, check: str) -> Iterator[str]:
    results = [result for result in recording.run.results if result.check == check]
    for result in results:
        if _is_about(result, node):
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


def _evidence(output: Output, node: str, *, in_full: bool) -> Iterator[str]:
    evidence = output.evidence
    title = f"Evidence{f' from {output.node}' * (output.node != node)}: {output.key}, {plain(outcome_of(evidence))}"
    yield title + (f"; {output.source}" if output.lines else "")
    if output.key != LOGIN.key:
        yield from _some(evidence.command.strip(), "  $ ", None if in_full else _MOST_COMMAND_LINES)
    yield from (f"  {note}" for note in output.notes)
    if in_full or len(output.lines) <= _MOST_LINES:
        rows = [("marked" if at in output.marked else "line", line) for at, line in enumerate(output.lines)]
    else:
        rows = list(output.excerpt(_MOST_LINES))
    yield from (_MARGINS[kind] + text.rstrip() for kind, text in rows)
    yield from _some(evidence.stderr, "  ! ", None if in_full else _MOST_LINES)


def _some(text: str, margin: str, most: int | None) -> Iterator[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    yield from (margin + line.rstrip() for line in lines[:most])
    if most and lines[most:]:
        yield f"    ({counted(len(lines) - most, 'more line')})"
