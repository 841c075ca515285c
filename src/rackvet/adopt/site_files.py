"""The settings, inventory and runbook that `rackvet init` writes."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from rackvet.adopt.norms import Norm, Row, merged
from rackvet.config.settings import Settings
from rackvet.engine.plan import Plan
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.report.json_report import plain

FILES = ("config.yml", "hosts.yml", "site.yml")
UNSEEN = "not_surveyed"


def render_site(
    plan: Plan, settings: Settings, rows: Sequence[Row], norms: Sequence[Norm], differences: Sequence[str]
) -> dict[str, str]:
    group_of = {row["node"]: _group(row["profile"]) for row in rows}
    groups = defaultdict(list)
    for node in plan.nodes:
        groups[group_of.get(node.name, UNSEEN)].append(node)
    variables, declared = _declarations([norm for norm in norms if norm.kind == "declared"])
    is_mixed = len({norm.profile for norm in norms}) > 1
    logins = {node.name: _host_vars(node) for node in plan.nodes}
    first = next(iter(logins.values()))
    common = {key: value for key, value in first.items() if all(own.get(key) == value for own in logins.values())}
    context = {
        "nodes": fold(node.name for node in plan.nodes),
        "settings": settings,
        "ssh_config": settings.ssh_config and str(Path(settings.ssh_config).absolute()),
        "variables": variables,
        "profiles": profile_changes(plan, norms),
        "declared": declared,
        "pinned": _entries([norm for norm in norms if norm.kind == "pinned"], is_mixed),
        "differences": differences,
        "groups": groups,
        "common": common,
        "own": {name: {k: v for k, v in own.items() if k not in common} for name, own in logins.items()},
        "offered": _offered(rows, logins),
    }
    templates = Environment(
        loader=PackageLoader("rackvet.adopt"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"yaml": _as_yaml, "plain": plain, "quoted": _quoted}
    return {name: templates.get_template(f"{name}.j2").render(context) for name in FILES}


def profile_changes(plan: Plan, norms: Sequence[Norm]) -> dict[str, dict[str, Any]]:
    """Where most nodes of a model lack what its profile expects. That may be the site's choice, or a fault of all."""
    changes: dict[str, dict[str, Any]] = defaultdict(dict)
    for norm in norms:
        if norm.kind == "profile":
            for key, value in (norm.value or {}).items():
                if plan.profiles[norm.profile][key] not in (None, value):
                    changes[norm.profile][key] = value
    return dict(changes)


def _declarations(norms: Sequence[Norm]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What all profiles agree on is a site variable, which every runbook reads. The rest is set for each profile."""
    variables, entries = {}, []
    for topic in dict.fromkeys(norm.topic for norm in norms):
        alike = [norm for norm in norms if norm.topic == topic]
        if any(norm.value != alike[0].value for norm in alike):
            entries += _entries(alike, is_mixed=True)
        elif alike[0].value:
            variables[topic] = alike[0].value
    return variables, entries


def _entries(norms: Sequence[Norm], is_mixed: bool) -> list[dict[str, Any]]:
    """The first profile overrides the audit's entry, and each other profile gets a copy."""
    entries = []
    for position, norm in enumerate(norms):
        entry: dict[str, Any] = {"id": f"{norm.check}.{norm.profile}"} if position else {}
        entry["use"] = norm.check
        entry |= {"nodes": f"@{_group(norm.profile)}"} if is_mixed else {}
        entry |= {"with": {norm.topic: norm.value}} if norm.value else {}
        entries.append(entry)
    return entries


def _host_vars(node: Node) -> dict[str, Any]:
    """How the node was reached this time, without the BMC's password."""
    variables: dict[str, Any] = {
        "ansible_host": node.host,
        "ansible_port": node.port,
        "ansible_user": node.user,
        "ansible_ssh_private_key_file": node.key_file,
        "ansible_ssh_common_args": shlex.join(node.ssh_args),
        "ansible_connection": "local" if node.local else None,
        "rackvet_profile": node.profile,
        "rackvet_sysroot": node.sysroot,
    }
    if bmc := node.bmc:
        variables |= {
            "bmc_host": bmc.host,
            "bmc_port": bmc.port,
            "bmc_protocol": bmc.protocol,
            "bmc_user": bmc.user,
            "bmc_ca_file": bmc.ca_file,
            "bmc_verify_tls": None if bmc.verify_tls else False,
            "bmc_ipmi_cipher": bmc.ipmi_cipher,
        }
    return {key: value for key, value in variables.items() if value not in (None, "")}


def _offered(rows: Sequence[Row], logins: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    told = {row["node"]: merged(row["items"].values()) or {} for row in rows if row["kind"] == "host"}
    return {node: {k: v for k, v in told.get(node, {}).items() if k not in own} for node, own in logins.items()}


def _group(profile: str) -> str:
    return re.sub(r"\W", "_", profile)


def _as_yaml(value: Any, prefix: str = "") -> str:
    """ASCII with every line prefixed, so that nothing from a node can leave a comment."""
    lines = yaml.safe_dump(value, sort_keys=False, default_flow_style=False, width=10**6).splitlines()
    return "\n".join(prefix + line for line in lines)


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, width=10**6).partition("\n")[0]
