"""The narrowest sudoers rules for a plan's probes, with each tool's path as the nodes have it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackvet.api import Blind, Evidence, Exhibit, Fact, NodeView, Outcomes, Peer, Probe, check, ok
from rackvet.engine.plan import Plan
from rackvet.model.errors import NothingChecked
from rackvet.model.nodeset import fold
from rackvet.model.run import Run
from rackvet.model.step import Step
from rackvet.report.json_report import plain

Row = dict[str, str]
_PATH = re.compile(r"(/[\w+-][\w.+-]*)+", re.ASCII)
_SYSTEM_FOLDERS = ("/usr/bin/", "/usr/sbin/", "/usr/local/bin/", "/usr/local/sbin/", "/bin/", "/sbin/")
_USER = re.compile(r"[a-z_][\w.-]*", re.ASCII)  # in capitals, sudoers would take it for an alias or for ALL
_NOT_LITERAL = re.compile(r"""[$`'"*?~\n]""")  # only a rule with wildcards would cover it

# A rule for a file that someone else can replace would hand them root.
_LOCATE = """\
only_root_writes() {
  while [ -n "$1" ]; do
    case $(stat -L -c '%u %A' "$1") in "0 "?????-??-? | "0 "d????????t) ;; *) return 1 ;; esac
    set -- "${1%/*}"
  done
}
id -un
for tool; do
  case $tool in chroot:*) [ ! -x "$SYSROOT${tool#*:}" ] || echo "chroot ${tool#*:}"; continue ;; esac
  path=$(command -v "$tool") || continue
  if only_root_writes "$path" && only_root_writes "$(readlink -f "$path")"; then kind=safe; else kind=unsafe; fi
  printf '%s %s\\n' "$kind" "$path"
done
echo end
"""


def root_commands(plan: Plan) -> list[str]:
    return sorted({command for step in plan.every_step for probe in step.probes for command in probe.root})


def _chrooted(command: str) -> str | None:
    """Where the host sees the program of `chroot /FOLDER /PROGRAM`. Few sites have it, and only they need its rule."""
    found = re.match(r"chroot (/\S+) (/\S+)", command)
    return found[1] + found[2] if found else None


def plan_lookup(plan: Plan) -> Plan:
    """The same nodes, asked only who logs in and where the tools are."""
    tools = sorted({command.split()[0] for command in root_commands(plan) if not _NOT_LITERAL.search(command)})
    tools += sorted({f"chroot:{program}" for program in map(_chrooted, root_commands(plan)) if program})
    probe = Probe("root-tools", f"set -- {shlex.join(tools)}\n{_LOCATE}", _parse)

    @check("root-tools", probes=[probe], fleet=_rows)
    def locate(node: NodeView) -> Outcomes:
        yield from map(Fact, node.read(probe))
        yield ok("looked up")

    logins = [step for step in plan.steps if step.judges_the_login]
    return replace(plan, steps=(*logins, Step(locate.name, locate, probes=(probe,))), variants=())


def _parse(evidence: Evidence) -> list[Row]:
    user, *lines, last = evidence.stdout.splitlines()
    if last != "end":
        raise Blind("the tools could not be looked up")
    found = (line.split(" ", 1) for line in lines)
    return [{"user": user, "kind": kind, "path": path} for kind, path in [("login", ""), *found]]


def _rows(peers: Sequence[Peer[Row]]) -> Iterator[Exhibit]:
    yield Exhibit("tools", [{"node": peer.node, **peer.fact} for peer in peers])


def sudoers_rules(plan: Plan, lookup: Run) -> str:
    unasked = [plain(f"{fold(finding.nodes)}: {finding.lead.summary}") for finding in lookup.findings]
    rows = lookup.exhibits.get("tools")
    if not rows:
        raise NothingChecked("\n  ".join(["no node could be asked where its tools are", *unasked]))
    logins = {row["user"] for row in rows}
    users = sorted(filter(_USER.fullmatch, logins - {"root"}))
    lines = [
        f"# What the probes of the {plan.runbook.name} runbook run as root. The built-in ones only read.",
        "# Install it on each node with: visudo -cf FILE && install -m 440 FILE /etc/sudoers.d/rackvet",
        *(f"# Not asked: {line}" for line in unasked),
    ]
    if not users:
        lines.append(f"# The login is {plain(sorted(logins))}. Put the account that needs these in place of rackvet.")
    present = {None, *(row["path"] for row in rows if row["kind"] == "chroot")}
    for command in root_commands(plan):
        if _chrooted(command) in present:
            lines += _rules(command, ", ".join(users) or "rackvet", [row for row in rows if row["kind"] != "chroot"])
    return "\n".join(dict.fromkeys(lines))


def _rules(command: str, users: str, rows: Sequence[Row]) -> Iterator[str]:
    if _NOT_LITERAL.search(command):
        yield plain(
            f"# No rule for `{command}`: the shell decides its words. Put it in a script that only root writes."
        )
        return
    tool, _, arguments = command.partition(" ")
    # With no arguments at all, sudoers would allow any.
    exactly = re.sub(r"[\\:,=#]", r"\\\g<0>", arguments) or '""'
    places = defaultdict(list)
    for row in rows:
        if row["path"] == tool or row["path"].endswith(f"/{tool}"):
            places[row["path"], row["kind"] == "safe" and bool(_PATH.fullmatch(row["path"]))].append(row["node"])
    if not places:
        yield f"# No node has {tool}."
    for (path, is_safe), nodes in sorted(places.items()):
        if not is_safe:
            yield plain(f"# No rule for {path}: on {fold(nodes)}, its name is odd or not only root can replace it.")
        elif (path, False) not in places:
            # Elsewhere, one node's word would open a path that users can write on the others.
            hosts = "ALL" if path.startswith(_SYSTEM_FOLDERS) else ", ".join(f'"{node}"' for node in nodes)
            yield f"{users} {hosts}=(root) NOPASSWD: {path} {exactly}"
