"""The checks' own documentation: `rackvet checks`, and docs/checks.md."""

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rackvet.config.params import params_model
from rackvet.model.check import Check
from rackvet.model.probe import LOGIN, Probe
from rackvet.report.commands import ROUNDS, describe_probe

COMMON_CODES = {
    "differs": "The node differs from most of its peers.",
    "no-majority": "The nodes differ, and no value is the commonest.",
    "tool-missing": "A tool that the check needs was not found.",
    "sudo-refused": "A probe needs root, and sudo refused.",
    "hung": "A probe did not end in time.",
    "output-cut": "A probe printed more than its limit.",
    "not-recognised": "A probe's output was not understood.",
    "unreadable": "The tool answered, but did not give this value.",
    "not-run": "A probe did not run, for example because the login failed.",
    "not-collected": "The stored run or the given files lack a probe that the check needs.",
    "no-evidence": "The check could not tell, for the reason in its summary.",
    "required": "The runbook requires the check, and it was skipped.",
    "check-broken": "The check has a bug.",
    "blocked": "The check was skipped because of another check's finding.",
    "problem": "A plugin gave no code, or the run was stored before there were codes.",
}


def list_checks(checks: Mapping[str, Check]) -> str:
    width = max(map(len, checks))
    return "\n".join(f"{name:<{width}}  {_purpose(check)}" for name, check in checks.items())


def describe_check(check: Check) -> str:
    lines = [check.name, "", check.doc, "", "Parameters:" if check.parameters else "Parameters: none"]
    lines += [f"  {name} ({kind}; default {default})" for name, kind, default in _parameters(check)]
    for probe in _probes(check):
        lines += ["", f"# probe {probe.name}", *describe_probe(probe)]
    if check.has_loading_rounds:
        lines += ["", f"It is also {ROUNDS}."]
    if len(_probes(check)) < len(check.probes):
        lines += ["", "Its other commands depend on its parameters: `rackvet run --dry-run` shows them."]
    return "\n".join(lines)


def manual(checks: Mapping[str, Check]) -> str:
    lines = [
        "# Checks",
        "",
        "Generated from the checks by `make docs`. `rackvet checks ID` also prints the commands that a check runs.",
        "",
        "Every warning, failure and unknown has a code, `CHECK/CODE`, which scripts and repair rules can rely on. Each",
        "check's rules name their codes in square brackets. Any check can also give these:",
        "",
        "| Code | Meaning |",
        "| --- | --- |",
        *(f"| `{code}` | {meaning} |" for code, meaning in COMMON_CODES.items()),
        "",
        "| Check | Purpose |",
        "| --- | --- |",
        *(f"| [{name}](#{name.replace('.', '')}) | {_purpose(check)} |" for name, check in checks.items()),
    ]
    for check in checks.values():
        lines += ["", f"## {check.name}", "", check.doc]
        if codes := codes_of(check):
            lines += ["", f"Codes: {', '.join(f'`{check.name}/{code}`' for code in codes)}."]
        if check.parameters:
            lines += ["", "| Parameter | Type | Default |", "| --- | --- | --- |"]
            lines += [f"| `{name}` | {kind} | `{default}` |" for name, kind, default in _parameters(check)]
        probes = [probe for probe in _probes(check) if probe is not LOGIN]
        if probes:
            names = ", ".join(f"`{probe.name}`" for probe in probes)
            as_root = ", ".join(f"`{command}`" for probe in probes for command in probe.root)
            lines += ["", f"Probes: {names}. " + (f"As root: {as_root}." if as_root else "No root.")]
    return "\n".join(lines)


def codes_of(check: Check) -> list[str]:
    """Those that its description names."""
    return list(dict.fromkeys(re.findall(r"(?<![\w`\]])\[([a-z][a-z0-9-]*)\](?!\()", check.doc)))


def _purpose(check: Check) -> str:
    return check.doc.partition("\n")[0]


def _probes(check: Check) -> tuple[Probe[Any], ...]:
    """As with the default parameters."""
    defaults = {name: parameter.default for name, parameter in check.parameters.items()}
    if inspect.Parameter.empty in defaults.values():
        return tuple(probe for probe in check.probes if isinstance(probe, Probe))
    return check.probes_for(defaults)


def _parameters(check: Check) -> Iterator[tuple[str, str, str]]:
    schema = params_model(check).model_json_schema()
    for name, about in schema["properties"].items():
        default = "(required)" if name in schema.get("required", ()) else json.dumps(about.get("default"))
        yield name, _type(about, schema.get("$defs", {})), default


def _type(about: Mapping[str, Any], definitions: Mapping[str, Any]) -> str:
    if "$ref" in about:
        about = definitions[about["$ref"].rpartition("/")[2]]
    if "anyOf" in about:
        return " or ".join(_type(option, definitions) for option in about["anyOf"] if option.get("type") != "null")
    if "enum" in about:
        return " or ".join(map(str, about["enum"]))
    if "properties" in about:
        return f"{{{', '.join(about['properties'])}}}"
    if about.get("type") == "array":
        return f"list of {_type(about.get('items', {}), definitions)}"
    if isinstance(about.get("additionalProperties"), dict):
        return f"mapping to {_type(about['additionalProperties'], definitions)}"
    return {"string": "text", "object": "mapping"}.get(about.get("type", ""), str(about.get("type", "anything")))
