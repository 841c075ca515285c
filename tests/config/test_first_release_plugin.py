"""A plugin and a runbook as they were written for the first release, with positional arguments and no codes."""

import pytest

from tests.support.commands import rackvet
from tests.support.offline import write

pytestmark = pytest.mark.slow

PLUGIN = """
from rackvet.api import *

NAME = Probe("old-name", 'basename "$SYSROOT"', lambda evidence: evidence.stdout.strip(), "", 5, 1, 1000, False, ())
GONE = Probe("old-gone", "no-such-tool-here", lambda evidence: evidence.stdout)
SHARED = CommonCause("all are warm", Action.INSPECT_HARDWARE, "Look at the room.", 3, 0.5, Status.WARN)


@check("old.result", probes=[NAME])
def result(node, *, bad: str = "n1"):
    if node.read(NAME) == bad:
        yield Result(Status.FAIL, "it is bad", "fan 1", 0, 1, Action.REBOOT, "Reboot it.", on_node("uptime"), "S1")
    yield ok("it is good")


@check("old.peers", probes=[NAME], fleet=compare_with_peers)
def peers(node):
    yield Fact(PeerValue("BIOS", node.read(NAME) == "n3", "Flash it.", Status.FAIL, Action.FIX_CONFIG))
    yield ok("read")


def highest(peers):
    rebuilt = [Peer(peer.node, peer.profile, peer.fact) for peer in peers]
    yield Exhibit("old_rows", [{"node": peer.node} for peer in rebuilt])
    yield warn("it is the highest", action=Action.WATCH).on(max(rebuilt, key=lambda peer: peer.fact).node)


@check("old.fleet", probes=[NAME], fleet=highest)
def fleet(node):
    yield Fact(node.read(NAME))
    yield ok("read")


@check("old.common", probes=[NAME])
def common(node):
    yield Remember((node.remembered or 0) + 1)
    yield fail("it is warm", action=Action.WATCH, observed=node.remembered, common_cause=SHARED)


@check("old.blind", probes=[NAME, GONE])
def blind(node):
    if node.read(NAME) == "n1":
        raise Blind("it cannot tell", "Look yourself.")
    try:
        node.read(GONE)
    except ToolMissing:
        yield skip("not installed")
"""
RUNBOOK = """
schema: 1
vars: {bad: n2}
checks:
  - {use: old.result, with: {bad: "{{ bad }}"}, remedy: {advice: Call us.}}
  - {use: old.peers, severity: warn}
  - use: old.fleet
  - use: old.common
  - use: old.blind
  - {id: shell, run: 'basename "$SYSROOT"', expect: {matches: "^n[23]$"}}
"""
VERDICTS = {  # what that release gave
    ("n2", "old.result", "fail", "fan 1", "reboot"),
    ("n3", "old.peers", "warn", "BIOS", "fix-config"),
    ("n3", "old.fleet", "warn", None, "watch"),
    (None, "old.common", "warn", None, "inspect-hardware"),
    *((node, "old.common", "warn", None, "watch") for node in ("n1", "n2", "n3")),
    ("n1", "old.blind", "unknown", None, "fix-config"),
    ("n1", "shell", "fail", None, "fix-config"),
}


@pytest.mark.slow
def test_they_give_the_verdicts_that_they_gave(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("RACKVET_CONFIG", write(tmp_path / "config.yml", "plugins: site\ninventory: hosts.ini"))
    (tmp_path / "site").mkdir()
    write(tmp_path / "site/first_release.py", PLUGIN)
    hosts = (f"n{n} ansible_connection=local rackvet_sysroot={tmp_path}/n{n}\n" for n in (1, 2, 3))
    write(tmp_path / "hosts.ini", "".join(hosts))
    for change, remembered in (("new", None), ("ongoing", 1)):
        report = rackvet("run", write(tmp_path / "book.yml", RUNBOOK), "--format", "json").json
        problems = [r for r in report["results"] if r["status"] not in ("pass", "skip")]
        assert {(r["node"], r["check"], r["status"], r.get("subject"), r["action"]) for r in problems} == VERDICTS
        assert {finding["change"] for finding in report["findings"]} == {change}
        assert {r.get("observed") for r in problems if r["check"] == "old.common" and r["node"]} == {remembered}
        assert report["old_rows"] == [{"node": "n1"}, {"node": "n2"}, {"node": "n3"}]
