import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from rackvet_sim import demo
from rackvet_sim.cluster import Cluster
from tests.support.collecting import private
from tests.support.commands import rackvet
from tests.support.operator import move_driver_to_the_operator
from tests.support.required import absent, program
from tests.support.sshd import Sshd

ROOT_ONLY = ("dmesg", "lspci", "smartctl", "sminfo", "ipmitool")


@pytest.mark.slow
def test_doctor_names_each_cause_of_blindness_and_stores_nothing(monkeypatch, tmp_path):
    with demo.running(2, "dgx-h100", ["dgx02:node-down"]) as running:
        monkeypatch.setenv("RACKVET_CONFIG", running.environment["RACKVET_CONFIG"])
        monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
        healthy = rackvet("doctor", "-w", "dgx01")
        inventory = running.cluster.folder / "hosts.yml"
        inventory.write_text(inventory.read_text().replace(running.environment["RACKVET_BMC_PASSWORD"], "wrong"))
        blind = rackvet("doctor")
    assert (healthy.code, healthy.out.splitlines()[-1]) == (0, "Nothing is blind.")
    causes = [line for line in blind.out.splitlines() if line.startswith("BLIND")]
    assert blind.code == 3
    assert [line.split()[1] for line in causes] == ["dgx02:", "dgx[01-02]:"]
    assert "the BMC refused the login" in causes[1]
    assert blind.out.count("Fix: ") == 2
    assert rackvet("history", "--format", "json").json["runs"] == []


class OrdinaryLogin:
    """The user nobody, on a node whose tools refuse all but root, with a sudoers file that only that login sees."""

    def __init__(self, lab, cluster):
        self.settings = lab.serve(cluster)
        self.node = cluster.render("dgx01")
        self.sudoers = lab.folder / "sudoers"
        self.allow("")
        (self.node.bin / "sudo").unlink()
        for name in ROOT_ONLY:
            head, rest = (self.node.bin / name).read_text().split("\n", 1)
            refusal = f'[ "$(id -u)" = 0 ] || {{ echo "{name}: Permission denied" >&2; exit 1; }}'
            (self.node.bin / name).write_text(f"{head}\n{refusal}\n{rest}")
        steps = [
            f"cd / && hostname dgx01 && mount --bind {self.sudoers} /etc/sudoers && mount -t tmpfs none /run",
            f"PATH={self.node.environment['PATH']}",
            f'exec {program("setpriv")} --reuid nobody --regid 65534 --clear-groups /bin/sh "$@"',
        ]
        lab.set_login("dgx01", shell=shlex.join([*private("--mount", "--uts"), "sh", "-c", " && ".join(steps), "-"]))

    def allow(self, rules):
        self.sudoers.write_text(f"Defaults !fqdn, !syslog, !mail_no_user, !mail_no_perms\n{rules}")
        self.sudoers.chmod(0o440)

    def rackvet(self, *arguments):
        return rackvet("--config", self.settings, *arguments)


@pytest.fixture
def login():
    program("sudo")
    if os.getuid():
        absent("only root can set up a sudoers file")
    with tempfile.TemporaryDirectory() as scratch:  # pytest's own folders are closed to other users
        folder = Path(scratch)
        folder.chmod(0o755)
        with Sshd(folder / "lab", ["dgx01"]) as lab:
            yield OrdinaryLogin(lab, Cluster.create(folder / "cluster", 1))


@pytest.mark.slow
def test_an_ordinary_user_with_exactly_the_printed_rules_has_no_unknown(login):
    before = login.rackvet("doctor")
    assert (before.code, "rackvet doctor --sudoers" in before.out) == (3, True), before.out

    rules = login.rackvet("doctor", "--sudoers").out
    subprocess.run([program("visudo"), "-cf", "-"], input=rules, text=True, check=True)
    commands = [line.partition("NOPASSWD: ")[2].split() for line in rules.splitlines() if not line.startswith("#")]
    assert {Path(command[0]).name for command in commands} == set(ROOT_ONLY)
    assert all(len(command) > 1 and not set("*?") & set("".join(command)) for command in commands)

    login.allow(rules)
    report = login.rackvet("run", "audit", "--format", "json").json
    assert report["findings"] == []
    assert {r["status"] for r in report["results"] if r["check"] in ("gpu.xid", "host.nvme", "bmc.sensors")} == {"pass"}


@pytest.mark.slow
def test_the_printed_rules_reach_the_gpu_operators_driver(login):
    folder = move_driver_to_the_operator(login.node)

    def codes():
        report = login.rackvet(
            "run", "audit", "--only", "gpu.driver", "--only", "nvlink.links", "--format", "json"
        ).json
        return {result["code"].partition("/")[2] for result in report["results"] if result["status"] != "pass"}

    assert "sudo-refused" in codes()
    login.allow(login.rackvet("doctor", "--sudoers").out.replace("/run/nvidia/driver", str(folder)))
    assert codes() == set()


@pytest.mark.slow
def test_a_tool_that_others_can_replace_gets_no_rule(login):
    (login.node.bin / "dmesg").chmod(0o777)
    rules = [line for line in login.rackvet("doctor", "--sudoers").out.splitlines() if "dmesg" in line]
    assert [line.startswith("# No rule for") for line in rules] == [True]


@pytest.fixture
def local_doctor(tmp_path, monkeypatch):
    """Doctor on this machine, for a runbook of shell checks and one plugin's load."""
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "load.py").write_text(
        f"""
from rackvet.api import Probe, check, ok

def probe(tool):
    return Probe("load", "touch {tmp_path}/ran", str, variant=tool, busy_command="true", tools=(tool, "no-such-twin"))

@check("load", probes=[probe])
def load(node, *, tool: str):
    "A load."
    yield ok("fine")
"""
    )
    (tmp_path / "config.yml").write_text("{plugins: plugins, scheduler: none}")
    monkeypatch.setenv("RACKVET_CONFIG", str(tmp_path / "config.yml"))
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))

    def doctor(checks, *options):
        (tmp_path / "site.yml").write_text(yaml.safe_dump({"checks": checks}))
        return rackvet("doctor", tmp_path / "site.yml", "--local", *options)

    return doctor


@pytest.mark.parametrize(("tool", "code"), [("sh", 0), ("/bin/sh", 0), ("no-such-tool", 3), ("/etc/passwd", 3)])
def test_doctor_looks_up_a_load_tool_and_does_not_run_it(local_doctor, tmp_path, tool, code):
    done = local_doctor([{"id": "soak", "use": "load", "with": {"tool": tool}}])
    assert (done.code, f"soak needs {tool} or no-such-twin" in done.out) == (code, bool(code)), done.out + done.err
    assert "soak: doctor runs no load" in done.out and not (tmp_path / "ran").exists()


def test_a_shell_check_that_needs_root_gets_a_rule_or_a_comment(local_doctor):
    commands = ["as_root cat /proc/a:b | wc -l", "as_root /usr/bin/head -1 /x", 'as_root cat "$f"', "as_root ls /x/*"]
    rules = local_doctor([{"id": f"c{n}", "run": run} for n, run in enumerate(commands)], "--sudoers").out
    allowed = [line.partition("NOPASSWD: ")[2].rpartition("bin/")[2] for line in rules.splitlines() if line[0] != "#"]
    assert sorted(allowed) == ["cat /proc/a\\:b", "head -1 /x"]
    assert '# No rule for `cat "$f"`' in rules and "# No rule for `ls /x/*`" in rules


def test_doctor_counts_the_checks_behind_a_fault_however_indirectly(local_doctor):
    chain = [{"id": "b", "run": "true", "needs": ["a"]}, {"id": "c", "run": "true", "needs": ["b"]}]
    done = local_doctor([{"id": "a", "run": "false"}, {"id": "harmless", "run": "exit 2"}, *chain])
    assert (done.code, done.out.count("BLIND"), "Affects a, and 2 checks behind it." in done.out) == (3, 1, True)
