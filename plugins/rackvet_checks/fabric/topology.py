"""Slurm's topology file against the real leaves, or against the real NVLink domains."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    Rounds,
    check,
    expand_nodes,
    fold_nodes,
    ok,
    skip,
    warn,
)
from rackvet_checks.common.blind import as_unknown
from rackvet_checks.common.racks import Tray, tray_of
from rackvet_checks.fabric.network import Member, family
from rackvet_checks.fabric.rails import infer
from rackvet_checks.fabric.survey import PROBES, ask, from_controller, site_file, take_part, take_survey
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

_INCLUDE = re.compile(r"^[ \t]*include[ \t]+([^\s#]+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Topology:
    kind: str  # switch or block
    groups: Mapping[str, tuple[str, ...]]  # the nodes of each leaf switch or block
    is_yaml: bool

    def line(self, name: str, nodes: Sequence[str]) -> str:
        if self.is_yaml:
            return f'- {{{self.kind}: {name}, nodes: "{fold_nodes(nodes)}"}}'
        return f"{self.kind.title()}Name={name} Nodes={fold_nodes(nodes)}"


def parse_topology(evidence: Evidence) -> list[Topology]:
    if evidence.exit_status:
        raise Blind(f"Slurm's topology cannot be read: {evidence.stderr.strip()[:160]}", code="bad-topology")
    text = evidence.stdout
    if included := _INCLUDE.search(text):
        advice = "Join the files into one, without their Include lines, and give that."
        raise Blind(f"Slurm's topology includes {included[1][:160]}, which was not read", advice, code="bad-topology")
    is_yaml = bool(re.search(r"^\s*-\s+\{?\s*topology\s*:", text, re.MULTILINE))
    try:
        found = list(_from_yaml(text) if is_yaml else _from_conf(text))
    except Exception as error:
        problem = " ".join(str(error).split())[:160]
        raise Blind(f"Slurm's topology cannot be read: {problem}", "Correct the file.", code="bad-topology") from error
    return [topology for topology in found if topology.groups]


def _from_yaml(text: str) -> Iterator[Topology]:
    for entry in yaml.safe_load(text):
        for kind, key, rows in (("switch", "tree", "switches"), ("block", "block", "blocks")):
            listed = (entry.get(key) or {}).get(rows, ())
            yield Topology(kind, {str(r[kind]): _nodes(r["nodes"]) for r in listed if r.get("nodes")}, is_yaml=True)


def _from_conf(text: str) -> Iterator[Topology]:
    groups: dict[str, dict[str, tuple[str, ...]]] = {"switch": {}, "block": {}}
    for line in re.sub(r"\\\s*\n", " ", re.sub(r"#.*", "", text)).splitlines():
        words = {key.lower(): value.strip('"') for key, value in re.findall(r"(\w+)\s*=\s*(\S+)", line)}
        if line.strip() and not words.keys() & {"switchname", "blockname", "blocksizes", "ringname"}:
            raise ValueError(f"{line.strip()[:60]!r} names no switch and no block")
        for kind in (kind for kind in groups if f"{kind}name" in words and words.get("nodes")):
            groups[kind][words[f"{kind}name"]] = _nodes(words["nodes"])
    return (Topology(kind, found, is_yaml=False) for kind, found in groups.items())


def _nodes(nodeset: Any) -> tuple[str, ...]:
    return tuple(expand_nodes(str(nodeset)))


FILE = site_file("slurm-topology", "the topology file, if one is set", parse_topology)
# topology.yaml replaces topology.conf. A cluster without configuration files has its copy under /run.
ON_NODE = Probe(
    "slurm-topology",
    """\
for folder in "${SLURM_CONF%/*}" /run/slurm/conf /etc/slurm /etc/slurm-llnl /usr/local/etc; do
  for file in "$SYSROOT$folder/topology.yaml" "$SYSROOT$folder/topology.conf"; do
    [ -z "$folder" ] || [ ! -e "$file" ] || {
      awk 'tolower($1) != "include"' "$file" || exit
      for part in $(awk 'tolower($1) == "include" { sub(/[#\\r].*/, ""); print $2 }' "$file"); do
        case $part in /*) ;; *) part=$folder/$part ;; esac
        awk 1 "$SYSROOT$part" || exit
      done
      exit 0
    }
  done
done
""",
    parse_topology,
    variant="node",
)


def _with_includes(path: str) -> Probe[Any]:
    """The file on the controller, with each file that it includes in the place of its line."""

    probe = from_controller(FILE, path)

    def read(file: Path, request: Any) -> Evidence:
        fetch = from_controller(FILE, str(file)).fetch
        assert fetch
        return replace(fetch(request), command=probe.command)

    def fetch(request: Any) -> Evidence:
        whole = read(Path(path), request)
        parts = {name: read(Path(path).parent / name, request) for name in _INCLUDE.findall(whole.stdout)}
        unread = next((part for part in parts.values() if part.not_run or part.truncated), None)
        return unread or replace(whole, stdout=_INCLUDE.sub(lambda line: parts[line[1]].stdout + "\n", whole.stdout))

    return replace(probe, fetch=fetch)


def _parse_checksum(evidence: Evidence) -> str | None:
    """None for no file."""
    ((checksum, size),) = re.findall(r"^(\d+) (\d+)\n", evidence.stdout, re.MULTILINE)
    return checksum if int(size) else None


HAS_FILE = Probe("slurm-topology-sum", f"({ON_NODE.command}) 2>&1 | cksum", _parse_checksum)


@dataclass(frozen=True)
class Own:
    checksum: str | None  # of its copy of the file
    tray: Tray | None
    given: list[Topology] | None


def judge_topology(peers: Sequence[Peer[Member]], file: str | None) -> Rounds:
    copies = Counter(peer.fact.own.checksum for peer in peers if peer.fact.own.checksum)
    topologies = peers[0].fact.own.given
    if file:
        topologies = yield from ask(peers[0].node, _with_includes(file))
    elif copies:
        usual = copies.most_common(1)[0][0]
        topologies = yield from ask(next(peer.node for peer in peers if peer.fact.own.checksum == usual), ON_NODE)
    if isinstance(topologies, Blind):
        raise topologies

    verdicts: dict[str, list[Result]] = defaultdict(list)
    domains = _domains({peer.node: peer.fact.own.tray for peer in peers if peer.fact.own.tray})
    for topology in topologies or ():
        real, what, blind = domains, "NVLink domains", None
        if topology.kind == "switch" or not domains:
            survey = yield from take_survey(peers)
            real = {host: unit.name for unit in infer(survey.network).units for host in unit.hosts}
            what, blind = "leaf switches", survey.trouble
        wrong, problem = (set(), None) if blind else _compare(topology, real, what)
        if problem:
            yield problem
        for peer in peers:
            if blind:
                verdicts[peer.node].append(as_unknown(blind))
            elif (peer.node in real and peer.node not in wrong) or (peer.fact.saved and not wrong):
                verdicts[peer.node].append(ok(f"Slurm's topology matches the {what}"))
    reason = (
        "its place is judged for the cluster, or is not known" if topologies else "Slurm has no tree or block topology"
    )
    yield from (verdict.on(peer.node) for peer in peers for verdict in verdicts[peer.node] or [skip(reason)])


@check("slurm.topology", probes=[*PROBES, HAS_FILE, NVIDIA_SMI, FILE], rounds=judge_topology, passive=True)
def topology(node: NodeView, *, file: str | None = None) -> Outcomes:
    """Slurm's topology.conf or topology.yaml groups the nodes as they are cabled.

    Each leaf switch of a tree has to hold one unit of nodes that share their leaves, and each block one NVLink domain,
    or part of one. Names do not matter. Nodes that are misplaced or left out are one warning for the cluster, with the
    corrected lines [mismatch]. The file is the copy that most nodes have, or `file` on the controller; one that cannot
    be read is unknown [bad-topology], as is a sweep that met silence [partial] or found no switch [no-switch].
    """
    given = node.read(FILE) if node.has(FILE) else None
    if not node.has(HAS_FILE):
        node.read(FILE)  # a saved sweep alone is not enough
    checksum = node.read(HAS_FILE) if node.has(HAS_FILE) else None
    tray = tray_of(node)
    own = Own(checksum, tray, given)
    for outcome in take_part(node, own):
        yield outcome if isinstance(outcome, Fact) or not tray else Fact(Member(own=own))


def _domains(trays: Mapping[str, Tray]) -> dict[str, str]:
    """A tray that is alone in its domain, beside others of its rack, needs mending and no block of its own."""
    in_rack = Counter(tray.rack for tray in trays.values())
    in_domain = Counter(tray.domain for tray in trays.values())
    joined = {node: tray for node, tray in trays.items() if tray.domain}
    return {node: str(t.domain) for node, t in joined.items() if in_domain[t.domain] > 1 or in_rack[t.rack] == 1}


def _as_slurm_names_them(real: Mapping[str, str], listed: set[str]) -> dict[str, str]:
    """Slurm may know a node by its short name."""
    short = {node.partition(".")[0]: group for node, group in real.items()}
    known = {node: real.get(node) or short[node] for node in listed if node in real or node in short}
    return known | {node: group for node, group in real.items() if listed.isdisjoint({node, node.partition(".")[0]})}


def _left_out(real: Mapping[str, str], listed: set[str]) -> set[str]:
    """Login and storage hosts are on the fabric too, so a node counts only beside listed ones named like it."""
    families = set(map(family, listed))
    return {node for node in real.keys() - listed if family(node) in families}


def _compare(topology: Topology, real: Mapping[str, str], what: str) -> tuple[set[str], Result | None]:
    """The misplaced nodes. A group of Slurm's stands for the real one that has most of its nodes."""
    listed = {node for nodes in topology.groups.values() for node in nodes}
    real = _as_slurm_names_them(real, listed)
    entries = [(name, node) for name, nodes in topology.groups.items() for node in nodes if node in real]
    meant: dict[str, str] = {}
    homes: dict[str, str] = {}
    for (name, group), _ in Counter((name, real[node]) for name, node in entries).most_common():
        if meant.setdefault(name, group) == group:
            homes.setdefault(group, name)
    # A unit may be listed once for each of its leaves, and a domain may be cut into blocks.
    placed = {node for name, node in entries if real[node] == meant[name]}
    wrong = {node for name, node in entries if real[node] != meant[name]} | _left_out(real, listed)
    if not wrong:
        return wrong, None

    corrected = {
        name: [n for n in nodes if n not in wrong or real[n] == meant[name]] for name, nodes in topology.groups.items()
    }
    spare = (name for number in count(1) if (name := f"{topology.kind}{number}") not in topology.groups)
    for node in sorted(wrong - placed):
        homes[real[node]] = homes.get(real[node]) or next(spare)
        corrected.setdefault(homes[real[node]], []).append(node)
    lines = [
        topology.line(name, nodes) for name, nodes in corrected.items() if tuple(nodes) != topology.groups.get(name)
    ]
    has_new_switch = topology.kind == "switch" and len(corrected) > len(topology.groups)
    above = " A new switch also has to be named under the one above it." if has_new_switch else ""
    return wrong, warn(
        f"Slurm's topology does not match the {what} of {fold_nodes(wrong)}",
        code="mismatch",
        action=Action.FIX_CONFIG,
        subject=topology.kind,
        expected=lines,
        advice=f"Put the expected lines in topology.{'yaml' if topology.is_yaml else 'conf'}, and run "
        f"`scontrol reconfigure`. Until then, Slurm packs jobs onto nodes that are not neighbours.{above}",
    )
